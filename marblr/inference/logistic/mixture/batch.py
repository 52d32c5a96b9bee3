"""Predicts a batch of several rows under a mixture's candidates, and conditions them on it.

With a passing effect of covariance E, a candidate N(m, C) is fitted as φ ~ N(m, C + E). If that
gives N(μ, V), then with G = C(C + E)⁻¹, Gaussian conditioning gives θ the mean m + G(μ − m) and
the covariance GE + GVG'.

Most candidates end up close together, so few need to read the rows. One, the *pilot*, is fitted in
full. Another's posterior is the pilot's times the ratio of their priors, with a correction for the
batch's skew. It is fitted in full only if that takes it too far from the pilot.
"""

import math
from collections.abc import Sized

from marblr.inference.logistic.mixture import logitnormal as lane
from marblr.inference.logistic.mixture import skew
from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.laplace import fit_laplace
from marblr.inference.logistic.mixture.logitnormal import write_risks
from marblr.inference.logistic.mixture.sites import project, propagate
from marblr.inference.logistic.mixture.state import (
    LANES,
    Mixture,
    copy_belief,
    remember,
    write_precision,
)
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, subroutine
from marblr.support.fastmath import exp, log
from marblr.support.smallmatrix import (
    copy_numbers,
    dot,
    factorise,
    invert,
    multiply,
    solve,
    trace_of_product,
)

# The last entries of `Mixture.before`: the batch's mean zz', the pilot's posterior, the batch's
# Gaussian term about the pilot's mean, and scratch. And the last of `Mixture.tensors`.
_GRAM, _PILOT, _TERM, _SPARE = range(-4, 0)
_THIRD, _SPARE_THIRD = -2, -1
# The most that the rows may sum to in the fourth power of their logits' move from the pilot's,
# which is the first term that the correction leaves out.
_NEAR = 0.3
_UNLIKELY = 0.15


@inner_kernel
def predict_batch(
    mixture: Mixture,
    count: int,
    stayed: int,
    alpha: float,
    widening: float,
    rows: Floats,
    risk: Floats,
) -> None:
    """Add up each row's risk. Under an unlikely passing effect, the mixture counts as Gaussian."""
    d, passing, cov = len(mixture.axes), int(mixture.header[at.PASSING]), mixture.matrices[0]
    chances, sizes = mixture.chances, mixture.sizes
    for kind in range(1 + passing):
        as_one = kind > 0 and chances[kind] < _UNLIKELY
        for k in range(1 + int(mixture.header[at.SHIFTS]) if as_one else count):
            if as_one:
                mean, own, shift = (
                    mixture.moments[d],
                    mixture.moments,
                    sizes[passing + k if k else 0],
                )
                weight = alpha * chances[passing + k] if k else 1 - alpha
            else:
                mean, own, shift = mixture.mean[k], mixture.cov[k], sizes[0]
                weight = exp(mixture.log_weight[k]) * (1 - alpha if k < stayed else 1.0)
            for entry in range(d * d):
                cov.flat[entry] = own.flat[entry] + sizes[kind].flat[entry]
                cov.flat[entry] += widening * shift.flat[entry]
            _add_risks(chances[kind] * weight, mean, cov, rows, risk, mixture.lanes, mixture.axes)


@inner_kernel
def _add_risks(
    weight: float, mean: Floats, cov: Floats, rows: Floats, risk: Floats, lanes: Floats, axes: Sized
) -> None:
    for start in range(0, len(risk) if weight else 0, LANES):
        n, part = min(LANES, len(risk) - start), risk[start:]
        project(mean, cov, rows, start, n, lanes, axes)
        write_risks(lanes, n)
        for i in range(n):
            part[i] = min(part[i] + weight * lanes[lane.RISK, i], 1.0)


@subroutine
def condition_on_batch(
    mixture: Mixture, count: int, rows: Floats, n: int, sites: Floats, place: int
) -> int:
    """Fit a copy of the candidates for each kind of passing effect; return how many that makes.

    `place` is where the batch lies in the window, or −1 if it is not kept.
    """
    pending, chances, total, plainest = mixture.lanes[at.PENDING], mixture.chances, count, 0
    weight = _write_gram(mixture, rows, n)
    while chances[plainest] == 0:
        plainest += 1
    for kind in range(int(mixture.header[at.PASSING]), plainest - 1, -1):
        if chances[kind] == 0:
            continue
        # The originals go last, once they have been copied.
        first, total = (total, total + count) if kind > plainest else (0, total)
        for k in range(first, first + count):
            if first:
                copy_belief(mixture, k - first, k)
            if kind:
                skew.close(mixture, k)
            remember(mixture, k)
            mixture.log_weight[k] += log(chances[kind])
            pending[k], mixture.lanes[at.PASSING_SHARE, k] = 1.0, kind > 0
        for _ in range(count):
            pilot = _heaviest_pending(mixture, first, first + count)
            if pilot < 0:
                break
            height = _fit(mixture, pilot, kind, rows, n, sites)
            for k in range(first, first + count):
                # One that may go back over these rows needs sites of its own.
                may = pending[k] and mixture.stretch[k, at.FIRST_ROW] >= place
                if k == pilot or (may and _borrow(mixture, k, kind, height, weight)):
                    pending[k] = 0.0
                    _finish(mixture, k, kind)
                    for part in range(3 if place >= 0 and not kind else 0):
                        copy_numbers(sites[part], mixture.sites[k, part][place:], n)
    return total


@inner_kernel
def _write_gram(mixture: Mixture, rows: Floats, n: int) -> float:
    """Returns the rows' total weight."""
    d, gram, total = len(mixture.axes), mixture.before[_GRAM], 1e-300
    weight = rows[d + at.WEIGHT]
    for i in range(n):
        total += weight[i]
    for a in range(d):
        for b in range(a + 1):
            entry = 0.0
            for i in range(n):
                entry += weight[i] * rows[a, i] * rows[b, i]
            gram[a, b] = gram[b, a] = entry / total
    return total


@inner_kernel
def _heaviest_pending(mixture: Mixture, first: int, stop: int) -> int:
    best, log_weight = -1, mixture.log_weight
    for k in range(first, stop):
        if mixture.lanes[at.PENDING, k] and (best < 0 or log_weight[k] > log_weight[best]):
            best = k
    return best


@inner_kernel
def _fit(mixture: Mixture, k: int, kind: int, rows: Floats, n: int, sites: Floats) -> float:
    """Find the mode of φ, then let expectation propagation move from there to the mean.

    Where there is skew to correct with, it also writes what others may borrow, and returns the
    height of the batch's term at the mean.
    """
    d, cov, log_weight = len(mixture.axes), mixture.cov[k], mixture.log_weight[k]
    for entry in range(d * d):
        cov.flat[entry] += mixture.sizes[kind].flat[entry]
    fit_laplace(mixture, k, rows, n, sites)
    if mixture.header[at.CORRECT_SKEW]:
        spread = abs(trace_of_product(mixture.before[_GRAM], cov, d))
        propagate(mixture, k, rows, sites, 0, n, spread)
    if not mixture.header[at.SKEW_D]:
        return 0.0
    skew.write_third(mixture, k, rows, sites, 0, n, mixture.tensors[_THIRD])
    pilot, term = mixture.before[_PILOT], mixture.before[_TERM]
    copy_numbers(cov, pilot, d * d)
    copy_numbers(mixture.mean[k], pilot[d], d)
    height = -write_precision(mixture, k) / 2
    copy_numbers(mixture.matrices[1], term, d * d)
    height -= _prior_at_pilot(mixture, k, kind)
    for a in range(d):
        term[d, a] = -mixture.vectors[0, a]
        for b in range(d):
            term[a, b] -= mixture.matrices[1, a, b]
    # A candidate of no weight gives NaN, and then lends to none.
    return float(height + mixture.log_weight[k] - log_weight)


@inner_kernel
def _prior_at_pilot(mixture: Mixture, k: int, kind: int) -> float:
    """The log density of candidate k's prior for φ at the pilot's mean. Its slope there is left in
    `vectors[0]`, and its precision in `matrices[1]`."""
    d, factor, gap = len(mixture.axes), mixture.matrices[0], mixture.vectors[1]
    for a in range(d):
        gap[a] = mixture.before[k, d, a] - mixture.before[_PILOT, d, a]
        for b in range(d):
            factor[a, b] = mixture.before[k, a, b] + mixture.sizes[kind, a, b]
    log_det = factorise(factor, d)
    invert(factor, mixture.matrices[1], d)
    return -(log_det + multiply(mixture.matrices[1], gap, mixture.vectors[0], d)) / 2


@inner_kernel
def _borrow(mixture: Mixture, k: int, kind: int, height: float, weight: float) -> bool:
    """Give candidate k its posterior for φ from the pilot's, if it is near enough, and say so."""
    if not (mixture.header[at.SKEW_D] and math.isfinite(height)):
        return False
    d, precision, cov = len(mixture.axes), mixture.matrices[1], mixture.matrices[0]
    pilot, term, move = mixture.before[_PILOT], mixture.before[_TERM], mixture.vectors[0]
    height += _prior_at_pilot(mixture, k, kind)
    for a in range(d):
        move[a] += term[d, a]
        for b in range(d):
            precision[a, b] += term[a, b]
    height -= factorise(precision, d) / 2
    height += solve(precision, move, d) / 2
    invert(precision, cov, d)
    gram = mixture.before[_GRAM]
    widened = trace_of_product(gram, cov, d) - trace_of_product(gram, pilot, d)
    distance = multiply(gram, move, mixture.vectors[1], d) + abs(widened)
    if not (weight * (at.care(mixture) ** 2 * distance) ** 2 < _NEAR and math.isfinite(height)):
        return False
    mixture.log_weight[k] += height
    copy_numbers(cov, mixture.cov[k], d * d)
    for a in range(d):
        mixture.mean[k, a] = pilot[d, a] + move[a]
    copy_numbers(pilot, mixture.before[_SPARE], d * d + d)
    copy_numbers(mixture.tensors[_THIRD], mixture.tensors[_SPARE_THIRD], d**3)
    skew.carry(mixture, k, mixture.tensors[_SPARE_THIRD], mixture.before[_SPARE])
    return True


@inner_kernel
def _finish(mixture: Mixture, k: int, kind: int) -> None:
    """Turn candidate k's posterior for φ into one for θ, and give it the batch's skew."""
    third = mixture.tensors[_THIRD]
    if kind:
        _carry_back(mixture, k, kind)
        third = mixture.tensors[0]
    for entry in range(len(third)):
        mixture.third[k, at.OPEN, entry] += third[entry]


@subroutine
def _carry_back(mixture: Mixture, k: int, kind: int) -> None:
    """As above. The batch's third derivatives in θ are left in `tensors[0]`."""
    d, mean, cov, before = len(mixture.axes), mixture.mean[k], mixture.cov[k], mixture.before[k]
    gain, across, move = mixture.matrices[2], mixture.before[_SPARE], mixture.vectors[2]
    _prior_at_pilot(mixture, k, kind)
    for a in range(d):
        move[a] = mean[a] - before[d, a]
        multiply(mixture.matrices[1], before[a], gain[a], d)
        multiply(cov, gain[a], across[a], d)
    for a in range(d):
        mean[a] = before[d, a] + dot(gain[a], move, d)
        for b in range(a + 1):
            entry = dot(gain[a], mixture.sizes[kind, b], d) + dot(across[a], gain[b], d)
            cov[a, b] = cov[b, a] = entry
    if mixture.header[at.SKEW_D]:
        # The third cumulant goes through G, so the third derivatives go through C⁻¹GV.
        write_precision(mixture, k)
        for a in range(d):
            for b in range(d):
                gain[a, b] = dot(mixture.matrices[1, a], across[:, b], d)
        copy_numbers(mixture.tensors[_THIRD], mixture.tensors[_SPARE_THIRD], d**3)
        skew.transform(mixture.tensors[_SPARE_THIRD], gain, mixture.tensors[0], d)
