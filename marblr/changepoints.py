"""The changepoint models, filters and references: `from marblr import changepoints as cp`."""

from marblr.inference.changepoint.defaults import default_model
from marblr.inference.changepoint.exact.filter import exact_filter
from marblr.inference.changepoint.exact.student import student_filter
from marblr.inference.changepoint.filtering import filter_changepoints, forecast_intervals
from marblr.inference.changepoint.online import ChangepointFilter
from marblr.inference.changepoint.tuning import (
    BetaTuner,
    beta_from_influence,
    influence,
    outlier_bound,
    tune_betas,
)
from marblr.models.changepoint import ChangepointModel
from marblr.models.segments import Autoregressive, Constant, Spatial, Trend
from marblr.tools.compare import compare as compare_changepoints
from marblr.tools.detect import Detection, detect_changes

__all__ = [
    "Autoregressive",
    "BetaTuner",
    "ChangepointFilter",
    "ChangepointModel",
    "Constant",
    "Detection",
    "Spatial",
    "Trend",
    "beta_from_influence",
    "compare_changepoints",
    "default_model",
    "detect_changes",
    "exact_filter",
    "filter_changepoints",
    "forecast_intervals",
    "influence",
    "outlier_bound",
    "student_filter",
    "tune_betas",
]
