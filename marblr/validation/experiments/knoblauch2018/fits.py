"""What the reproductions of Knoblauch, Jewson and Damoulas (2018) have in common.

"Published" settings are the priors and β of the authors' released scripts, held fixed. "Tuned"
starts from them and moves β online. "Default" is what `detect_changes` would use.
"""

from collections.abc import Callable, Mapping

import pandas as pd

from marblr.inference.changepoint.defaults.choice import choose_plan
from marblr.inference.changepoint.filtering import FilteredSeries
from marblr.models.series import Series
from marblr.support.arrays import Floats
from marblr.validation.experiments.knoblauch2018.scoring import f1_score, far_from


def with_defaults(series: Floats, *, robust: bool = True) -> FilteredSeries:
    return choose_plan(Series.of(series), robust=robust).filter()


def score_fits(
    setting: str, fits: Mapping[str, FilteredSeries], score: Callable[[list[int]], dict[str, float]]
) -> pd.DataFrame:
    """A row for each method, and a column for each metric."""
    return pd.DataFrame(
        {
            "setting": setting,
            "replicate": 0,
            "method": method,
            "changepoints": len(fit.changepoints),
        }
        | score(fit.changepoints.tolist())
        for method, fit in fits.items()
    )


def as_long(scores: pd.DataFrame) -> pd.DataFrame:
    return scores.melt(["setting", "replicate", "method"], var_name="metric").dropna()


def against(annotations: list[list[int]], margin: int) -> Callable[[list[int]], dict[str, float]]:
    def score(found: list[int]) -> dict[str, float]:
        false = far_from(found, [mark for marks in annotations for mark in marks], margin)
        return {"false": len(false), "f1": f1_score(found, annotations, margin)}

    return score


def counts(scores: pd.DataFrame, method: str) -> str:
    mean = scores[scores["method"] == method].mean(numeric_only=True)
    return f"{method} finds {mean['changepoints']:.3g} changepoints, {mean['false']:.3g} false"
