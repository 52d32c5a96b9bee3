"""The changepoint filter, one point or one block of points at a time."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from marblr.inference.changepoint.forecast import Forecast, StudentMixture
from marblr.inference.changepoint.posterior import NormalInverseGamma
from marblr.inference.changepoint.recursion.engine import Settings, advance
from marblr.inference.changepoint.recursion.state import (
    LAST_SCORED,
    NOW,
    SCORED,
    Record,
    lay_out,
    new_record,
    new_state,
)
from marblr.models.changepoint import LARGEST_VALUE, ChangepointModel, as_series
from marblr.support.arrays import Floats, Ints, count_at_least
from marblr.support.compiled import Held, kernel
from marblr.support.frozen import refuse_overrides
from marblr.support.progress import progress_bar, short_calls

KEEP, WINDOW = 64, 32
# Operations for one run to meet one site of one point.
_MEETING = 40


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
        self._designs = model.designs(sites)
        self._layout = lay_out(self._designs)
        self._state, self._scratch = new_state(
            self._designs, self.keep, count_at_least("window", window, 1)
        )
        self._point, self._latest = np.zeros((1, sites)), self.new_record(1, history=False)

    def update(self, y: ArrayLike) -> Step:
        """Take one time's values, NaN where missing. A refused point leaves the filter alone."""
        point, record = self._point, self._latest
        if isinstance(y, float) and self.sites == 1 and abs(y) <= LARGEST_VALUE:
            point[0, 0] = y
        else:
            point[:] = self._checked(as_series(np.atleast_1d(y)).reshape(1, -1))
        _advance_held(self._held)
        return Step(
            record.log_score.item(),
            record.change_prob.item(),
            record.discarded.item(),
            record.map_start.item(),
        )

    def extend(
        self, series: ArrayLike, into: Record | None = None, *, progress: bool = False
    ) -> Record:
        """Take several times at once, and return what was found at each.

        `into` is for a caller that gathers blocks in consecutive rows of one `new_record`.
        """
        values = self._checked(as_series(series))
        record = into or self.new_record(len(values), history=False)
        if record.forecast.shape != values.shape:
            raise ValueError(f"the record has {len(record.forecast)} rows, not {len(values)}")
        revisits = len(self._state.window_time) * self.sweeps if self.model.beta_param else 1
        work = _MEETING * self._state.prob.size * self.sites * revisits
        with progress_bar(len(values), "filtering", show=progress) as bar:
            for part in short_calls(len(values), work):
                block, rows = values[part], record.rows(part.start, part.stop)
                advance(self._settings, self._layout, self._state, self._scratch, block, rows)
                bar.update(len(block))
        return record

    def new_record(self, length: int, *, history: bool) -> Record:
        return new_record(length, len(self._designs), self.sites, self.keep, history=history)

    def _checked(self, values: Floats) -> Floats:
        if values.shape[1] != self.sites:
            raise ValueError(f"the filter has {self.sites} site(s), but got {values.shape[1]}")
        if (np.abs(values) > LARGEST_VALUE).any():
            raise ValueError(f"values must be below {LARGEST_VALUE:g} in size")
        return values

    def set_betas(self, beta_run: float, beta_param: float) -> None:
        """Use other values of β from the next point on."""
        model = self.model.with_betas(beta_run, beta_param)
        model.designs(self.sites)
        if (beta_param > 0) != (self.model.beta_param > 0):
            raise ValueError("beta_param cannot move to or from 0 in a running filter")
        self.model = model
        vars(self).pop("_held", None)

    @property
    def time(self) -> int:
        """How many times have been taken, missing ones included."""
        return int(self._state.clock[NOW])

    @property
    def run_lengths(self) -> RunLengths:
        """The posterior over run length and model."""
        live = self._live
        length = self.time - 1 - self._state.start[:, :live].astype(np.int64)
        return RunLengths(length, self._state.prob[:, :live].copy())

    @property
    def nbytes(self) -> int:
        """The size of the state."""
        parts = (part if isinstance(part, tuple) else [part] for part in self._state)
        return sum(array.nbytes for part in parts for array in part)

    def posterior(self, model: int, slot: int) -> NormalInverseGamma:
        """The parameters' posterior in the run at this place of `run_lengths`."""
        design, fit = self._designs[model], self._state.fit
        p, q = len(design.prior_mean), design.fixed.shape[1]
        same_block = np.kron(np.eye(design.blocks), np.ones((q, q)))
        cov = same_block * np.tile(fit.cov[model, :p, :q, slot], design.blocks)
        mean = fit.mean[model, :p, slot].copy()
        return NormalInverseGamma(mean, cov, fit.a[model, slot].item(), fit.b[model, slot].item())

    def forecast(self, level: float = 0.9) -> Forecast:
        """The next value's mean and equal-tailed interval at each site."""
        return self.predictive().summary(level)

    def predictive(self) -> StudentMixture:
        """The next value's distribution at each site. It allows for a change."""
        state, layout, live = self._state, self._layout, self._live
        gap = self.time - state.clock[LAST_SCORED]
        survival = (1 - self.model.hazard) ** gap if live else 0.0
        parts = []
        for m, design in enumerate(self._designs):
            p, q = len(design.prior_mean), design.fixed.shape[1]
            # The kept runs, and last of all a new run at the prior.
            prior_cov = np.tile(np.eye(q), (design.blocks, 1)) * design.prior_variance[:, None]
            cov = np.dstack([state.fit.cov[m, :p, :q, :live], prior_cov])
            mean = np.column_stack([state.fit.mean[m, :p, :live], design.prior_mean])
            a = np.append(state.fit.a[m, :live], layout.a0[m])
            b = np.append(state.fit.b[m, :live], layout.b0[m])
            weight = np.append(survival * state.prob[m, :live], (1 - survival) / len(layout.q))
            rows = design.rows(state.recent, np.append(self.time - state.start[m, :live], 0))
            block = np.arange(self.sites) // (self.sites // design.blocks)
            location = np.einsum("rji,jir->jr", rows, mean.reshape(-1, q, live + 1)[block])
            location += design.offset(state.recent)[:, None]
            spread = np.einsum(
                "rji,jikr,rjk->jr", rows, cov.reshape(-1, q, q, live + 1)[block], rows
            )
            parts.append(
                np.broadcast_arrays(weight, location, np.sqrt(b / a * (1 + spread)), 2 * a)
            )
        return StudentMixture(*np.concatenate(parts, axis=-1))

    @property
    def _live(self) -> int:
        return min(int(self._state.clock[SCORED]), self.keep)

    @property
    def _settings(self) -> Settings:
        return Settings(self.model.hazard, self.model.beta_run, self.model.beta_param, self.sweeps)

    @cached_property
    def _held(self) -> Held[Any]:
        """The arguments of one step. To pass their forty arrays takes longer than the step."""
        memory = self._layout, self._state, self._scratch
        return _hold((self._settings, *memory, self._point, self._latest))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_held"}


@kernel
def _hold(arguments: Any) -> Held[Any]:
    return Held(arguments)


@kernel
def _advance_held(held: Held[Any]) -> None:
    advance(*held.value)
