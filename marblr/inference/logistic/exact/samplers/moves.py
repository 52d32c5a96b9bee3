"""Markov moves that leave the exact posterior of a path unchanged. MCMC and SMC share them.

- redraw: new shifts and levels for a stretch of the path, proposed from fitted Gaussian terms.
- slice: new levels by elliptical slice sampling, for posteriors that are far from Gaussian.
- slide: a shift moves to a nearby batch.
"""

import math
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.exact.likelihood import CHUNK
from marblr.inference.logistic.exact.samplers.chainmodel import (
    Chain,
    draw_levels,
    draw_shifts,
    new_chain,
)
from marblr.inference.logistic.exact.samplers.paths import Paths
from marblr.inference.logistic.exact.samplers.target import (
    Path,
    Target,
    batches_fit,
    path_fit,
    present_excess,
    segment_end,
    segment_of,
    set_segment,
    term_value,
)
from marblr.inference.logistic.exact.samplers.terms import add_terms, term_parts
from marblr.support.arrays import Floats, Ints, Rng
from marblr.support.compiled import inner_kernel, kernel, subroutine

# The slice move's ellipses come from a Student-t, so they reach far when the point is far out.
_SLICE_DOF = 4.0


class Plan(NamedTuple):
    """What one sweep does."""

    first: int  # shifts after this batch may change…
    last_free: int  # …up to and including this one
    window: int  # batches that are redrawn together
    density: float  # the chance that a batch with no shift is considered for one
    slices: bool


class _Space(NamedTuple):
    chain: Chain
    levels: Floats  # (4, segment, coef)
    fit: Floats
    logits: Floats


@kernel
def sweep_paths(
    target: Target,
    plan: Plan,
    paths: Paths,
    sweeps: int,
    in_series: bool,
    log_likelihood: Floats,
    rng: Rng,
) -> float:
    """Move each path by `sweeps` sweeps in place; return the share of redraws accepted.

    With `in_series`, each path after the first starts from the one before it, which makes
    them a Markov chain, and `log_likelihood` receives each one's.
    """
    n_batches, (n_paths, capacity, d) = len(target.offsets) - 1, paths.level.shape
    chain = new_chain(np.empty((n_batches + 1, d + 1, d)), np.empty(n_batches + 1, np.int64))
    space = _Space(chain, np.empty((4, capacity, d)), np.empty(capacity), np.empty(CHUNK))
    fit = np.empty(capacity)
    accepted = tried = 0
    for p in range(n_paths):
        path, count = Path(paths.start[p], paths.level[p], fit), paths.n_segments[p]
        if in_series and p > 0:
            count = paths.n_segments[p - 1]
            for i in range(count):
                set_segment(path, i, paths.start[p - 1, i], paths.level[p - 1, i], fit[i])
        else:
            fit[:] = np.nan
        for _ in range(sweeps):
            whole = plan.window >= n_batches - plan.first
            edge = plan.first - (0 if whole else int(rng.random() * plan.window))
            while edge == plan.first or edge < n_batches - 1:
                first, last = max(edge, plan.first), min(edge + plan.window, n_batches - 1)
                count, moved = _redraw(target, plan, path, count, first, last, space, rng)
                accepted, tried, edge = accepted + moved, tried + 1, edge + plan.window
                if plan.slices:
                    _slice(target, path, count, first, last, space, rng)
            _slide(target, plan.first, plan.last_free, path, count, space.logits, rng)
        paths.n_segments[p] = count
        if in_series:
            log_likelihood[p] = path_fit(target, path, count, space.logits)
    return accepted / tried


@kernel
def slide_shifts(target: Target, start: Ints, level: Floats, rng: Rng) -> float:
    """Slide each shift of one path, in place; return the path's log likelihood."""
    path, logits = Path(start, level, np.full(len(start), np.nan)), np.empty(CHUNK)
    _slide(target, 0, len(target.offsets) - 2, path, len(start), logits, rng)
    return path_fit(target, path, len(start), logits)


@subroutine
def _redraw(
    target: Target,
    plan: Plan,
    path: Path,
    count: int,
    first: int,
    last: int,
    space: _Space,
    rng: Rng,
) -> tuple[int, bool]:
    """Redraw the segments that hold batches `first` to `last`; return the count, and if it moved.

    Only the present shifts and a random share of the other batches may hold a shift afterwards
    (as in Rao and Teh 2013), so the cost follows the number of shifts and not of batches.
    """
    chain, levels = space.chain, space.levels[0]
    low, high = segment_of(path, count, first), segment_of(path, count, last) + 1
    last_free, n = min(last, plan.last_free), 0
    candidate = first + _gap(plan.density, rng) if last_free > first else last + 1
    for i in range(low, high):
        chain.time[n], chain.shift[n], n = path.start[i], 1, n + 1
        chain.time[n] = end = segment_end(target, path, count, i)
        while candidate < min(end, last_free + 1):
            if candidate > path.start[i]:
                chain.time[n], chain.shift[n], chain.time[n + 1], n = candidate, 0, end, n + 1
            candidate += _gap(plan.density, rng)
    if n > 1:
        _gather_terms(target, path, count, low, high, chain, n)
        log_odds = np.log(target.alpha) - np.log((1 - target.alpha) * plan.density)
        draw_shifts(chain, n, last_free, log_odds, target.delta2, rng)
    m = 0
    for k in range(n):
        chain.time[m], m = chain.time[k], m + chain.shift[k]
    chain.time[m] = chain.time[n]
    growth = m - (high - low)
    if count + growth > len(path.start):
        return count, False

    _gather_terms(target, path, count, low, high, chain, m)
    draw_levels(chain, m, target.delta2, 1.0, levels, rng)
    log_ratio = _excess(target, levels, m, space)
    log_ratio -= present_excess(target, path, count, low, high, space.logits)
    if not log_ratio > -rng.standard_exponential():
        return count, False
    for step in range(count - high if growth else 0):
        i = count - 1 - step if growth > 0 else high + step
        set_segment(path, i + growth, path.start[i], path.level[i], path.fit[i])
    for k in range(m):
        set_segment(path, low + k, chain.time[k], levels[k], space.fit[k])
    return count + growth, True


@subroutine
def _slice(
    target: Target,
    path: Path,
    count: int,
    first: int,
    last: int,
    space: _Space,
    rng: Rng,
) -> None:
    """Generalised elliptical slice sampling (Nishihara, Murray and Adams 2014)."""
    chain, d = space.chain, path.level.shape[1]
    low, high = segment_of(path, count, first), segment_of(path, count, last) + 1
    m, present = high - low, path.level[low:high]
    levels, mean, other, gap = space.levels[0], space.levels[1], space.levels[2], space.levels[3]
    for k in range(m):
        chain.time[k] = path.start[low + k]
    chain.time[m] = segment_end(target, path, count, high - 1)
    _gather_terms(target, path, count, low, high, chain, m)
    draw_levels(chain, m, target.delta2, 0.0, mean, rng)

    shape, distance = (
        (_SLICE_DOF + m * d) / 2,
        _distance(chain, m, target.delta2, present, mean, gap),
    )
    scale = math.sqrt((_SLICE_DOF + distance) / 2 / rng.standard_gamma(shape))
    draw_levels(chain, m, target.delta2, scale, other, rng)
    floor = present_excess(target, path, count, low, high, space.logits) - distance / 2
    floor += shape * math.log(_SLICE_DOF + distance) - rng.standard_exponential()

    angle = 2 * math.pi * rng.random()
    below, above = angle - 2 * math.pi, angle
    while above - below > 1e-12:
        for k in range(m):
            for j in range(d):
                levels[k, j] = mean[k, j] + (present[k, j] - mean[k, j]) * math.cos(angle)
                levels[k, j] += (other[k, j] - mean[k, j]) * math.sin(angle)
        distance = _distance(chain, m, target.delta2, levels, mean, gap)
        height = _excess(target, levels, m, space) - distance / 2
        if height + shape * math.log(_SLICE_DOF + distance) > floor:
            for k in range(m):
                set_segment(path, low + k, chain.time[k], levels[k], space.fit[k])
            return
        below, above = (angle, above) if angle < 0 else (below, angle)
        angle = below + (above - below) * rng.random()


@subroutine
def _slide(
    target: Target, after: int, last: int, path: Path, count: int, logits: Floats, rng: Rng
) -> None:
    """Offer each shift that lies after batch `after` a Metropolis move, no further than `last`."""
    for i in range(segment_of(path, count, after) + 1, count):
        old = path.start[i]
        reach = int(math.exp(3 * rng.random() ** 2))
        new = old + (reach if rng.random() < 0.5 else -reach)
        first, stop = min(old, new), max(old, new)
        limit = min(segment_end(target, path, count, i) - 1, last)
        if first <= max(path.start[i - 1], after) or stop > limit:
            continue
        way = 1.0 if new > old else -1.0
        gain = way * batches_fit(target, first, stop, path.level[i - 1], logits)
        loss = way * batches_fit(target, first, stop, path.level[i], logits)
        if gain - loss > -rng.standard_exponential():
            path.start[i] = new
            path.fit[i - 1] += gain
            path.fit[i] -= loss


@subroutine
def _gather_terms(
    target: Target, path: Path, count: int, low: int, high: int, chain: Chain, n: int
) -> None:
    """Give each node its batches' terms, and the end nodes the pull of their neighbours."""
    d, terms = path.level.shape[1], target.terms
    for k in range(n):
        add_terms(terms[chain.time[k + 1]], terms[chain.time[k]], chain.term[k], -1.0)
    for j in range(d):
        chain.term[0, j, j] += 1 / target.delta2 if low else 1.0
        if low:
            chain.term[0, d, j] += path.level[low - 1, j] / target.delta2
        if high < count:
            chain.term[n - 1, j, j] += 1 / target.delta2
            chain.term[n - 1, d, j] += path.level[high, j] / target.delta2


@subroutine
def _excess(target: Target, levels: Floats, m: int, space: _Space) -> float:
    """How far the proposed levels' log likelihood lies above their terms."""
    excess, time = 0.0, space.chain.time
    for k in range(m):
        space.fit[k] = batches_fit(target, time[k], time[k + 1], levels[k], space.logits)
        excess += space.fit[k] - term_value(target.terms, time[k], time[k + 1], levels[k])
    return excess


@subroutine
def _distance(
    chain: Chain, m: int, delta2: float, levels: Floats, mean: Floats, gap: Floats
) -> float:
    """The squared Mahalanobis distance of the levels from their Gaussian mean."""
    distance = 0.0
    for k in range(m):
        for j in range(levels.shape[1]):
            gap[k, j] = levels[k, j] - mean[k, j]
            distance += (gap[k, j] - gap[k - 1, j]) ** 2 / delta2 if k else 0.0
        distance += term_parts(chain.term[k], gap[k])[1]
    return distance


@inner_kernel
def _gap(density: float, rng: Rng) -> int:
    """A geometric number of batches, from 1 up."""
    return 1 + int(rng.standard_exponential() / -np.log1p(-min(density, 1 - 1e-16)))
