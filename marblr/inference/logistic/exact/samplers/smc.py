"""Exact filtering at any d, by independent runs of sequential Monte Carlo."""

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from marblr.inference.logistic.exact.samplers.particles import PathParticles
from marblr.inference.logistic.exact.samplers.paths import last_levels
from marblr.inference.logistic.results import LEVELS, pool_runs, stack_records, summarise_points
from marblr.models.logistic import DynamicLogistic
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Rng, Seed, count_at_least
from marblr.support.memory import require_memory
from marblr.support.threads import Tick, map_on_threads, usable_cores


def filter_by_smc(
    model: DynamicLogistic,
    stream: Stream,
    *,
    particles: int = 2048,
    runs: int = 8,
    seed: Seed = 0,
    cores: int | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """The mean of `runs` runs, with standard errors from their spread.

    The answer is exact in the limit of many particles. Its bias, of order 1/`particles`, is
    not in the standard errors.
    """
    count_at_least("particles", particles, 8 * model.d)
    count_at_least("runs", runs, 2)
    alpha = 0.0 if model.is_static else model.alpha
    n_batches, d = stream.n_batches, model.d
    segments = 25 + (1.5 * alpha + 2 * bool(model.passing)) * n_batches
    require_memory(
        32 * min(runs, usable_cores(cores)) * particles * segments * (d + 2)
        + 24 * runs * (n_batches * d * (d + len(LEVELS)) + stream.n_rows),
        f"{runs} runs of {particles:,} particles",
        "lower particles or runs, or use fewer, larger batches",
    )

    def run(rng: Rng, tick: Tick) -> dict[str, Floats]:
        cloud = PathParticles(model, stream, particles, rng, tick)
        records, risks = [], []
        for t in range(n_batches):
            risk, log_evidence, (shift_prob, passing_prob) = cloud.step(t)
            if model.is_static and t:
                shift_prob = model.alpha
            theta = model.theta_init + last_levels(cloud.paths) @ model.scale.T
            record = summarise_points(theta, np.exp(cloud.log_weight))
            record |= {"passing_prob": passing_prob} if model.passing else {}
            records.append(record | {"log_evidence": log_evidence, "shift_prob": shift_prob})
            risks.append(risk.clip(0, 1))
            tick(1)
        return stack_records(records) | {"risk": stream.to_input_order(np.concatenate(risks))}

    # With one BLAS thread, a seed gives the same answer on any number of cores.
    with threadpool_limits(1, user_api="blas"):
        rngs = np.random.default_rng(seed).spawn(runs)
        results = map_on_threads(
            run, rngs, steps=n_batches, label="SMC", cores=cores, progress=progress
        )
    return pool_runs(stream, results, method="smc", particles=particles)
