"""Geweke's (2004) test that a Markov kernel leaves the joint distribution unchanged.

One simulation draws parameters and outcomes afresh each time. The other alternates new outcomes
with one step of the kernel. If the kernel is right, both have the same distribution.
"""

import numpy as np

from marblr.inference.logistic.exact.samplers.mcmc import Sampler
from marblr.inference.logistic.exact.samplers.paths import courses_of
from marblr.models.likelihood import log_likelihood
from marblr.models.logistic import Course, DynamicLogistic, draw_outcomes
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Seed
from marblr.validation.checks.outcomes import Estimates, Outcome, agreement, chain_mean

KERNELS = ("gibbs", "metropolis", "slice")


def geweke_test(
    model: DynamicLogistic,
    design: Stream,
    kernel: str,
    *,
    steps: int = 20_000,
    seed: Seed = 0,
) -> Outcome:
    """Test one of `KERNELS`. Each includes the slide. "metropolis" renews passing effects
    too, and "slice" includes it all."""
    if kernel not in KERNELS:
        raise ValueError(f"kernel must be one of {', '.join(KERNELS)}, but is {kernel!r}")
    if model.beta or design.has_weights or design.has_counts:
        raise ValueError("Geweke's test needs the plain likelihood, on rows of one trial each")
    rng = np.random.default_rng(seed)
    fresh = []
    for _ in range(steps):
        course = model.draw_course(design.n_batches, rng)
        outcomes = draw_outcomes(design, course.theta + course.effect, rng)
        fresh.append(_quantities(model, design, course, outcomes))

    sampler = Sampler(model, design, kernel == "gibbs", rng)
    sampler.place(course)
    # Short windows and thinned candidates, which long streams use and short ones would not.
    window = max(sampler.n_batches // 2, 1)
    sampler.plan = sampler.plan._replace(window=window, density=0.6, slices=kernel == "slice")
    chained = []
    for _ in range(steps):
        outcomes = draw_outcomes(design, course.theta + course.effect, rng)
        sampler.rows.sign[:] = 2 * outcomes[design.order] - 1
        if kernel == "gibbs":
            block = sampler.gibbs_sweep()
        else:
            sampler.aim_at_mode()
            block = sampler.fitted_sweeps(1)
        theta, shift, *passing = (
            part[0] for part in courses_of(block.paths, model, 0, design.n_batches)
        )
        course = Course(theta, shift, *(passing if model.passing else course[2:]))
        chained.append(_quantities(model, design, course, outcomes))
    subject = f"{kernel} kernel, {type(model).__name__}"
    return agreement("Geweke", subject, _estimates(fresh), _estimates(chained))


def _quantities(
    model: DynamicLogistic, design: Stream, course: Course, outcomes: Floats
) -> dict[str, float]:
    theta, shift, effect, passing = course
    white = (theta - model.theta_init) / np.sqrt(np.diag(model.sigma_init))
    steps = np.abs(np.diff(white, axis=0)).mean(axis=1)
    return {
        "first level": white[0].mean(),
        "size of first level": np.abs(white[0]).mean(),
        "size of last level": np.abs(white[-1]).mean(),
        "share of shifts": shift.mean(),
        "last shift": shift[-1],
        "size of shifts": (shift[1:] * steps).sum(),
        "log likelihood": log_likelihood(outcomes, design.logits(theta + effect)).mean(),
        "share of passing effects": passing.mean(),
        "last passing effect": passing[-1],
        "size of passing effects": np.abs(effect / np.sqrt(np.diag(model.sigma_init))).mean(),
    }


def _estimates(records: list[dict[str, float]]) -> Estimates:
    return {name: chain_mean(np.array([each[name] for each in records])) for name in records[0]}
