"""Forecasts with intervals, from a mixture of Student-t distributions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from marblr.support.arrays import Floats, Ints, number_within


class Forecast(NamedTuple):
    """A mean, and the ends of an equal-tailed interval, each as (..., site)."""

    mean: Floats
    lower: Floats
    upper: Floats


class StudentMixture(NamedTuple):
    """Each site's predictive distribution. The arrays are (..., site, component)."""

    weight: Floats
    location: Floats
    scale: Floats
    degrees: Floats

    @classmethod
    def stack(cls, mixtures: Sequence["StudentMixture"]) -> "StudentMixture":
        """Several mixtures along a new first axis, the smaller ones padded with no weight."""
        sites, size = max(mixture.weight.shape for mixture in mixtures)
        parts = np.ones((4, len(mixtures), sites, size))
        parts[0] = 0
        for i, mixture in enumerate(mixtures):
            parts[:, i, :, : mixture.weight.shape[1]] = mixture
        return cls(*parts)

    def summary(self, level: float) -> Forecast:
        tail = (1 - number_within("level", level, 0, 1 - 1e-9)) / 2
        mean = (self.weight * self.location).sum(axis=-1)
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
