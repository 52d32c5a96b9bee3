"""The one recursion behind every fast filter.

The belief about θ is a Gaussian mixture. For each batch:

1. branch: each component either stays, with probability 1 − α, or shifts and widens;
2. predict: a row's risk is the mixture's mean of sigmoid(z'θ);
3. condition: each candidate is refitted to the batch, and reweighted by its evidence;
4. collapse: candidates are merged, so that their number stays bounded.

`FilterSettings` says how steps 1, 3 and 4 are done.
"""

import math
from collections.abc import Sized
from typing import NamedTuple

from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.collapse import (
    collapse_by_last_shift,
    collapse_cheapest,
    new_pairs,
)
from marblr.inference.logistic.mixture.condition import condition, new_workspace
from marblr.inference.logistic.mixture.logitnormal import expected_risk
from marblr.inference.logistic.mixture.state import Mixture, copy_component, unpack
from marblr.inference.logistic.mixture.tiles import Tiles, add_risks, fill_tiles, new_tiles
from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import inner_kernel, kernel
from marblr.support.fastmath import exp, log
from marblr.support.smallmatrix import copy_numbers, dot, multiply

# Without shifts, components that were split grow alike, and are joined again at this cost.
_REJOIN_COST = 0.02
_LARGE_BATCH = 10


class Outputs(NamedTuple):
    """Where `advance` writes. An array with no rows is skipped."""

    risk: Floats  # (row,), zeros
    summary: Floats  # (batch, 2): log evidence and shift probability
    mean: Floats  # (batch, coef)
    cov: Floats  # (batch, coef, coef)


@kernel
def advance(
    state: Floats,
    features: Floats,
    outcomes: Floats,
    offsets: Ints,
    alpha: float,
    outputs: Outputs,
    axes: Sized,
) -> None:
    """Take `state` through the batches that `offsets` marks out in the rows."""
    d = len(axes)
    mixture = unpack(state, axes)
    header = mixture.header
    largest = 0
    for t in range(len(offsets) - 1):
        largest = max(largest, offsets[t + 1] - offsets[t])
    tiles = new_tiles(largest if largest > 1 else 0, axes)
    work, pairs = new_workspace(state, axes), new_pairs(len(mixture.log_weight), d)
    weight, log_chances = pairs.weight, (log(1 - alpha), log(alpha))

    for t in range(len(offsets) - 1):
        first, stop = offsets[t], offsets[t + 1]
        count, stayed = branch(mixture, log_chances)
        rows, events = features[first:stop], outcomes[first:stop]
        if len(events) > 1:
            fill_tiles(tiles, rows, events)
        if len(outputs.risk):
            predict(mixture, count, rows, tiles, outputs.risk[first:stop])
        count = condition(mixture, count, rows, events, tiles, work)

        outputs.summary[t, 0] = _normalise(mixture.log_weight, count, weight)
        shifted = dot(weight, mixture.shifted, count)
        if header[at.DELTA2] == 0 and header[at.BATCHES_SEEN] > 0:
            shifted = alpha  # the data say nothing of a shift that has no size
        outputs.summary[t, 1] = header[at.SHIFT_PROB] = min(shifted, 1.0)

        if header[at.LIMIT] == 0:
            count = collapse_by_last_shift(mixture, count, stayed)
        else:
            free = _REJOIN_COST if alpha * header[at.DELTA2] == 0 else 0.0
            limit = int(header[at.LIMIT])
            if len(events) >= _LARGE_BATCH:
                limit = min(limit, max(limit // 2, 8))
            count = collapse_cheapest(mixture, count, limit, free, pairs)
        header[at.COUNT] = count
        header[at.BATCHES_SEEN] += 1
        if len(outputs.mean):
            write_moments(mixture, weight, outputs.mean[t], outputs.cov[t])


@inner_kernel
def branch(mixture: Mixture, log_chances: tuple[float, float]) -> tuple[int, int]:
    """Lay out the candidates, those that stay first; return their number and how many stay."""
    header, count = mixture.header, int(mixture.header[at.COUNT])
    log_stay, log_shift = log_chances
    mixture.shifted[:count] = 0
    if header[at.BATCHES_SEEN] == 0 or header[at.DELTA2] == 0 or log_shift == -math.inf:
        return count, count
    stayed = 0 if log_stay == -math.inf else count
    for k in range(count):
        copy_component(mixture, k, mixture, stayed + k)
        mixture.shifted[stayed + k] = 1
        mixture.log_weight[stayed + k] += log_shift
        if stayed:
            mixture.log_weight[k] += log_stay
        cov = mixture.cov[stayed + k]
        jump = mixture.sigma_init if header[at.ADDITIVE_SHIFT] else cov
        for a in range(len(mixture.axes)):
            for b in range(len(mixture.axes)):
                cov[a, b] += header[at.DELTA2] * jump[a, b]
    return stayed + count, stayed


@inner_kernel
def predict(mixture: Mixture, count: int, features: Floats, tiles: Tiles, risk: Floats) -> None:
    """Add the risks under the candidates' Gaussian parts. Several rows must be in `tiles`."""
    d = len(mixture.axes)
    for k in range(count):
        mean, cov, weight = mixture.mean[k], mixture.cov[k], exp(mixture.log_weight[k])
        if len(features) == 1:
            variance = abs(multiply(cov, features[0], tiles.term, d))
            risk[0] += weight * expected_risk(dot(mean, features[0], d), variance)
        else:
            add_risks(tiles, mean, cov, weight, risk)
    for i in range(len(risk)):
        risk[i] = min(risk[i], 1.0)


@inner_kernel
def write_moments(mixture: Mixture, weight: Floats, mean: Floats, cov: Floats) -> None:
    """The mixture's mean and covariance. `weight` is scratch."""
    d, count, means = len(mixture.axes), int(mixture.header[at.COUNT]), mixture.mean
    if count == 1:
        copy_numbers(means[0], mean, d)
        copy_numbers(mixture.cov[0], cov, d * d)
        return
    for k in range(count):
        weight[k] = exp(mixture.log_weight[k])
    for a in range(d):
        mean[a] = dot(weight, means[:, a], count)
        for b in range(a + 1):
            entry = 0.0
            for k in range(count):
                spread = (means[k, a] - mean[a]) * (means[k, b] - mean[b])
                entry += weight[k] * (mixture.cov[k, a, b] + spread)
            cov[a, b] = cov[b, a] = entry


@inner_kernel
def _normalise(log_weight: Floats, count: int, weight: Floats) -> float:
    """Make the weights sum to 1, and write them to `weight`; return the log of their old sum."""
    log_total, weight[0] = float(log_weight[0]), 1.0
    if count > 1:
        for k in range(1, count):
            log_total = max(log_total, log_weight[k])
        total = 0.0
        for k in range(count):
            weight[k] = exp(log_weight[k] - log_total)
            total += weight[k]
        for k in range(count):
            weight[k] /= total
        log_total += log(total)
    for k in range(count):
        log_weight[k] -= log_total
    return log_total
