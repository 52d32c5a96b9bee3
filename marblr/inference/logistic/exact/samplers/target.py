"""The posterior that the moves aim at, and how one path fares under it."""

import math
from typing import NamedTuple

from marblr.inference.logistic.exact.likelihood import Rows, log_likelihood_at
from marblr.inference.logistic.exact.samplers.terms import term_parts
from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import inner_kernel, subroutine


class Target(NamedTuple):
    """A posterior over paths, with Gaussian terms for its batches."""

    rows: Rows
    offsets: Ints
    terms: Floats  # cumulative
    alpha: float
    delta2: float
    power: float  # tempers the last batch


class Path(NamedTuple):
    start: Ints
    level: Floats
    fit: Floats  # each segment's log likelihood, or NaN until it is needed


@subroutine
def present_excess(
    target: Target, path: Path, count: int, low: int, high: int, logits: Floats
) -> float:
    """How far the log likelihood of segments `low` to `high` lies above their terms."""
    excess = 0.0
    for i in range(low, high):
        end = segment_end(target, path, count, i)
        excess += segment_fit(target, path, count, i, logits)
        excess -= term_value(target.terms, path.start[i], end, path.level[i])
    return excess


@subroutine
def path_fit(target: Target, path: Path, count: int, logits: Floats) -> float:
    total = 0.0
    for i in range(count):
        total += segment_fit(target, path, count, i, logits)
    return total


@subroutine
def batches_fit(target: Target, first: int, stop: int, level: Floats, logits: Floats) -> float:
    """The tempered log likelihood of batches `first` to `stop` at one level."""
    offsets, rows = target.offsets, target.rows
    untempered = stop if target.power == 1 else min(stop, len(offsets) - 2)
    total = log_likelihood_at(rows, offsets[first], offsets[untempered], level, logits)
    rest = log_likelihood_at(rows, offsets[untempered], offsets[stop], level, logits)
    return total + target.power * rest


@inner_kernel
def segment_fit(target: Target, path: Path, count: int, i: int, logits: Floats) -> float:
    if math.isnan(path.fit[i]):
        end = segment_end(target, path, count, i)
        path.fit[i] = batches_fit(target, path.start[i], end, path.level[i], logits)
    return float(path.fit[i])


@inner_kernel
def term_value(terms: Floats, first: int, stop: int, level: Floats) -> float:
    before, after = term_parts(terms[first], level), term_parts(terms[stop], level)
    return after[0] - before[0] - (after[1] - before[1]) / 2


@inner_kernel
def segment_of(path: Path, count: int, batch: int) -> int:
    low, high = 0, count
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if path.start[middle] <= batch else (low, middle)
    return low


@inner_kernel
def segment_end(target: Target, path: Path, count: int, i: int) -> int:
    return int(path.start[i + 1]) if i + 1 < count else len(target.offsets) - 1


@inner_kernel
def set_segment(path: Path, i: int, start: int, level: Floats, fit: float) -> None:
    path.start[i], path.fit[i] = start, fit
    for j in range(len(level)):
        path.level[i, j] = level[j]
