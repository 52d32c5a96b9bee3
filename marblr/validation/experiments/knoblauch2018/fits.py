"""What the reproductions of Knoblauch, Jewson and Damoulas (2018) have in common.

"Published" settings are the priors and β of the authors' released scripts, held fixed. "Tuned"
starts from them and moves β online. "Default" is what `detect_changes` would use.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd
from numpy.typing import NDArray

from marblr.inference.changepoint.defaults import Scaling, model_for
from marblr.inference.changepoint.filtering import FilteredSeries, filter_changepoints
from marblr.support.arrays import Floats
from marblr.validation.experiments.knoblauch2018.scoring import f1_score, far_from


class Panel(NamedTuple):
    """One series under several methods. `events` are the rows at which it is known to change."""

    title: str
    series: Floats
    fits: Mapping[str, FilteredSeries]
    events: list[int]
    times: NDArray[Any] | None = None


class Claim(NamedTuple):
    """What the poster says, whether it held here, and what was found."""

    claim: str
    holds: bool
    found: str


@dataclass(frozen=True)
class ChangepointReproduction:
    """`scores` has a row for each `setting`, `method` and replicate, and a column a metric."""

    title: str
    design: str
    scores: pd.DataFrame
    claims: list[Claim]
    panels: list[Panel]
    failures: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def summary(self) -> pd.DataFrame:
        """`setting`, `method`, `metric`, `mean` and `se`, which one replicate leaves undefined."""
        long = self.scores.melt(["setting", "method"], var_name="metric").dropna()
        groups = long.groupby(["setting", "method", "metric"], sort=False)["value"]
        return groups.agg(mean="mean", se="sem").reset_index()


def with_defaults(series: Floats, *, robust: bool = True) -> FilteredSeries:
    values = series.reshape(len(series), -1)
    standardised = Scaling.of(values).apply(values)
    return filter_changepoints(model_for(standardised, robust=robust), standardised)


def score_fits(
    setting: str, fits: Mapping[str, FilteredSeries], score: Callable[[list[int]], dict[str, float]]
) -> pd.DataFrame:
    return pd.DataFrame(
        {"setting": setting, "method": method, "changepoints": len(fit.changepoints)}
        | score(fit.changepoints.tolist())
        for method, fit in fits.items()
    )


def against(annotations: list[list[int]], margin: int) -> Callable[[list[int]], dict[str, float]]:
    def score(found: list[int]) -> dict[str, float]:
        false = far_from(found, [mark for marks in annotations for mark in marks], margin)
        return {"false": len(false), "f1": f1_score(found, annotations, margin)}

    return score


def counts(scores: pd.DataFrame, method: str) -> str:
    mean = scores[scores["method"] == method].mean(numeric_only=True)
    return f"{method} finds {mean['changepoints']:.3g} changepoints, {mean['false']:.3g} false"
