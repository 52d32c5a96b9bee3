"""The changepoint filter, one point or one block of points at a time."""

import math
import os
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from marblr.inference.changepoint import storage
from marblr.inference.changepoint.forecast import Forecast, Mixture
from marblr.inference.changepoint.recursion import weights as at
from marblr.inference.changepoint.recursion.weights import Record, Settings, new_record
from marblr.inference.changepoint.runs import CountRuns, NormalRuns
from marblr.models.changepoint import ChangepointModel
from marblr.models.series import LARGEST_VALUE, Series
from marblr.support.arrays import Floats, Ints, count_at_least
from marblr.support.compiled import Held, kernel
from marblr.support.frozen import refuse_overrides
from marblr.support.progress import progress_bar, short_calls

KEEP, WINDOW = 64, 32


class Step(NamedTuple):
    """What one update found. All of it is filtered: it conditions on the data so far."""

    log_score: float
    change_prob: float
    discarded: float
    segment_start: int


class RunLengths(NamedTuple):
    """The runs that are kept, as (model, slot). A run of length 0 began at the latest time."""

    length: Ints
    prob: Floats


class ChangepointFilter:
    """An online filter whose memory, and work per point, do not grow with the series.

    Args:
        model: the segment models, hazard and β.
        sites: the number of values at each time.
        keep: how many run lengths of each model are kept.
        window: how many of the latest points the β-posterior weighs afresh at each time.
        sweeps: natural-gradient steps on the β-posterior at each time.
    """

    def __init__(
        self,
        model: ChangepointModel,
        sites: int = 1,
        *,
        keep: int = KEEP,
        window: int = WINDOW,
        sweeps: int = 1,
    ) -> None:
        refuse_overrides(model, ChangepointModel, "simulate")
        self.model, self.sites = model, sites
        self.keep = count_at_least("keep", keep, 1)
        self.sweeps = count_at_least("sweeps", sweeps, 1)
        self.window = count_at_least("window", window, 1)
        designs = model.designs(sites)
        self._runs = (
            CountRuns(model.counts, sites, self.keep)
            if model.counts
            else NormalRuns(designs, self.keep, self.window)
        )
        self._weights = self._runs.state.weights

    def update(
        self, y: ArrayLike, *, time: float | None = None, size: ArrayLike | None = None
    ) -> Step:
        """Take one time's values, NaN where missing. A refused point leaves the filter alone.

        Args:
            time: in steps. By default it is one after the last.
            size: for counts, the exposure or the number of trials.
        """
        held, point, step, plain = self._stepping
        if plain and time is size is None and isinstance(y, float) and abs(y) <= LARGEST_VALUE:
            return _new_step(Step, step(held, y))
        given = self._checked([np.ravel(y)], *self._one_row(time, size))
        for part, each in zip(point, given, strict=True):
            part[:] = each
        found = Step._make(step(held, given.values.item(0)))
        point.times[0] = math.nan
        return found

    def extend(
        self,
        series: ArrayLike,
        into: Record | None = None,
        *,
        times: ArrayLike | None = None,
        sizes: ArrayLike | None = None,
        progress: bool = False,
    ) -> Record:
        """Take several times at once, and return what was found at each.

        `into` is for a caller that gathers blocks in consecutive rows of one `new_record`.
        """
        rows, runs = self._checked(series, times, sizes), self._runs
        length = len(rows.times)
        record = into or self.new_record(length, history=False)
        if record.forecast.shape != rows.values.shape:
            raise ValueError(f"the record has {len(record.forecast)} rows, not {length}")
        work = runs.work(self._settings) * self._weights.prob.size * self.sites
        with progress_bar(length, "filtering", show=progress) as bar:
            for part in short_calls(length, work):
                block = rows.rows(part.start, part.stop)
                advance: Any = runs.advance
                advance(self._settings, *runs.memory, block, record.rows(part.start, part.stop))
                bar.update(len(block.times))
        return record

    def new_record(self, length: int, *, history: bool) -> Record:
        return new_record(length, len(self.model.segments), self.sites, self.keep, history=history)

    def _checked(
        self, series: ArrayLike, times: ArrayLike | None, sizes: ArrayLike | None
    ) -> Series:
        latest = self._weights.times[at.LATEST]
        rows = Series.of(series, times, sizes, latest + 1)
        if rows.values.shape[1] != self.sites:
            raise ValueError(f"the filter has {self.sites} site(s), but got {rows.values.shape[1]}")
        if self.time and rows.times[0] <= latest:
            raise ValueError(f"times must increase, but {rows.times[0]:g} follows {latest:g}")
        return self.model.check(rows)

    @staticmethod
    def _one_row(time: float | None, size: ArrayLike | None) -> tuple[Any, Any]:
        return None if time is None else [time], None if size is None else [np.ravel(size)]

    def set_betas(self, beta_run: float, beta_param: float) -> None:
        """Use other values of β from the next point on."""
        model = self.model.with_betas(beta_run, beta_param)
        model.designs(self.sites)
        if (beta_param > 0) != (self.model.beta_param > 0):
            raise ValueError("beta_param cannot move to or from 0 in a running filter")
        self.model = model
        vars(self).pop("_stepping", None)

    @property
    def time(self) -> int:
        """How many times have been taken, missing ones included."""
        return int(self._weights.rows[at.TAKEN])

    @property
    def run_lengths(self) -> RunLengths:
        """The posterior over run length and model."""
        live = self._live
        length = self.time - 1 - self._weights.start[:, :live].astype(np.int64)
        return RunLengths(length, self._weights.prob[:, :live].copy())

    @property
    def nbytes(self) -> int:
        """The size of the state."""
        return sum(array.nbytes for array in storage.arrays_of(self._runs.state).values())

    def posterior(self, model: int, slot: int) -> Any:
        """The parameters' posterior in the run at this place of `run_lengths`. For counts, it is
        each site's a and b, and otherwise a `NormalInverseGamma`."""
        return self._runs.posterior(model, slot)

    def forecast(
        self, level: float = 0.9, *, time: float | None = None, size: ArrayLike | None = None
    ) -> Forecast:
        """The next value's mean and equal-tailed interval at each site."""
        return self.predictive(time=time, size=size).summary(level)

    def predictive(self, *, time: float | None = None, size: ArrayLike | None = None) -> Mixture:
        """The next value's distribution at each site. It allows for a change."""
        _, (time,), (sizes,) = self._checked(np.zeros((1, self.sites)), *self._one_row(time, size))
        weights, live = self._weights, self._live
        gap = time - weights.times[at.LAST_SCORED] if self._settings.by_step else 1
        survival, models = (1 - self.model.hazard) ** gap if live else 0.0, len(weights.prob)
        # The kept runs, and last of all a new run at the prior.
        prob = np.c_[survival * weights.prob[:, :live], np.full(models, (1 - survival) / models)]
        ages = np.c_[time - weights.born[:, :live], np.zeros(models)]
        return self._runs.predictive(prob, ages, sizes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and the state as JSON, whole or not at all. The state of normal segments
        includes the last `window` values."""
        options = {name: getattr(self, name) for name in ("sites", "keep", "window", "sweeps")}
        storage.save(path, self.model, options, self._runs.state)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *own: type) -> Self:
        """The filter that was saved, which carries on exactly as it would have.

        Args:
            own: any classes of segment model that it had and that are not marblr's.
        """
        with storage.opening(path, own) as (model, options, fill):
            online = cls(model, **options)
            fill(online._runs.state)
        return online

    @property
    def _live(self) -> int:
        return min(int(self._weights.rows[at.SCORED]), self.keep)

    @property
    def _settings(self) -> Settings:
        model = self.model
        by_step = model.hazard_per == "step"
        return Settings(model.hazard, by_step, model.beta_run, model.beta_param, self.sweeps)

    @cached_property
    def _stepping(self) -> tuple[Held[Any], Series, Any, bool]:
        """The arguments of one step, since to pass their forty arrays takes longer than the step;
        the point among them; the step; and whether any float will do for a point."""
        point = Series(np.zeros((1, self.sites)), np.full(1, math.nan), np.ones((1, self.sites)))
        held = _hold((self._settings, *self._runs.memory, point, self.new_record(1, history=False)))
        return held, point, self._runs.step, self.sites == 1 and not self.model.counts

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_stepping"}


# It is twice as quick as `Step._make`.
_new_step: Any = tuple.__new__


@kernel
def _hold(arguments: Any) -> Held[Any]:
    return Held(arguments)
