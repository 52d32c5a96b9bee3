"""A filter's whole state, scratch space included, as one flat array that is cheap to pass."""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.mixture.settings import FilterSettings
from marblr.models.logistic import MarBLR
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, plain_or_compiled, subroutine
from marblr.support.smallmatrix import copy_numbers, factorise, invert

# The header. A LIMIT of 0 stands for the printed filter's two components.
CAPACITY, WINDOW, SKEW_D, LIMIT, DELTA2 = range(5)
ADDITIVE_SHIFT, CONVERGE, CORRECT_SKEW, KEEP_SPREAD = range(5, 9)
COUNT, BATCHES_SEEN, SHIFT_PROB, ROWS_KEPT, ROWS_SEEN = range(9, 14)
EVIDENCE_OWED, SURPRISE, HEADER_SIZE = range(14, 17)
# The columns of `Mixture.stretch`.
FIRST_ROW, FITTED_VARIANCE, FITTED_MEAN = range(3)
# The parts of `Mixture.third`: that of the rows in the stretch, and that of all before them.
OPEN, CLOSED = range(2)
# The surprise, which `collapse` defines, from which every component branches on its own.
WARY = 1.2
# Over so many batches, extra components cost too little time to be worth saving.
SHORT_STREAM = 100
# Rows are worked on this many at a time, in loops that vectorise.
LANES = 128
# The kept rows and their sites may take this many numbers, which is 8 MB.
_WINDOW_NUMBERS = 2**20


class Mixture(NamedTuple):
    """Views of a state. The first `header[COUNT]` components are in use."""

    axes: Sized
    header: Floats
    sigma_init: Floats
    gram: Floats  # the sum of zz' over the rows that have been kept
    trail: Floats  # a running average of the mean
    moments: Floats  # the whole mixture's covariance, with its mean as a last row
    log_weight: Floats
    mean: Floats
    cov: Floats
    third: Floats  # (component, 2, d³); see `skew`
    stretch: Floats  # the first of the rows that each may revisit, and its fit when it last did
    rows: Floats  # (coef + 1, row): the kept features, and last +1 for an event or −1 for none
    sites: Floats  # (component, 3, row); see `sites`
    before: Floats  # this and the rest are scratch
    tensors: Floats
    vectors: Floats
    matrices: Floats
    lanes: Floats
    pairs: Floats


def initial_state(model: MarBLR, settings: FilterSettings, least: int = 1) -> Floats:
    """The state before any data, with room for at `least` so many components."""
    d, limit = model.d, settings.components
    # Room for every component to branch in two.
    capacity = 2 * (limit or 2) if model.delta2 else least
    window = (
        _WINDOW_NUMBERS // (d + 1 + 3 * capacity)
        if settings.correct_skew and settings.keep_rows
        else 0
    )
    skew_d = d if settings.correct_skew and d <= settings.max_skew_d else 0
    flags = settings.additive_shift, settings.converge, settings.correct_skew, settings.keep_spread
    state = np.zeros(HEADER_SIZE + sum(map(np.prod, _shapes(d, capacity, window, skew_d))))
    state[: COUNT + 1] = capacity, window, skew_d, limit or 0, model.delta2, *flags, 1
    state[SURPRISE] = WARY
    mixture = unpack(state, typed_axes(d))
    mixture.sigma_init[:] = mixture.cov[0] = mixture.moments[:d] = model.sigma_init
    mixture.mean[0] = mixture.trail[:] = mixture.moments[d] = model.theta_init
    mixture.lanes[0, 0] = 1  # its weight
    return state


def typed_axes(d: int) -> Sized:
    """Something of length d, whose type selects the compilation of the engine.

    A tuple's length is part of its type, so recalibration gets its small loops unrolled.
    """
    return (0, 0) if d == 2 else np.zeros(d)


@plain_or_compiled
def _shapes(d: int, capacity: int, window: int, skew_d: int) -> tuple[tuple[int, int, int], ...]:
    """Of the arrays of a `Mixture` that follow the header."""
    k, lanes = capacity, max(LANES, capacity)
    belief = (3, d + 1, d), (1, 1, k), (1, k, d), (k, d, d), (k, 2, skew_d**3)
    kept = (1, k, FITTED_MEAN + d), (1, d + 1, window), (k, 3, window)
    scratch = (k, d + 1, skew_d), (1, 3, skew_d**3), (1, 4, d), (3, d, d), (1, 8, lanes), (1, k, k)
    return belief + kept + scratch


@plain_or_compiled
def unpack(state: Floats, axes: Sized) -> Mixture:
    d = len(axes)
    shapes = _shapes(d, int(state[CAPACITY]), int(state[WINDOW]), int(state[SKEW_D]))
    whole, rest = _take(state[HEADER_SIZE:], shapes[0])
    log_weight, rest = _take(rest, shapes[1])
    mean, rest = _take(rest, shapes[2])
    cov, rest = _take(rest, shapes[3])
    third, rest = _take(rest, shapes[4])
    stretch, rest = _take(rest, shapes[5])
    rows, rest = _take(rest, shapes[6])
    sites, rest = _take(rest, shapes[7])
    before, rest = _take(rest, shapes[8])
    tensors, rest = _take(rest, shapes[9])
    vectors, rest = _take(rest, shapes[10])
    matrices, rest = _take(rest, shapes[11])
    lanes, rest = _take(rest, shapes[12])
    belief = (
        whole[0][:d],
        whole[1][:d],
        whole[1, d],
        whole[2],
        log_weight[0, 0],
        mean[0],
        cov,
        third,
        stretch[0],
    )
    scratch = before, tensors[0], vectors[0], matrices, lanes[0], _take(rest, shapes[13])[0][0]
    return Mixture(axes, state[:HEADER_SIZE], *belief, rows[0], sites, *scratch)


@plain_or_compiled
def _take(space: Floats, shape: tuple[int, int, int]) -> tuple[Floats, Floats]:
    size = shape[0] * shape[1] * shape[2]
    return space[:size].reshape(shape), space[size:]


@inner_kernel
def copy_belief(mixture: Mixture, source: int, target: int) -> None:
    d = len(mixture.axes)
    mixture.log_weight[target] = mixture.log_weight[source]
    copy_numbers(mixture.mean[source], mixture.mean[target], d)
    copy_numbers(mixture.cov[source], mixture.cov[target], d * d)
    copy_numbers(mixture.third[source], mixture.third[target], mixture.third[source].size)


@subroutine
def move_component(mixture: Mixture, source: int, target: int) -> None:
    """Copy a belief with its stretch of rows."""
    copy_belief(mixture, source, target)
    copy_numbers(mixture.stretch[source], mixture.stretch[target], FITTED_MEAN + len(mixture.axes))
    first, stop = int(mixture.stretch[source, FIRST_ROW]), int(mixture.header[ROWS_KEPT])
    for part in range(3):
        old, new = mixture.sites[source, part][first:], mixture.sites[target, part][first:]
        copy_numbers(old, new, stop - first)


@inner_kernel
def remember(mixture: Mixture, k: int) -> None:
    """Copy component k's covariance and mean to `before`."""
    d = len(mixture.axes)
    if mixture.header[SKEW_D]:
        copy_numbers(mixture.cov[k], mixture.before[k], d * d)
        copy_numbers(mixture.mean[k], mixture.before[k, d], d)


@inner_kernel
def care(mixture: Mixture) -> float:
    """The factor by which surprising data tighten every tolerance."""
    return max(float(mixture.header[SURPRISE]), 1.0)


@inner_kernel
def heaviest(mixture: Mixture, count: int) -> float:
    """The largest log weight."""
    top = mixture.log_weight[0]
    for k in range(1, count):
        top = max(top, mixture.log_weight[k])
    return float(top)


@inner_kernel
def write_precision(mixture: Mixture, k: int) -> float:
    """Write component k's C⁻¹ to `matrices[1]`, and return log det C."""
    d, factor = len(mixture.axes), mixture.matrices[0]
    copy_numbers(mixture.cov[k], factor, d * d)
    log_det = factorise(factor, d)
    invert(factor, mixture.matrices[1], d)
    return log_det
