"""Geweke's (2004) test that a Markov kernel leaves the joint distribution unchanged.

One simulation draws parameters and outcomes afresh each time. The other alternates new outcomes
with one step of the kernel. If the kernel is right, both have the same distribution.
"""

import numpy as np

from marblr.inference.logistic.exact.samplers.mcmc import Sampler
from marblr.inference.logistic.exact.samplers.paths import write_paths
from marblr.models.logistic import MarBLR, draw_outcomes, log_likelihood, row_logits
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Ints, Seed
from marblr.validation.checks.outcomes import Estimates, Outcome, agreement, chain_mean

KERNELS = ("gibbs", "metropolis", "slice")


def geweke_test(
    model: MarBLR,
    design: Stream,
    kernel: str,
    *,
    steps: int = 20_000,
    seed: Seed = 0,
) -> Outcome:
    """Test one of `KERNELS`. Each includes the slide, and "slice" includes "metropolis"."""
    if kernel not in KERNELS:
        raise ValueError(f"kernel must be one of {', '.join(KERNELS)}, but is {kernel!r}")
    rng = np.random.default_rng(seed)
    fresh = []
    for _ in range(steps):
        theta, shift = model.draw_path(design.n_batches, rng)
        fresh.append(_quantities(model, design, theta, shift, draw_outcomes(design, theta, rng)))

    sampler = Sampler(model, design, kernel == "gibbs", rng)
    sampler.place(theta, shift)
    # Short windows and thinned candidates, which long streams use and short ones would not.
    window = max(sampler.n_batches // 2, 1)
    sampler.plan = sampler.plan._replace(window=window, density=0.6, slices=kernel == "slice")
    fired, chained = np.empty((1, design.n_batches), dtype=np.int8), []
    for _ in range(steps):
        outcomes = draw_outcomes(design, theta, rng)
        sampler.rows.sign[:] = 2 * outcomes[design.order] - 1
        if kernel == "gibbs":
            block = sampler.gibbs_sweep()
        else:
            sampler.aim_at_mode()
            block = sampler.fitted_sweeps(1)
        write_paths(block.paths, model, 0, theta[None], fired)
        chained.append(_quantities(model, design, theta, fired[0].astype(np.int64), outcomes))
    subject = f"{kernel} kernel, {type(model).__name__}"
    return agreement("Geweke", subject, _estimates(fresh), _estimates(chained))


def _quantities(
    model: MarBLR, design: Stream, theta: Floats, shift: Ints, outcomes: Floats
) -> dict[str, float]:
    white = (theta - model.theta_init) / np.sqrt(np.diag(model.sigma_init))
    steps = np.abs(np.diff(white, axis=0)).mean(axis=1)
    return {
        "first level": white[0].mean(),
        "size of first level": np.abs(white[0]).mean(),
        "size of last level": np.abs(white[-1]).mean(),
        "share of shifts": shift.mean(),
        "last shift": shift[-1],
        "size of shifts": (shift[1:] * steps).sum(),
        "log likelihood": log_likelihood(outcomes, row_logits(design, theta)).mean(),
    }


def _estimates(records: list[dict[str, float]]) -> Estimates:
    return {name: chain_mean(np.array([each[name] for each in records])) for name in records[0]}
