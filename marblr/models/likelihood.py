"""What one row says of its logit x. With f the probability of the outcome that was seen,

    ℓ = log f                                                            at β = 0
    ℓ = (f^β − 1)/β − (f^(1+β) + (1 − f)^(1+β) − 1)/(1 + β)              at β > 0

The second is the β-divergence loss, equation (3) of Knoblauch et al. (2018), moved so that it tends
to the first. It is never below −1/β, so no row can pull without limit. The *margin* is x for an
event and −x for none, so f = sigmoid(margin). A row's weight multiplies its ℓ.
"""

from typing import Any

import numpy as np

from marblr.models.stream import Stream
from marblr.support.arrays import Floats


def robust_fit(hit: Any, miss: Any, hit_power: Any, miss_power: Any, beta: Any) -> Any:
    """ℓ from f, 1 − f and their powers β, which may be numbers, arrays or tensors."""
    return (hit_power - 1) / beta - (hit * hit_power + miss * miss_power - 1) / (1 + beta)


def log_likelihood(outcomes: Floats | float, logits: Floats, beta: float = 0.0) -> Floats:
    """ℓ for outcomes of 0 or 1, elementwise."""
    log_hit = -np.logaddexp(0, (1 - 2 * outcomes) * logits)
    if beta == 0:
        return log_hit
    hit, miss = np.exp(log_hit), -np.expm1(log_hit)
    return np.asarray(robust_fit(hit, miss, np.exp(beta * log_hit), miss**beta, beta))


def row_log_likelihoods(stream: Stream, phi: Floats, beta: float = 0.0) -> Floats:
    """Each row's ℓ over its trials and with its weight, at coefficients (..., batch, coef)."""
    logits, events = stream.logits(phi), stream.outcomes
    if not stream.has_counts:
        return stream.weights * log_likelihood(events, logits, beta)
    hit, miss = (log_likelihood(np.array(seen), logits, beta) for seen in (1.0, 0.0))
    return stream.weights * (events * hit + (stream.trials - events) * miss)
