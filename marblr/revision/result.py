"""What a reviser made of a table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logit

from marblr.files.streams import Records, RiskStream
from marblr.files.tables import Table
from marblr.models.average import Model
from marblr.revision import alarm
from marblr.revision.bank import Bank
from marblr.revision.blending import RISK, SUSPECT, risk_interval
from marblr.revision.formula import Formula
from marblr.revision.priors import favoured_prior
from marblr.revision.replay import Script, Trace
from marblr.revision.reviser import Reviser
from marblr.revision.rows import BinaryRows
from marblr.revision.schedule import Schedule
from marblr.revision.shifts import find_shifts
from marblr.revision.suspects import BatchErrors
from marblr.support.arrays import Floats, Ints
from marblr.validation.metrics import Interval, compare_risks, mean_estimate, row_losses

COLUMN, LIMITS = "revised_risk", ("revised_low", "revised_high")
# The formula is fitted to so many of the latest rows, and to as many spread over all of them.
_FORMULA_ROWS = 25_000


@dataclass(frozen=True, eq=False, repr=False)
class RevisedRisks:
    """Revised risks, and how they compare with the locked ones.

    With a state, `risk`, `interval` and `table` are for the input's rows, and all else is for the
    whole history.

    Attributes:
        reviser: as it stands after every outcome that could be learnt, ready for the next batch.
        options: those that it was run with.
        place: where each row of the `extract` is among the `records`.
    """

    records: Records
    rows: BinaryRows
    schedule: Schedule
    script: Script
    forecasts: Floats
    reviser: Reviser
    trace: Trace
    options: dict[str, Any]
    extract: Table
    place: Ints

    @cached_property
    def risk(self) -> Floats:
        """(row,), in the input's order."""
        return self.rows.one_for_each_source(self.forecasts[:, RISK])[self.place]

    @cached_property
    def interval(self) -> Floats:
        """(row, 2): 95% limits for each row's true risk, as they were known at the time."""
        return self.rows.one_for_each_source(risk_interval(self.forecasts))[self.place]

    @property
    def added(self) -> dict[str, Floats]:
        limits = (
            dict(zip(LIMITS, self.interval.T, strict=True)) if self.options["intervals"] else {}
        )
        return {COLUMN: self.risk, **limits}

    @property
    def table(self) -> pd.DataFrame:
        """The input's cells, with a `revised_risk` column and any limits."""
        return self.extract.cells.assign(**self.added)

    @cached_property
    def prior(self) -> Model:
        """The prior that was given, or else the BLR or MarBLR with the most evidence."""
        return self.reviser.prior if self.bank is None else favoured_prior(self.stream)

    @cached_property
    def stream(self) -> RiskStream:
        """The rows that were scored, in their batches."""
        period = self.options["period"] or ("day" if self.records.times.dtype.kind == "M" else None)
        return RiskStream(self.records, period, self.rows.one_for_each_source(self.schedule.scored))

    @property
    def pending(self) -> int:
        """How many rows have no outcome."""
        return int(np.isnan(self.records.outcomes).sum())

    @property
    def unripe(self) -> NDArray[Any]:
        """The batch of each row whose outcome is known, but is not from a fair sample."""
        left_out = ~np.isnan(self.rows.outcomes) & ~self.schedule.scored
        batches = self.rows.one_for_each_source(self.schedule.predicted_in)
        return self.schedule.labels[batches[self.rows.one_for_each_source(left_out)]]

    @cached_property
    def outcomes(self) -> Floats:
        """Like `weights`, `times` and `risks`, for the rows that are scored. A count is two."""
        return self.rows.outcomes[self._scored]

    @cached_property
    def weights(self) -> Floats:
        return self.rows.weights[self._scored]

    @cached_property
    def times(self) -> NDArray[Any]:
        return self.schedule.labels[self.schedule.predicted_in[self._scored]]

    @cached_property
    def risks(self) -> dict[str, Floats]:
        locked = self.rows.locked(self.records)[self._scored]
        return {"locked": locked, "revised": self.forecasts[self._scored, RISK]}

    @cached_property
    def losses(self) -> dict[str, float]:
        """Mean log loss, locked and revised."""
        return {
            name: mean_estimate(row_losses(self.outcomes, risk), self.weights).value
            for name, risk in self.risks.items()
        }

    @cached_property
    def savings(self) -> Floats:
        """Each row's locked log loss, less its revised log loss."""
        locked, revised = (row_losses(self.outcomes, risk) for risk in self.risks.values())
        return locked - revised

    @cached_property
    def batch_savings(self) -> Floats:
        """The mean of each batch that has scored rows."""
        batch = np.unique(self.times, return_inverse=True)[1]
        return np.bincount(batch, self.weights * self.savings) / np.bincount(batch, self.weights)

    @cached_property
    def saving(self) -> Interval:
        return mean_estimate(self.savings, self.weights, clusters=self.times)

    def metrics(self, by: str | None = None) -> pd.DataFrame:
        """Locked and revised metrics as a long table, with 95% intervals for batches as clusters.

        Args:
            by: None for all rows, "batch", "window" for up to 24 runs of batches with about as
                many rows each, or the name of a column of levels.
        """
        groups: NDArray[Any] | None
        if by is None or by == "batch":
            groups = None if by is None else self.times
        elif by == "window":
            ordered, count = np.sort(self.times), min(-(-len(self.times) // 50), 24)
            starts = np.unique(ordered[np.arange(count) * len(ordered) // max(count, 1)])
            groups = starts[np.searchsorted(starts, self.times, side="right") - 1]
        else:
            codes, levels = self.records.table.categories(by)
            groups = np.array(levels, dtype=object)[codes[self.rows.source[self._scored]]]
        return compare_risks(self.outcomes, self.risks, groups, self.weights, clusters=self.times)

    @cached_property
    def drift_evidence(self) -> pd.DataFrame:
        """The `log_evidence` for lasting drift at each `time` at which outcomes came in."""
        rows, logits = self.script.learnt, logit(self.rows.locked(self.records))
        weights = self.rows.weights[rows] * self._believed[rows]
        found = alarm.drift_evidence(
            logits[rows], self.rows.outcomes[rows], weights, self.script.bounds
        )
        times = self.schedule.labels[self.script.moment]
        return pd.DataFrame({"time": times, "log_evidence": found})

    @property
    def alarm(self) -> Any:
        """None, or the time of the batch at which the alarm for lasting drift first rang."""
        evidence = self.drift_evidence
        return next(iter(evidence["time"][evidence["log_evidence"] >= alarm.THRESHOLD]), None)

    @property
    def alarm_is_ringing(self) -> bool:
        """Whether the evidence is still above the alarm's threshold."""
        return bool((self.drift_evidence["log_evidence"].tail(1) >= alarm.THRESHOLD).any())

    @cached_property
    def formula(self) -> Formula:
        """What the next batch would be given."""
        order = np.lexsort([self.script.features[:, 1], self.schedule.predicted_in])
        rows = np.union1d(order[-_FORMULA_ROWS:], order[:: -(-len(order) // _FORMULA_ROWS)])
        given = self.script.features[rows], self.rows.offset[rows], self.script.next_horizon
        return Formula.of(self.reviser, *given)

    @cached_property
    def shifts(self) -> pd.DataFrame:
        """The likely dates of shifts in the locked model's calibration; see `find_shifts`."""
        labels, batch, errors = self._batch_errors
        # A last batch that stands apart may be the first of a shift.
        credit = errors.credit * np.append(~errors.suspect[:-1], True)[: len(labels)]
        order = np.argsort(batch, kind="stable")
        order = order[credit[batch[order]] > 0]
        rows, batch = np.flatnonzero(self._believed[self._scored])[order], batch[order]
        logits, weights = logit(self.risks["locked"][rows]), self.weights[rows] * credit[batch]
        return find_shifts(labels[batch], logits, self.outcomes[rows], weights)

    @cached_property
    def suspect_batches(self) -> pd.DataFrame:
        """Those unlike their neighbours: each one's `time`, `rows`, `events` and `expected`."""
        labels, _, errors = self._batch_errors
        rows = np.isin(self.times, labels[errors.suspect])
        counts: dict[str, Any] = {
            "rows": 1.0,
            "events": self.outcomes[rows],
            "expected": self.risks["locked"][rows],
        }
        table = pd.DataFrame({name: each * self.weights[rows] for name, each in counts.items()})
        return table.groupby(self.times[rows]).sum().reset_index(names="time")

    @cached_property
    def suspect_rows(self) -> pd.DataFrame:
        """The input's rows with a score of 0 or 1, or a covariate far from the others."""
        suspect, bank = ~self._believed, self.reviser.learner
        if isinstance(bank, Bank):  # the first rows came before there was a scale to judge them by
            suspect |= bank.strays(self.script.features)
        return self.extract.cells[self.rows.one_for_each_source(suspect)[self.place]]

    @property
    def bank(self) -> pd.DataFrame | None:
        """Each member's settings, final `weight` and `log_bayes_factor` over the locked model."""
        bank = self.reviser.learner
        if not isinstance(bank, Bank):
            return None
        members = pd.DataFrame(bank.members)
        members["prior"] /= members["prior"].sum()
        return members.assign(weight=bank.weights, log_bayes_factor=bank.now.evidence[0])

    @cached_property
    def _scored(self) -> NDArray[np.bool_]:
        return self.schedule.scored & (self.rows.weights > 0)

    @cached_property
    def _believed(self) -> NDArray[np.bool_]:
        return np.asarray(self.forecasts[:, SUSPECT] == 0)

    @cached_property
    def _batch_errors(self) -> tuple[NDArray[Any], Ints, BatchErrors]:
        rows = self._believed[self._scored]
        labels, batch = np.unique(self.times[rows], return_inverse=True)
        parts = logit(self.risks["locked"]), self.outcomes, self.weights
        return labels, batch, BatchErrors(batch, *(part[rows] for part in parts))
