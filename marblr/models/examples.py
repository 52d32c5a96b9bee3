"""Simulated streams of risk scores, for examples and studies."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit

from marblr.models.logistic import MarBLR, draw_outcomes
from marblr.models.stream import Stream
from marblr.support.arrays import Seed, count_at_least, number_within


def simulate_scores(
    n_batches: int = 60,
    batch_size: ArrayLike = 50,
    *,
    event_rate: float = 0.25,
    d: int = 2,
    theta: ArrayLike | None = None,
    seed: Seed = None,
) -> Stream:
    """A stream with features [1, logit(score), standard normal covariates].

    Args:
        batch_size: one size, or one for each batch.
        event_rate: the median score. Its logit has an SD of 1.
        theta: the true coefficients, (coef,) or (batch, coef). By default the scores are right.
    """
    rng = np.random.default_rng(seed)
    batch = np.repeat(np.arange(count_at_least("n_batches", n_batches, 1)), np.asarray(batch_size))
    features = rng.standard_normal((len(batch), count_at_least("d", d, 2)))
    features[:, 0] = 1
    features[:, 1] += logit(number_within("event_rate", event_rate, 1e-6, 1 - 1e-6))
    names = ["intercept", "slope", *(f"x{j}" for j in range(1, d - 1))]
    design = Stream(features, np.zeros(len(batch)), batch, coef_names=names)
    path = np.broadcast_to(np.eye(d)[1] if theta is None else theta, (n_batches, d))
    return design.with_outcomes(draw_outcomes(design, path, rng), "Simulated data")


def example(seed: Seed = 0) -> tuple[MarBLR, Stream]:
    """A prior, and 60 uneven batches in which a well calibrated score goes wrong at batch 30."""
    rng = np.random.default_rng(seed)
    theta = np.repeat([[0.0, 1.0], [0.7, 0.6]], 30, axis=0)
    stream = simulate_scores(60, rng.integers(30, 90, size=60), theta=theta, seed=rng)
    return MarBLR([0, 1], np.diag([0.25, 0.1]), alpha=0.03, delta2=1.0), stream
