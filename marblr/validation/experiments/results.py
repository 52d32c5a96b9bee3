"""What a reproduction found, beside what was published."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from scipy.special import ndtri, stdtrit

COEF = "coef:"
GAIN = "nll-saved"  # the locked reviser's aNLL less the method's, on the same rows
KEYS = ["setting", "method", "metric"]
METRICS = {"eci": "aECI", "auc": "aAUC", "nll": "aNLL"}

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


@dataclass(frozen=True)
class Reproduction:
    """One experiment's results.

    Attributes:
        design: how it was run, in words.
        scores: `setting`, `replicate`, `method`, `metric` and `value`; also `se`, where a
            single replicate has a standard error of its own.
        paths: for each `setting`, `method` and `time`, the mean over replicates of each
            coefficient (`coef:NAME`) and, in the scenarios, of each metric.
        failures: the runner's table of replicates that failed.
    """

    name: str
    design: str
    scores: pd.DataFrame
    paths: pd.DataFrame
    failures: pd.DataFrame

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
    def _published(self) -> pd.DataFrame:
        return PUBLISHED[PUBLISHED["name"] == self.name]


def require_results(results: pd.DataFrame, failures: pd.DataFrame) -> None:
    if results.empty:
        raise ValueError(f"every replicate failed; the first with {failures['error'].iloc[0]}")
