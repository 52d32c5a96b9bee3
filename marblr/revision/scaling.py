"""Puts numeric covariates on a common scale, from the rows learnt from so far.

A value is taken as it is out to the *reach*: 4 SDs, or the furthest yet learnt from. Several times
beyond that it is a *stray*, such as an age of 9999, and counts as unknown: it is given the mean and
leaves the scale alone. Once most recent values are strays, the covariate has moved, and they count.
"""

import math

import numpy as np

from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import inner_kernel, kernel
from marblr.validation.grouping import quantiles

# The rows of a scale, which has a column for each feature in use.
IS_NUMBER, WEIGHT, MEAN, SQUARES, REACH, STRAY_SHARE, PARTS = range(7)
LEAST_REACH = 4.0
# So many rows give a first scale, and are what "recent" means.
FEW_ROWS = 20
_STRAY_REACHES = 5.0
_DECILES_IN_SDS = 2.563


def open_scale(scale: Floats, values: Floats, weights: Floats) -> None:
    """Start from the deciles of the first rows, which a stray among them does not move."""
    for j in np.flatnonzero(scale[IS_NUMBER]):
        low, high = (s * quantiles(s * values[:, j], weights, np.array(0.1)) for s in (1, -1))
        scale[[WEIGHT, MEAN], j] = FEW_ROWS, (low + high) / 2
        scale[SQUARES, j] = FEW_ROWS * ((high - low) / _DECILES_IN_SDS) ** 2


@kernel
def follow(scale: Floats, values: Floats, weights: Floats, bounds: Ints) -> Floats:
    """The scale after each batch, as (batch, part, column), by Welford's recursion."""
    scales = np.empty((len(bounds) - 1, PARTS, values.shape[1]))
    for t in range(len(scales)):
        before, now = scales[t - 1] if t else scale, scales[t]
        for j in range(values.shape[1]):
            for part in range(PARTS):
                now[part, j] = before[part, j]
            if before[WEIGHT, j]:
                rows = slice(bounds[t], bounds[t + 1])
                _observe(before[:, j], now[:, j], values[rows, j], weights[rows])
    return scales


@kernel
def standardise(values: Floats, scales: Floats, which: Ints) -> tuple[Floats, Floats]:
    """Each row under its scale, and 1 for each row that has a stray."""
    inputs, strays = values.copy(), np.zeros(len(values))
    for i in range(len(values)):
        for j in range(values.shape[1]):
            scale = scales[which[i], :, j]
            if scale[IS_NUMBER]:
                away, reach = _sds_away(scale, values[i, j]), scale[REACH]
                stray = _is_stray(scale, values[i, j])
                inputs[i, j] = 0.0 if stray else min(max(away, -reach), reach)
                strays[i] = max(strays[i], 1.0 * stray)
    return inputs, strays


@inner_kernel
def _observe(before: Floats, now: Floats, values: Floats, weights: Floats) -> None:
    total, strays = 1e-300, 0.0
    for i in range(len(values)):
        total += weights[i]
        strays += weights[i] * _is_stray(before, values[i])
    now[STRAY_SHARE] += (strays / total - now[STRAY_SHARE]) * (1 - math.exp(-total / FEW_ROWS))
    moved, low, high = now[STRAY_SHARE] > 0.5, now[MEAN], now[MEAN]
    for i in range(len(values)):
        if weights[i] and (moved or not _is_stray(before, values[i])):
            surprise = weights[i] * (values[i] - now[MEAN])
            now[WEIGHT] += weights[i]
            now[MEAN] += surprise / now[WEIGHT]
            now[SQUARES] += surprise * (values[i] - now[MEAN])
            low, high = min(low, values[i]), max(high, values[i])
    now[REACH] = max(now[REACH], -_sds_away(now, low), _sds_away(now, high))


@inner_kernel
def _sds_away(scale: Floats, value: float) -> float:
    if not scale[SQUARES] > 0:
        return 0.0
    return float((value - scale[MEAN]) / math.sqrt(scale[SQUARES] / scale[WEIGHT]))


@inner_kernel
def _is_stray(scale: Floats, value: float) -> bool:
    return bool(abs(_sds_away(scale, value)) > _STRAY_REACHES * scale[REACH])
