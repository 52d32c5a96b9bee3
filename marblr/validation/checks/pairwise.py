"""Whether references that share no method agree on the posterior at the last batch."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import xarray as xr

from marblr.inference.logistic.results import standard_deviations
from marblr.support.arrays import Floats
from marblr.validation.checks.outcomes import (
    Estimate,
    Estimates,
    Outcome,
    agreement,
    chain_mean,
    mean_of_runs,
)


def pairwise_agreement(
    answers: Mapping[str, xr.Dataset | xr.DataTree], about: str
) -> list[Outcome]:
    """Test each pair among named results of `run_filter` and `sample`."""
    estimates = {name: last_batch_estimates(answer) for name, answer in answers.items()}
    return [
        agreement("agreement", f"{one} and {other}, {about}", estimates[one], estimates[other])
        for one, other in combinations(estimates, 2)
    ]


def last_batch_estimates(answer: xr.Dataset | xr.DataTree) -> Estimates:
    """Each coefficient's mean and SD, the last probabilities and, from a filter, the evidence."""
    if isinstance(answer, xr.DataTree):
        return _from_draws(answer["posterior"].to_dataset().isel(batch=-1, missing_dims="ignore"))
    if "run" not in answer.dims:
        return {name: Estimate(float(value)) for name, value in _from_filter(answer, "").items()}
    runs = [_from_filter(answer.isel(run=run), "_runs") for run in range(answer.sizes["run"])]
    return {name: mean_of_runs(np.array([run[name] for run in runs])) for name in runs[0]}


def _from_filter(result: xr.Dataset, suffix: str) -> dict[str, Floats]:
    mean, cov = (result[name + suffix].values[-1] for name in ("theta_mean", "theta_cov"))
    values = {
        "last shift": result["shift_prob" + suffix].values[-1],
        "log evidence": result["log_evidence" + suffix].values.sum(),
    }
    if "passing_prob" in result:
        values["last passing"] = result["passing_prob" + suffix].values[-1]
    for name, centre, sd in zip(result["coef"].values, mean, standard_deviations(cov), strict=True):
        values |= {f"mean of {name}": centre, f"SD of {name}": sd}
    return values


def _from_draws(last: xr.Dataset) -> Estimates:
    fired = [name for name in ("shift", "passing") if name in last]
    estimates = {f"last {name}": chain_mean(last[name].values) for name in fired}
    for name in last["coef"].values:
        theta = last["theta"].sel(coef=name).values
        variance = chain_mean((theta - theta.mean()) ** 2)
        sd = np.sqrt(variance.value)
        estimates[f"mean of {name}"] = chain_mean(theta)
        estimates[f"SD of {name}"] = Estimate(sd, variance.se / (2 * sd), variance.dof)
    return estimates
