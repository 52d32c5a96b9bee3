"""A stream of labelled rows that arrive in batches."""

from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marblr.support.arrays import Floats, Ints, finite_array
from marblr.support.frozen import Frozen

MAX_FEATURES = 500
# Of trials or weight in a row. Much beyond it, rounding swamps differences in log likelihood.
MAX_AMOUNT = 1e10

type _Binary = tuple[Ints, Floats, Floats, Floats]


class Batches(NamedTuple):
    """Rows in time order, each with an outcome of 0 or 1. A count is two such rows, whose weights
    are its events and its other trials. Batch t is rows `bounds[t]` to `bounds[t + 1]`."""

    features: Floats
    outcomes: Floats
    weights: Floats
    offset: Floats
    bounds: Ints

    def each(self) -> Iterator[tuple[Floats, Floats, dict[str, Any]]]:
        """Copies of each batch's features and outcomes, and of its `extras`."""
        extras = self.extras
        for rows in map(slice, self.bounds, self.bounds[1:]):
            given = {name: values[rows].copy() for name, values in extras.items()}
            yield self.features[rows].copy(), self.outcomes[rows].copy(), given

    @property
    def extras(self) -> dict[str, Floats]:
        """The weights and the offset by name, unless they are all 1 or all 0."""
        weights = {"weights": self.weights} if (self.weights != 1).any() else {}
        return weights | ({"offset": self.offset} if self.offset.any() else {})


class Stream(Frozen):
    """Rows of features with an outcome each, grouped into batches. It is immutable.

    Args:
        features: (rows, d), used as given: no intercept is added.
        outcomes: (rows,) of 0 and 1, or with `trials` the numbers of events.
        batch: a sortable label for each row. Rows may come in any order. The default is
            one batch a row.
        trials: how many rows with these features each stands for.
        weights: the power to which each row's likelihood is raised.
        offset: a known part of each row's logit.
        coef_names: a name for each column of `features`.
        source: where the rows came from, in words, for reports.

    Attributes:
        features, outcomes, trials, weights, offset, batch_index: in the input's row order.
        labels: the distinct batch labels in time order, which `batch_index` points into.
        batches: the rows in time order, as inference reads them.
        order: for each row of `batches`, the input's row that it comes from.
    """

    def __init__(
        self,
        features: ArrayLike,
        outcomes: ArrayLike,
        batch: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        *,
        coef_names: Sequence[str] | None = None,
        source: str = "",
    ) -> None:
        if np.size(outcomes) == 0:
            raise ValueError("the stream is empty: outcomes has no rows")
        self.features = finite_array("features", features, ndim=2)
        rows, d = self.features.shape
        if not 1 <= d <= MAX_FEATURES:
            raise ValueError(f"features must have 1 to {MAX_FEATURES} columns, but has {d}")
        checked = _checked_rows(rows, outcomes, trials, weights, offset)
        self.outcomes, self.trials, self.weights, self.offset = checked
        self.has_counts = bool((self.trials != 1).any())
        self.has_weights = bool((self.weights != 1).any())
        self.labels, self.batch_index = _index_batches(batch, rows)
        names = getattr(features, "columns", None) if coef_names is None else coef_names
        self.coef_names = _name_columns(names, d)
        self.source = source

        by_time = np.argsort(self.batch_index, kind="stable")
        self.order, *binary = _split_counts(by_time, *checked)
        in_order = np.array_equal(self.order, np.arange(rows))
        bounds = np.concatenate([[0], np.cumsum(np.bincount(self.batch_index[self.order]))])
        sorted_features = self.features if in_order else self.features[self.order]
        self.batches = Batches._make([sorted_features, *binary, bounds])

    @property
    def n_rows(self) -> int:
        return len(self.outcomes)

    @property
    def n_batches(self) -> int:
        return len(self.labels)

    @property
    def d(self) -> int:
        return len(self.coef_names)

    @property
    def event_rate(self) -> float:
        return float(self.outcomes.sum() / max(self.trials.sum(), 1))

    def logits(self, phi: Floats) -> Floats:
        """Each row's logit, in the input's order, given coefficients as (..., batch, coef)."""
        by_row = phi if phi.shape[-2] == 1 else phi[..., self.batch_index, :]
        logits: Floats = self.offset + np.einsum("ij,...ij->...i", self.features, by_row)
        return logits

    def prefix(self, n_batches: int) -> "Stream":
        """The stream of the first `n_batches` batches."""
        return self._rows(self.batch_index < n_batches, None, self.source)

    def with_outcomes(self, outcomes: ArrayLike, source: str = "") -> "Stream":
        """The same rows and batches with other outcomes."""
        return self._rows(slice(None), outcomes, source)

    def _rows(self, kept: Any, outcomes: ArrayLike | None, source: str) -> "Stream":
        return Stream(
            self.features[kept],
            self.outcomes[kept] if outcomes is None else outcomes,
            self.labels[self.batch_index[kept]],
            self.trials[kept] if self.has_counts else None,
            self.weights[kept],
            self.offset[kept],
            coef_names=self.coef_names,
            source=source,
        )

    def to_input_order(self, by_time: Floats) -> Floats:
        """Put a value for each row of `batches` back into the input's rows and order."""
        restored = np.empty((self.n_rows, *by_time.shape[1:]))
        restored[self.order] = by_time
        return restored

    def __repr__(self) -> str:
        return (
            f"Stream({self.n_rows:,} rows in {self.n_batches:,} batches, "
            f"{self.event_rate:.1%} events, coefficients {list(self.coef_names)})"
        )


def one_for_each_row(name: str, given: ArrayLike, rows: int) -> Floats:
    values = finite_array(name, given, ndim=1)
    if len(values) != rows:
        raise ValueError(f"{name} has {len(values)} rows, but features has {rows}")
    return values


def binary_outcomes(outcomes: ArrayLike, rows: int) -> Floats:
    """`outcomes` as floats, which must be one 0 or 1 for each of `rows` rows."""
    values = one_for_each_row("outcomes", outcomes, rows)
    _refuse((values != 0) & (values != 1), values, "outcomes must be 0 or 1")
    return values


def binary_rows(rows: int, outcomes: ArrayLike, *trials_weights_offset: Any) -> _Binary:
    """Check these rows, and give them as `Batches` does: the row that each comes from, its
    outcome, its weight and its offset."""
    return _split_counts(np.arange(rows), *_checked_rows(rows, outcomes, *trials_weights_offset))


def _checked_rows(
    rows: int,
    outcomes: ArrayLike,
    trials: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> tuple[Floats, Floats, Floats, Floats]:
    counts = _amounts("trials", trials, rows)
    return (
        binary_outcomes(outcomes, rows) if trials is None else _counts(outcomes, counts),
        counts,
        _amounts("weights", weights, rows),
        np.zeros(rows) if offset is None else one_for_each_row("offset", offset, rows),
    )


def _split_counts(
    order: Ints, events: Floats, trials: Floats, weights: Floats, offset: Floats
) -> _Binary:
    if (trials == 1).all():
        return order, events[order], weights[order], offset[order]
    copies = np.column_stack([trials - events, events])[order]
    kept = copies > 0
    kept[:, 0] |= ~kept[:, 1]  # a row of no trials still gets a risk
    place, outcome = np.nonzero(kept)
    rows = order[place]
    return rows, outcome.astype(np.float64), copies[kept] * weights[rows], offset[rows]


def _amounts(name: str, given: ArrayLike | None, rows: int) -> Floats:
    if given is None:
        return np.ones(rows)
    values = one_for_each_row(name, given, rows)
    _refuse(values < 0, values, f"{name} must not be negative")
    _refuse(values > MAX_AMOUNT, values, f"{name} may be at most {MAX_AMOUNT:g}")
    return values


def _counts(outcomes: ArrayLike, trials: Floats) -> Floats:
    events = _amounts("outcomes", outcomes, len(trials))
    _refuse(trials % 1 != 0, trials, "trials must be whole numbers")
    _refuse(events % 1 != 0, events, "with trials, outcomes must be whole numbers of events")
    _refuse(events > trials, events, "outcomes must not have more events than trials")
    return events


def _refuse(wrong: NDArray[np.bool_], values: Floats, rule: str) -> None:
    if wrong.any():
        raise ValueError(f"{rule}, but row {wrong.argmax()} is {values[wrong.argmax()]:g}")


def _index_batches(batch: ArrayLike | None, rows: int) -> tuple[NDArray[Any], Ints]:
    kind: Any = getattr(batch, "dtype", None)
    if getattr(kind, "ordered", False) and not kind.categories.is_monotonic_increasing:
        raise ValueError("batch has categories in an order of their own: pass their codes")
    if getattr(kind, "tz", None):
        batch = np.asarray(batch, dtype="datetime64[us]")  # in UTC, which keeps their order
    labels = np.arange(rows) if batch is None else np.asarray(batch)
    if labels.shape != (rows,):
        raise ValueError(f"batch must hold {rows} labels, one a row, but has shape {labels.shape}")
    try:
        missing = np.flatnonzero(labels != labels)
        if missing.size:
            raise ValueError(f"batch has no label at row {missing[0]}")
        distinct, index = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"batch labels must be sortable, and none missing: {error}") from None
    return _storable(distinct), index


def _storable(labels: NDArray[Any]) -> NDArray[Any]:
    """Periods become the times at which they start, and dates times, which netCDF can hold."""
    if labels.dtype != object or not (isinstance(labels[0], date) or hasattr(labels[0], "freq")):
        return labels
    import pandas as pd

    starts: list[Any] = [getattr(label, "start_time", label) for label in labels]
    return np.asarray(pd.to_datetime(starts, utc=True), dtype="datetime64[us]")


def _name_columns(names: Sequence[object] | None, d: int) -> tuple[str, ...]:
    given = tuple(f"theta{j}" for j in range(d)) if names is None else tuple(map(str, names))
    if len(given) != d or len(set(given)) != d:
        raise ValueError(f"coef_names must be {d} distinct names, but is {list(given)}")
    return given
