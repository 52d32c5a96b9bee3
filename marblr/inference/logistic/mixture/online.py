"""The fast filters, one batch at a time."""

import threading
from collections.abc import Sized
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.engine import LOG_EVIDENCE, MOMENTS, advance, space_for
from marblr.inference.logistic.mixture.settings import FilterSettings, settings_for
from marblr.inference.logistic.mixture.state import Mixture, initial_state, typed_axes, unpack
from marblr.models.average import ModelAverage
from marblr.models.logistic import DynamicLogistic, check_model
from marblr.models.stream import binary_outcomes, binary_rows, one_for_each_row
from marblr.support.arrays import Floats, count_at_least, finite_array, number_within

_NOTHING, PLAIN, _FLOAT = np.empty(0), np.empty((0, 2)), np.dtype(np.float64)
# Even a prediction writes to the state. One lock serves all filters, which can so be pickled.
_ONE_AT_A_TIME = threading.Lock()


class Components(NamedTuple):
    """A mixture of k components. `skew` holds the third derivatives of their log densities, as
    (k, d, d, d), or has size 0."""

    log_weight: Floats
    mean: Floats
    cov: Floats
    skew: Floats


class Stepper:
    """Takes states through batches of one size. The arrays must be writable, C-ordered floats,
    and `extras` is as for `advance`."""

    def __init__(self, rows: int, axes: Sized) -> None:
        d = len(axes)
        self.shape, self.bounds = (rows, d), np.array([0, rows])
        self.summary = np.empty((1, MOMENTS + d * d + d))
        self._room = self.summary, space_for(d, rows), axes

    def predict(
        self, state: Floats, rows: Floats, alpha: float, steps: float, extras: Floats = PLAIN
    ) -> Floats | None:
        """None if a row is not finite, or is far too large."""
        risk = np.zeros(len(rows))
        with _ONE_AT_A_TIME:
            done = advance(
                state, rows, _NOTHING, extras, self.bounds, alpha, steps, risk, *self._room
            )
        return risk if done else None

    def update(
        self,
        state: Floats,
        rows: Floats,
        outcomes: Floats,
        alpha: float,
        steps: float,
        extras: Floats,
    ) -> float | None:
        """The log evidence, or None, with nothing changed, if a row or an outcome is refused."""
        with _ONE_AT_A_TIME:
            done = advance(
                state, rows, outcomes, extras, self.bounds, alpha, steps, _NOTHING, *self._room
            )
            return self.summary.item(LOG_EVIDENCE) if done else None


class OnlineFilter:
    """A fast filter that is stepped by hand. It gives what `run_filter` gives.

    In its methods, the batch comes `steps` chances of a shift after the last, `alpha` overrides
    each of those chances, and `trials`, `weights` and `offset` are as for a `Stream`.

    Attributes:
        state: all that the filter remembers, recent rows included. Its layout is private; to store
            a filter without rows, keep `components`, `n_batches` and `shift_prob` for `restore`.
    """

    def __init__(self, model: DynamicLogistic, method: str | FilterSettings = "mixture") -> None:
        if isinstance(model, ModelAverage):
            raise ValueError("a ModelAverage is stepped by marblr.AveragedFilter")
        check_model(model)
        self.model, self.settings = model, settings_for(method)
        self.state, self._axes = initial_state(model, self.settings), typed_axes(model.d)
        self._alpha, self._stepper = model.alpha, Stepper(1, self._axes)

    def predict(
        self,
        features: ArrayLike,
        alpha: float | None = None,
        *,
        steps: int = 1,
        offset: ArrayLike | None = None,
    ) -> Floats:
        """Each row's risk in the next batch."""
        alpha = self._alpha if alpha is None else number_within("alpha", alpha, 0, 1)
        (rows, stepper), extras = self._rows(features), PLAIN
        if offset is not None:
            given = one_for_each_row("offset", offset, len(rows))
            extras = np.column_stack([np.ones(len(rows)), given])
        if (risk := stepper.predict(self.state, rows, alpha, _steps(steps), extras)) is None:
            raise refusal(rows)
        return risk

    def update(
        self,
        features: ArrayLike,
        outcomes: Any,
        alpha: float | None = None,
        *,
        steps: int = 1,
        trials: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> float:
        """Learn from the next batch, and return its log evidence."""
        alpha, extras = self._alpha if alpha is None else number_within("alpha", alpha, 0, 1), PLAIN
        if not (trials is None and weights is None and offset is None):
            features, outcomes, extras = weighted_rows(features, outcomes, trials, weights, offset)
        rows, stepper = self._rows(features)
        if not _is_ready(outcomes, stepper.shape[:1]):
            outcomes = binary_outcomes(outcomes, len(rows))
        log_evidence = stepper.update(self.state, rows, outcomes, alpha, _steps(steps), extras)
        if log_evidence is None:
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
    def passing_prob(self) -> float | None:
        """The probability that the last batch had a passing effect, if the model has them."""
        return float(self.state[at.PASSING_PROB]) if self.model.passing else None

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
        write_moments(self.state, self._axes)
        views.trail[:] = views.moments[-1] if vigilance is None else vigilance[1:]
        self.state[at.SURPRISE] = at.WARY if vigilance is None else vigilance[0]

    @property
    def _views(self) -> Mixture:
        if (views := vars(self).get("_unpacked")) is None or views.header.base is not self.state:
            self._unpacked = views = unpack(self.state, self._axes)
        return cast(Mixture, views)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_unpacked"}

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
        return rows, stepper if len(rows) == 1 else Stepper(len(rows), self._axes)


def _steps(steps: int) -> float:
    return 1.0 if steps == 1 else float(count_at_least("steps", steps, 0))


def weighted_rows(
    features: ArrayLike, outcomes: ArrayLike, *trials_weights_offset: Any
) -> tuple[Floats, Floats, Floats]:
    """One batch as the engine takes it: features, outcomes of 0 or 1, and `extras`."""
    rows = finite_array("features", features, ndim=2)
    kept, seen, copies, offset = binary_rows(len(rows), outcomes, *trials_weights_offset)
    return rows[kept], seen, np.column_stack([copies, offset])


def write_moments(state: Floats, axes: Sized) -> None:
    """Bring a state's overall moments up to date, which the engine does before any batch."""
    Stepper(0, axes).predict(state, np.empty((0, len(axes))), 0.0, 1.0)


def refusal(rows: Floats) -> ValueError:
    finite_array("features", rows, ndim=2)
    return ValueError("features are so large that the filter overflows: rescale them")


def _is_ready(values: Any, shape: tuple[int, ...]) -> bool:
    plain = type(values) is np.ndarray and values.dtype is _FLOAT
    return plain and values.shape == shape and values.flags.carray
