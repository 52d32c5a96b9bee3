"""The fast filters, one batch at a time."""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.engine import (
    Outputs,
    advance,
    branch,
    predict,
    write_moments,
)
from marblr.inference.logistic.mixture.quantiles import mixture_quantiles
from marblr.inference.logistic.mixture.settings import FilterSettings, settings_for
from marblr.inference.logistic.mixture.state import initial_state, typed_axes, unpack
from marblr.inference.logistic.mixture.tiles import fill_tiles, new_tiles
from marblr.models.logistic import MarBLR, check_model
from marblr.models.stream import binary_outcomes
from marblr.support.arrays import Floats, finite_array, number_within
from marblr.support.compiled import kernel
from marblr.support.fastmath import log


class Components(NamedTuple):
    """A mixture of k components. `skew` holds their third cumulants, or has size 0."""

    log_weight: Floats
    mean: Floats
    cov: Floats
    skew: Floats


class OnlineFilter:
    """A fast filter that is stepped by hand. It gives what `run_filter` gives.

    Attributes:
        state: all that the filter remembers. Its layout is private; to store a filter,
            keep `components`, `n_batches` and `shift_prob`, and call `restore`.
    """

    def __init__(self, model: MarBLR, method: str | FilterSettings = "mixture") -> None:
        check_model(model)
        self.model = model
        self.settings = settings_for(method)
        self.state = initial_state(model, self.settings)
        self.axes = typed_axes(model.d, self.settings)

    def predict(self, features: ArrayLike, alpha: float | None = None) -> Floats:
        """Each row's risk in the next batch. `alpha` overrides the chance of a shift before it."""
        return predict_state(self.state, self._rows(features), self._alpha(alpha), self.axes)

    def update(self, features: ArrayLike, outcomes: ArrayLike, alpha: float | None = None) -> float:
        """Learn from the next batch, and return its log evidence."""
        rows = self._rows(features)
        events = binary_outcomes(outcomes, len(rows))
        state = self.state.copy()
        log_evidence = update_state(state, rows, events, self._alpha(alpha), self.axes)
        if not np.isfinite(state).all():
            raise ValueError("features are so large that the update overflows: rescale them")
        self.state = state
        return log_evidence

    @property
    def mean(self) -> Floats:
        return _moments(self.state, self.axes)[0]

    @property
    def cov(self) -> Floats:
        return _moments(self.state, self.axes)[1]

    @property
    def shift_prob(self) -> float:
        """The probability of a shift just before the last batch."""
        return float(self.state[at.SHIFT_PROB])

    @property
    def n_batches(self) -> int:
        return int(self.state[at.BATCHES_SEEN])

    @property
    def components(self) -> Components:
        count = int(self.state[at.COUNT])
        return Components(*(part[:count].copy() for part in _views(self.state, self.axes)))

    @property
    def quantiles(self) -> Floats:
        return mixture_quantiles(*self.components)

    def restore(self, components: Components, n_batches: int, shift_prob: float) -> None:
        """Continue from where a filter with the same model and settings left off."""
        count = len(components.log_weight)
        if not 1 <= count <= (self.settings.components or 2):
            raise ValueError(f"this filter has no room for {count} components")
        for view, part in zip(_views(self.state, self.axes), components, strict=True):
            view[:count] = part
        self.state[[at.COUNT, at.BATCHES_SEEN, at.SHIFT_PROB]] = count, n_batches, shift_prob

    def _rows(self, features: ArrayLike) -> Floats:
        rows = finite_array("features", features, ndim=2)
        if len(rows) == 0 or rows.shape[1] != self.model.d:
            raise ValueError(
                f"features must have shape (rows, {self.model.d}) with at least one row, "
                f"but has {rows.shape}"
            )
        return rows

    def _alpha(self, alpha: float | None) -> float:
        return self.model.alpha if alpha is None else number_within("alpha", alpha, 0, 1)


@kernel
def predict_state(state: Floats, features: Floats, alpha: float, axes: Sized) -> Floats:
    """Each row's risk in the next batch. Nothing is checked."""
    mixture, risk = unpack(state.copy(), axes), np.zeros(len(features))
    count, _ = branch(mixture, (log(1 - alpha), log(alpha)))
    tiles = new_tiles(len(features) if len(features) > 1 else 0, axes)
    if len(features) > 1:
        fill_tiles(tiles, features, risk[:0])
    predict(mixture, count, features, tiles, risk)
    return risk


@kernel
def update_state(
    state: Floats, features: Floats, outcomes: Floats, alpha: float, axes: Sized
) -> float:
    """Learn from one batch in place, and return its log evidence. Nothing is checked."""
    outputs = Outputs(np.empty(0), np.empty((1, 2)), np.empty((0, 0)), np.empty((0, 0, 0)))
    advance(state, features, outcomes, np.array([0, len(outcomes)]), alpha, outputs, axes)
    return float(outputs.summary[0, 0])


@kernel
def _moments(state: Floats, axes: Sized) -> tuple[Floats, Floats]:
    d = len(axes)
    mixture, mean, cov = unpack(state, axes), np.empty(d), np.empty((d, d))
    write_moments(mixture, np.empty(len(mixture.log_weight)), mean, cov)
    return mean, cov


def _views(state: Floats, axes: Sized) -> Components:
    mixture = unpack(state, axes)
    return Components(mixture.log_weight, mixture.mean, mixture.cov, mixture.skew)
