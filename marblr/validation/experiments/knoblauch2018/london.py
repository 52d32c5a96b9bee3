"""The London air-pollution experiment of Knoblauch, Jewson and Damoulas (2018)."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marblr.inference.changepoint.filtering import FilteredSeries, filter_changepoints
from marblr.inference.changepoint.tuning import tune_betas
from marblr.models.changepoint import ChangepointModel
from marblr.models.segments import Autoregressive, Spatial
from marblr.support.arrays import Floats
from marblr.validation.experiments.knoblauch2018.fits import (
    as_long,
    counts,
    score_fits,
    with_defaults,
)
from marblr.validation.experiments.knoblauch2018.scoring import far_from
from marblr.validation.experiments.results import Claim, Panel, Reproduction

CHARGE_BEGAN, CHARGE_MARGIN = np.datetime64("2003-02-17"), 5


def london(nox: Floats, days: NDArray[Any], road: Floats, straight: Floats) -> Reproduction:
    """Figure 4, from daily NOx (day, site) and two matrices of distances in km."""
    if days.dtype.kind != "M" or CHARGE_BEGAN not in days:
        raise ValueError(f"the London series needs a column of dates that includes {CHARGE_BEGAN}")
    charge = int(np.argmax(days == CHARGE_BEGAN))
    frame = pd.DataFrame(nox)
    frame -= frame.groupby(pd.DatetimeIndex(days).day_of_week).transform("mean")
    series = (frame / frame.std(ddof=0)).to_numpy()

    def competing(hazard: float, **prior: Any) -> ChangepointModel:
        cutoffs = (0, 10, 20, 30, 40, 100)
        spatial = [
            Spatial(distances=distances, cutoffs=cutoffs, name=name, **prior)
            for name, distances in (("road rings", road), ("straight rings", straight))
        ]
        return ChangepointModel([Autoregressive(name="no neighbours", **prior), *spatial], hazard)

    plain = competing(1 / 1000, a0=1, b0=20, variance=20)
    earlier = competing(1 / 180, a0=100, b0=25, variance=0.0005)
    published = plain.with_betas(0.1, 0.005)
    fits = {
        "standard": filter_changepoints(earlier, series, keep=75),
        "standard-robust-priors": filter_changepoints(plain, series, keep=75),
        "robust-published": filter_changepoints(published, series, keep=75),
        "robust-tuned": tune_betas(published, series, keep=75).filtered,
        "robust-default": with_defaults(series),
    }

    def score(found: list[int]) -> dict[str, float]:
        nearest = min((abs(day - charge) for day in found), default=np.nan)
        return {"false": len(far_from(found, [charge], CHARGE_MARGIN)), "days-from-charge": nearest}

    def dates(fit: FilteredSeries) -> str:
        return ", ".join(np.datetime_as_string(days[fit.changepoints], "D")) or "none"

    scores = score_fits("london", fits, score)
    by_method = scores.set_index("method")
    claims = [
        Claim(
            "standard BOCPD is fragile with 29 sites",
            by_method["false"]["standard"] > 1,
            "; ".join(counts(scores, method) for method in fits if method.startswith("standard")),
        ),
        Claim(
            f"robust BOCPD finds the congestion charge, to within {CHARGE_MARGIN} days",
            by_method["days-from-charge"][["robust-published", "robust-tuned"]].min()
            <= CHARGE_MARGIN,
            "; ".join(
                f"{method} finds {dates(fit)}"
                for method, fit in fits.items()
                if method.startswith("robust")
            ),
        ),
    ]
    return Reproduction(
        "london",
        f"Daily NOx at {nox.shape[1]} sites, less each site's weekday means, and standardised. The "
        f"charge began on {CHARGE_BEGAN}. A changepoint over {CHARGE_MARGIN} days from it "
        "counts as false, although the air may have changed for other reasons.",
        as_long(scores),
        stated=claims,
        panels=[Panel("Three of the sites (Figure 4)", series[:, :3], fits, [charge], days)],
    )
