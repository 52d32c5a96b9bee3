"""The fast filters, one batch at a time."""

from collections.abc import Sized
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.engine import LOG_EVIDENCE, MOMENTS, advance
from marblr.inference.logistic.mixture.settings import FilterSettings, settings_for
from marblr.inference.logistic.mixture.state import Mixture, initial_state, typed_axes, unpack
from marblr.models.logistic import MarBLR, check_model
from marblr.models.stream import binary_outcomes
from marblr.support.arrays import Floats, finite_array, number_within

_NOTHING, _FLOAT = np.empty(0), np.dtype(np.float64)


class Components(NamedTuple):
    """A mixture of k components. `skew` holds the third derivatives of their log densities, as
    (k, d, d, d), or has size 0."""

    log_weight: Floats
    mean: Floats
    cov: Floats
    skew: Floats


class Stepper:
    """Takes states through batches of one size. The arrays must be writable, C-ordered floats."""

    def __init__(self, rows: int, axes: Sized) -> None:
        d = len(axes)
        self.shape, self.axes, self.offsets = (rows, d), axes, np.array([0, rows])
        self.summary, self.space = np.empty((1, MOMENTS + d * d + d)), np.empty((d + 4, rows))

    def predict(self, state: Floats, rows: Floats, alpha: float) -> Floats | None:
        """None if a row is not finite, or is far too large."""
        risk = np.zeros(len(rows))
        done = advance(
            state, rows, _NOTHING, self.offsets, alpha, risk, self.summary, self.space, self.axes
        )
        return risk if done else None

    def update(self, state: Floats, rows: Floats, outcomes: Floats, alpha: float) -> float | None:
        """The log evidence, or None, with nothing changed, if a row or an outcome is refused."""
        done = advance(
            state,
            rows,
            outcomes,
            self.offsets,
            alpha,
            _NOTHING,
            self.summary,
            self.space,
            self.axes,
        )
        return self.summary.item(LOG_EVIDENCE) if done else None


class OnlineFilter:
    """A fast filter that is stepped by hand. It gives what `run_filter` gives.

    Attributes:
        state: all that the filter remembers, recent rows included. Its layout is private; to store
            a filter without rows, keep `components`, `n_batches` and `shift_prob` for `restore`.
    """

    def __init__(self, model: MarBLR, method: str | FilterSettings = "mixture") -> None:
        check_model(model)
        self.model, self.settings = model, settings_for(method)
        self.state = initial_state(model, self.settings)
        self._alpha, self._stepper = model.alpha, Stepper(1, typed_axes(model.d))

    def predict(self, features: ArrayLike, alpha: float | None = None) -> Floats:
        """Each row's risk in the next batch. `alpha` overrides the chance of a shift before it."""
        alpha = self._alpha if alpha is None else number_within("alpha", alpha, 0, 1)
        rows, stepper = self._rows(features)
        if (risk := stepper.predict(self.state, rows, alpha)) is None:
            raise refusal(rows)
        return risk

    def update(self, features: ArrayLike, outcomes: Any, alpha: float | None = None) -> float:
        """Learn from the next batch, and return its log evidence."""
        alpha = self._alpha if alpha is None else number_within("alpha", alpha, 0, 1)
        rows, stepper = self._rows(features)
        if not _is_ready(outcomes, stepper.shape[:1]):
            outcomes = binary_outcomes(outcomes, len(rows))
        if (log_evidence := stepper.update(self.state, rows, outcomes, alpha)) is None:
            binary_outcomes(outcomes, len(rows))
            raise refusal(rows)
        return log_evidence

    @property
    def mean(self) -> Floats:
        return np.array(self._views.moments[-1])

    @property
    def cov(self) -> Floats:
        return self._views.moments[:-1].copy()

    @property
    def shift_prob(self) -> float:
        """The probability of a shift just before the last batch."""
        return float(self.state[at.SHIFT_PROB])

    @property
    def n_batches(self) -> int:
        return int(self.state[at.BATCHES_SEEN])

    @property
    def components(self) -> Components:
        views, count, side = self._views, int(self.state[at.COUNT]), int(self.state[at.SKEW_D])
        skew = views.third[:count].sum(axis=1).reshape(count, side, side, side)
        parts = views.log_weight, views.mean, views.cov, skew
        return Components._make(part[:count].copy() for part in parts)

    @property
    def mixture(self) -> tuple[Floats, ...]:
        """`components`, with weights in place of their logs."""
        log_weight, *rest = self.components
        return np.exp(log_weight), *rest

    @property
    def vigilance(self) -> Floats:
        """The surprise, then the running mean that it is measured from."""
        return np.append(self.state[at.SURPRISE], self._views.trail)

    def restore(
        self,
        components: Components,
        n_batches: int,
        shift_prob: float,
        vigilance: Floats | None = None,
    ) -> None:
        """Continue from where a filter with the same model and settings left off, less its rows."""
        count = len(components.log_weight)
        if not 1 <= count <= (self.settings.components or 2):
            raise ValueError(f"this filter has no room for {count} components")
        self.state = initial_state(self.model, self.settings, count)
        views = self._views
        views.log_weight[:count], views.mean[:count], views.cov[:count] = components[:3]
        views.third[:count, at.CLOSED] = components.skew.reshape(count, components.skew[0].size)
        self.state[[at.COUNT, at.BATCHES_SEEN, at.SHIFT_PROB]] = count, n_batches, shift_prob
        Stepper(0, views.axes).predict(
            self.state, np.empty((0, self.model.d)), 0.0
        )  # for the moments
        views.trail[:] = views.moments[-1] if vigilance is None else vigilance[1:]
        self.state[at.SURPRISE] = at.WARY if vigilance is None else vigilance[0]

    @property
    def _views(self) -> Mixture:
        return unpack(self.state, self._stepper.axes)

    def _rows(self, features: Any) -> tuple[Floats, Stepper]:
        """The engine checks the values of a ready array faster than NumPy could."""
        if _is_ready(features, (stepper := self._stepper).shape):
            return features, stepper
        rows = finite_array("features", features, ndim=2)
        if len(rows) == 0 or rows.shape[1] != self.model.d:
            raise ValueError(
                f"features must have shape (rows, {self.model.d}) with at least one row, "
                f"but has {rows.shape}"
            )
        return rows, stepper if len(rows) == 1 else Stepper(len(rows), stepper.axes)


def refusal(rows: Floats) -> ValueError:
    finite_array("features", rows, ndim=2)
    return ValueError("features are so large that the filter overflows: rescale them")


def _is_ready(values: Any, shape: tuple[int, ...]) -> bool:
    plain = type(values) is np.ndarray and values.dtype is _FLOAT
    return plain and values.shape == shape and values.flags.carray
