"""`sample`: draws from the exact posterior given all the data."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from marblr.inference.logistic.draws import Arrays, as_tree, free_increments, indicators
from marblr.inference.logistic.exact.samplers.mcmc import Sampler, warmup_rounds
from marblr.inference.logistic.exact.samplers.paths import Paths, courses_of, take_paths
from marblr.inference.logistic.filtering import exact_model_probabilities
from marblr.models.average import Model, ModelAverage, check_problem, has_passing, members_of
from marblr.models.logistic import BLR, DynamicLogistic
from marblr.models.stream import Stream
from marblr.support.arrays import Rng, Seed, count_at_least
from marblr.support.memory import require_memory
from marblr.support.threads import Tick, map_on_threads, usable_cores

METHODS = ("default", "gibbs", "pymc")
_COUNTS = ("shift", "n_shifts"), ("passing", "n_passing")


def sample(
    model: Model,
    stream: Stream,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = None,
    method: str = "default",
    *,
    warmup: int | None = None,
    thin: int = 1,
    last_only: bool = False,
    cores: int | None = None,
    progress: bool = True,
) -> xr.DataTree:
    """Markov chain Monte Carlo, with draws that are ready for ArviZ.

    Args:
        draws: how many to keep from each chain.
        seed: the same seed gives the same draws, whatever `cores` is.
        method: "default", plain Pólya-Gamma "gibbs", or "pymc" as an independent witness.
        warmup: iterations to discard. By default 100 for the default sampler when nothing
            changes, and otherwise 500.
        thin: keep one iteration in this many.
        last_only: keep the last batch alone, which takes little memory on a long stream.

    Returns:
        Groups `posterior`, `sample_stats`, `observed_data` and `constant_data`. `theta` is
        (chain, draw, coef) for BLR and otherwise (chain, draw, batch, coef). docs/reference.md
        lists the other variables.
    """
    if method not in METHODS:
        raise ValueError(f"method must be 'default', 'gibbs' or 'pymc', but is {method!r}")
    check_problem(model, stream)
    if method == "gibbs" and model.beta:
        raise ValueError("Pólya-Gamma Gibbs does not apply to β above 0: use method='default'")
    for name, value in (("draws", draws), ("chains", chains), ("thin", thin)):
        count_at_least(name, value, 1)
    if warmup is not None:
        count_at_least("warmup", warmup, 0)
    by_batch = not all(isinstance(member, BLR) for member in members_of(model))
    kept = stream.n_batches if by_batch and not last_only else 1
    held = 4 * thin * (stream.n_batches if by_batch else 1) if method == "pymc" else kept
    require_memory(
        chains * draws * held * (8 * model.d + 1) * (1 + has_passing(model)),
        f"{chains} chains of {draws:,} draws",
        "lower draws (and raise thin), set last_only, or use fewer, larger batches",
    )
    run = _Run(stream, method, draws, chains, warmup, thin, kept, usable_cores(cores), progress)
    rng = np.random.default_rng(seed)
    if isinstance(model, ModelAverage):
        posterior, stats = run.of_average(model, rng)
    else:
        posterior, stats = run.of_one(model, rng)
        if method != "pymc" and (kept == stream.n_batches or not (model.shifts or model.passing)):
            posterior |= free_increments(model, posterior, rng)
    return as_tree(model, stream, posterior, stats, method)


@dataclass(frozen=True)
class _Run:
    """The arguments of `sample`. Its methods return the posterior and the statistics."""

    stream: Stream
    method: str
    draws: int
    chains: int
    warmup: int | None
    thin: int
    kept: int  # the last so many batches
    cores: int
    progress: bool

    def of_one(self, model: DynamicLogistic, rng: Rng) -> tuple[Arrays, Arrays]:
        quick = model.is_static and not model.passing and self.method == "default"
        warmup = (100 if quick else 500) if self.warmup is None else self.warmup
        if self.method == "pymc":
            return self._by_pymc(model, warmup, rng)
        store = _Draws(
            model, self.stream.n_batches, (self.chains, self.draws, self.kept), self.thin
        )

        def run_chain(job: tuple[int, Rng], tick: Tick) -> None:
            sampler = Sampler(model, self.stream, self.method == "gibbs", job[1])
            for iterations in warmup_rounds(warmup):
                sampler.warm_up(iterations, tick)
            store.fill(job[0], sampler, tick)

        jobs, steps = list(enumerate(rng.spawn(self.chains))), warmup + self.draws * self.thin
        map_on_threads(
            run_chain, jobs, steps=steps, label="sampling", cores=self.cores, progress=self.progress
        )
        return store.groups(rng)

    def of_average(self, average: ModelAverage, rng: Rng) -> tuple[Arrays, Arrays]:
        """Each draw picks a model by its exact probability, and takes that model's next draw."""
        chances = exact_model_probabilities(average, self.stream, rng, self.progress)
        chosen = rng.choice(len(chances), (self.chains, self.draws), p=chances)
        by_batch = not all(isinstance(member, BLR) for member in average.models)
        shape = (*chosen.shape, self.kept) if by_batch else chosen.shape
        posterior: Arrays = {"model": chosen, "theta": np.zeros((*shape, average.d))}
        stats: Arrays = {}
        if any(member.shifts for member in average.models):
            posterior["shift"], stats["n_shifts"] = np.zeros(shape, np.int8), 0 * chosen
        if has_passing(average):
            posterior |= {"passing": np.zeros(shape, np.int8), "effect": 0 * posterior["theta"]}
            stats["n_passing"] = 0 * chosen
        for k in np.unique(chosen):
            places = chosen == k
            own, own_stats = replace(self, draws=places.sum(axis=1).max()).of_one(
                average.models[k], rng
            )
            taken = np.nonzero(places)[0], (np.cumsum(places, axis=1) - 1)[places]
            for name, values in (posterior | stats).items():
                if (part := (own | own_stats).get(name)) is not None:
                    values[places] = (
                        part[taken][:, None] if part.ndim < values.ndim else part[taken]
                    )
        return posterior, stats

    def _by_pymc(self, model: DynamicLogistic, warmup: int, rng: Rng) -> tuple[Arrays, Arrays]:
        from marblr.inference.logistic.exact.pymc import sample_with_pymc

        sizes = self.draws * self.thin, self.chains, warmup, self.cores
        tree = sample_with_pymc(model.to_pymc(self.stream), *sizes, self.progress, rng)
        tree = tree.isel(draw=slice(None, None, self.thin))
        whole = tree["posterior"].to_dataset()
        stats = {str(k): v.values for k, v in tree["sample_stats"].data_vars.items() if v.ndim == 2}
        stats |= {count: whole[name].values.sum(axis=2) for name, count in _COUNTS if name in whole}
        last = whole.isel(batch=slice(-self.kept, None), missing_dims="ignore")
        return {str(name): values.values for name, values in last.items()}, stats


class _Draws:
    """The arrays that the chains fill. `shift` and `passing` hold kinds."""

    def __init__(
        self, model: DynamicLogistic, n_batches: int, shape: tuple[int, int, int], thin: int
    ) -> None:
        self.model, self.n_batches, self.thin = model, n_batches, thin
        with_effects = shape if model.passing else (*shape[:2], 0)
        self.theta, self.shift = np.empty((*shape, model.d)), np.empty(shape, np.int8)
        self.effect = np.empty((*with_effects, model.d))
        self.passing = np.empty(with_effects, np.int8)
        self.log_likelihood, self.acceptance = np.empty((2, *shape[:2]))
        self.n_shifts, self.n_passing = np.empty((2, *shape[:2]), dtype=np.int64)

    def fill(self, chain: int, sampler: Sampler, tick: Tick) -> None:
        total, done = self.theta.shape[1] * self.thin, 0
        while done < total:
            block = sampler.advance(total - done)
            size = len(block.log_likelihood)
            kept = np.arange(-done % self.thin, size, self.thin)
            if kept.size:
                first = -(-done // self.thin)
                to = (chain, slice(first, first + kept.size))
                self._keep(take_paths(block.paths, kept), to, sampler.rng)
                self.log_likelihood[to] = block.log_likelihood[kept]
                self.acceptance[to] = block.acceptance
            done += size
            tick(size)

    def _keep(self, paths: Paths, to: tuple[int, slice], rng: Rng) -> None:
        first = self.n_batches - self.shift.shape[2]
        courses = courses_of(paths, self.model, first, self.n_batches)
        self.theta[to], self.shift[to], self.effect[to], self.passing[to] = courses
        self.n_shifts[to], self.n_passing[to] = (
            paths.n_segments - 1,
            (paths.passing > 0).sum(axis=1),
        )
        if self.model.is_static and self.model.alpha > 0:
            # The data say nothing of a shift that has no size.
            kinds = self.model.shifts.draw_kinds((len(paths.start), self.n_batches), rng)
            kinds[:, 0] = 0
            self.shift[to], self.n_shifts[to] = kinds[:, first:], (kinds > 0).sum(axis=1)

    def groups(self, rng: Rng) -> tuple[Arrays, Arrays]:
        model = self.model
        posterior = {"theta": self.theta[:, :, 0] if isinstance(model, BLR) else self.theta}
        posterior |= indicators("shift", model.shifts, self.shift, rng)
        posterior |= indicators("passing", model.passing, self.passing, rng)
        posterior |= {"effect": self.effect} if model.passing else {}
        stats = {"data_log_likelihood": self.log_likelihood, "acceptance_rate": self.acceptance}
        stats |= {count: getattr(self, count) for name, count in _COUNTS if name in posterior}
        return posterior, stats
