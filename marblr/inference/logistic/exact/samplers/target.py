"""The posterior that the moves aim at, and how one path fares under it."""

import math
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.exact.likelihood import CHUNK, Rows, log_likelihood_at
from marblr.inference.logistic.exact.samplers.terms import (
    add_terms,
    cumulative_terms,
    diffuse,
    term_parts,
)
from marblr.models.effects import Effects
from marblr.models.logistic import DynamicLogistic
from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import inner_kernel, kernel, subroutine


class Jumps(NamedTuple):
    """`Effects` in whitened coordinates. Kind 0 is none."""

    log_chance: Floats
    root: Floats
    precision: Floats  # the pseudo-inverse of the covariance
    rank: Ints

    @classmethod
    def of(cls, effects: Effects, scale: Floats) -> "Jumps":
        root = np.linalg.solve(scale, effects.root)
        root[abs(root) < 1e-14 * abs(root).max(axis=(1, 2), keepdims=True)] = 0
        inverse = np.linalg.pinv(root, rtol=1e-9)
        with np.errstate(divide="ignore"):
            log_chance = np.log(effects.chance)
        return cls(log_chance, root, inverse.mT @ inverse, np.linalg.matrix_rank(root, rtol=1e-9))


def jumps_of(model: DynamicLogistic) -> tuple[Jumps, Jumps]:
    """Its shifts, unless nothing can come of them, and its passing effects."""
    shifts = Effects("shifts", [], model.scale) if model.is_static else model.shifts
    return Jumps.of(shifts, model.scale), Jumps.of(model.passing, model.scale)


class Target(NamedTuple):
    """A posterior over paths, with Gaussian terms for its batches."""

    rows: Rows
    bounds: Ints
    shifts: Jumps
    passing: Jumps
    power: float  # tempers the last batch
    terms: Floats  # cumulative
    # What each batch's term says of θ under each kind of passing effect, and its constant factor.
    # They cover no batches if there are no such effects.
    blurred: Floats
    log_scale: Floats


def aim(
    rows: Rows, bounds: Ints, jumps: tuple[Jumps, Jumps], sites: tuple[Floats, Floats], power: float
) -> Target:
    terms, roots = cumulative_terms(rows, bounds, *sites), jumps[1].root
    shape = len(roots), len(terms) - 1 if len(roots) > 1 else 0
    blurred, log_scale = np.empty(shape + terms.shape[1:]), np.zeros(shape)
    if len(roots) > 1:
        _blur(terms, roots, blurred, log_scale)
    return Target(rows, bounds, *jumps, power, terms, blurred, log_scale)


@kernel
def _blur(terms: Floats, roots: Floats, blurred: Floats, log_scale: Floats) -> None:
    scratch = np.empty((2, terms.shape[1], terms.shape[2]))
    for t in range(len(terms) - 1):
        add_terms(terms[t + 1], terms[t], blurred[0, t], -1.0)
        for kind in range(1, len(roots)):
            log_scale[kind, t] = diffuse(blurred[0, t], roots[kind], blurred[kind, t], scratch)


class Path(NamedTuple):
    """One of `Paths`."""

    start: Ints
    kind: Ints
    level: Floats
    passing: Ints
    effect: Floats
    fit: Floats  # each segment's log likelihood, or NaN until it is needed


@subroutine
def excess(target: Target, path: Path, count: int, low: int, high: int, scratch: Floats) -> float:
    """How far the log likelihood of segments `low` to `high` lies above their terms.

    Here and below, `scratch` has length CHUNK + d.
    """
    total = 0.0
    for i in range(low, high):
        first, stop = path.start[i], segment_end(target, path, count, i)
        total += segment_fit(target, path, count, i, scratch)
        total -= batches_term(target.terms, first, stop, path.level[i], path.effect, scratch)
    return total


@inner_kernel
def path_fit(target: Target, path: Path, count: int, scratch: Floats) -> float:
    total = 0.0
    for i in range(count):
        total += segment_fit(target, path, count, i, scratch)
    return total


@inner_kernel
def segment_fit(target: Target, path: Path, count: int, i: int, scratch: Floats) -> float:
    if math.isnan(path.fit[i]):
        first, stop = path.start[i], segment_end(target, path, count, i)
        path.fit[i] = batches_fit(target, first, stop, path.level[i], path.effect, scratch)
    return float(path.fit[i])


@inner_kernel
def batches_fit(
    target: Target, first: int, stop: int, level: Floats, effect: Floats, scratch: Floats
) -> float:
    """The tempered log likelihood of batches `first` to `stop` at one level, plus their effects."""
    total, bounds, point = 0.0, target.bounds, scratch[CHUNK:]
    tempered = len(bounds) - 1 - (target.power != 1)
    while first < stop:
        end = first + 1 if len(effect) or first == tempered else min(stop, tempered)
        _write_point(level, effect, first, point)
        fit = log_likelihood_at(target.rows, bounds[first], bounds[end], point, scratch)
        total, first = total + fit * (target.power if first == tempered else 1.0), end
    return total


@subroutine
def batches_term(
    terms: Floats, first: int, stop: int, level: Floats, effect: Floats, scratch: Floats
) -> float:
    """The log of their Gaussian terms there."""
    total, point, step = 0.0, scratch[CHUNK:], 1 if len(effect) else stop - first
    for t in range(first, stop, step):
        _write_point(level, effect, t, point)
        before, after = term_parts(terms[t], point), term_parts(terms[t + step], point)
        total += after[0] - before[0] - (after[1] - before[1]) / 2
    return total


@inner_kernel
def _write_point(level: Floats, effect: Floats, batch: int, point: Floats) -> None:
    for j in range(len(level)):
        point[j] = level[j] + (effect[batch, j] if len(effect) else 0.0)


@inner_kernel
def segment_of(path: Path, count: int, batch: int) -> int:
    low, high = 0, count
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if path.start[middle] <= batch else (low, middle)
    return low


@inner_kernel
def segment_end(target: Target, path: Path, count: int, i: int) -> int:
    return int(path.start[i + 1]) if i + 1 < count else len(target.bounds) - 1


@inner_kernel
def copy_segment(source: Path, i: int, path: Path, to: int) -> None:
    path.start[to], path.kind[to], path.fit[to] = source.start[i], source.kind[i], source.fit[i]
    for j in range(path.level.shape[1]):
        path.level[to, j] = source.level[i, j]


@inner_kernel
def copy_effects(source: Path, path: Path, first: int, stop: int) -> None:
    for t in range(first, min(stop, len(path.passing))):
        path.passing[t] = source.passing[t]
        for j in range(path.level.shape[1]):
            path.effect[t, j] = source.effect[t, j]
