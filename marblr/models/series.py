"""A series as the changepoint filters take it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from marblr.support.arrays import Floats, finite_array

# The filters square the product of a lagged value and its coefficient.
LARGEST_VALUE = 1e50


class Series(NamedTuple):
    """Rows in time order.

    Attributes:
        values: (time, site), with NaN where one is missing.
        times: (time,), in steps.
        sizes: (time, site), the exposures or trials of counts.
    """

    values: Floats
    times: Floats
    sizes: Floats

    @classmethod
    def of(
        cls,
        series: ArrayLike,
        times: ArrayLike | None = None,
        sizes: ArrayLike | None = None,
        first: float = 0.0,
    ) -> "Series":
        """By default the rows are one step apart, from the time `first`, and have sizes of 1."""
        values = as_series(series)
        steps = first + np.arange(len(values)) if times is None else times
        steps = finite_array("times", steps, ndim=1).copy()
        if len(steps) != len(values) or (np.diff(steps) <= 0).any():
            raise ValueError(f"times must be {len(values)} increasing numbers, one for each row")
        if sizes is None:
            return cls(values, steps, np.ones(values.shape))
        given = as_series(np.atleast_1d(sizes))
        if any(
            mine not in (1, theirs) for mine, theirs in zip(given.shape, values.shape, strict=True)
        ):
            raise ValueError(f"sizes has shape {given.shape}, but the series has {values.shape}")
        given = np.nan_to_num(np.broadcast_to(given, values.shape))
        if (wrong := (given < 0) | ((given == 0) & (values > 0))).any():
            raise ValueError(
                f"row {np.argwhere(wrong)[0, 0]} needs an exposure or a number of trials above 0"
            )
        return cls(np.where(given > 0, values, np.nan), steps, np.where(given > 0, given, 1.0))

    @property
    def filled(self) -> NDArray[np.bool_]:
        """Whether each row has a value."""
        return np.asarray(~np.isnan(self.values).all(axis=1))

    def rows(self, first: int, stop: int) -> "Series":
        return Series._make(part[first:stop] for part in self)


def as_series(series: ArrayLike) -> Floats:
    """`series` as (time, site) floats, with NaN for a missing value."""
    try:
        given = np.asanyarray(series)
        if given.dtype.kind in "cmM":
            raise TypeError(f"it holds {given.dtype}")
        if given.dtype.kind == "O":
            given = np.where(pd.isna(given), np.nan, given)
        floats = np.ma.filled(given.astype(np.float64, order="C"), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the series must be an array of real numbers: {error}") from None
    if floats.ndim not in (1, 2) or floats.size == 0:
        raise ValueError(
            f"the series must have shape (time,) or (time, site) and hold a value, "
            f"but has shape {floats.shape}"
        )
    values: Floats = np.asarray(floats).reshape(len(floats), -1)
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise ValueError(
            f"the series has {values[row, column]} at row {row}, column {column}; "
            "a missing value is NaN"
        )
    return values


def not_counts(values: Floats) -> NDArray[np.bool_]:
    """Which values are not whole numbers from 0. A missing one passes."""
    return np.asarray((values < 0) | (values % 1 > 0))


def lagged_values(series: Floats, lags: int) -> tuple[Floats, Floats]:
    """What is scored (time, site), and what it is regressed on (time, lag, site).

    A missing value is carried forward as a regressor. A site is not scored until it has lags.
    """
    carried = np.vstack([np.full((lags, series.shape[1]), np.nan), pd.DataFrame(series).ffill()])
    recent = carried[np.arange(len(series))[:, None] + np.arange(lags)[::-1]]
    return np.where(np.isnan(recent).any(axis=1), np.nan, series), recent
