"""What a benchmark found: means over replicates, a leaderboard, and both as tables for a paper."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from marblr.support.text import with_error
from marblr.validation.benchmark.entrants import DEFAULT
from marblr.validation.benchmark.scoring import MEASURES

# Each column of the leaderboard: its heading, its unit, and whether its mean is geometric.
COLUMNS = {
    "mean_error": ("mean error", 1, True),
    "joint_mean_error": ("joint error", 1, True),
    "excess_log_loss": ("excess loss (×1000)", 1e-3, False),
    "risk_kl": ("expected (×1000)", 1e-3, False),
    "agrees": ("agrees (%)", 1e-2, False),
    "seconds": ("time (ms)", 1e-3, True),
}
_FAILED = "†"


@dataclass(frozen=True, repr=False)
class Standings:
    """How far each filter is from the exact posterior, and how long it takes.

    Attributes:
        scores: every measure, for each `problem`, `replicate` and `filter`, with any `failure`.
        references: each stream's `rows`, and its reference's `method`, `converged` and `seconds`.
        problems: a description of each, by name.
        compiled: for each filter, True, False, or None if it does not say.
    """

    heading: str
    scores: pd.DataFrame
    references: pd.DataFrame
    problems: Mapping[str, str]
    compiled: Mapping[str, bool | None]

    @cached_property
    def results(self) -> pd.DataFrame:
        """The `mean` and `se` over replicates of each `measure`, by `problem` and `filter`."""
        keys = ["problem", "filter"]
        scores = self.scores.reindex(columns=[*keys, *MEASURES, "seconds"])
        scores["failed"] = 1.0 * (self.scores["failure"] != "")
        long = scores.set_index(keys).rename_axis(columns="measure").stack()
        groups = long.groupby([*keys, "measure"], sort=False)
        return pd.DataFrame({"mean": groups.mean(), "se": groups.sem()}).reset_index()

    def by_problem(self, measure: str = "mean_error", part: str = "mean") -> pd.DataFrame:
        """A row for each filter and a column for each problem, of the "mean" or the "se"."""
        rows = self.results[self.results["measure"] == measure]
        if rows.empty:
            raise ValueError(
                f"measure must be one of {', '.join(self.results['measure'].unique())}"
            )
        table = rows.pivot(index="filter", columns="problem", values=part)
        return table.loc[list(self.compiled), list(self.problems)]

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """Means over the problems, with `_se`. The best is first, and any that failed are last."""
        columns: dict[str, pd.Series] = {}
        for measure, (_, _, geometric) in COLUMNS.items():
            mean, se = self.by_problem(measure), self.by_problem(measure, "se")
            overall = mean.mean(axis=1)
            if geometric:
                overall = mean.clip(lower=1e-12).map(np.log).mean(axis=1).map(np.exp)
                se = (se / mean).mul(overall, axis=0)
            spread = (se**2).sum(axis=1, min_count=1) ** 0.5 / mean.count(axis=1)
            columns |= {measure: overall, f"{measure}_se": spread}
        board = pd.DataFrame(columns).assign(failed=self.by_problem("failed").mean(axis=1))
        return board.sort_values(["failed", "mean_error"])

    @property
    def table(self) -> pd.DataFrame:
        """The leaderboard as text."""
        board, words = self.leaderboard, {True: "yes", False: "no", None: "not stated"}
        table = pd.DataFrame(index=board.index)
        for measure, (heading, unit, _) in COLUMNS.items():
            table[heading] = list(
                map(_figure, board[measure] / unit, board[f"{measure}_se"] / unit)
            )
        table["compiled"] = [words[self.compiled[name]] for name in board.index]
        return table.set_axis(board.index + np.where(board["failed"] > 0, _FAILED, ""))

    def table_of(self, measure: str = "mean_error") -> pd.DataFrame:
        """`by_problem` as text, in the leaderboard's order and units."""
        unit = COLUMNS[measure][1] if measure in COLUMNS else 1
        mean, se = (self.by_problem(measure, part) / unit for part in ("mean", "se"))
        failed = self.by_problem("failed").map(lambda share: _FAILED * (share > 0))
        cells = pd.DataFrame({p: list(map(_figure, mean[p], se[p])) for p in mean}, mean.index)
        return (cells + failed).loc[self.leaderboard.index]

    @property
    def ratios(self) -> pd.Series:
        """On each problem, the default's mean error over that of the best other filter."""
        errors = self.by_problem()
        if DEFAULT not in errors.index:
            return pd.Series(dtype=float)
        return (errors.T[DEFAULT] / errors.drop(DEFAULT).min()).dropna()

    @property
    def notes(self) -> list[str]:
        notes, errors = [], self.by_problem()
        if len(ratios := self.ratios):
            worst = f"{ratios.max():.2g} times at worst ({ratios.idxmax()})"
            where = f" on the median problem, and {worst}" if len(ratios) > 1 else ""
            notes.append(
                f"The default filter, {DEFAULT}, has {ratios.median():.2g} times the mean error of "
                f"the best other filter{where}."
            )
        for problem in ratios.index[ratios > 1]:
            own, best = errors[problem][DEFAULT], errors[problem].idxmin()
            against = f"{own:.2g} against {errors[problem][best]:.2g}"
            notes.append(f"It loses to {best} on {problem}, with {against}.")
        for name, runs in self.scores[self.scores["failure"] != ""].groupby("filter", sort=False):
            first = runs.iloc[0]
            notes.append(
                f"{_FAILED} {name} failed on {len(runs)} stream(s), which its errors leave out. "
                f"The first was of {first['problem']}: {first['failure']}"
            )
        sampled = self.by_problem("noise").max().loc[lambda noise: noise > 0]
        if len(sampled):
            floors = " and ".join(f"{noise:.1g} on {problem}" for problem, noise in sampled.items())
            notes.append(f"Sampled references add a mean error of up to about {floors}.")
        if unsure := int(self.scores.get("inconclusive", pd.Series()).sum()):
            notes.append(
                f"{unsure} of {len(self.scores)} verdicts were too near to call, and do not count "
                "as agreeing. More effort would settle them."
            )
        for problem, count in (
            self.references.query("not converged")["problem"].value_counts().items()
        ):
            notes.append(f"{count} reference(s) for {problem} did not converge; raise the effort.")
        return notes

    def __repr__(self) -> str:
        table = self.table.rename_axis(None).to_string()
        return "\n".join([self.heading, "", table, "", *self.notes])


def _figure(mean: float, se: float) -> str:
    return with_error(mean, 0.0 if np.isnan(se) else se)
