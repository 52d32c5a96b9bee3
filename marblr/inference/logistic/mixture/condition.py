"""Conditions a mixture's candidates on a batch.

Each candidate is refitted as a Gaussian, then corrected for the skew that it carries. One
that comes out too skewed for that correction to hold next time is cut in three along its
skew, and the parts are fitted in its place.
"""

import math
from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.laplace import Fit, correct_skew, fit_laplace, new_fit
from marblr.inference.logistic.mixture.logitnormal import match_moments
from marblr.inference.logistic.mixture.rankone import (
    apply_rank_one,
    log_site_mass,
    newton_mode,
    newton_step,
    propagate_expectations,
)
from marblr.inference.logistic.mixture.skewness import (
    SkewSpace,
    add_likelihood_skew,
    carry_skew,
    new_skew_space,
    transform,
)
from marblr.inference.logistic.mixture.state import Mixture, copy_component, skew_d, unpack
from marblr.inference.logistic.mixture.tiles import Tiles, write_third_derivative
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, kernel, spliced
from marblr.support.fastmath import exp, log
from marblr.support.smallmatrix import copy_numbers, dot, multiply

# Laplace's method is the start of a series. Where its next terms are larger than these (the
# second, times the candidate's weight), expectation propagation takes over.
_MAX_MOVE, _MAX_COV_ERROR = 0.1, 0.015
# A candidate is split if its skewness times the root of its relative weight is above this.
_SPLIT_ABOVE = 0.3
# Most of the work for a single row is carrying the skew. Once a row's logit has a variance below
# this, the belief is all but Gaussian and its skew is dropped. The first figure is for d ≤ 3; the
# second is for larger d, where carrying costs far more.
_MILD_VARIANCE = (5e-4, 0.02)
# The parts have this share of the variance, and the outer two this weight each.
_PART_VARIANCE = 0.7
_OUTER_WEIGHT = 0.2


class Workspace(NamedTuple):
    before: Mixture  # the candidates as they were before the batch
    skewness: Floats
    direction: Floats
    fit: Fit
    skew: SkewSpace


@kernel
def new_workspace(state: Floats, axes: Sized) -> Workspace:
    capacity, d = int(state[at.CAPACITY]), len(axes)
    return Workspace(
        unpack(state.copy(), axes),
        np.zeros(capacity),
        np.empty((capacity, d)),
        new_fit(d),
        new_skew_space(skew_d(axes)),
    )


@inner_kernel
def condition(
    mixture: Mixture, count: int, features: Floats, outcomes: Floats, tiles: Tiles, work: Workspace
) -> int:
    """Refit and reweight the candidates; return their number, which splitting may raise."""
    room = min(count + 2 * at.MAX_SPLITS, len(mixture.log_weight))
    may_split = (
        skew_d(mixture.axes) > 0
        and mixture.header[at.CARRY_SKEW] > 0
        and mixture.header[at.LIMIT] > 2
    )
    done = 0
    while done < count:
        _condition_one(mixture, done, features, outcomes, tiles, work)
        done += 1
        if done == count and may_split and count + 2 <= room:
            worst = _most_skewed(mixture, count, work)
            if worst >= 0:
                _split(mixture, worst, count - 1, work)
                done, count = count - 1, count + 2
    return count


@spliced
def _condition_one(
    mixture: Mixture, k: int, features: Floats, outcomes: Floats, tiles: Tiles, work: Workspace
) -> None:
    d = skew_d(mixture.axes)
    carries_skew = d > 0 and mixture.header[at.CARRY_SKEW] > 0
    if carries_skew and len(outcomes) == 1:
        mild = _MILD_VARIANCE[0] if d <= at.MAX_UNROLLED_D else _MILD_VARIANCE[1]
        carries_skew = multiply(mixture.cov[k], features[0], work.fit.step, d) > mild
        if not carries_skew:
            mixture.skew[k], work.skewness[k] = 0.0, 0.0
    if carries_skew:
        copy_component(mixture, k, work.before, k)
    if len(outcomes) == 1:
        mixture.log_weight[k] += _fit_row(
            mixture, k, features[0], 2 * outcomes[0] - 1, carries_skew, work
        )
    else:
        mixture.log_weight[k] += _fit_batch(mixture, k, features, outcomes, tiles, work)
    if carries_skew:
        carry_skew(work.before, k, mixture, k, work.skew)
        work.skewness[k] = add_likelihood_skew(mixture, k, work.skew)
        copy_numbers(work.skew.direction, work.direction[k], d)


@spliced
def _fit_row(
    mixture: Mixture, k: int, row: Floats, sign: float, carries_skew: bool, work: Workspace
) -> float:
    d, mean, cov, gain = len(mixture.axes), mixture.mean[k], mixture.cov[k], work.fit.step
    centre, variance = dot(mean, row, d), abs(multiply(cov, row, gain, d))
    if mixture.header[at.CORRECT_SKEW]:
        log_evidence, slope, curvature = match_moments(centre, variance, sign)
    elif mixture.header[at.CONVERGE]:
        log_evidence, slope, curvature = newton_mode(centre, variance, sign)
    else:
        log_evidence, slope, curvature = newton_step(centre, variance, sign)
    apply_rank_one(mean, cov, gain, slope, curvature, d)
    if carries_skew:
        # −p(1 − p)(1 − 2p) (C'z)³, with the p(1 − p) and the y − p that the update implies.
        third = curvature * (1 - curvature * variance) ** 2 * (sign - 2 * slope)
        for a in range(skew_d(mixture.axes)):
            for b in range(skew_d(mixture.axes)):
                for c in range(skew_d(mixture.axes)):
                    work.skew.third[a, b, c] = third * gain[a] * gain[b] * gain[c]
    return log_evidence


@spliced
def _fit_batch(
    mixture: Mixture, k: int, features: Floats, outcomes: Floats, tiles: Tiles, work: Workspace
) -> float:
    d = len(mixture.axes)
    mean, cov, fit, rows = mixture.mean[k], mixture.cov[k], work.fit, len(outcomes)
    log_evidence = fit_laplace(tiles, rows, mean, cov, mixture.header[at.CONVERGE] > 0, fit)
    move, cov_error = (
        correct_skew(tiles, rows, fit) if mixture.header[at.CORRECT_SKEW] else (0.0, 0.0)
    )
    if move > _MAX_MOVE or cov_error * exp(mixture.log_weight[k]) > _MAX_COV_ERROR:
        log_evidence = propagate_expectations(features, outcomes, mean, cov)
    else:
        copy_numbers(fit.mean, mean, d)
        copy_numbers(fit.cov, cov, d * d)
    if mixture.header[at.CARRY_SKEW]:
        write_third_derivative(tiles, rows, work.skew.third)
        transform(work.skew.third, cov, skew_d(mixture.axes), 1.0, work.skew.third, work.skew)
    return log_evidence


@inner_kernel
def _most_skewed(mixture: Mixture, count: int, work: Workspace) -> int:
    """The candidate that most needs splitting, or −1."""
    heaviest = mixture.log_weight[0]
    for k in range(1, count):
        heaviest = max(heaviest, mixture.log_weight[k])
    worst, highest = -1, _SPLIT_ABOVE
    for k in range(count):
        if work.skewness[k] > highest:
            need = work.skewness[k] * exp((mixture.log_weight[k] - heaviest) / 2)
            if need > highest:
                worst, highest = k, need
    return worst


@spliced
def _split(mixture: Mixture, k: int, last: int, work: Workspace) -> None:
    """Replace fitted candidate k by three unfitted parts of its prior, from `last` on.

    Along the skew, the fit is nearly a sum of three narrower Gaussians. Their ratios to it
    are Gaussian sites that sum to nearly 1, and each part is the prior times one of them.
    """
    d, before, direction, gain = (
        skew_d(mixture.axes),
        work.before,
        work.direction[k],
        work.fit.step,
    )
    fitted_variance = multiply(mixture.cov[k], direction, gain, d)
    centre = dot(before.mean[k], direction, d) - dot(mixture.mean[k], direction, d)
    variance = multiply(before.cov[k], direction, gain, d)
    part_variance = _PART_VARIANCE * fitted_variance
    reach = math.sqrt((fitted_variance - part_variance) / (2 * _OUTER_WEIGHT))
    precision = 1 / part_variance - 1 / fitted_variance
    widening = 1 + precision * variance

    # The last candidate moves into the gap, and the prior that is split goes past the end.
    parent = last + 2
    copy_component(before, k, before, parent)
    copy_component(before, last, before, k)
    copy_component(mixture, last, mixture, k)
    copy_numbers(work.direction[last], work.direction[k], d)
    work.skewness[k] = work.skewness[last]
    for side in range(-1, 2):
        part, shift = last + 1 + side, side * reach / part_variance
        copy_component(before, parent, mixture, part)
        weight = (_OUTER_WEIGHT if side else 1 - 2 * _OUTER_WEIGHT) / math.sqrt(_PART_VARIANCE)
        mixture.log_weight[part] += log(weight) - side * reach * shift / 2
        mixture.log_weight[part] += log_site_mass(centre, variance, shift, precision)
        slope = (shift - precision * centre) / widening
        apply_rank_one(mixture.mean[part], mixture.cov[part], gain, slope, precision / widening, d)
        carry_skew(before, parent, mixture, part, work.skew)
