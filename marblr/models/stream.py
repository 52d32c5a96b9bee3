"""A stream of labelled rows that arrive in batches."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marblr.support.arrays import Floats, Ints, finite_array
from marblr.support.frozen import Frozen

MAX_FEATURES = 500


class Batches(NamedTuple):
    """Rows in time order. Batch t is rows `offsets[t]` to `offsets[t + 1]`."""

    features: Floats
    outcomes: Floats
    offsets: Ints

    def each(self) -> Iterator[tuple[Floats, Floats]]:
        """Copies of each batch's features and outcomes."""
        for first, stop in pairwise(self.offsets):
            yield self.features[first:stop].copy(), self.outcomes[first:stop].copy()


class Stream(Frozen):
    """Rows of features with a binary outcome each, grouped into batches. It is immutable.

    Args:
        features: (rows, d), used as given: no intercept is added.
        outcomes: (rows,) of 0 and 1.
        batch: a sortable label for each row. Rows may come in any order. The default is
            one batch a row.
        coef_names: a name for each column of `features`.
        source: where the rows came from, in words, for reports.

    Attributes:
        features, outcomes, batch_index: in the input's row order.
        labels: the distinct batch labels in time order, which `batch_index` points into.
        order: the input's row numbers in time order.
        batches: the rows in time order, as inference reads them.
    """

    def __init__(
        self,
        features: ArrayLike,
        outcomes: ArrayLike,
        batch: ArrayLike | None = None,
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
        self.outcomes = binary_outcomes(outcomes, rows)
        self.labels, self.batch_index = _index_batches(batch, rows)
        names = getattr(features, "columns", None) if coef_names is None else coef_names
        self.coef_names = _name_columns(names, d)
        self.source = source

        self.order = np.argsort(self.batch_index, kind="stable")
        in_order = bool((np.diff(self.batch_index) >= 0).all())
        by_time = slice(None) if in_order else self.order
        offsets = np.concatenate([[0], np.cumsum(np.bincount(self.batch_index))])
        self.batches = Batches(self.features[by_time], self.outcomes[by_time], offsets)

    @property
    def n_rows(self) -> int:
        return len(self.outcomes)

    @property
    def n_batches(self) -> int:
        return len(self.labels)

    @property
    def d(self) -> int:
        return len(self.coef_names)

    def prefix(self, n_batches: int) -> "Stream":
        """The stream of the first `n_batches` batches."""
        kept = self.batch_index < n_batches
        return Stream(
            self.features[kept],
            self.outcomes[kept],
            self.labels[self.batch_index[kept]],
            coef_names=self.coef_names,
            source=self.source,
        )

    def with_outcomes(self, outcomes: ArrayLike, source: str = "") -> "Stream":
        """The same features and batches with other outcomes."""
        batch = self.labels[self.batch_index]
        return Stream(self.features, outcomes, batch, coef_names=self.coef_names, source=source)

    def to_input_order(self, by_time: Floats) -> Floats:
        """Put one value a row, given in time order, back into the input's order."""
        restored = np.empty_like(by_time)
        restored[self.order] = by_time
        return restored

    def __repr__(self) -> str:
        return (
            f"Stream({self.n_rows:,} rows in {self.n_batches:,} batches, "
            f"{self.outcomes.mean():.1%} events, coefficients {list(self.coef_names)})"
        )


def binary_outcomes(outcomes: ArrayLike, rows: int) -> Floats:
    """`outcomes` as floats, which must be one 0 or 1 for each of `rows` rows."""
    values = finite_array("outcomes", outcomes, ndim=1)
    if len(values) != rows:
        raise ValueError(f"outcomes has {len(values)} rows, but features has {rows}")
    wrong = np.flatnonzero((values != 0) & (values != 1))
    if wrong.size:
        raise ValueError(f"outcomes must be 0 or 1, but row {wrong[0]} is {values[wrong[0]]:g}")
    return values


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
        return np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"batch labels must be sortable, and none missing: {error}") from None


def _name_columns(names: Sequence[object] | None, d: int) -> tuple[str, ...]:
    given = tuple(f"theta{j}" for j in range(d)) if names is None else tuple(map(str, names))
    if len(given) != d or len(set(given)) != d:
        raise ValueError(f"coef_names must be {d} distinct names, but is {list(given)}")
    return given
