"""Markov moves that leave the exact posterior of a path unchanged. MCMC and SMC share them.

- redraw: new kinds and levels for a stretch of the path, proposed from fitted Gaussian terms.
- slice: new levels by elliptical slice sampling, for posteriors that are far from Gaussian.
- slide: a shift moves to a nearby batch.
- renew: a batch gets a new passing effect; see `passing`.
"""

import math
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.exact.likelihood import CHUNK
from marblr.inference.logistic.exact.samplers.chainmodel import (
    TIED,
    Chain,
    Freedom,
    draw_kinds,
    draw_levels,
    gather_terms,
    new_chain,
)
from marblr.inference.logistic.exact.samplers.passing import follow_levels, renew_effects
from marblr.inference.logistic.exact.samplers.paths import Paths
from marblr.inference.logistic.exact.samplers.target import (
    Path,
    Target,
    batches_fit,
    copy_effects,
    copy_segment,
    excess,
    path_fit,
    segment_end,
    segment_of,
)
from marblr.inference.logistic.exact.samplers.terms import term_parts
from marblr.support.arrays import Floats, Rng
from marblr.support.compiled import inner_kernel, kernel, spliced, subroutine
from marblr.support.smallmatrix import multiply

# The slice move's ellipses come from a Student-t, so they reach far when the point is far out.
_SLICE_DOF = 4.0


class Plan(NamedTuple):
    """What one sweep does."""

    first: int  # shifts after this batch may change…
    last_free: int  # …up to and including this one
    window: int  # batches that are redrawn together
    density: float  # the chance that a batch with no shift is considered for one
    slices: bool
    renewed: float = 1.0  # the share of passing effects that are offered a renewal


class _Space(NamedTuple):
    chain: Chain
    new: Path  # a proposed stretch, whose starts and kinds are the chain's
    levels: Floats  # (3, segment, coef)
    scratch: Floats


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
    n_batches, (n_paths, capacity, d) = len(target.bounds) - 1, paths.level.shape
    whole_numbers, levels = np.empty((3, n_batches + 1), np.int64), np.empty((4, capacity, d))
    kinds, effect = whole_numbers[2, : len(target.log_scale[0])], np.empty((n_batches, d))
    chain, fits = new_chain(whole_numbers[0], whole_numbers[1], kinds, d), np.empty((2, capacity))
    new = Path(chain.time, chain.shift, levels[3], kinds, effect[: len(kinds)], fits[1])
    space = _Space(chain, new, levels[:3], np.empty(CHUNK + d))
    accepted = tried = 0
    for p in range(n_paths):
        path, count = _one_of(paths, p, fits[0]), paths.n_segments[p]
        if in_series and p > 0:
            before, count = _one_of(paths, p - 1, fits[0]), paths.n_segments[p - 1]
            copy_effects(before, path, 0, n_batches)
            for i in range(count):
                copy_segment(before, i, path, i)
        else:
            path.fit[:] = np.nan
        for _ in range(sweeps):
            whole = plan.window >= n_batches - plan.first
            edge = plan.first - (0 if whole else int(rng.random() * plan.window))
            while edge == plan.first or edge < n_batches - 1:
                first, last = max(edge, plan.first), min(edge + plan.window, n_batches - 1)
                count, moved = _redraw(target, plan, path, count, first, last, space, rng)
                accepted, tried, edge = accepted + moved, tried + 1, edge + plan.window
                if plan.slices:
                    _slice(target, path, count, first, last, space, rng)
            _slide(target, plan.first, plan.last_free, path, count, space.scratch, rng)
            if len(kinds):
                free = Freedom(plan.first, plan.last_free, 1.0, plan.renewed)
                renew_effects(target, free, path, count, new, chain, space.scratch, rng)
        paths.n_segments[p] = count
        if in_series:
            log_likelihood[p] = path_fit(target, path, count, space.scratch)
    return accepted / tried


@kernel
def slide_shifts(target: Target, paths: Paths, rng: Rng) -> float:
    """Slide each shift of the first path, in place; return its log likelihood."""
    count, scratch = paths.n_segments[0], np.empty(CHUNK + paths.level.shape[2])
    path = _one_of(paths, 0, np.full(count, np.nan))
    _slide(target, 0, len(target.bounds) - 2, path, count, scratch, rng)
    return path_fit(target, path, count, scratch)


@spliced
def _one_of(paths: Paths, p: int, fit: Floats) -> Path:
    return Path(
        paths.start[p], paths.kind[p], paths.level[p], paths.passing[p], paths.effect[p], fit
    )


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
    chain, new = space.chain, space.new
    low, high = _open_stretch(target, path, count, first, last, space)
    # How many passing effects can change at once and be accepted varies, so the share is random.
    density, share = plan.density, rng.random() ** 3 if len(new.passing) else 0.0
    free, n = Freedom(first, min(last, plan.last_free), density, share), 0
    candidate = first + _gap(density, rng) if free.last > first else last + 1
    for i in range(low, high):
        chain.time[n], chain.shift[n], n = path.start[i], path.kind[i], n + 1
        chain.time[n] = end = segment_end(target, path, count, i)
        while candidate < min(end, free.last + 1):
            if candidate > path.start[i]:
                chain.time[n], chain.shift[n], chain.time[n + 1], n = candidate, 0, end, n + 1
            candidate += _gap(density, rng)
    n = _single_out_batches(chain, n) if len(new.passing) else n
    if n > 1 or len(new.passing):
        gather_terms(target, chain, n)
        draw_kinds(target, chain, n, free, rng)
    m = 1
    for k in range(1, n):
        chain.time[m], chain.shift[m], m = chain.time[k], chain.shift[k], m + (chain.shift[k] > 0)
    chain.time[m] = chain.time[n]
    growth = m - (high - low)
    if count + growth > len(path.start):
        return count, False

    gather_terms(target, chain, m)
    draw_levels(chain, m, target.shifts.root, 1.0, new.level, rng)
    log_ratio = _proposed_excess(target, path, count, m, space, rng)
    log_ratio -= excess(target, path, count, low, high, space.scratch)
    if not log_ratio > -rng.standard_exponential():
        return count, False
    for step in range(count - high if growth else 0):
        i = count - 1 - step if growth > 0 else high + step
        copy_segment(path, i, path, i + growth)
    _accept(new, m, path, low)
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
    chain, d, shifts = space.chain, path.level.shape[1], target.shifts
    low, high = _open_stretch(target, path, count, first, last, space)
    m, present, shape = high - low, path.level[low:high], _SLICE_DOF / 2
    levels, mean, other, gap = space.new.level, space.levels[0], space.levels[1], space.levels[2]
    for k in range(m):
        chain.time[k], chain.shift[k] = path.start[low + k], path.kind[low + k]
        shape += (shifts.rank[chain.shift[k]] if k else d) / 2
    chain.time[m] = segment_end(target, path, count, high - 1)
    gather_terms(target, chain, m)
    draw_levels(chain, m, shifts.root, 0.0, mean, rng)

    distance = _distance(chain, m, shifts.precision, present, mean, gap)
    scale = math.sqrt((_SLICE_DOF + distance) / 2 / rng.standard_gamma(shape))
    draw_levels(chain, m, shifts.root, scale, other, rng)
    floor = excess(target, path, count, low, high, space.scratch) - distance / 2
    floor += shape * math.log(_SLICE_DOF + distance) - rng.standard_exponential()

    angle = 2 * math.pi * rng.random()
    below, above = angle - 2 * math.pi, angle
    while above - below > 1e-12:
        for k in range(m):
            for j in range(d):
                levels[k, j] = mean[k, j] + (present[k, j] - mean[k, j]) * math.cos(angle)
                levels[k, j] += (other[k, j] - mean[k, j]) * math.sin(angle)
        distance = _distance(chain, m, shifts.precision, levels, mean, gap)
        height = _proposed_excess(target, path, count, m, space, rng) - distance / 2
        if height + shape * math.log(_SLICE_DOF + distance) > floor:
            _accept(space.new, m, path, low)
            return
        below, above = (angle, above) if angle < 0 else (below, angle)
        angle = below + (above - below) * rng.random()


@subroutine
def _slide(
    target: Target, after: int, last: int, path: Path, count: int, scratch: Floats, rng: Rng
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
        gain = way * batches_fit(target, first, stop, path.level[i - 1], path.effect, scratch)
        loss = way * batches_fit(target, first, stop, path.level[i], path.effect, scratch)
        if gain - loss > -rng.standard_exponential():
            path.start[i] = new
            path.fit[i - 1] += gain
            path.fit[i] -= loss


@inner_kernel
def _open_stretch(
    target: Target, path: Path, count: int, first: int, last: int, space: _Space
) -> tuple[int, int]:
    """The segments that hold these batches, and any that are tied to them by a shift that cannot
    go in every direction. The chain's ends get the pull of their neighbours."""
    d, shifts, ends = path.level.shape[1], target.shifts, space.chain.ends
    low, high = segment_of(path, count, first), segment_of(path, count, last) + 1
    while low > 0 and shifts.rank[path.kind[low]] < d:
        low -= 1
    while high < count and shifts.rank[path.kind[high]] < d:
        high += 1
    for end, link, neighbour in ((0, low, low - 1), (1, high, high)):
        linked = 0 < link < count
        for j in range(d + 1):
            for k in range(d):
                ends[end, j, k] = j == k and end == 0
                if linked and j < d:
                    ends[end, j, k] = shifts.precision[path.kind[link], j, k]
        if linked:
            multiply(ends[end], path.level[neighbour], ends[end, d], d)
    stop = segment_end(target, path, count, high - 1)
    for t in range(path.start[low], min(stop, len(path.passing))):
        space.new.passing[t] = path.passing[t]
    return low, high


@inner_kernel
def _single_out_batches(chain: Chain, n: int) -> int:
    """Part each node's first batch from its others, so that its passing effect can be redrawn."""
    total = n
    for k in range(n):
        total += chain.time[k + 1] > chain.time[k] + 1
    to, end = total, chain.time[n]
    chain.time[total] = end
    for k in range(n - 1, -1, -1):
        first, shift = chain.time[k], chain.shift[k]
        if end > first + 1:
            chain.time[to - 1], chain.shift[to - 1], to = first + 1, TIED, to - 1
        chain.time[to - 1], chain.shift[to - 1], to, end = first, shift, to - 1, first
    return total


@inner_kernel
def _proposed_excess(
    target: Target, path: Path, count: int, m: int, space: _Space, rng: Rng
) -> float:
    """How far the log likelihood of the m proposed segments lies above their terms."""
    if len(space.new.passing):
        follow_levels(target, path, count, space.new, m, space.chain.scratch[2:], rng)
    for k in range(m):
        space.new.fit[k] = math.nan
    return excess(target, space.new, m + 1, 0, m, space.scratch)


@inner_kernel
def _accept(new: Path, m: int, path: Path, low: int) -> None:
    copy_effects(new, path, new.start[0], new.start[m])
    for k in range(m):
        copy_segment(new, k, path, low + k)


@subroutine
def _distance(
    chain: Chain, m: int, precision: Floats, levels: Floats, mean: Floats, gap: Floats
) -> float:
    """The squared Mahalanobis distance of the levels from their Gaussian mean."""
    d, distance, step = levels.shape[1], 0.0, chain.scratch[0, 0]
    for k in range(m):
        for j in range(d):
            gap[k, j] = levels[k, j] - mean[k, j]
            step[j] = gap[k, j] - gap[max(k - 1, 0), j]
        distance += multiply(precision[chain.shift[k]], step, chain.scratch[1, 0], d)
        distance += term_parts(chain.term[k], gap[k])[1]
    return (
        distance + term_parts(chain.ends[0], gap[0])[1] + term_parts(chain.ends[1], gap[m - 1])[1]
    )


@inner_kernel
def _gap(density: float, rng: Rng) -> int:
    """A geometric number of batches, from 1 up."""
    return 1 + int(rng.standard_exponential() / -np.log1p(-min(density, 1 - 1e-16)))
