"""Calendar periods. A row's period depends on its own time alone."""

from typing import Any

import pandas as pd
from numpy.typing import NDArray

from marblr.support.arrays import Ints

# Weeks start on Monday.
PERIODS = {"hour": "h", "day": "D", "week": "W-SUN", "month": "M", "quarter": "Q", "year": "Y"}


def period_starts(times: NDArray[Any], period: str | None) -> NDArray[Any]:
    """The start of each time's period or, with no period, the times themselves."""
    if period is None:
        return times
    return _periods(times, period).to_timestamp().to_numpy("M8[us]")


def period_numbers(times: NDArray[Any], period: str) -> Ints:
    """Numbers that go up by one from each period to the next."""
    return _periods(times, period).astype("int64").to_numpy()


def _periods(times: NDArray[Any], period: str) -> pd.PeriodIndex:
    if period not in PERIODS:
        raise ValueError(f"period must be one of {', '.join(PERIODS)}, but is {period!r}")
    if times.dtype.kind != "M":
        raise ValueError(
            f"batches of a {period} need dates, but the times are numbers such as {times[0]}; "
            "write them as dates, or leave out --period to make a batch of each number"
        )
    return pd.DatetimeIndex(times).to_period(PERIODS[period])
