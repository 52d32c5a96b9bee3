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
from marblr.revision import fairness
from marblr.revision.fairness import NEVER
from marblr.revision.rows import BinaryRows
from marblr.support.arrays import Floats, Ints, number_within

type Delay = float | str | timedelta

_UNITS = {"h": "hours", "d": "days", "w": "weeks", "mo": "months", "y": "years"}
# Lags count as depending on the outcome when their means are this many standard errors apart.
_LAG_Z = 3.0
# With fewer of either kind, the longest lag so far says little of the longest to come.
_FEW_OUTCOMES = 10


class Schedule(NamedTuple):
    labels: NDArray[Any]  # (batch,): when each begins
    clock: Ints  # (batch,): a difference is the number of chances for a shift
    predicted_in: Ints  # (row,): its batch
    learned_after: Ints  # (row,): a batch, or NEVER
    held: int  # how many outcomes waited past their arrival, for slower ones to catch up
    scored: NDArray[np.bool_]  # (row,): whether it has an outcome, from a fair sample of them


def plan(
    times: NDArray[Any],
    rows: BinaryRows,
    locked: Floats,
    period: str | None = None,
    arrivals: NDArray[Any] | None = None,
    delay: float | str | None = None,
) -> Schedule:
    """Batch the rows by `period` (by default a day, or each distinct number).

    An outcome arrives at the later of `arrivals` and its row's time plus `delay`.
    """
    starts = period_starts(times, period or ("day" if times.dtype.kind == "M" else None))
    labels, batch = np.unique(starts, return_inverse=True)
    clock = np.arange(len(labels)) if period is None else period_numbers(labels, period)

    known, last = ~np.isnan(rows.outcomes), len(labels) - 1
    due = times if delay is None else add_delay(times, delay)
    if arrivals is not None:
        due = np.where(known, np.maximum(due, arrivals), due)
    arrived = np.maximum(np.searchsorted(labels, due, side="right") - 1, batch)

    def let_go(seen: NDArray[np.bool_]) -> Ints:
        outcomes = np.where(seen, rows.outcomes, np.nan)
        tallies = fairness.tally(batch, len(labels), outcomes, rows.weights, locked)
        return fairness.let_go(tallies)[batch]

    # A batch is judged once its outcomes are due, on those that have arrived by then.
    fair = decider = let_go(known)
    judged, learned = np.zeros(len(labels), np.int64), arrived
    if arrivals is None:
        np.maximum.at(judged, batch, arrived)
    else:
        lags = np.where(known, due - times, times - times).astype(np.float64)
        ripe = _ripe(labels, batch, arrived, lags, rows, locked)
        judged = np.minimum(np.searchsorted(ripe, np.arange(len(labels))), last)
        learned = np.maximum(arrived, judged[batch])
        decider = let_go(known & (arrived <= judged[batch]))
    learned = np.where(decider > batch, np.maximum(learned, judged[decider]), learned)
    # What is learnt after the last batch bears on no risk, and goes by all that is known.
    learned[decider == NEVER] = last
    learnt = known & ((learned < last) | (fair != NEVER))
    held = int((learnt & (learned > arrived)).sum())
    scored = known & (fair != NEVER)
    return Schedule(labels, clock, batch, np.where(learnt, learned, NEVER), held, scored)


def add_delay(times: NDArray[Any], delay: float | str) -> NDArray[Any]:
    """A bare number is days if the times are dates, and otherwise in the times' own unit."""
    spelled = re.fullmatch(
        r"(\d{1,5}|\d{1,5}\.\d+(?= *[hd])) *(h|d|w|mo|y)[a-z]*", str(delay).strip().lower()
    )
    if times.dtype.kind != "M" and spelled:
        raise ValueError(f"the times are numbers, so give the delay as a number, not {delay!r}")
    offset: Any
    if spelled:
        unit, count = _UNITS[spelled[2]], float(spelled[1])
        whole: Any = {unit: int(count)}
        offset = pd.Timedelta(f"{count} {unit}") if count % 1 else pd.DateOffset(**whole)
    else:
        try:
            amount = float(delay)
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
    labels: NDArray[Any], batch: Ints, arrived: Ints, lags: Floats, rows: BinaryRows, locked: Floats
) -> Ints:
    """After each batch, the last batch whose outcomes so far are a fair sample of them.

    If deaths are reported at once and survival after six months, the first outcomes to arrive
    are all deaths. So while those that have arrived show such a link, each waits until it is
    older than most lags of the slower kind. In the first six months no lag can show it. So until
    the stream is twice as old as any lag, outcomes also wait while `fairness` doubts them.
    """
    size, known = len(labels), ~np.isnan(rows.outcomes) & (rows.weights > 0)
    rows_so_far = np.cumsum(np.bincount(batch, rows.weights, size))
    batch, arrived = batch[known], arrived[known]
    lags, outcomes, weights, locked = (x[known] for x in (lags, *rows[1:3], locked))

    def sum_so_far(values: Floats) -> Floats:
        return np.cumsum(np.bincount(arrived, weights * values, size), dtype=np.float64)

    def most_so_far(values: NDArray[Any]) -> NDArray[Any]:
        most = np.full(size, -1, values.dtype)
        np.maximum.at(most, arrived, values)
        return np.maximum.accumulate(most)

    count, total, squares = (
        np.array([sum_so_far((outcomes == y) * lags**power) for y in (0, 1)]) for power in range(3)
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
    frontier = np.minimum(old_enough, most_so_far(batch))
    terms = fairness.tally(np.arange(len(batch)), len(batch), outcomes, weights, locked)
    doubted = fairness.doubtful(batch, arrived, terms, rows_so_far[frontier], frontier)
    unsettled = (2 * most_so_far(lags) > following) | (count.min(axis=0) < _FEW_OUTCOMES)
    return np.maximum.accumulate(np.where(doubted & unsettled, -1, frontier))
