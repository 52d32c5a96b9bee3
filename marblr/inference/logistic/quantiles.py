"""Marginal quantiles at `LEVELS`, as (batch, coef, level), from what a filter can give."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from marblr.inference.logistic.results import LEVELS, NORMAL_SCORES, standard_deviations
from marblr.support.arrays import Floats, finite_array

_PLACES = np.linspace(-6, 6, 73)  # in SDs, where a mixture's distribution function is worked out


def from_draws(draws: ArrayLike) -> Floats:
    """From (batch, draw, coef)."""
    return np.moveaxis(np.quantile(finite_array("draws", draws, 3), LEVELS, axis=1), 0, -1)


def from_other_levels(quantiles: ArrayLike, levels: ArrayLike) -> Floats:
    """By straight lines on the normal scale, which go on past the outermost levels."""
    values, known = finite_array("theta_quantile", quantiles, 3), finite_array("levels", levels, 1)
    if not (1 < len(known) == values.shape[2] and (np.diff([0, *known, 1]) > 0).all()):
        raise ValueError("levels must rise within (0, 1), with one for each quantile")
    if (np.diff(values) < 0).any():
        raise ValueError("theta_quantile must rise with the level")
    return interpolate(NORMAL_SCORES, ndtri(known), values)


def from_mixtures(mixtures: Sequence[Sequence[ArrayLike]]) -> Floats:
    """From each batch's weights (k,), means (k, d), covariances (k, d, d) and, if there is a
    fourth entry, third derivatives of the log densities (k, d, d, d)."""
    # A few hundred batches at a time, to bound the memory.
    return np.concatenate(
        [_of_mixtures(mixtures[t : t + 200]) for t in range(0, len(mixtures), 200)]
    )


def _of_mixtures(mixtures: Sequence[Sequence[ArrayLike]]) -> Floats:
    weight, means, cov, *third = (np.concatenate(part) for part in zip(*mixtures, strict=True))
    sizes = [np.size(mixture[0]) for mixture in mixtures]
    starts, batch = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(sizes)), sizes)
    if not (weight >= 0).all():
        raise ValueError("a mixture's weights must not be negative")
    weight, sds = (
        (weight / np.add.reduceat(weight, starts)[batch])[:, None],
        standard_deviations(cov),
    )
    mean = np.add.reduceat(weight * means, starts)
    sd = np.sqrt(np.add.reduceat(weight * (sds**2 + (means - mean[batch]) ** 2), starts))
    values = mean[..., None] + sd[..., None] * _PLACES
    z = (values[batch] - means[..., None]) / sds[..., None]
    cdf = ndtr(z)
    if third and third[0].size:
        skewness = np.einsum("kabc,kia,kib,kic->ki", third[0], cov, cov, cov) / sds**3
        cdf -= (
            skewness.clip(-1, 1)[..., None]
            / 6
            * (z**2 - 1)
            * np.exp(-(z**2) / 2)
            / np.sqrt(2 * np.pi)
        )
    # An Edgeworth density can dip below zero far out in a tail.
    cdf = np.add.reduceat(weight[..., None] * cdf, starts).clip(1e-12, 1 - 1e-12)
    return interpolate(NORMAL_SCORES, ndtri(np.maximum.accumulate(cdf, axis=-1)), values)


def of_average(members: Floats, chances: Floats) -> Floats:
    """From members' quantiles (member, batch, coef, level), and their chances (batch, member)."""
    found = np.empty(members.shape[1:])
    for t, j in np.ndindex(found.shape[:2]):
        held = chances[t] > 1e-7
        own = members[held, t, j]
        values = np.unique(own)
        # Past its last quantile, each member's tail goes on as a Gaussian's.
        reach = 20 * (own[:, [1, -1]] - own[:, [0, -2]]) * [-1, 1]
        extended = np.column_stack([own[:, 0] + reach[:, 0], own, own[:, -1] + reach[:, 1]])
        scores = [np.interp(values, each, [-5, *NORMAL_SCORES, 5]) for each in extended]
        found[t, j] = np.interp(NORMAL_SCORES, ndtri(chances[t, held] @ ndtr(scores)), values)
    return found


def interpolate(x: Floats, known_x: Floats, known_y: Floats) -> Floats:
    """np.interp along the last axis of stacked curves, continuing straight past their ends."""
    known_x, known_y = np.broadcast_arrays(known_x, known_y)
    above = (known_x[..., None, :] < x[..., None]).sum(axis=-1).clip(1, known_x.shape[-1] - 1)
    x0, x1, y0, y1 = (
        np.take_along_axis(known, above - back, axis=-1)
        for known in (known_x, known_y)
        for back in (1, 0)
    )
    with np.errstate(over="ignore"):
        y: Floats = y0 + (y1 - y0) * (x - x0) / np.maximum(x1 - x0, 1e-300)
    return y
