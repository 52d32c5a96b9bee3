"""`sample`: draws from the exact posterior given all the data."""

from typing import Any

import numpy as np
import xarray as xr

from marblr.inference.logistic.exact.samplers.mcmc import Sampler, warmup_rounds
from marblr.inference.logistic.exact.samplers.paths import Paths, take_paths, write_paths
from marblr.models.logistic import BLR, MarBLR, batches_of
from marblr.models.stream import Stream
from marblr.support.arrays import Rng, Seed, count_at_least
from marblr.support.memory import require_memory
from marblr.support.threads import Tick, map_on_threads, usable_cores

METHODS = ("default", "gibbs", "pymc")


def sample(
    model: MarBLR,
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
            shifts, and otherwise 500.
        thin: keep one iteration in this many.
        last_only: keep MarBLR's last batch alone, which takes little memory on a long stream.

    Returns:
        Groups `posterior`, `sample_stats`, `observed_data` and `constant_data`. `theta` is
        (chain, draw, coef) for BLR and (chain, draw, batch, coef) for MarBLR, which also has
        `shift` (chain, draw, batch).
    """
    if method not in METHODS:
        raise ValueError(f"method must be 'default', 'gibbs' or 'pymc', but is {method!r}")
    batches_of(model, stream)
    if warmup is None:
        warmup = 100 if model.is_static and method == "default" else 500
    for name, value in (("draws", draws), ("chains", chains), ("thin", thin)):
        count_at_least(name, value, 1)
    count_at_least("warmup", warmup, 0)
    whole = 1 if isinstance(model, BLR) else stream.n_batches
    kept = 1 if last_only else whole
    held = 4 * thin * whole if method == "pymc" else kept
    require_memory(
        chains * draws * held * (8 * model.d + 1),
        f"{chains} chains of {draws:,} draws",
        "lower draws (and raise thin), set last_only, or use fewer, larger batches",
    )

    rng = np.random.default_rng(seed)
    if method == "pymc":
        from marblr.inference.logistic.exact.pymc import sample_with_pymc

        posterior, stats = sample_with_pymc(
            model, stream, draws, chains, warmup, thin, usable_cores(cores), progress, rng
        )
        if "shift" in posterior:
            stats["n_shifts"] = posterior["shift"].sum(axis=2)
            posterior = {name: values[:, :, -kept:] for name, values in posterior.items()}
        return _as_tree(stream, posterior, stats, method)

    store = _Draws(model, stream.n_batches, (chains, draws, kept), thin)

    def run_chain(job: tuple[int, Rng], tick: Tick) -> None:
        sampler = Sampler(model, stream, method == "gibbs", job[1])
        for iterations in warmup_rounds(warmup):
            sampler.warm_up(iterations, tick)
        store.fill(job[0], sampler, tick)

    jobs = list(enumerate(rng.spawn(chains)))
    steps = warmup + draws * thin
    map_on_threads(run_chain, jobs, steps=steps, label="sampling", cores=cores, progress=progress)
    return _as_tree(stream, *store.groups(), method)


class _Draws:
    """The arrays that the chains fill."""

    def __init__(
        self, model: MarBLR, n_batches: int, shape: tuple[int, int, int], thin: int
    ) -> None:
        self.model, self.n_batches, self.thin = model, n_batches, thin
        self.theta, self.shift = np.empty((*shape, model.d)), np.empty(shape, dtype=np.int8)
        self.log_likelihood, self.acceptance = np.empty((2, *shape[:2]))
        self.n_shifts = np.empty(shape[:2], dtype=np.int64)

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
        write_paths(paths, self.model, first, self.theta[to], self.shift[to])
        self.n_shifts[to] = paths.n_segments - 1
        if self.model.delta2 == 0 and self.model.alpha > 0:
            # The data say nothing of a shift that has no size.
            fired = rng.random((len(paths.start), self.n_batches)) < self.model.alpha
            fired[:, 0] = False
            self.shift[to], self.n_shifts[to] = fired[:, first:], fired.sum(axis=1)

    def groups(self) -> tuple[dict[str, Any], dict[str, Any]]:
        stats = {"data_log_likelihood": self.log_likelihood, "acceptance_rate": self.acceptance}
        if isinstance(self.model, BLR):
            return {"theta": self.theta[:, :, 0]}, stats
        return {"theta": self.theta, "shift": self.shift}, stats | {"n_shifts": self.n_shifts}


def _as_tree(
    stream: Stream, posterior: dict[str, Any], stats: dict[str, Any], method: str
) -> xr.DataTree:
    chains, draws = posterior["theta"].shape[:2]
    each_draw = {"chain": np.arange(chains), "draw": np.arange(draws)}
    coef, row = {"coef": list(stream.coef_names)}, {"row": np.arange(stream.n_rows)}
    batch = {"batch": stream.labels[-posterior["shift"].shape[2] :]} if "shift" in posterior else {}
    dims = {"theta": [*each_draw, *batch, "coef"], "shift": [*each_draw, "batch"]}
    attrs = {"inference_library": "marblr", "method": method, "sample_dims": list(each_draw)}
    design = {
        "features": (("row", "coef"), stream.features),
        "batch_of_row": ("row", stream.labels[stream.batch_index]),
    }
    groups = {
        "posterior": xr.Dataset(
            {name: (dims[name], values) for name, values in posterior.items()},
            each_draw | batch | coef,
            attrs,
        ),
        "sample_stats": xr.Dataset(
            {name: (list(each_draw), values) for name, values in stats.items()}, each_draw, attrs
        ),
        "observed_data": xr.Dataset({"outcome": ("row", stream.outcomes.astype(np.int64))}, row),
        "constant_data": xr.Dataset(design, row | coef),
    }
    return xr.DataTree.from_dict(groups)
