"""The labelled form in which every filter and smoother returns its answer."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr

from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Ints

# Quantiles are kept at probabilities that are evenly spaced on the normal scale.
NORMAL_SCORES = np.linspace(-3, 3, 61)
LEVELS: Floats = ndtr(NORMAL_SCORES)

_ALL = slice(None)
DIMENSIONS = {
    "theta_mean": ("batch", "coef"),
    "theta_cov": ("batch", "coef", "coef2"),
    "theta_quantile": ("batch", "coef", "level"),
    "shift_prob": ("batch",),
    "passing_prob": ("batch",),
    "model_prob": ("batch", "model"),
    "log_evidence": ("batch",),
    "risk": ("row",),
}
# What any filter may give, and be judged on.
ANSWERS = tuple(name for name in DIMENSIONS if name != "model_prob")


def label_results(
    stream: Stream, arrays: dict[str, Floats], at: Ints | slice = _ALL, **attrs: Any
) -> xr.Dataset:
    """A Dataset of `arrays`, whose risks must be in the input's order.

    A name that ends in `_se` is the standard error of the variable that it starts with.
    One that ends in `_runs` holds that variable for each independent run, on a last axis.
    `at` holds the positions of the batches, if the arrays do not cover all.
    """
    variables = {}
    for name, values in arrays.items():
        dims = DIMENSIONS[name.removesuffix("_se").removesuffix("_runs")]
        if name.endswith("_runs"):
            dims = (*dims, "run")
        variables[name] = (dims, values)
    names = list(stream.coef_names)
    coords: dict[str, Any] = {"batch": stream.labels[at], "coef": names, "coef2": names}
    if "theta_quantile" in arrays:
        coords["level"] = LEVELS
    if "model_prob" in arrays:
        coords["model"] = np.arange(arrays["model_prob"].shape[1])
    return xr.Dataset(variables, coords, attrs)


def pool_runs(stream: Stream, runs: Sequence[dict[str, Floats]], **attrs: Any) -> xr.Dataset:
    """The mean of independent runs, with its standard errors and the runs themselves."""
    arrays = {}
    for name in runs[0]:
        arrays[f"{name}_runs"] = values = np.stack([run[name] for run in runs], axis=-1)
        arrays[name] = values.mean(axis=-1)
        arrays[f"{name}_se"] = values.std(axis=-1, ddof=1) / np.sqrt(len(runs))
    apart = arrays["theta_mean_runs"] - arrays["theta_mean"][..., None]
    arrays["theta_cov"] += np.einsum("tir,tjr->tij", apart, apart) / len(runs)
    return label_results(stream, arrays, **attrs)


def stack_records(records: Sequence[Mapping[str, Floats | float]]) -> dict[str, Floats]:
    """One array for each name, from one record for each batch."""
    return {name: np.array([record[name] for record in records]) for name in records[0]}


def summarise_points(theta: Floats, weight: Floats) -> dict[str, Floats | float]:
    """The moments and quantiles of points (point, coef) whose weights sum to 1."""
    mean = weight @ theta
    gaps = theta - mean
    quantiles = []
    for values in theta.T:
        order = np.argsort(values)
        share = weight[order]
        quantiles.append(np.interp(LEVELS, np.cumsum(share) - share / 2, values[order]))
    cov = (gaps.T * weight) @ gaps
    return {"theta_mean": mean, "theta_cov": cov, "theta_quantile": np.array(quantiles)}


def standard_deviations(cov: Floats) -> Floats:
    """The square roots of the diagonals of (..., coef, coef)."""
    return np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
