"""Chooses and runs the exact reference. Each conditions on batches 1 to t, as a filter does."""

import hashlib
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import xarray as xr

from marblr.inference.logistic.answers import Moments, label_answers
from marblr.inference.logistic.exact.grid.solve import Grid, GridRefusal
from marblr.inference.logistic.filtering import run_filter
from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Ints, Rng
from marblr.support.progress import progress_bar
from marblr.validation.comparison.checkpoints import WARMUP, sample_at
from marblr.validation.diagnostics import MAX_RHAT

METHODS = ("auto", "grid", "smc", "mcmc")
# Work is in likelihood terms of about a nanosecond. The grid has no Monte Carlo error and SMC
# covers every batch, so each is preferred to what follows it up to this much, or if it is quicker.
_AFFORDABLE = 3e10
# Eight runs give a Monte Carlo error that is itself good to about a quarter.
_RUNS = 8
# For each run. Together they bring a mean's Monte Carlo error to 0.01 or 0.02 posterior SDs.
_PARTICLES, _DRAWS = 2048, 500


class Reference(NamedTuple):
    """An exact answer. From a sampler, `result` also holds each independent run.

    `problem` is a digest of the model and the stream that it answers.
    """

    method: str
    result: xr.Dataset
    converged: bool
    description: str
    seconds: float = np.nan
    problem: str = ""


class Plan(NamedTuple):
    """What a reference may know of the filters: where to look, and how much work to expect."""

    model: MarBLR
    stream: Stream
    guess: xr.Dataset
    checkpoints: Ints

    def run(self, method: str, rng: Rng, effort: float, progress: bool) -> Reference:
        """`effort` scales the number of particles or draws."""
        start = time.perf_counter()
        reference = self._run(method, rng, effort, progress)
        problem = _digest(self.model, self.stream)
        return reference._replace(seconds=time.perf_counter() - start, problem=problem)

    def _run(self, method: str, rng: Rng, effort: float, progress: bool) -> Reference:
        model, stream, (smc, mcmc) = self.model, self.stream, self._work_of_samplers()
        if method == "grid":
            return _from_grid(run_filter(model, stream, "grid", progress=progress))
        if method == "auto":
            allowed = max(_AFFORDABLE, min(smc, mcmc))
            with suppress(GridRefusal):
                grid = Grid(model, stream, progress, 2 * allowed)
                box = grid.box_around(
                    self.guess["theta_mean"].values, self.guess["theta_cov"].values
                )
                if grid.least_work(box) <= allowed:
                    return _from_grid(grid.solve(box=box))
            method = "smc" if smc <= max(_AFFORDABLE, mcmc) else "mcmc"
        if method == "mcmc":
            return self._from_mcmc(max(round(_DRAWS * effort), 4), rng, progress)
        particles = max(round(_PARTICLES * effort), 8 * model.d)
        found = run_filter(
            model, stream, "smc", seed=rng, progress=progress, particles=particles, runs=_RUNS
        )
        return _from_smc(found)

    def _work_of_samplers(self) -> tuple[float, float]:
        """Rough counts for SMC and MCMC on two cores, fitted to timings. Both reread the rows as d
        grows and after every shift, and pay for each shift's matrices."""
        d, rows, batches = self.model.d, self.stream.n_rows, self.stream.n_batches
        shifts, matrices = 0 if self.model.is_static else self.model.alpha * batches, (d + 4) ** 2
        # While the logits are uncertain, SMC tempers each batch in and moves its particles slowly.
        gram = self.stream.features.T @ self.stream.features / rows
        spread = np.tensordot(self.guess["theta_cov"].values, gram).clip(max=100).mean()
        particle = rows * (3 + d) * np.sqrt(d) * (1 + d * spread / 3) + 200 * batches
        if shifts:
            particle += (5 * d + 3 * shifts) * (
                rows * min(1, 6 / shifts) * (3 + d) + 200 * matrices
            )
        draw = rows * (d + 2) * (15 if shifts else 1) + 800 * matrices * shifts
        streams = (self.checkpoints + 1).sum() / batches
        return _RUNS * _PARTICLES * particle / 2, _RUNS * (WARMUP + _DRAWS) * draw * streams / 2

    def _from_mcmc(self, draws: int, rng: Rng, progress: bool) -> Reference:
        at = self.checkpoints
        with progress_bar(int((at + 1).sum()), "MCMC", show=progress) as bar:
            result, diagnoses = sample_at(
                at, self.model, self.stream, draws, _RUNS, rng, bar.update
            )
        rhat, ess = np.max([d.rhat for d in diagnoses]), np.min([d.ess for d in diagnoses])
        description = (
            f"MCMC up to each of {len(at)} checkpoints, {_RUNS} chains of {draws:,} draws; "
            f"largest R-hat {rhat:.3f}, smallest ESS {ess:,.0f}"
        )
        return Reference("mcmc", result, all(each.converged for each in diagnoses), description)


def given_reference(given: object, model: MarBLR, stream: Stream) -> Reference:
    """The caller's own answers, once it is clear that they fit."""
    if isinstance(given, Reference):
        if given.problem != _digest(model, stream):
            raise ValueError("that reference was worked out for another model or another stream")
        return given
    if not isinstance(given, Moments | xr.Dataset):
        kinds = "'auto', 'grid', 'smc', 'mcmc', Moments, a Dataset or a comparison's reference"
        raise ValueError(f"reference must be {kinds}, but is {given!r}")
    try:
        result = label_answers(given, stream)
    except ValueError as error:
        raise ValueError(f"the reference does not fit the stream: {error}") from None
    made_by = given.attrs.get("method") if isinstance(given, xr.Dataset) else None
    if isinstance(given, xr.Dataset) and made_by in ("grid", "smc"):
        given = given.assign_coords(result.coords)
        return _from_grid(given) if made_by == "grid" else _from_smc(given)
    source = (
        f"the fast filter {made_by}, which is not exact"
        if made_by
        else "answers that were given, and are taken as exact"
    )
    return Reference("given", result, True, source)


def _digest(model: MarBLR, stream: Stream) -> str:
    prior = model.theta_init, model.sigma_init, np.array([model.alpha, model.delta2])
    parts = *prior, stream.features, stream.outcomes, stream.batch_index
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()


def _from_grid(result: xr.Dataset) -> Reference:
    points = " × ".join(map(str, np.atleast_1d(result.attrs["points"])))
    proof = f"a coarser grid agrees to {result.attrs['error']:.0e}"
    return Reference("grid", result, True, f"a grid of {points} points; {proof}")


def _from_smc(result: xr.Dataset) -> Reference:
    # R-hat's comparison of the variance between runs with that within them.
    within = np.einsum("tiir->ti", result["theta_cov_runs"].values) / (runs := result.sizes["run"])
    rhat = float(np.sqrt(1 + result["theta_mean_runs"].values.var(axis=-1, ddof=1) / within).max())
    size = f"{runs} runs of {result.attrs['particles']:,} particles"
    description = f"sequential Monte Carlo, {size}; largest R-hat between runs {rhat:.3f}"
    return Reference("smc", result, rhat <= MAX_RHAT, description)
