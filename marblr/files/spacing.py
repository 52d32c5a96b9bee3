"""A series' times as numbers of steps, and the seasons that the calendar suggests for it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marblr.support.arrays import Floats, number_within

type Period = float | str

_YEAR = 365.2425
_NAMES = ("day", "week", "year")


class Spacing(NamedTuple):
    """A step is the usual time from one row to the next.

    Attributes:
        steps: each row's time, from 0.
        cycles: how many steps there are in a "day", a "week" and a "year", where that is 2 or more.
    """

    steps: Floats
    cycles: dict[str, float]

    @classmethod
    def of(cls, times: NDArray[Any]) -> "Spacing":
        """Labels that are not increasing numbers or dates are taken as evenly spaced."""
        if len(times) < 2 or times.dtype.kind not in "iufM" or not (times[1:] > times[:-1]).all():
            return cls(np.arange(len(times), dtype=np.float64), {})
        ticks, cycles = _ticks(pd.DatetimeIndex(times)) if times.dtype.kind == "M" else (times, {})
        ticks = (ticks - ticks[0]).astype(np.float64)
        step = np.quantile(np.diff(ticks), 0.5, method="lower")
        cycles = {name: length / step for name, length in cycles.items() if length >= 2 * step}
        return cls(ticks / step, cycles)

    def periods(self, given: Period | Iterable[Period]) -> list[float]:
        """In steps. Each is a number of steps, or the name of a cycle; 0 and "none" are none."""
        listed = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
        names = (str(each).strip().lower() for each in listed)
        return [self._period(name) for name in names if name not in ("0", "0.0", "none")]

    def name(self, period: float) -> str:
        steps = f"{period:.4g} steps"
        return next(
            (f"a {name} ({steps})" for name in self.cycles if self.cycles[name] == period), steps
        )

    def _period(self, name: str) -> float:
        if name in _NAMES and name not in self.cycles:
            raise ValueError(f"a period of a {name} needs dates, at least two to the {name}")
        try:
            period = self.cycles.get(name) or float(name)
        except ValueError:
            raise ValueError(
                f"the period must be a number of steps, day, week, year or none, but is {name!r}"
            ) from None
        if number_within("the period", period, 2) > (self.steps[-1] + 1) / 2:
            raise ValueError(f"a period of {period:.4g} steps needs a series that is twice as long")
        return period


def _ticks(dates: pd.DatetimeIndex) -> tuple[NDArray[Any], dict[str, float]]:
    """In months, working days or days, whichever the dates keep to."""
    days = ((dates - dates[0]) / pd.Timedelta(days=1)).to_numpy()
    months, gaps = (12 * dates.year + dates.month).to_numpy(), np.diff(days)
    if (np.diff(months) > 0).all() and (dates.day.max() - dates.day.min() <= 4):
        return months, {"year": 12}
    if gaps.min() == np.median(gaps) == 1 and dates.day_of_week.max() < 5:
        whole = dates.to_numpy("M8[D]")
        return np.busday_count(whole[0], whole), {"week": 5, "year": _YEAR * 5 / 7}
    return days, {"day": 1, "week": 7, "year": _YEAR}
