"""The labelled form in which every filter and smoother returns its answer."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr

from marblr.models.stream import Stream
from marblr.support.arrays import Floats

# Quantiles are kept at probabilities that are evenly spaced on the normal scale.
NORMAL_SCORES = np.linspace(-3, 3, 61)
LEVELS: Floats = ndtr(NORMAL_SCORES)

_DIMENSIONS = {
    "theta_mean": ("batch", "coef"),
    "theta_cov": ("batch", "coef", "coef2"),
    "theta_sd": ("batch", "coef"),
    "theta_quantile": ("batch", "coef", "level"),
    "shift_prob": ("batch",),
    "log_evidence": ("batch",),
    "risk": ("row",),
}


def label_results(stream: Stream, arrays: dict[str, Floats], **attrs: Any) -> xr.Dataset:
    """A Dataset of `arrays`, whose risks come in time order and leave in the input's.

    A name that ends in `_se` is the standard error of the variable that it starts with.
    One that ends in `_runs` holds that variable for each independent run.
    """
    variables = {}
    for name, values in arrays.items():
        dims = _DIMENSIONS[name.removesuffix("_se").removesuffix("_runs")]
        if name.endswith("_runs"):
            dims = (*dims, "run")
        variables[name] = (dims, stream.to_input_order(values) if "row" in dims else values)
    names = list(stream.coef_names)
    coords: dict[str, Any] = {"batch": stream.labels, "coef": names, "coef2": names}
    if "theta_quantile" in arrays:
        coords["level"] = LEVELS
    return xr.Dataset(variables, coords, attrs)


def standard_deviations(cov: Floats) -> Floats:
    """The square roots of the diagonals of (..., coef, coef)."""
    return np.sqrt(np.einsum("...ii->...i", cov))
