"""Chooses and runs the exact reference. Each conditions on batches 1 to t, as a filter does."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import xarray as xr

from marblr.inference.logistic.answers import Moments, label_answers
from marblr.inference.logistic.averaging import average_filters
from marblr.inference.logistic.exact.grid.solve import Grid, GridRefusal
from marblr.inference.logistic.filtering import run_filter
from marblr.models.average import Model, ModelAverage, members_of
from marblr.models.logistic import DynamicLogistic
from marblr.models.program import Program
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

    model: Model | Program
    stream: Stream
    guess: xr.Dataset
    checkpoints: Callable[[], Ints]
    patience: float = 1.0  # scales the work that the grid is allowed

    def run(self, method: str, rng: Rng, effort: float, progress: bool) -> Reference:
        """`effort` scales the number of particles or draws."""
        start = time.perf_counter()
        reference = self._run(method, rng, effort, progress)
        problem = _digest(self.model, self.stream)
        return reference._replace(seconds=time.perf_counter() - start, problem=problem)

    def _run(self, method: str, rng: Rng, effort: float, progress: bool) -> Reference:
        model, stream = self.model, self.stream
        if isinstance(model, Program):
            return self._from_mcmc(max(round(_DRAWS * effort), 4), rng, progress)
        if method == "grid":
            return _from_grid(run_filter(model, stream, "grid", progress=progress))
        if method == "auto":
            smc, mcmc = np.sum([self._work_of_samplers(each) for each in members_of(model)], axis=0)
            # MCMC would need SMC for the members' evidence.
            mcmc = np.inf if isinstance(model, ModelAverage) else mcmc
            with suppress(GridRefusal):
                allowed = self.patience * max(_AFFORDABLE, min(smc, mcmc))
                return _from_grid(self._by_grid(model, allowed, progress))
            method = "smc" if smc <= max(_AFFORDABLE, mcmc) else "mcmc"
        if method == "mcmc":
            return self._from_mcmc(max(round(_DRAWS * effort), 4), rng, progress)
        particles = max(round(_PARTICLES * effort), 8 * model.d)
        found = run_filter(
            model, stream, "smc", seed=rng, progress=progress, particles=particles, runs=_RUNS
        )
        return _from_smc(found)

    def _by_grid(self, model: Model, allowed: float, progress: bool) -> xr.Dataset:
        grids = []
        for member in members_of(model):
            grid = Grid(member, self.stream, progress, 2 * allowed)
            guess = self.guess if member is model else run_filter(member, self.stream)
            grids.append(
                (grid, grid.box_around(guess["theta_mean"].values, guess["theta_cov"].values))
            )
        if sum(grid.least_work(box) for grid, box in grids) > allowed:
            raise GridRefusal("a sampler would be quicker")
        results = [grid.solve(box=box) for grid, box in grids]
        if isinstance(model, ModelAverage):
            return average_filters(model, self.stream, results)
        return results[0]

    def _work_of_samplers(self, model: DynamicLogistic) -> tuple[float, float]:
        """Rough counts for SMC and MCMC on two cores, fitted to timings. Both reread the rows as d
        grows and after every shift, and pay for each shift's matrices."""
        d, rows, batches = model.d, len(self.stream.batches.outcomes), self.stream.n_batches
        shifts, matrices = 0 if model.is_static else model.alpha * batches, (d + 4) ** 2
        # While the logits are uncertain, SMC tempers each batch in and moves its particles slowly.
        gram = self.stream.features.T @ self.stream.features / rows
        spread = np.tensordot(self.guess["theta_cov"].values, gram).clip(max=100).mean()
        particle = rows * (3 + d) * np.sqrt(d) * (1 + d * spread / 3) + 200 * batches
        if shifts:
            particle += (5 * d + 3 * shifts) * (
                rows * min(1, 6 / shifts) * (3 + d) + 200 * matrices
            )
        draw = rows * (d + 2) * (15 if shifts else 1) + 800 * matrices * shifts
        streams = (self.checkpoints() + 1).sum() / batches
        each = _RUNS / 2 * (3 if model.passing else 1) * (2 if model.beta else 1)
        return each * _PARTICLES * particle, each * (WARMUP + _DRAWS) * draw * streams

    def _from_mcmc(self, draws: int, rng: Rng, progress: bool) -> Reference:
        at = self.checkpoints()
        with progress_bar(int((at + 1).sum()), "MCMC", show=progress) as bar:
            result, diagnoses, divergences = sample_at(
                at, self.model, self.stream, draws, _RUNS, rng, bar.update
            )
        rhat, ess = np.max([d.rhat for d in diagnoses]), np.min([d.ess for d in diagnoses])
        description = (
            f"MCMC up to each of {len(at)} checkpoints, {_RUNS} chains of {draws:,} draws; "
            f"largest R-hat {rhat:.3f}, smallest ESS {ess:,.0f}"
        )
        description += f", {divergences:,} divergences" * isinstance(self.model, Program)
        converged = all(each.converged for each in diagnoses) and not divergences
        return Reference("mcmc", result, converged, description)


def given_reference(given: object, model: Model | Program, stream: Stream) -> Reference:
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


def _digest(model: Model | Program, stream: Stream) -> str:
    prior = id(model.build) if isinstance(model, Program) else model.to_dict()
    parts = *stream.batches, stream.order
    return hashlib.sha256(
        b"".join([repr(prior).encode(), *(p.tobytes() for p in parts)])
    ).hexdigest()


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
