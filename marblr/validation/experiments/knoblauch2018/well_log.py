"""The well-log experiment of Knoblauch, Jewson and Damoulas (2018)."""

import numpy as np
import pandas as pd

from marblr.inference.changepoint.exact.student import student_filter
from marblr.inference.changepoint.filtering import filter_changepoints
from marblr.inference.changepoint.tuning import tune_betas
from marblr.models.changepoint import ChangepointModel
from marblr.models.segments import Constant
from marblr.support.arrays import Floats
from marblr.validation.experiments.knoblauch2018.fits import (
    against,
    as_long,
    counts,
    score_fits,
    with_defaults,
)
from marblr.validation.experiments.results import Claim, Panel, Reproduction

# Marked by five annotators for the Turing Change Point Dataset (van den Burg and Williams 2020,
# MIT licence), who saw every sixth value.
WELL_LOG_ANNOTATIONS = [
    [6 * index for index in marks]
    for marks in (
        (179, 255, 281, 311, 343, 402, 413, 422, 432, 462, 464),
        (179, 255, 281, 312, 343, 402, 412, 422, 432),
        (179, 255, 282, 312, 343, 402, 413, 422, 432),
        (177, 467),
        (4, 179, 255, 281, 311, 344, 402, 412, 422, 432, 462, 464, 521, 526, 620, 643, 661),
    )
]
WELL_LOG_LENGTH, WELL_LOG_MARGIN = 4050, 30
# The poster does not say which 200 values its Figure 5 shows. These hold a burst and no change.
BURST = slice(1100, 1300)


def well_log(series: Floats) -> Reproduction:
    """Figures 3 and 5, on the 4,050 raw values."""
    if series.shape != (WELL_LOG_LENGTH,) or not np.isfinite(series).all():
        raise ValueError(
            f"the well-log is one column of {WELL_LOG_LENGTH:,} values with none missing, "
            f"but this has shape {series.shape}; for your own series, use marblr detect"
        )
    narrow, wide = (Constant(b0=b0, mean=series.mean(), variance=0.25) for b0 in (1e4, 1e7))
    published = ChangepointModel(wide, 0.01, beta_run=1e-4, beta_param=0.05)
    raised = published.with_betas(0.2, 0.05)
    fits = {
        "standard": filter_changepoints(ChangepointModel(narrow, 0.01), series, keep=50),
        "robust-published": filter_changepoints(published, series, keep=50),
        "robust-tuned": tune_betas(published, series, keep=50).filtered,
        "robust-beta-0.2": filter_changepoints(raised, series, keep=50),
        "standard-default": with_defaults(series, robust=False),
        "robust-default": with_defaults(series),
    }
    rivals = {
        "standard": filter_changepoints(ChangepointModel(wide, 0.01), series[BURST], keep=None),
        "student-t": student_filter(wide, series[BURST], 0.01),
        "robust-published": filter_changepoints(published, series[BURST], keep=None),
        "robust-beta-0.2": filter_changepoints(raised, series[BURST], keep=None),
    }
    whole = score_fits("well-log", fits, against(WELL_LOG_ANNOTATIONS, WELL_LOG_MARGIN))
    burst = score_fits("outlier-burst", rivals, against([[]], 0))
    false, fooled = (table.set_index("method")["false"] for table in (whole, burst))
    claims = [
        Claim(
            "standard BOCPD takes outliers for changes",
            false["standard"] > 0,
            counts(whole, "standard"),
        ),
        Claim(
            "robust BOCPD makes no false discovery",
            min(false["robust-published"], false["robust-tuned"]) == 0,
            "; ".join(counts(whole, method) for method in fits if method.startswith("robust")),
        ),
        Claim(
            "a Student-t likelihood is fooled by outliers where a β-divergence is not",
            fooled["student-t"] > 0 and fooled["robust-published"] == 0,
            "; ".join(counts(burst, method) for method in list(rivals)[1:]),
        ),
    ]
    marks = sorted({mark for one in WELL_LOG_ANNOTATIONS for mark in one})
    rows = np.arange(WELL_LOG_LENGTH)[BURST]
    return Reproduction(
        "well-log",
        f"A changepoint is false if it is over {WELL_LOG_MARGIN} samples from every annotation of "
        "the Turing Change Point Dataset. The value 0.2 of beta_run was picked on this series.",
        as_long(pd.concat([whole, burst])),
        stated=claims,
        panels=[
            Panel("The whole series (Figure 3)", series, fits, marks),
            Panel("A burst of outliers (Figure 5)", series[BURST], rivals, [], rows),
        ],
    )
