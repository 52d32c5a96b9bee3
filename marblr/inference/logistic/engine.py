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

import numpy as np

from marblr.inference.logistic import state as at
from marblr.inference.logistic.collapse import (
    collapse_by_last_shift,
    collapse_cheapest,
    copy_component,
    new_pairs,
)
from marblr.inference.logistic.laplace import Fit, correct_skew, fit_laplace, new_fit
from marblr.inference.logistic.logitnormal import expected_risk, match_moments
from marblr.inference.logistic.rankone import (
    apply_rank_one,
    newton_mode,
    newton_step,
    propagate_expectations,
)
from marblr.inference.logistic.smallmatrix import copy_matrix, copy_vector, dot, multiply
from marblr.inference.logistic.state import Mixture, unpack
from marblr.inference.logistic.tiles import Tiles, add_risks, fill_tiles, new_tiles
from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import inner_kernel, kernel
from marblr.support.fastmath import exp, log

# The skew correction is the first term of a series. Past this many squared SDs the series is
# not to be trusted, and expectation propagation takes over.
_MAX_SKEW = 0.1


class Record(NamedTuple):
    """Where `advance` writes. An array with no rows is skipped."""

    risk: Floats  # (row,), zeros
    summary: Floats  # (batch, 2): log evidence and shift probability
    mean: Floats  # (batch, coef)
    cov: Floats  # (batch, coef, coef)


def size_token(d: int) -> Sized:
    """Something of length d. A tuple's length is part of its type, so that recalibration
    (d = 2) gets a compilation of its own with every small loop unrolled."""
    return (0, 0) if d == 2 else np.empty(d)


@kernel
def advance(
    state: Floats,
    features: Floats,
    outcomes: Floats,
    offsets: Ints,
    alpha: float,
    record: Record,
    token: Sized,
) -> None:
    """Take `state` through the batches that `offsets` marks out in the rows."""
    d = len(token)
    mixture = unpack(state, d)
    header = mixture.header
    largest = 0
    for t in range(len(offsets) - 1):
        largest = max(largest, offsets[t + 1] - offsets[t])
    tiles = new_tiles(largest if largest > 1 else 0, d)
    fit, pairs = new_fit(d), new_pairs(len(mixture.log_weight), d)
    weight, log_odds = pairs.weight, (log(1 - alpha), log(alpha))

    for t in range(len(offsets) - 1):
        first, stop = offsets[t], offsets[t + 1]
        count, stayed = branch(mixture, log_odds)
        if stop == first + 1:
            if len(record.risk):
                record.risk[first] = predict_row(mixture, count, features[first], fit.step)
            _absorb_row(mixture, count, features[first], 2 * outcomes[first] - 1, fit.step)
        else:
            rows, events = features[first:stop], outcomes[first:stop]
            fill_tiles(tiles, rows, events)
            if len(record.risk):
                predict_batch(mixture, count, tiles, record.risk[first:stop])
            _absorb_batch(mixture, count, tiles, rows, events, fit)

        record.summary[t, 0] = _normalise(mixture.log_weight, count, weight)
        shifted = 0.0
        for k in range(stayed, count):
            shifted += weight[k]
        if header[at.DELTA2] == 0 and header[at.BATCHES_SEEN] > 0:
            shifted = alpha  # the data say nothing of a shift that has no size
        record.summary[t, 1] = header[at.SHIFT_PROB] = min(shifted, 1.0)

        if header[at.LIMIT] == 0:
            count = collapse_by_last_shift(mixture, count, stayed)
        else:
            count = collapse_cheapest(mixture, count, int(header[at.LIMIT]), pairs)
        header[at.COUNT] = count
        header[at.BATCHES_SEEN] += 1
        if len(record.mean):
            write_moments(mixture, weight, record.mean[t], record.cov[t])


@inner_kernel
def branch(mixture: Mixture, log_odds: tuple[float, float]) -> tuple[int, int]:
    """Lay out the candidates, those that stay first; return their number and how many stay."""
    header, count = mixture.header, int(mixture.header[at.COUNT])
    log_stay, log_shift = log_odds
    if header[at.BATCHES_SEEN] == 0 or header[at.DELTA2] == 0 or log_shift == -math.inf:
        return count, count
    stayed = 0 if log_stay == -math.inf else count
    for k in range(count):
        copy_component(mixture, k, stayed + k)
        mixture.log_weight[stayed + k] += log_shift
        if stayed:
            mixture.log_weight[k] += log_stay
        cov = mixture.cov[stayed + k]
        jump = mixture.sigma_init if header[at.ADDITIVE_SHIFT] else cov
        for a in range(len(cov)):
            for b in range(len(cov)):
                cov[a, b] += header[at.DELTA2] * jump[a, b]
    return stayed + count, stayed


@inner_kernel
def predict_row(mixture: Mixture, count: int, row: Floats, scratch: Floats) -> float:
    risk = 0.0
    for k in range(count):
        centre, variance = dot(mixture.mean[k], row), abs(multiply(mixture.cov[k], row, scratch))
        risk += exp(mixture.log_weight[k]) * expected_risk(centre, variance)
    return min(risk, 1.0)


@inner_kernel
def predict_batch(mixture: Mixture, count: int, tiles: Tiles, risk: Floats) -> None:
    for k in range(count):
        add_risks(tiles, mixture.mean[k], mixture.cov[k], exp(mixture.log_weight[k]), risk)
    for i in range(len(risk)):
        risk[i] = min(risk[i], 1.0)


@inner_kernel
def write_moments(mixture: Mixture, weight: Floats, mean: Floats, cov: Floats) -> None:
    """The mixture's mean and covariance. `weight` is scratch."""
    count, means = int(mixture.header[at.COUNT]), mixture.mean
    if count == 1:
        copy_vector(means[0], mean)
        copy_matrix(mixture.cov[0], cov)
        return
    for k in range(count):
        weight[k] = exp(mixture.log_weight[k])
    for a in range(means.shape[1]):
        mean[a] = dot(weight[:count], means[:, a])
        for b in range(a + 1):
            entry = 0.0
            for k in range(count):
                spread = (means[k, a] - mean[a]) * (means[k, b] - mean[b])
                entry += weight[k] * (mixture.cov[k, a, b] + spread)
            cov[a, b] = cov[b, a] = entry


@inner_kernel
def _absorb_row(mixture: Mixture, count: int, row: Floats, sign: float, gain: Floats) -> None:
    for k in range(count):
        mean, cov = mixture.mean[k], mixture.cov[k]
        centre, variance = dot(mean, row), abs(multiply(cov, row, gain))
        if mixture.header[at.CORRECT_SKEW]:
            log_evidence, slope, curvature = match_moments(centre, variance, sign)
        elif mixture.header[at.CONVERGE]:
            log_evidence, slope, curvature = newton_mode(centre, variance, sign)
        else:
            log_evidence, slope, curvature = newton_step(centre, variance, sign)
        apply_rank_one(mean, cov, gain, slope, curvature)
        mixture.log_weight[k] += log_evidence


@inner_kernel
def _absorb_batch(
    mixture: Mixture, count: int, tiles: Tiles, features: Floats, outcomes: Floats, fit: Fit
) -> None:
    header, rows = mixture.header, len(outcomes)
    for k in range(count):
        mean, cov = mixture.mean[k], mixture.cov[k]
        log_evidence = fit_laplace(tiles, rows, mean, cov, header[at.CONVERGE] > 0, fit)
        if header[at.CORRECT_SKEW] and correct_skew(tiles, rows, fit) > _MAX_SKEW:
            log_evidence = propagate_expectations(features, outcomes, mean, cov)
        else:
            copy_vector(fit.mean, mean)
            copy_matrix(fit.cov, cov)
        mixture.log_weight[k] += log_evidence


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
