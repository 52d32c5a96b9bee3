"""How far a filter's answers are from a reference's, per batch and overall.

Where the reference is a sampler, every figure gets a Monte Carlo error by the jackknife:
it is worked out again with each independent run left out.
"""

from collections.abc import Callable

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from marblr.inference.logistic.results import LEVELS, NORMAL_SCORES, standard_deviations
from marblr.models.stream import Stream
from marblr.support.arrays import Floats

type Arrays = dict[str, Floats]

_INTERVAL = ndtri([0.025, 0.975])
_LEVEL_WEIGHTS = np.diff([0, *(LEVELS[1:] + LEVELS[:-1]) / 2, 1])
_VARIABLES = ("theta_mean", "theta_cov", "theta_quantile", "shift_prob", "log_evidence", "risk")


def measure_errors(fast: xr.Dataset, exact: xr.Dataset, stream: Stream) -> xr.Dataset:
    """Errors at the reference's batches. A measure that either side cannot give is left out.

    Per batch and coefficient: `mean_error` (signed, in exact SDs), `sd_ratio`, `coverage` (the
    exact probability inside the filter's 95% interval) and `wasserstein` (in exact SDs). Per
    batch: `risk_error` (mean absolute), `shift_prob_error` and `log_evidence_error` (signed).
    Each has an `_overall` figure: its mean size, the geometric mean of `sd_ratio`, the mean of
    `coverage`, and the sum of `log_evidence_error`. `_se` marks a Monte Carlo error.
    """
    if exact.sizes["batch"] < fast.sizes["batch"]:
        fast = fast.sel(batch=exact["batch"])
    given = {name: fast[name].values for name in _VARIABLES if name in fast and name in exact}
    errors = _jackknife(lambda truth: _errors(given, truth, stream), exact, list(given))
    dims = ("batch", "coef")
    variables = {name: (dims[: values.ndim], values) for name, values in errors.items()}
    return xr.Dataset(variables, {dim: exact[dim] for dim in dims})


def _errors(fast: Arrays, exact: Arrays, stream: Stream) -> Arrays:
    sd = standard_deviations(exact["theta_cov"])
    errors = {
        "mean_error": (fast["theta_mean"] - exact["theta_mean"]) / sd,
        "sd_ratio": standard_deviations(fast["theta_cov"]) / sd,
    }
    if "theta_quantile" in fast:
        ours, theirs = fast["theta_quantile"], exact["theta_quantile"]
        ends = _interpolate(_INTERVAL, NORMAL_SCORES, ours)
        errors["coverage"] = np.diff(ndtr(_interpolate(ends, theirs, NORMAL_SCORES)))[..., 0]
        errors["wasserstein"] = np.abs(ours - theirs) @ _LEVEL_WEIGHTS / sd
    for name in ("shift_prob", "log_evidence"):
        if name in fast:
            errors[f"{name}_error"] = fast[name] - exact[name]
    sizes = np.diff(stream.batches.offsets)
    if "risk" in fast:
        missed = np.abs(fast["risk"] - exact["risk"])
        errors["risk_error"] = np.bincount(stream.batch_index, missed) / sizes

    overall: dict[str, Callable[[Floats], object]] = {
        "sd_ratio": lambda ratio: np.exp(np.log(ratio).mean()),
        "log_evidence_error": np.sum,
        "risk_error": lambda error: np.average(error, weights=sizes),
    }
    return errors | {
        f"{name}_overall": np.array(
            overall[name](values) if name in overall else abs(values).mean()
        )
        for name, values in errors.items()
    }


def _jackknife(
    statistic: Callable[[Arrays], Arrays], exact: xr.Dataset, names: list[str]
) -> Arrays:
    values = statistic({name: exact[name].values for name in names})
    runs = exact.sizes.get("run", 0)
    if not runs:
        return values | {f"{name}_se": np.zeros_like(value) for name, value in values.items()}
    each = {name: exact[f"{name}_runs"].values for name in names}
    totals = {name: each[name].sum(axis=-1) for name in names}
    without = [
        statistic({name: (totals[name] - each[name][..., run]) / (runs - 1) for name in names})
        for run in range(runs)
    ]
    return values | {
        f"{name}_se": np.sqrt(runs - 1) * np.std([found[name] for found in without], axis=0)
        for name in values
    }


def _interpolate(x: Floats, known_x: Floats, known_y: Floats) -> Floats:
    """np.interp along the last axis of stacked curves, continuing straight past their ends."""
    known_x, known_y = np.broadcast_arrays(known_x, known_y)
    above = (known_x[..., None, :] < x[..., None]).sum(axis=-1).clip(1, known_x.shape[-1] - 1)
    x0, x1, y0, y1 = (
        np.take_along_axis(known, above - back, axis=-1)
        for known in (known_x, known_y)
        for back in (1, 0)
    )
    with np.errstate(over="ignore"):
        y: Floats = y0 + (y1 - y0) * (x - x0) / np.maximum(x1 - x0, 1e-300)
    return y
