"""Chooses and runs the exact reference. Each conditions on batches 1 to t, as a filter does."""

import time
from typing import NamedTuple

import numpy as np
import xarray as xr

from marblr.inference.logistic.exact.grid.solve import GridRefusal
from marblr.inference.logistic.filtering import run_filter
from marblr.inference.logistic.results import pool_runs, stack_records, summarise_points
from marblr.inference.logistic.sampling import sample
from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Rng
from marblr.support.progress import progress_bar
from marblr.validation.diagnostics import MAX_RHAT, diagnose

METHODS = ("auto", "grid", "smc", "mcmc")
# In likelihood terms of about a nanosecond: work that the grid is always allowed, since it has
# no Monte Carlo error, and the most that any reference is allowed.
_QUICK_WORK, _MOST_WORK = 2e10, 3e11
# Eight runs give a Monte Carlo error that is itself good to about a quarter.
_RUNS, _CHECKPOINTS = 8, 6
# For each run. Together they bring a mean's Monte Carlo error to about 0.01 posterior SDs.
_PARTICLES, _DRAWS = 2048, 750


class Reference(NamedTuple):
    """An exact answer. From a sampler, `result` also holds each independent run."""

    method: str
    result: xr.Dataset
    converged: bool
    description: str
    seconds: float = np.nan


def run_reference(
    model: MarBLR,
    stream: Stream,
    method: str,
    rng: Rng,
    *,
    effort: float = 1.0,
    progress: bool = True,
) -> Reference:
    """`effort` scales the number of particles or draws."""
    if method not in METHODS:
        raise ValueError(f"reference must be 'auto', 'grid', 'smc' or 'mcmc', but is {method!r}")
    start = time.perf_counter()
    reference = _run(model, stream, method, rng, effort, progress)
    return reference._replace(seconds=time.perf_counter() - start)


def _run(
    model: MarBLR,
    stream: Stream,
    method: str,
    rng: Rng,
    effort: float,
    progress: bool,
) -> Reference:
    if method == "grid":
        return _from_grid(run_filter(model, stream, "grid", progress=progress))
    if method == "auto":
        smc_work = _smc_work(model, stream)
        allowed = np.clip(smc_work, _QUICK_WORK, _MOST_WORK)
        try:
            return _from_grid(
                run_filter(model, stream, "grid", max_work=allowed, progress=progress)
            )
        except GridRefusal:
            method = "smc" if smc_work < _MOST_WORK else "mcmc"
    if method == "mcmc":
        return _mcmc_on_prefixes(model, stream, max(round(_DRAWS * effort), 4), rng, progress)
    particles = max(round(_PARTICLES * effort), 8 * model.d)
    options = {"particles": particles, "runs": _RUNS}
    return _from_smc(run_filter(model, stream, "smc", seed=rng, progress=progress, **options))


def _smc_work(model: MarBLR, stream: Stream) -> float:
    """A rough count, fitted to timings: rows are reread as d grows, and after every shift."""
    rows = stream.n_rows * (3 + model.d) * np.sqrt(model.d)
    rejuvenations = 5 * model.d + 3 * model.alpha * stream.n_batches
    if not model.is_static:
        recent_rows = stream.n_rows * min(1, 6 / (model.alpha * stream.n_batches))
        rows += rejuvenations * (recent_rows * (3 + model.d) + 200 * (model.d + 4) ** 2)
    return float(_PARTICLES * _RUNS * (rows + 200 * stream.n_batches))


def _from_grid(result: xr.Dataset) -> Reference:
    points = " × ".join(map(str, result.attrs["points"]))
    proof = f"a coarser grid agrees to {result.attrs['error']:.0e}"
    return Reference("grid", result, True, f"a grid of {points} points; {proof}")


def _from_smc(result: xr.Dataset) -> Reference:
    # R-hat's comparison of the variance between runs with that within them.
    within = np.einsum("tiir->ti", result["theta_cov_runs"].values) / _RUNS
    rhat = float(np.sqrt(1 + result["theta_mean_runs"].values.var(axis=-1, ddof=1) / within).max())
    size = f"{_RUNS} runs of {result.attrs['particles']:,} particles"
    description = f"sequential Monte Carlo, {size}; largest R-hat between runs {rhat:.3f}"
    return Reference("smc", result, rhat <= MAX_RHAT, description)


def _mcmc_on_prefixes(
    model: MarBLR, stream: Stream, draws: int, rng: Rng, progress: bool
) -> Reference:
    # Errors are often largest early on, so the checkpoints crowd there.
    spacing = np.linspace(0, 1, _CHECKPOINTS) ** 2
    checkpoints = np.unique(np.round(spacing * (stream.n_batches - 1)).astype(int))
    records, diagnoses = [], []
    with progress_bar(len(checkpoints), "checkpoints", show=progress) as bar:
        for t in checkpoints:
            tree = sample(
                model, stream.prefix(t + 1), draws, _RUNS, rng, last_only=True, progress=progress
            )
            last = tree["posterior"].to_dataset().isel(batch=-1, missing_dims="ignore")
            diagnoses.append(diagnose(last))
            shift = last["shift"].values if "shift" in last else np.zeros((_RUNS, draws))
            equal = np.full(draws, 1 / draws)
            records.append(
                [
                    summarise_points(theta, equal) | {"shift_prob": fired.mean()}
                    for theta, fired in zip(last["theta"].values, shift, strict=True)
                ]
            )
            bar.update()
    runs = [stack_records(chain) for chain in zip(*records, strict=True)]
    rhat, ess = np.max([d.rhat for d in diagnoses]), np.min([d.ess for d in diagnoses])
    return Reference(
        "mcmc",
        pool_runs(stream, runs, at=checkpoints, method="mcmc", draws=draws),
        all(diagnosis.converged for diagnosis in diagnoses),
        f"MCMC up to each of {len(checkpoints)} checkpoints, {_RUNS} chains of {draws:,} draws; "
        f"largest R-hat {rhat:.3f}, smallest ESS {ess:,.0f}",
    )
