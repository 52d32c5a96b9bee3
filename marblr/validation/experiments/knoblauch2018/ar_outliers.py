"""The simulated autoregressions with outliers of Knoblauch, Jewson and Damoulas (2018)."""

import numpy as np
import pandas as pd

from marblr.inference.changepoint.filtering import FilteredSeries, filter_changepoints
from marblr.models.changepoint import ChangepointModel
from marblr.models.segments import Autoregressive
from marblr.support.arrays import Floats
from marblr.validation.experiments.knoblauch2018.fits import (
    against,
    as_long,
    counts,
    score_fits,
    with_defaults,
)
from marblr.validation.experiments.results import Claim, Panel, Reproduction, require_results
from marblr.validation.runner.runner import Runner

AR_CHANGES, AR_MARGIN = (200, 400), 5


def simulate_ar_outliers(seed: np.random.SeedSequence) -> Floats:
    """Five AR(1) series that change together twice. The first has one-sided outliers."""
    rng = np.random.default_rng(seed)
    regimes = np.repeat([(0.3, -0.5), (-0.25, 0.75), (0.3, -0.7)], 200, axis=0)
    values = rng.standard_normal((len(regimes), 5))
    for t, (intercept, slope) in enumerate(regimes):
        values[t] += intercept + (slope * values[t - 1] if t else 0)
    extra = np.sqrt(5) * rng.standard_t(4, len(values))
    values[:, 0] += extra * (extra >= 3)
    return (values - values.mean()) / values.std()


def _fit_ar_outliers(series: Floats) -> dict[str, FilteredSeries]:
    model = ChangepointModel(Autoregressive(a0=3, b0=5, variance=100, intercept="shared"), 0.01)
    return {
        "standard": filter_changepoints(model, series, keep=200, progress=False),
        "robust-published": filter_changepoints(
            model.with_betas(0.15, 0.2), series, keep=200, progress=False
        ),
        "robust-default": with_defaults(series),
    }


def _ar_replicate(setting: str, seed: np.random.SeedSequence) -> pd.DataFrame:
    fits = _fit_ar_outliers(simulate_ar_outliers(seed))
    scores = score_fits(setting, fits, against([list(AR_CHANGES)], AR_MARGIN))
    return scores.drop(columns=["setting", "replicate"])


def ar_outliers(runner: Runner, replicates: int = 20, seed: int = 0) -> Reproduction:
    """Figure 1, on fresh simulations."""
    study = runner.run(_ar_replicate, ["ar-outliers"], replicates=replicates, seed=seed)
    scores = study.results
    require_results(scores, study.failures)
    mean = scores.groupby("method")[["false", "f1"]].mean()
    example = simulate_ar_outliers(np.random.SeedSequence(seed))
    claims = [
        Claim(
            "standard BOCPD takes outliers for changes",
            bool(mean["false"]["standard"] >= 0.5),
            f"on average, {counts(scores, 'standard')}",
        ),
        Claim(
            "robust BOCPD finds the changes and no others",
            bool(mean["f1"]["robust-published"] >= 0.9),
            f"on average, {counts(scores, 'robust-published')}",
        ),
    ]
    return Reproduction(
        "ar-outliers",
        f"{replicates} simulation(s) of five AR(1) series over 600 steps, which change at 200 and "
        f"400. A changepoint is false if it is over {AR_MARGIN} steps from both.",
        as_long(scores),
        stated=claims,
        panels=[
            Panel(
                "One more simulation (Figure 1)", example, _fit_ar_outliers(example), [*AR_CHANGES]
            )
        ],
        failures=study.failures,
    )
