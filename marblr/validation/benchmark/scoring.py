"""One filter on one stream, as a row of numbers. The benchmark and `sweep` are made of these."""

import time
from collections import deque
from typing import Any

import numpy as np
import xarray as xr

from marblr.inference.logistic.filtering import run_filter
from marblr.inference.logistic.protocol import step_through
from marblr.inference.logistic.results import standard_deviations
from marblr.models.logistic import DynamicLogistic
from marblr.models.stream import Stream
from marblr.support.arrays import Rng
from marblr.validation.comparison.checkpoints import choose_checkpoints
from marblr.validation.comparison.contenders import Contender, maker_of, run_contender
from marblr.validation.comparison.errors import measure_errors
from marblr.validation.comparison.judging import judge
from marblr.validation.comparison.references import Plan, Reference
from marblr.validation.comparison.verdicts import Tolerance
from marblr.validation.metrics import row_losses

_OVERALL = ("mean_error", "joint_mean_error", "sd_ratio", "kl", "risk_error")
MEASURES = (
    *_OVERALL,
    "worst_error",
    "excess_log_loss",
    "risk_kl",
    "agrees",
    "inconclusive",
    "noise",
)
_ENOUGH_SECONDS = 0.1


def exact_answer(
    model: DynamicLogistic, stream: Stream, rng: Rng, effort: float, patience: float = 1.0
) -> Reference:
    """As `compare` chooses it. With less `patience`, a slow grid gives way to a sampler sooner."""
    guess = run_filter(model, stream, progress=False)
    plan = Plan(
        model, stream, guess, lambda: choose_checkpoints([], guess, stream, Tolerance()), patience
    )
    return plan.run("auto", rng, effort, progress=False)


def score(
    contender: Contender, model: DynamicLogistic, stream: Stream, reference: Reference
) -> dict[str, Any]:
    """Each of `MEASURES`, and `failure`, which is empty unless it says why they are NaN."""
    exact, run = reference.result, run_contender(contender, model, stream)
    row: dict[str, Any] = dict.fromkeys(MEASURES, np.nan)
    row |= {"agrees": 0.0, "inconclusive": 0.0, "noise": 0.0, "failure": run.failure}
    if "theta_mean_se" in exact:
        se = exact["theta_mean_se"].values / standard_deviations(exact["theta_cov"].values)
        row["noise"] = np.sqrt(2 / np.pi * (se**2).mean())
    if run.result is None:
        return row
    errors = measure_errors(run.result, exact, stream)
    overall = {name: float(errors.get(f"{name}_overall", np.nan)) for name in _OVERALL}
    loss, least = (errors.get(f"{name}_overall", np.nan) for name in ("log_loss", "exact_log_loss"))
    status = judge(errors, Tolerance(), reference.converged).status
    return (row | overall) | {
        "worst_error": float(abs(errors["mean_error"].values).max()),
        "excess_log_loss": float(loss) - float(least),
        "risk_kl": _risk_kl(run.result, exact, stream),
        "agrees": float(status == "agrees"),
        "inconclusive": float(status == "inconclusive"),
    }


def _risk_kl(fast: xr.Dataset, exact: xr.Dataset, stream: Stream) -> float:
    """The excess log loss that the exact risks lead one to expect, which has no luck in it."""
    if "risk" not in fast:
        return np.nan
    known = np.isfinite(exact["risk"].values)
    right, given = exact["risk"].values[known], fast["risk"].values[known]
    hit, miss = (row_losses(y, given) - row_losses(y, right) for y in np.array([[1.0], [0.0]]))
    weights = (stream.weights * stream.trials)[known]
    return float(np.average(right * hit + (1 - right) * miss, weights=weights))


def seconds_for(contender: Contender, model: DynamicLogistic, stream: Stream) -> float:
    """To make the filter, then predict and learn each batch from Python. It is the best of two to
    five passes, and the filter should have run on this stream once already."""
    make, times = maker_of(contender), list[float]()
    while len(times) < 2 or (len(times) < 5 and sum(times) < _ENOUGH_SECONDS):
        start = time.perf_counter()
        deque(step_through(make(model.lend()), stream), maxlen=0)
        times.append(time.perf_counter() - start)
    return min(times)
