"""The changepoint models, filters and references: `from marblr import changepoints as cp`."""

from marblr.inference.changepoint.defaults.priors import default_model
from marblr.inference.changepoint.exact.filter import exact_filter
from marblr.inference.changepoint.exact.quadrature import predictive_density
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
from marblr.models.counts import Proportion, Rate
from marblr.models.segments import Autoregressive, Constant, Spatial, Trend, Walk
from marblr.tools.compare import compare as compare_changepoints
from marblr.tools.detect import detect_changes
from marblr.tools.detections import Detection, Detections

__all__ = [
    "Autoregressive",
    "BetaTuner",
    "ChangepointFilter",
    "ChangepointModel",
    "Constant",
    "Detection",
    "Detections",
    "Proportion",
    "Rate",
    "Spatial",
    "Trend",
    "Walk",
    "beta_from_influence",
    "compare_changepoints",
    "default_model",
    "detect_changes",
    "exact_filter",
    "filter_changepoints",
    "forecast_intervals",
    "influence",
    "outlier_bound",
    "predictive_density",
    "student_filter",
    "tune_betas",
]
