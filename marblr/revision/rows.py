"""Steps a filter through single rows, from Python, at about a microsecond a call.

The engine filters a row in less time than it takes to check the row in NumPy or to allocate the
engine's scratch arrays. So the scratch is made once, and the kernels check the row as they go.
They leave anything odd to the ordinary route, which says what is wrong.
"""

import math
from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.condition import Workspace, condition, new_workspace
from marblr.inference.logistic.mixture.engine import branch, predict
from marblr.inference.logistic.mixture.online import update_state
from marblr.inference.logistic.mixture.state import Mixture, copy_component, unpack
from marblr.inference.logistic.mixture.tiles import Tiles, new_tiles
from marblr.support.arrays import Floats
from marblr.support.compiled import Held, inner_kernel, kernel
from marblr.support.fastmath import log
from marblr.support.smallmatrix import copy_numbers


class RowSpace(NamedTuple):
    state: Floats
    mixture: Mixture  # views of the state
    trial: Mixture
    tiles: Tiles
    work: Workspace
    row: Floats  # (1, coef), which the caller fills
    cell: Floats  # (1,): the outcome or the risk
    alpha: float
    log_chances: tuple[float, float]


@kernel
def new_row_space(state: Floats, row: Floats, alpha: float, axes: Sized) -> Held[RowSpace]:
    mixture, trial = unpack(state, axes), unpack(state.copy(), axes)
    tiles, work, chances = (
        new_tiles(0, axes),
        new_workspace(state, axes),
        (log(1 - alpha), log(alpha)),
    )
    return Held(RowSpace(state, mixture, trial, tiles, work, row, np.empty(1), alpha, chances))


@kernel
def predict_row(held: Held[RowSpace]) -> float:
    """The row's risk, or NaN if the row is not finite."""
    space = held.value
    if not _set_out(space, 0.0):
        return math.nan
    count, _ = branch(space.trial, space.log_chances)
    predict(space.trial, count, space.row, space.tiles, space.cell)
    return float(space.cell[0])


@kernel
def update_row(held: Held[RowSpace], outcome: float) -> bool:
    """Update the state in place, unless the row or its outcome is refused."""
    space = held.value
    if not (_set_out(space, outcome) and (outcome == 0 or outcome == 1)):
        return False
    if _update_lone_component(space):
        return True
    state = space.state.copy()
    update_state(state, space.row, space.cell, space.alpha, space.mixture.axes)
    if not _is_finite(state):
        return False
    copy_numbers(state, space.state, len(state))
    return True


@inner_kernel
def _set_out(space: RowSpace, cell: float) -> bool:
    """Copy the belief to `trial`; return whether the row is finite."""
    space.cell[0] = cell
    copy_numbers(space.mixture.header, space.trial.header, at.HEADER_SIZE)
    for k in range(int(space.mixture.header[at.COUNT])):
        copy_component(space.mixture, k, space.trial, k)
    return _is_finite(space.row)


@inner_kernel
def _update_lone_component(space: RowSpace) -> bool:
    """One component that neither shifts nor splits needs no weighing or collapsing."""
    mixture, trial = space.mixture, space.trial
    if space.alpha > 0 or mixture.header[at.COUNT] > 1:
        return False
    count = condition(trial, 1, space.row, space.cell, space.tiles, space.work)
    if count > 1 or not (_is_finite(trial.mean[0]) and _is_finite(trial.cov[0])):
        return False
    trial.log_weight[0] = 0
    copy_component(trial, 0, mixture, 0)
    mixture.header[at.BATCHES_SEEN] += 1
    return True


@inner_kernel
def _is_finite(values: Floats) -> bool:
    total = 0.0
    for i in range(values.size):
        total += values.flat[i]
    return math.isfinite(total)
