"""The unpenalised logistic fit of equation (10), or the finding that there is none.

    Σ_i (y_i − sigmoid(z_i'θ)) z_i = 0

has a solution unless a hyperplane separates the outcomes, ties allowed. Newton's method decides
which: a step that moves no logit by as much as 1 yields positive weights under which the rows of
the two classes balance, and by Stiemke's lemma such weights rule a separating hyperplane out. So
on separated rows the steps never become small, and convergence proves that the fit exists.
"""

import numpy as np
from scipy.special import expit

from marblr.support.arrays import Floats

_MAX_STEPS = 200
# Curvature below this, along a unit vector of logits, cannot be told from rounding error.
_FLAT = 1e-13


def maximum_likelihood(
    features: Floats, outcomes: Floats, start: Floats | None = None
) -> Floats | None:
    """The fit, or None if the outcomes are separated or all alike.

    Outcomes may also be probabilities. Where collinear features leave a choice of fits, this is
    one that moves least from `start`.
    """
    if start is not None and (fit := _newton(features, outcomes, start)) is not None:
        return fit
    # From a start far out in the flat tails, a failure would prove nothing.
    return _newton(features, outcomes, np.zeros(features.shape[1]))


def _newton(features: Floats, outcomes: Floats, start: Floats) -> Floats | None:
    to_theta = _orthonormaliser(features)
    basis = to_theta.T @ features.T
    logits, moved = features @ start, np.zeros(len(basis))
    for _ in range(_MAX_STEPS):
        # Working from the less likely outcome keeps tiny residuals exact.
        tail = expit(-np.abs(logits))
        residuals = np.where(logits > 0, outcomes - 1 + tail, outcomes - tail)
        curvature, axes = np.linalg.eigh((basis * (tail * (1 - tail))) @ basis.T)
        if (curvature < _FLAT).any():
            return None
        step = axes @ (axes.T @ (basis @ residuals) / curvature)
        change = step @ basis
        if np.abs(change).max() < 1e-5:  # convergence is quadratic, so this step leaves 1e-10
            fit: Floats = start + to_theta @ (moved + step)
            return fit
        length = _step_length(outcomes, logits, change)
        logits, moved = logits + length * change, moved + length * step
    return None


def _orthonormaliser(features: Floats) -> Floats:
    """A (d, rank) matrix that turns the features' columns into orthonormal ones."""
    gram = features.T @ features
    norms = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1))
    spread, axes = np.linalg.eigh(gram / np.outer(norms, norms))
    kept = spread > 1e-14 * len(spread)
    matrix: Floats = axes[:, kept] / np.sqrt(spread[kept]) / norms[:, None]
    return matrix


def _step_length(outcomes: Floats, logits: Floats, change: Floats) -> float:
    def loss(length: float) -> float:
        trial = logits + length * change
        return float(np.logaddexp(0, trial).sum() - outcomes @ trial)

    # A Newton step that moves no logit by more than 1 always lowers the loss.
    length, largest = 1.0, np.abs(change).max()
    while length * largest > 1 and loss(length) > loss(0):
        length /= 2
    return length
