"""What a reproduction of either paper found, beside what was published."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from marblr.inference.changepoint.filtering import FilteredSeries
from marblr.support.arrays import Floats

COEF = "coef:"
GAIN = "nll-saved"  # the locked reviser's aNLL less the method's, on the same rows
KEYS = ["setting", "method", "metric"]
METRICS = {"eci": "aECI", "auc": "aAUC", "nll": "aNLL"}
_ENOUGH_FOR_A_SPREAD = 10

# From the abstract of Feng et al. (2022), with 95% intervals. It does not say which drift its
# aECI is for; the authors' code comes closest with Decay. The locked interval is as printed.
PUBLISHED = pd.DataFrame(
    [
        ("scenario-1", "decay", "locked", "eci", 0.828, "0.818–0.938"),
        ("scenario-1", "decay", "blr", "eci", 0.265, "0.230–0.300"),
        ("scenario-1", "decay", "marblr", "eci", 0.241, "0.216–0.266"),
        ("scenario-2", "initial-shift", "locked", "auc", 0.767, "0.765–0.769"),
        ("scenario-2", "initial-shift", "blr", "auc", 0.800, "0.798–0.802"),
        ("scenario-2", "initial-shift", "marblr", "auc", 0.799, "0.797–0.801"),
        ("copd", "simulated-ensemble", "locked", "auc", 0.904, "0.892–0.916"),
        ("copd", "simulated-ensemble", "blr", "auc", 0.924, "0.913–0.935"),
        ("copd", "simulated-ensemble", "marblr", "auc", 0.925, "0.914–0.935"),
    ],
    columns=["name", *KEYS, "published", "interval"],
)


class Claim(NamedTuple):
    """What a paper says, whether it held here (None if that cannot be told), and what was found."""

    claim: str
    holds: bool | None
    found: str

    def __str__(self) -> str:
        status = {True: "Reproduced", False: "Not reproduced", None: "Undecided"}[self.holds]
        return f"{status}: {self.claim}. Here, {self.found}."


class Panel(NamedTuple):
    """One series under several changepoint filters. It is known to change at the rows `events`."""

    title: str
    series: Floats
    fits: Mapping[str, FilteredSeries]
    events: list[int]
    times: NDArray[Any] | None = None


class Densities(NamedTuple):
    """Values, and predictive densities for them on a grid."""

    values: Floats
    grid: Floats
    curves: Mapping[str, Floats]


@dataclass(frozen=True, repr=False)
class Reproduction:
    """One experiment's results.

    Attributes:
        design: how it was run, in words.
        scores: `setting`, `replicate`, `method`, `metric` and `value`; also `se`, where a
            single replicate has a standard error of its own.
        failures: the runner's table of replicates that failed.
        paths: for each `setting`, `method` and `time`, the mean over replicates of each
            coefficient (`coef:NAME`) and, in the scenarios, of each metric.
        stated: the claims that the paper makes in words. `claims` adds those of its figures.
    """

    name: str
    design: str
    scores: pd.DataFrame
    failures: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["error"]))
    paths: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["setting"]))
    stated: Sequence[Claim] = ()
    panels: Sequence[Panel] = ()
    densities: Densities | None = None

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Means with standard errors and 95% intervals, over the replicates that have a value."""
        groups = self.scores.groupby(KEYS, sort=False)
        table = groups["value"].agg(mean="mean", se="sem", replicates="count")
        reach = stdtrit(table["replicates"] - 1, 0.975) * table["se"]
        if "se" in self.scores:
            own = groups["se"].first().where(table["replicates"] == 1)
            table["se"], reach = table["se"].fillna(own), reach.fillna(ndtri(0.975) * own)
        table.insert(2, "low", table["mean"] - reach)
        table.insert(3, "high", table["mean"] + reach)
        rows = table.reset_index()
        rows.loc[(rows["metric"] == "eci") & (rows["low"] < 0), "low"] = 0
        return rows.merge(self._published[[*KEYS, "published"]], "left", KEYS)

    @cached_property
    def beside_published(self) -> pd.DataFrame:
        """Each published figure, with our mean and SD and the share of replicates below it."""
        pairs = self._published.merge(self.scores, on=KEYS)
        pairs["below"] = pairs["value"] < pairs["published"]
        groups = pairs.groupby([*KEYS, "published", "interval"], sort=False)
        return groups.agg(
            mean=("value", "mean"),
            sd=("value", "std"),
            below=("below", "mean"),
            replicates=("value", "count"),
        ).reset_index()

    @cached_property
    def beside_exact(self) -> pd.DataFrame:
        """The Bayesian methods' mean scores, on just the replicates that ran exact inference."""
        scores = self.scores
        exact = scores.loc[scores["method"].str.endswith("-exact"), ["setting", "replicate"]]
        shared = scores.merge(exact.drop_duplicates())
        shared = shared[shared["method"].str.contains("blr")]
        table = shared.pivot_table("value", ["setting", "method"], "metric", sort=False)
        return table.filter([*METRICS, "risk-error"]).reset_index()

    @property
    def claims(self) -> list[Claim]:
        if self.name == "copd":
            cause = "the records are private, so every figure is from a simulated cohort"
            return [Claim("the aAUC of the COPD study", None, f"{cause} with invented effects")]
        return [*self.stated, *(_placed(row) for _, row in self.beside_published.iterrows())]

    def table(self, setting: str) -> pd.DataFrame:
        """A row for each method, with each metric as its mean and 95% interval."""
        rows: pd.DataFrame = self.summary[self.summary["setting"] == setting]
        # Regret and exact inference on a few replicates have tables of their own.
        partial = rows["method"].str.endswith("-exact") & (
            rows["replicates"] < rows["replicates"].max()
        )
        rows = rows[~partial & ~rows["metric"].str.contains("^type-|risk-error")]
        cells = [
            f"{mean:.4g}" + ("" if pd.isna(high) else f" ± {high - mean:.2g}")
            for mean, high in zip(rows["mean"], rows["high"], strict=True)
        ]
        table = rows.assign(cell=cells).pivot_table("cell", "method", "metric", "first", sort=False)
        table = table.fillna("undefined").assign(
            replicates=rows.groupby("method")["replicates"].max()
        )
        names = METRICS | {GAIN: "aNLL saved on locked"}
        return pd.DataFrame(table.rename(columns=names).rename_axis(columns=None).reset_index())

    def __repr__(self) -> str:
        tables = {setting: self.table(setting) for setting in self.summary["setting"].unique()}
        if len(self.beside_exact):
            tables["On the replicates with exact inference"] = self.beside_exact.round(4)
        shown = (f"{title}\n{table.to_string(index=False)}" for title, table in tables.items())
        return "\n\n".join([self.design, *shown, "\n".join(map(str, self.claims))]).strip()

    @property
    def _published(self) -> pd.DataFrame:
        return PUBLISHED[PUBLISHED["name"] == self.name]


def _placed(row: pd.Series) -> Claim:
    """A published figure holds if it lies within the central 95% of our replicates."""
    claim = f"the {METRICS[row.metric]} of {row.method} under {row.setting} is {row.published:.3f}"
    if row.replicates < _ENOUGH_FOR_A_SPREAD:
        return Claim(claim, None, f"it is {row['mean']:.3f}, from too few replicates to place it")
    found = f"it is {row['mean']:.3f} (SD {row.sd:.3f}), and lower in {row.below:.0%} of replicates"
    return Claim(claim, bool(0.025 <= row.below <= 0.975), found)


def require_results(results: pd.DataFrame, failures: pd.DataFrame) -> None:
    if results.empty:
        raise ValueError(f"every replicate failed; the first with {failures['error'].iloc[0]}")
