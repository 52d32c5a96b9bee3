"""Takes a reviser through a table's rows, as if they were arriving."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from marblr.revision import blending as at
from marblr.revision.bank import Bank
from marblr.revision.fairness import NEVER
from marblr.revision.rows import BinaryRows, Lessons
from marblr.revision.schedule import Schedule
from marblr.revision.single import Single
from marblr.support.arrays import Floats, Ints
from marblr.support.progress import progress_bar

type View = tuple[Floats, Floats, float]

_MOST_SNAPSHOTS = 200
# Some tenths of a second of work, between which Ctrl-C is heard.
_ROWS_AT_ONCE = 50_000


class Trace(NamedTuple):
    """The reviser just after each of some batches, which are spread over the stream."""

    batch: Ints
    mean: Floats  # (snapshot, coef)
    sd: Floats
    locked_weight: Floats


class Script:
    """The order of learning and of forecasting.

    Outcomes that arrive together are learnt batch by batch, as evidence on the coefficients when
    their rows came. Those from batches that have had their turn join the next one.

    Attributes:
        learnt: the rows, in the order of the lessons.
        moment: (lesson,), the batch after which each is learnt.
        known: (batch + 1,), how many lessons come before each batch, and before the next to come.
        horizon: (batch,), the steps from the last of those.
        next_horizon: the same for the next batch to come.
    """

    def __init__(self, features: Floats, rows: BinaryRows, schedule: Schedule) -> None:
        self.features, self.rows, clock = features, rows, schedule.clock
        used = np.flatnonzero((schedule.learned_after != NEVER) & (rows.weights > 0))
        moment, origin = schedule.learned_after[used], schedule.predicted_in[used]
        newest = np.full(len(clock) + 1, -1)
        np.maximum.at(newest, moment + 1, origin)
        newest = np.maximum.accumulate(newest)
        origin = np.minimum(np.maximum(origin, newest[moment] + 1), newest[moment + 1])
        # A fixed order within each lesson, so that the file's own order cannot matter.
        keys = *rows[1:], features[:, 2:].sum(axis=1), features[:, 1]
        order = np.lexsort([*(key[used] for key in keys), origin, moment])
        self.learnt, moment, origin = used[order], moment[order], origin[order]
        starts = np.flatnonzero(np.diff(moment + origin, prepend=-1))

        self.bounds, self.moment = np.append(starts, len(used)), moment[starts]
        # A reviser that has learnt before stands one step before the first batch.
        reached = np.append(clock[0] - 1, clock[origin[starts]])
        self.steps, self.known = np.diff(reached), np.searchsorted(self.moment, range(len(newest)))
        self.horizon = clock - reached[self.known[:-1]]
        self.next_horizon = int(clock[-1] + 1 - reached[-1])
        self._batch, self._asked = schedule.predicted_in, np.argsort(schedule.predicted_in)
        self._known_to_asked = self.known[self._batch[self._asked]]

    def lessons(self, first: int, stop: int) -> tuple[Lessons, Ints]:
        """With their rows."""
        bounds = self.bounds[first : stop + 1]
        rows = self.learnt[bounds[0] : bounds[-1]]
        parts = (each[rows] for each in (self.features, *self.rows[1:]))
        return Lessons._make([*parts, bounds - bounds[0], self.steps[first:stop]]), rows

    def asked(self, first: int, stop: int) -> tuple[Ints, Ints, Ints]:
        """The rows that follow from `first` to `stop` − 1 lessons, with how many, and how long."""
        low, high = self._known_to_asked.searchsorted((first, stop))
        rows = self._asked[low:high]
        return rows, self._known_to_asked[low:high], self.horizon[self._batch[rows]]


def replay(learner: Single | Bank, script: Script, progress: bool) -> tuple[Floats, Trace]:
    """Each row's forecast, in the input's order."""
    forecasts, batches = np.empty((len(script.features), at.COLUMNS)), len(script.known) - 1
    watched = np.unique(np.linspace(0, batches - 1, _MOST_SNAPSHOTS).round().astype(np.int64))
    wanted = script.known[watched + 1].tolist()
    snapshots: list[View] = []
    stages = (
        _by_courses(learner, script, forecasts)
        if isinstance(learner, Bank)
        else _by_lessons(learner, script, forecasts)
    )
    with progress_bar(len(script.learnt), "revising", show=progress) as bar:
        for done, view in stages:
            while len(snapshots) < len(wanted) and wanted[len(snapshots)] <= done:
                mean, cov, locked = view(wanted[len(snapshots)])
                snapshots.append((mean, np.sqrt(np.diag(cov)), locked))
            bar.update(script.bounds[done] - bar.n)
    return forecasts, Trace(watched, *map(np.array, zip(*snapshots, strict=True)))


type Stages = Iterator[tuple[int, Callable[[int], View]]]


def _by_lessons(single: Single, script: Script, forecasts: Floats) -> Stages:
    """Yields how many lessons are done, and a view of the learner after any that are new."""
    for done in range(len(script.steps) + 1):
        if done:
            single.update(script.lessons(done - 1, done)[0])
        rows, _, horizons = script.asked(done, done + 1)
        for steps in dict.fromkeys(horizons.tolist()):
            some = rows[slice(*horizons.searchsorted((steps, steps + 1)))]
            forecasts[some] = single.forecast(
                script.features[some], steps, script.rows.offset[some]
            )
        yield done, lambda _: (*single.moments(), 0.0)


def _by_courses(bank: Bank, script: Script, forecasts: Floats) -> Stages:
    """The same for a bank, whose members need not wait for each other between lessons."""
    first, course, trust = 0, bank.now, np.array([bank.trust])

    def view(lessons: int) -> View:
        return bank.view(course, lessons - first, trust[lessons - first])

    while True:
        stop = first + len(course.evidence)
        rows, known, steps = script.asked(first, stop)
        if len(rows):
            given = script.features[rows], script.rows.offset[rows], steps
            forecasts[rows] = bank.blend(*given, course, known - first)
        if first:
            lessons, learnt = script.lessons(first - 1, stop - 1)
            trust = bank.judge(lessons, forecasts[learnt])
        correction = forecasts[rows, at.BLEND] - forecasts[rows, at.LOCKED]
        forecasts[rows, at.RISK] += trust[known - first] * correction
        yield stop - 1, view
        if (first := stop) > len(script.steps):
            return
        # As many as it took last time, or twice that: it may take just one.
        enough = script.bounds.searchsorted(script.bounds[first - 1] + _ROWS_AT_ONCE)
        last = min(int(enough), first - 1 + 2 * len(course.evidence))
        course = bank.learn(script.lessons(first - 1, last)[0])
