"""What a reviser made of a table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit

from marblr.files.streams import Records, describe_clipping
from marblr.models.average import Model
from marblr.models.stream import Stream
from marblr.revision.bank import Bank
from marblr.revision.replay import Trace
from marblr.revision.reviser import Reviser
from marblr.revision.rows import BinaryRows
from marblr.revision.schedule import Schedule
from marblr.revision.shifts import find_shifts
from marblr.support.arrays import Floats, Ints
from marblr.support.text import label_text
from marblr.validation.metrics import Interval, compare_risks, mean_estimate, row_losses

COLUMN = "revised_risk"


@dataclass(frozen=True, eq=False, repr=False)
class RevisedRisks:
    """Revised risks, and how they compare with the locked ones. It prints as a summary.

    Attributes:
        risk: (row,) in the input's order.
        reviser: as it stands after every known outcome, ready for the next batch.
    """

    records: Records
    rows: BinaryRows
    schedule: Schedule
    risk: Floats
    reviser: Reviser
    trace: Trace

    @property
    def table(self) -> pd.DataFrame:
        """The input's cells, with a `revised_risk` column."""
        return self.records.table.cells.assign(**{COLUMN: self.risk})

    @property
    def prior(self) -> Model:
        """The prior that was given or that the data favour; `compare` can check it on `stream`."""
        return self.reviser.prior

    @cached_property
    def stream(self) -> Stream:
        """The rows that have an outcome, in their batches."""
        records, known = self.records, ~np.isnan(self.records.outcomes)
        batch = self.rows.one_for_each_source(self.schedule.labels[self.schedule.predicted_in])
        parts = records.design.features, records.outcomes, batch, *records.extras
        given: Any = [None if part is None else part[known] for part in parts]
        return Stream(*given, coef_names=records.design.coef_names, source=records.table.name)

    @property
    def pending(self) -> int:
        """How many rows have no outcome."""
        return int(np.isnan(self.records.outcomes).sum())

    @cached_property
    def outcomes(self) -> Floats:
        """Like `weights`, `times` and `risks`, for rows with an outcome. A count is two."""
        return self.rows.outcomes[self._known]

    @cached_property
    def weights(self) -> Floats:
        return self.rows.weights[self._known]

    @cached_property
    def times(self) -> NDArray[Any]:
        return self.schedule.labels[self.schedule.predicted_in[self._known]]

    @cached_property
    def risks(self) -> dict[str, Floats]:
        locked = self.records.design.locked[self._sources]
        if self.records.offset is not None:
            locked = expit(logit(locked) + self.records.offset[self._sources])
        return {"locked": locked, "revised": self.risk[self._sources]}

    @cached_property
    def savings(self) -> Floats:
        """Each row's locked log loss, less its revised log loss."""
        locked, revised = (row_losses(self.outcomes, risk) for risk in self.risks.values())
        return locked - revised

    @property
    def saving(self) -> Interval:
        return mean_estimate(self.savings, self.weights)

    def metrics(self, by: str | None = None) -> pd.DataFrame:
        """Locked and revised metrics with 95% intervals, as a long table.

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
            groups = np.array(levels, dtype=object)[codes[self._sources]]
        return compare_risks(self.outcomes, self.risks, groups, self.weights)

    @cached_property
    def shifts(self) -> pd.DataFrame:
        """The likely dates of shifts in the locked model's calibration; see `find_shifts`."""
        logits = self.records.design.features[self._sources, 1] + self.rows.offset[self._known]
        return find_shifts(self.times, logits, self.outcomes, self.weights)

    @property
    def bank(self) -> pd.DataFrame | None:
        """Each prior's final `weight`, and against the locked model the `gain` in its risks' total
        log likelihood and its `log_bayes_factor`."""
        bank = self.reviser.learner
        if not isinstance(bank, Bank):
            return None
        members = pd.DataFrame([(0.0, 0.0, 0.0), *bank.members], columns=bank.members[0]._fields)
        return members.assign(
            weight=bank.weights,
            gain=[0, *bank.gains],
            log_bayes_factor=[0, *bank.log_bayes_factors],
        )

    def __repr__(self) -> str:
        return "\n".join([self.describe_rows(), *self.describe_results()])

    def describe_rows(self) -> str:
        rows, pending = len(self.risk), self.pending
        batches = len(self.schedule.labels)
        parts = [f"{rows:,} row{'s' * (rows > 1)} in {batches:,} batch{'es' * (batches > 1)}"]
        if pending:
            parts.append(f"{pending:,} with no outcome were predicted but not scored")
        if self.records.design.clipped:
            parts.append(describe_clipping(self.records.design.clipped))
        if self.schedule.held:
            parts.append(
                f"{self.schedule.held:,} outcomes were held back for a time, "
                "since one kind of outcome was arriving sooner than the other"
            )
        return "; ".join(parts) + "."

    def describe_results(self) -> list[str]:
        """A sentence each on the loss, the shifts and the prior."""
        if not len(self.outcomes):
            return ["No row has an outcome yet, so there was nothing to learn from."]
        locked, revised = (
            np.average(row_losses(self.outcomes, risk), weights=self.weights)
            for risk in self.risks.values()
        )
        value, low, high = self.saving
        loss = f"Mean log loss: {locked:.4f} locked, {revised:.4f} revised"
        if not np.isnan(low):
            loss += f", a saving of {value:z.4f} (95% interval {low:z.4f} to {high:z.4f})"
        dates = ", ".join(map(label_text, self.shifts["time"]))
        shifts = f"Calibration likely shifted at: {dates}" if dates else "No clear shift was found"
        return [f"{loss}.", f"{shifts}.", self._describe_prior()]

    def _describe_prior(self) -> str:
        bank = self.bank
        if bank is None:
            return f"The prior was {self.prior}."
        best = bank.iloc[1 + bank["log_bayes_factor"].iloc[1:].argmax()]
        prior = f"BLR with scale {best.scale:g}"
        if best.alpha:
            prior = f"Mar{prior}, alpha {best.alpha:g} and delta2 {best.delta2:g}"
        if best.log_bayes_factor <= 0:
            return f"The data favour the locked model, and next to it {prior}."
        return f"The data favour {prior}; the locked model ends with {bank.weight[0]:.1%} weight."

    @cached_property
    def _known(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self.rows.outcomes) & (self.rows.weights > 0))

    @cached_property
    def _sources(self) -> Ints:
        return self.rows.source[self._known]
