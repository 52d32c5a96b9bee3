"""How far a filter's answers are from a reference's, per batch and overall.

Where the reference is a sampler, every figure gets a Monte Carlo error by the jackknife:
it is worked out again with each independent run left out.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from marblr.inference.logistic.quantiles import interpolate
from marblr.inference.logistic.results import ANSWERS, LEVELS, NORMAL_SCORES, standard_deviations
from marblr.models.stream import Stream
from marblr.support.arrays import Floats
from marblr.validation.metrics import row_losses

type Arrays = dict[str, Floats]

_INTERVAL = ndtri([0.025, 0.975])
_LEVEL_WEIGHTS = np.diff([0, *(LEVELS[1:] + LEVELS[:-1]) / 2, 1])
_OF_RISKS = ("risk_error", "relative_risk_error", "log_loss", "exact_log_loss")
# Risks nearer than this to 0 or 1 are not told apart in relative terms.
_LEAST_RISK = 1e-4


def measure_errors(fast: xr.Dataset, exact: xr.Dataset, stream: Stream) -> xr.Dataset:
    """Errors at the reference's batches. A measure that either side cannot give is left out.

    docs/comparing.md defines the measures. Each has an `_overall` figure, and `_se` marks a Monte
    Carlo error. The joint measures also have a `_floor`: what the reference's noise alone would
    make of them. Where the reference has risks for some batches only, those are `risk_batch`.
    """
    if exact.sizes["batch"] < fast.sizes["batch"]:
        fast = fast.sel(batch=exact["batch"])
    given = {name: fast[name].values for name in ANSWERS if name in fast and name in exact}
    rows = np.isfinite(exact["risk"].values) if "risk" in given else np.zeros(stream.n_rows, bool)
    errors = _jackknife(partial(_errors, given, stream, rows), exact, list(given))
    coords = {dim: exact[dim].values for dim in ("batch", "coef")}
    if rows.any() and not rows.all():
        coords["risk_batch"] = stream.labels[np.unique(stream.batch_index[rows])]
    variables = {}
    for name, values in errors.items():
        time = "risk_batch" if name.startswith(_OF_RISKS) and "risk_batch" in coords else "batch"
        variables[name] = ((time, "coef")[: values.ndim], values)
    return xr.Dataset(variables, coords)


def joint_errors(fast: Arrays, exact: Arrays) -> Arrays:
    """In the worst direction: the error of the mean, and the ratio of SDs. And KL(exact ‖ fast),
    between Gaussians with their moments."""
    sd = standard_deviations(exact["theta_cov"])
    units = sd[:, :, None] * sd[:, None, :]
    spread, axes = np.linalg.eigh(exact["theta_cov"] / units)
    whiten = (axes / np.sqrt(spread.clip(1e-15))[:, None]).mT
    ratios, axes = np.linalg.eigh(whiten @ (fast["theta_cov"] / units) @ whiten.mT)
    gap = (axes.mT @ whiten @ ((fast["theta_mean"] - exact["theta_mean"]) / sd)[..., None])[..., 0]
    ratios = ratios.clip(1e-15)
    worst = np.where(ratios[:, 0] * ratios[:, -1] < 1, ratios[:, 0], ratios[:, -1])
    return {
        "joint_mean_error": np.linalg.norm(gap, axis=1),
        "joint_sd_ratio": np.sqrt(np.maximum(worst, 1 / worst)),
        "kl": ((1 + gap**2) / ratios - 1 + np.log(ratios)).sum(axis=1).clip(0) / 2,
    }


def _errors(fast: Arrays, stream: Stream, rows: np.ndarray, exact: Arrays) -> Arrays:
    sd = standard_deviations(exact["theta_cov"])
    errors = joint_errors(fast, exact) | {
        "mean_error": (fast["theta_mean"] - exact["theta_mean"]) / sd,
        "sd_ratio": standard_deviations(fast["theta_cov"]) / sd,
    }
    if "theta_quantile" in fast:
        ours, theirs = fast["theta_quantile"], exact["theta_quantile"]
        ends = interpolate(_INTERVAL, NORMAL_SCORES, ours)
        errors["coverage"] = np.diff(ndtr(interpolate(ends, theirs, NORMAL_SCORES)))[..., 0]
        errors["wasserstein"] = np.abs(ours - theirs) @ _LEVEL_WEIGHTS / sd
    for name in ("shift_prob", "passing_prob", "log_evidence"):
        if name in fast:
            errors[f"{name}_error"] = fast[name] - exact[name]
    if "log_evidence" in fast:
        errors["running_evidence_error"] = np.cumsum(errors["log_evidence_error"])
    batch = np.unique(stream.batch_index[rows], return_inverse=True)[1]
    events, weights = (
        each[rows] * stream.weights[rows] for each in (stream.outcomes, stream.trials)
    )
    sizes = np.bincount(batch, weights) + 1e-300
    if "risk" in fast:
        given, right = fast["risk"][rows], exact["risk"][rows]
        by_row = [weights * abs(given - right), weights * np.minimum(right, 1 - right)]
        for risk in (given, right):
            hit, miss = (row_losses(np.array(seen), risk) for seen in (1.0, 0.0))
            by_row.append(events * hit + (weights - events) * miss)
        missed, size, *loss = (np.bincount(batch, each) / sizes for each in by_row)
        errors |= dict(zip(_OF_RISKS, (missed, missed / (size + _LEAST_RISK), *loss), strict=True))

    overall: dict[str, Callable[[Floats], object]] = {
        "log_evidence_error": np.sum,
        **dict.fromkeys(("sd_ratio", "joint_sd_ratio"), lambda ratio: np.exp(np.log(ratio).mean())),
        **dict.fromkeys(_OF_RISKS, partial(np.average, weights=sizes)),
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
    # Two halves of the runs are twice as far from each other as all of them are from the truth.
    one, other = (
        {name: each[name][..., half::2].mean(axis=-1) for name in names[:2]} for half in (0, 1)
    )
    mean, ratio, kl = joint_errors(one, other).values()
    floors = {"joint_mean_error": mean / 2, "joint_sd_ratio": np.sqrt(ratio) - 1, "kl": kl / 4}
    return (
        values
        | {f"{name}_floor": floor for name, floor in floors.items()}
        | {
            f"{name}_se": np.sqrt(runs - 1) * np.std([found[name] for found in without], axis=0)
            for name in values
        }
    )
