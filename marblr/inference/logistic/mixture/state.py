"""A filter's whole state, scratch space included, as one flat array that is cheap to pass."""

import math
from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.mixture.settings import FilterSettings
from marblr.models.logistic import DynamicLogistic, as_marblr
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, plain_or_compiled, subroutine
from marblr.support.smallmatrix import copy_numbers, factorise, invert

# The header. A LIMIT of 0 stands for the printed filter's two components, and DELTA2 is its
# transition. SHIFTS and PASSING count the kinds of each.
CAPACITY, WINDOW, SKEW_D, LIMIT, DELTA2, SHIFTS, PASSING, BETA = range(8)
ADDITIVE_SHIFT, CONVERGE, CORRECT_SKEW, KEEP_SPREAD = range(8, 12)
COUNT, BATCHES_SEEN, SHIFT_PROB, PASSING_PROB, ROWS_KEPT, WEIGHT_SEEN = range(12, 18)
EVIDENCE_OWED, SURPRISE, HEADER_SIZE = range(18, 21)
# What follows a row's d features: +1 for an event or −1 for none, its weight, its offset, and
# whether it is a whole batch, whose passing effect is then part of its likelihood.
SIGN, WEIGHT, OFFSET, ALONE, ROW_EXTRAS = range(5)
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
# The last two kinds of lane belong to the candidates: whether each is yet to be fitted, and its
# probability of a passing effect.
PENDING, PASSING_SHARE, LANE_KINDS = range(14, 17)
# A model with many kinds of effect keeps fewer components, so that they branch into no more.
_MAX_CANDIDATES = 1024
# The kept rows and their sites may take this many numbers, which is 8 MB.
_WINDOW_NUMBERS = 2**20


class Mixture(NamedTuple):
    """Views of a state. The first `header[COUNT]` components are in use."""

    axes: Sized
    header: Floats
    sizes: Floats  # the covariance of no passing effect, of each kind of one, and of each shift
    chances: Floats  # likewise. Those of shifts are given that there is one
    usual_shift: Floats  # the covariance of a shift of any kind
    widest: Floats  # for each coefficient, the prior's variance with that of every effect
    gram: Floats  # the sum of zz' over the rows that have been kept
    trail: Floats  # a running average of the mean
    moments: Floats  # the whole mixture's covariance, with its mean as a last row
    log_weight: Floats
    mean: Floats
    cov: Floats
    third: Floats  # (component, 2, d³); see `skew`
    stretch: Floats  # the first of the rows that each may revisit, and its fit when it last did
    rows: Floats  # (coef + ROW_EXTRAS, row): those that are kept
    sites: Floats  # (component, 3, row); see `sites`
    before: (
        Floats  # like `moments`, for each component and four more. This and the rest are scratch
    )
    tensors: Floats
    vectors: Floats
    matrices: Floats
    lanes: Floats
    pairs: Floats


def initial_state(model: DynamicLogistic, settings: FilterSettings, least: int = 1) -> Floats:
    """The state before any data, with room for at `least` so many components."""
    delta2 = as_marblr(model, "the printed filter").delta2 if settings.is_printed else 0.0
    # Shifts that have no size need no components.
    d, shifts = model.d, len(model.shifts) if model.shifts.cov.any() else 0
    kinds, branches = 1 + len(model.passing) + shifts, (1 + len(model.passing)) * (1 + shifts)
    limit = min(settings.components or 0, _MAX_CANDIDATES // branches)
    capacity = max(branches * (limit or 2) if branches > 1 else 1, least)
    window = _WINDOW_NUMBERS // (d + ROW_EXTRAS + 3 * capacity)
    window *= settings.correct_skew and settings.keep_rows
    skew_d = d if settings.correct_skew and d <= settings.max_skew_d else 0
    flags = settings.additive_shift, settings.converge, settings.correct_skew, settings.keep_spread
    shapes = _shapes(d, capacity, window, skew_d, kinds)
    state = np.zeros(HEADER_SIZE + sum(map(math.prod, shapes)))
    effects = delta2, shifts, len(model.passing), model.beta
    state[: COUNT + 1] = capacity, window, skew_d, limit, *effects, *flags, 1
    state[SURPRISE] = WARY
    mixture = unpack(state, typed_axes(d))
    mixture.sizes[:] = np.concatenate([model.passing.cov, model.shifts.cov[1 : 1 + shifts]])
    mixture.chances[:] = np.concatenate([model.passing.chance, model.shifts.shares[:shifts]])
    mixture.usual_shift[:] = np.tensordot(model.shifts.shares, model.shifts.cov[1:], 1)
    mixture.widest[:] = np.diag(model.sigma_init + mixture.sizes.sum(axis=0))
    mixture.cov[0] = mixture.moments[:d] = model.sigma_init
    mixture.mean[0] = mixture.trail[:] = mixture.moments[d] = model.theta_init
    mixture.lanes[0, 0] = 1  # its weight
    return state


def typed_axes(d: int) -> Sized:
    """Something of length d, whose type selects the compilation of the engine.

    A tuple's length is part of its type, so recalibration gets its small loops unrolled.
    """
    return (0, 0) if d == 2 else np.zeros(d)


@plain_or_compiled
def _shapes(
    d: int, capacity: int, window: int, skew_d: int, kinds: int
) -> tuple[tuple[int, int, int], ...]:
    """Of the arrays of a `Mixture` that follow the header."""
    k, lanes = capacity, (1, LANE_KINDS, max(LANES, capacity))
    model = (kinds, d, d), (1, 1, kinds)
    belief = (3, d + 1, d), (1, 1, k), (1, k, d), (k, d, d), (k, 2, skew_d**3)
    kept = (1, k, FITTED_MEAN + d), (1, d + ROW_EXTRAS, window), (k, 3, window)
    scratch = (k + 4, d + 1, d), (1, 5, skew_d**3), (1, 4, d), (3, d, d), lanes, (1, k, k)
    return model + belief + kept + scratch


@plain_or_compiled
def unpack(state: Floats, axes: Sized) -> Mixture:
    d, kinds = len(axes), int(1 + state[PASSING] + state[SHIFTS])
    shapes = _shapes(d, int(state[CAPACITY]), int(state[WINDOW]), int(state[SKEW_D]), kinds)
    sizes, rest = _take(state[HEADER_SIZE:], shapes[0])
    chances, rest = _take(rest, shapes[1])
    whole, rest = _take(rest, shapes[2])
    log_weight, rest = _take(rest, shapes[3])
    mean, rest = _take(rest, shapes[4])
    cov, rest = _take(rest, shapes[5])
    third, rest = _take(rest, shapes[6])
    stretch, rest = _take(rest, shapes[7])
    rows, rest = _take(rest, shapes[8])
    sites, rest = _take(rest, shapes[9])
    before, rest = _take(rest, shapes[10])
    tensors, rest = _take(rest, shapes[11])
    vectors, rest = _take(rest, shapes[12])
    matrices, rest = _take(rest, shapes[13])
    lanes, rest = _take(rest, shapes[14])
    model = state[:HEADER_SIZE], sizes, chances[0, 0], whole[0][:d], whole[0, d]
    overall = whole[1][:d], whole[1, d], whole[2]
    belief = log_weight[0, 0], mean[0], cov, third, stretch[0], rows[0], sites
    scratch = before, tensors[0], vectors[0], matrices, lanes[0], _take(rest, shapes[15])[0][0]
    return Mixture(axes, *model, *overall, *belief, *scratch)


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
