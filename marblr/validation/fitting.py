"""Logistic regression by Newton's method: with a Gaussian prior, or as in equation (10).

    Σ_i (y_i − sigmoid(z_i'θ)) z_i = 0

has a solution unless a hyperplane separates the outcomes, ties allowed. Newton's method decides
which: a step that moves no logit by as much as 1 yields positive weights under which the rows of
the two classes balance, and by Stiemke's lemma such weights rule a separating hyperplane out. So
on separated rows the steps never become small, and convergence proves that the fit exists.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from marblr.support.arrays import Floats

_MAX_STEPS = 200
# Curvature below this, along a unit vector of logits, cannot be told from rounding error.
_FLAT = 1e-13


class Mode(NamedTuple):
    """The last of Newton's iterates, and the inverse curvature there."""

    theta: Floats
    cov: Floats
    converged: bool


def fit_logistic(
    features: Floats,
    events: Floats,
    offset: Floats,
    trials: Floats | float = 1.0,
    precision: Floats | float = 1e-9,
) -> Mode:
    """For events ~ Binomial(trials, sigmoid(offset + z'θ)), with θ ~ N(0, 1 / precision)."""
    theta, logits = np.zeros(features.shape[1]), offset
    prior = np.broadcast_to(precision, theta.shape)

    def loss(step: Floats) -> float:
        x = logits + features @ step
        return float(
            (trials * np.logaddexp(0, x) - events * x).sum() + prior @ (theta + step) ** 2 / 2
        )

    for _ in range(_MAX_STEPS):
        # Working from the less likely outcome keeps tiny residuals exact.
        tail = expit(-np.abs(logits))
        residuals = np.where(logits > 0, events - trials + trials * tail, events - trials * tail)
        information = (features.T * (trials * tail * (1 - tail))) @ features + np.diag(prior)
        curvature, axes = np.linalg.eigh(information)
        cov = axes / curvature.clip(_FLAT) @ axes.T
        if (curvature < _FLAT).any():
            break
        step = cov @ (residuals @ features - prior * theta)
        if (largest := np.abs(features @ step).max()) < 1e-5:
            return Mode(theta + step, cov, True)  # convergence is quadratic: this leaves 1e-10
        # A Newton step that moves no logit by more than 1 always lowers the loss.
        while largest > 1 and loss(step) > loss(0 * step):
            step, largest = step / 2, largest / 2
        theta, logits = theta + step, logits + features @ step
    return Mode(theta, cov, False)


def maximum_likelihood(
    features: Floats,
    outcomes: Floats,
    start: Floats | None = None,
    weights: Floats | float = 1.0,
    offset: Floats | float = 0.0,
) -> Floats | None:
    """The fit, or None if the outcomes are separated or all alike.

    Outcomes may also be probabilities. Where collinear features leave a choice of fits, this is
    one that moves least from `start`.
    """
    to_theta, zero = (
        _orthonormaliser(features * np.sqrt(weights).reshape(-1, 1)),
        np.zeros(features.shape[1]),
    )
    # From a start far out in the flat tails, a failure would prove nothing.
    for origin in [zero] if start is None else [start, zero]:
        known = offset + features @ origin
        mode = fit_logistic(features @ to_theta, weights * outcomes, known, weights, precision=0)
        if mode.converged:
            return np.asarray(origin + to_theta @ mode.theta)
    return None


def _orthonormaliser(features: Floats) -> Floats:
    """A (d, rank) matrix that turns the features' columns into orthonormal ones."""
    gram = features.T @ features
    norms = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1))
    spread, axes = np.linalg.eigh(gram / np.outer(norms, norms))
    kept = spread > 1e-14 * len(spread)
    matrix: Floats = axes[:, kept] / np.sqrt(spread[kept]) / norms[:, None]
    return matrix
