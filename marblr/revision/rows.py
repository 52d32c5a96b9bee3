"""Steps a filter through single rows, from Python, at about a microsecond a call.

The engine filters a row in less time than it takes to check the row in NumPy, to allocate the
engine's scratch arrays, or even to count references to them. So the scratch is made once, as a
`Desk`, and lent to kernels that count no references and check the row as they go. They leave
anything odd to the ordinary route, which says what is wrong.
"""

import math
from collections.abc import Callable, Sized
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.experimental import structref
from numba.extending import intrinsic

from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.condition import Workspace, condition, new_workspace
from marblr.inference.logistic.mixture.engine import branch, predict
from marblr.inference.logistic.mixture.online import OnlineFilter, update_state
from marblr.inference.logistic.mixture.state import Mixture, copy_component, unpack
from marblr.inference.logistic.mixture.tiles import Tiles, new_tiles
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, kernel
from marblr.support.fastmath import log


class Desk(NamedTuple):
    state: Floats
    mixture: Mixture  # views of the state
    trial: Mixture
    tiles: Tiles
    work: Workspace
    row: Floats  # (1, coef)
    cell: Floats  # (1,): the outcome or the risk
    alpha: float
    log_chances: tuple[float, float]


class RowSteps(NamedTuple):
    """Both steps take the handle, then a float64 array of shape (1, d). Neither checks that."""

    handle: object
    predict: Callable[[object, Floats], float]  # the risk, or NaN
    update: Callable[[object, Floats, float], bool]  # False if the row or outcome was refused


def row_steps(online: OnlineFilter) -> RowSteps:
    """Steps that read and update `online.state` in place."""
    handle = _new_handle(online.state, online.model.alpha, online.axes)
    given = numba.typeof(handle), types.Array(types.float64, 2, "A", readonly=True)
    # `compile` returns the machine code's entry point, which skips the look-up by type.
    return RowSteps(
        handle,
        _predict_row.compile(given),  # type: ignore[attr-defined]
        _update_row.compile((*given, types.float64)),  # type: ignore[attr-defined]
    )


@structref.register
class _HandleType(types.StructRef):  # type: ignore[misc]
    pass


class _Handle(structref.StructRefProxy):  # type: ignore[misc]
    """Keeps a desk alive on the compiled side, so that no call has to convert its arrays."""


structref.define_proxy(_Handle, _HandleType, ["desk"])


@intrinsic  # type: ignore[untyped-decorator]
def _lend(_context: Any, handle: Any) -> Any:
    """A pointer to the handle's desk, valid while the handle is."""
    pointer = types.CPointer(handle.field_dict["desk"])

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        held = context.make_helper(builder, handle, arguments[0])
        address = context.nrt.meminfo_data(builder, held.meminfo)
        return builder.bitcast(address, context.get_value_type(pointer))

    return pointer(handle), generate


@kernel
def _new_handle(state: Floats, alpha: float, axes: Sized) -> Any:
    mixture, trial = unpack(state, axes), unpack(state.copy(), axes)
    tiles, work = new_tiles(0, axes), new_workspace(state, axes)
    row, cell, log_chances = np.empty((1, len(axes))), np.empty(1), (log(1 - alpha), log(alpha))
    return _Handle(Desk(state, mixture, trial, tiles, work, row, cell, alpha, log_chances))


@kernel
def _predict_row(handle: Any, features: Floats) -> float:
    return _predict(_lend(handle), features)


@kernel
def _update_row(handle: Any, features: Floats, outcome: float) -> bool:
    lent = _lend(handle)
    if not (_set_out(lent, features, outcome) and (outcome == 0 or outcome == 1)):
        return False
    return _update_lone_component(lent) or _update_mixture(handle.desk)


@inner_kernel
def _set_out(lent: Any, features: Floats, cell: float) -> bool:
    """Put the row on the desk and the belief in `trial`; return whether the row is finite."""
    desk = lent[0]
    desk.cell[0] = cell
    for j in range(len(desk.mixture.axes)):
        desk.row[0, j] = features[0, j]
    for i in range(at.HEADER_SIZE):
        desk.trial.header[i] = desk.mixture.header[i]
    for k in range(int(desk.mixture.header[at.COUNT])):
        copy_component(desk.mixture, k, desk.trial, k)
    return _is_finite(desk.row)


@inner_kernel
def _predict(lent: Any, features: Floats) -> float:
    if not _set_out(lent, features, 0.0):
        return math.nan
    desk = lent[0]
    count, _ = branch(desk.trial, desk.log_chances)
    predict(desk.trial, count, desk.row, desk.tiles, desk.cell)
    return float(desk.cell[0])


@inner_kernel
def _update_lone_component(lent: Any) -> bool:
    """One component that neither shifts nor splits needs no weighing or collapsing."""
    desk = lent[0]
    mixture, trial = desk.mixture, desk.trial
    if desk.alpha > 0 or mixture.header[at.COUNT] > 1:
        return False
    count = condition(trial, 1, desk.row, desk.cell, desk.tiles, desk.work)
    if count > 1 or not (_is_finite(trial.mean[0]) and _is_finite(trial.cov[0])):
        return False
    trial.log_weight[0] = 0
    copy_component(trial, 0, mixture, 0)
    mixture.header[at.BATCHES_SEEN] += 1
    return True


@kernel
def _update_mixture(desk: Desk) -> bool:
    state = desk.state.copy()
    update_state(state, desk.row, desk.cell, desk.alpha, desk.mixture.axes)
    if not _is_finite(state):
        return False
    for i in range(len(state)):
        desk.state[i] = state[i]
    return True


@inner_kernel
def _is_finite(values: Floats) -> bool:
    total = 0.0
    for i in range(values.size):
        total += values.flat[i]
    return math.isfinite(total)
