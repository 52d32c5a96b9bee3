"""When each row is predicted, and when its outcome may be learned.

Batch t is predicted from the outcomes that arrived before it began. So an outcome is learned
after the last batch that began at or before its arrival, and never before its own batch.
"""

import re
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marblr.files.periods import period_numbers, period_starts
from marblr.support.arrays import Floats, Ints, number_within

type Delay = float | str | timedelta

NEVER = -1

_UNITS = {"h": "hours", "d": "days", "w": "weeks", "mo": "months", "y": "years"}
# Lags count as depending on the outcome when their means are this many standard errors apart.
_LAG_Z = 3.0


class Schedule(NamedTuple):
    labels: NDArray[Any]  # (batch,): when each begins
    clock: Ints  # (batch,): a difference is the number of chances for a shift
    predicted_in: Ints  # (row,): its batch
    learned_after: Ints  # (row,): a batch, or NEVER
    held: int  # how many outcomes waited past their arrival, for slower ones to catch up


def plan(
    times: NDArray[Any],
    outcomes: Floats,
    period: str | None = None,
    arrivals: NDArray[Any] | None = None,
    delay: Delay | None = None,
) -> Schedule:
    """Batch the rows by `period` (by default a day, or each distinct number).

    An outcome arrives at the later of `arrivals` and its row's time plus `delay`.
    """
    starts = period_starts(times, period or ("day" if times.dtype.kind == "M" else None))
    labels, batch = np.unique(starts, return_inverse=True)
    clock = np.arange(len(labels)) if period is None else period_numbers(labels, period)

    known = ~np.isnan(outcomes)
    due = times if delay is None else add_delay(times, delay)
    if arrivals is not None:
        due = np.where(known, np.maximum(due, arrivals), due)
    arrived = np.maximum(np.searchsorted(labels, due, side="right") - 1, batch)
    learned = arrived.copy()
    if arrivals is not None:
        lags = (due - times)[known].astype(np.float64)
        ripe = _ripe(labels, batch, known, arrived[known], lags, outcomes[known])
        release = np.minimum(np.searchsorted(ripe, batch[known]), len(labels) - 1)
        learned[known] = np.maximum(arrived[known], release)
    held = int((learned > arrived).sum())
    return Schedule(labels, clock, batch, np.where(known, learned, NEVER), held)


def add_delay(times: NDArray[Any], delay: Delay) -> NDArray[Any]:
    """A bare number is days if the times are dates, and otherwise in the times' own unit."""
    spelled = re.fullmatch(r"(\d{1,5}) *(h|d|w|mo|y)[a-z]*", str(delay).strip().lower())
    if times.dtype.kind != "M" and (spelled or isinstance(delay, timedelta)):
        raise ValueError(f"the times are numbers, so give the delay as a number, not {delay!r}")
    offset: Any
    if spelled:
        offset = pd.DateOffset(**{_UNITS[spelled[2]]: int(spelled[1])})  # type: ignore[arg-type]
    else:
        try:
            amount = delay / timedelta(days=1) if isinstance(delay, timedelta) else float(delay)
        except (TypeError, ValueError):
            raise ValueError(
                f"the delay must be a number, or like 30d, 2w, 6mo or 1y, but is {delay!r}"
            ) from None
        amount = number_within("the delay", amount, 0, 1e5 if times.dtype.kind == "M" else np.inf)
        if times.dtype.kind != "M":
            # Rounding must not let 0.7 + 0.1 arrive before 0.8.
            total = times + amount
            return np.asarray(total + 4 * np.spacing(np.abs(total) + amount))
        offset = pd.Timedelta(days=amount)
    return np.asarray(pd.DatetimeIndex(times) + offset, "M8[us]")


def _ripe(
    labels: NDArray[Any],
    batch: Ints,
    known: NDArray[np.bool_],
    arrived: Ints,
    lags: Floats,
    outcomes: Floats,
) -> Ints:
    """After each batch, the last batch whose outcomes so far are a fair sample of them.

    If deaths are reported at once and survival after six months, the first outcomes to arrive
    are all deaths. So while those that have arrived show such a link, each waits until it is
    older than most lags of the slower kind.
    """
    size = len(labels)

    def so_far(index: Ints, values: Floats | None = None) -> Floats:
        return np.cumsum(np.bincount(index, values, size), dtype=np.float64)

    count, total, squares = (
        np.array([so_far(arrived, (outcomes == y) * lags**power) for y in (0, 1)])
        for power in range(3)
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = total / count
        variance = np.maximum(squares / count - mean**2, 0)
        pooled = (count * variance).sum(axis=0) / count.sum(axis=0)
        rounding = 1e-6 * mean.max(axis=0)
        error = np.sqrt(pooled * (1 / count).sum(axis=0)) + rounding
        linked = np.abs(mean[1] - mean[0]) > _LAG_Z * error
    wait = np.where(linked, (mean + 2 * np.sqrt(variance)).max(axis=0), 0)

    start = (labels - labels[0]).astype(np.float64)
    following = np.append(start[1:], np.inf)
    old_enough = np.searchsorted(start, following - wait, side="left") - 1
    newest = np.full(size, -1)
    np.maximum.at(newest, arrived, batch[known])
    newest = np.maximum.accumulate(newest)
    # With one kind of outcome seen and rows as old still out, a link cannot be ruled out.
    blind = (count == 0).any(axis=0) & (so_far(batch)[newest] > count.sum(axis=0))
    return np.maximum.accumulate(np.where(blind, -1, np.minimum(old_enough, newest)))
