"""Forecasts with intervals, from a mixture over runs of their predictive distributions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, stdtr

from marblr.support.arrays import Floats, Ints, number_within


class Forecast(NamedTuple):
    """A mean, and the ends of an equal-tailed interval, each as (..., site)."""

    mean: Floats
    lower: Floats
    upper: Floats


def _tail(level: float) -> float:
    return (1 - number_within("level", level, 0, 1 - 1e-9)) / 2


class StudentMixture(NamedTuple):
    """Each site's predictive distribution. The arrays are (..., site, component)."""

    weight: Floats
    location: Floats
    scale: Floats
    degrees: Floats

    def summary(self, level: float) -> Forecast:
        tail, mean = _tail(level), (self.weight * self.location).sum(axis=-1)
        return Forecast(mean, self.quantile(tail), self.quantile(1 - tail))

    def quantile(self, p: float) -> Floats:
        from scipy.optimize.elementwise import bracket_root, find_root

        weight, location, scale, degrees = (part.reshape(-1, part.shape[-1]) for part in self)

        def excess(x: Floats, i: Ints) -> Floats:
            below = stdtr(degrees[i], (x[..., None] - location[i]) / scale[i])
            total: Floats = (weight[i] * below).sum(axis=-1) - p
            return total

        index = np.arange(len(weight))
        heaviest = index, weight.argmax(axis=1)
        centre, width = location[heaviest], 3 * scale[heaviest]
        bracket = bracket_root(excess, centre - width, centre + width, args=(index,)).bracket
        root: Floats = find_root(excess, bracket, args=(index,), tolerances={"fatol": 1e-11}).x
        return root.reshape(self.weight.shape[:-1])


class CountMixture(NamedTuple):
    """The same for counts, with 0 `trials` for a rate. In its quantiles, each component stands as
    the binomial or negative binomial that has its mean and variance."""

    weight: Floats
    mean: Floats
    variance: Floats
    trials: Floats

    def summary(self, level: float) -> Forecast:
        tail, mean = _tail(level), (self.weight * self.mean).sum(axis=-1)
        return Forecast(mean, self.quantile(tail), self.quantile(1 - tail))

    def quantile(self, p: float) -> Floats:
        """The least count with this much probability at or below it, by bisection."""
        # Markov's inequality gives the upper end.
        high = np.ceil((self.weight * self.mean).sum(axis=-1) / (1 - p))
        low = np.full_like(high, -1)
        while (high - low > 1).any():
            middle = np.ceil((low + high) / 2)
            enough = (self.weight * self._below(middle[..., None])).sum(axis=-1) >= p
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return np.asarray(high)

    def _below(self, count: Floats) -> Floats:
        # The rarer outcome is counted, so that little is left beyond the number of trials.
        flipped = (self.trials > 0) & (self.mean > self.trials / 2)
        mean = np.where(flipped, self.trials - self.mean, self.mean).clip(1e-300)
        k, ratio = np.where(flipped, self.trials - count - 1, count), self.variance / mean
        size = mean / np.abs(ratio - 1).clip(1e-12)
        shape = np.where(ratio > 1, size, (size - k).clip(1e-300))
        below = betainc(shape, k.clip(0) + 1, np.minimum(ratio, 1 / ratio).clip(0, 1 - 1e-12))
        return np.where((self.trials > 0) & (count >= self.trials), 1, np.abs(flipped - below))


type Mixture = StudentMixture | CountMixture


def stack(mixtures: Sequence[Mixture]) -> Mixture:
    """Several mixtures along a new first axis, the smaller ones padded with no weight."""
    sites, size = max(mixture.weight.shape for mixture in mixtures)
    parts = np.ones((4, len(mixtures), sites, size))
    parts[0] = 0
    for i, mixture in enumerate(mixtures):
        parts[:, i, :, : mixture.weight.shape[1]] = mixture
    return type(mixtures[0])(*parts)
