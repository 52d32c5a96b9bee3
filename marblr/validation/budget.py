"""The widest prior whose Type I regret is guaranteed to stay within a budget.

    Σ_init = s · (Σ_i p_i(1 − p_i) z_i z_i')⁻¹,    p_i = sigmoid(z_i'θ_init)

with s the largest scale for which (the bound) / rows < budget × (the locked model's mean loss).
"""

from bisect import bisect_left
from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr, expit

from marblr.models.likelihood import log_likelihood
from marblr.models.logistic import BLR, MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, finite_array, number_within
from marblr.validation.regret.bounds import Exposure, Form

# From a prior that is worth 20,000 rows, and so all but locked, to one that is worth 10.
_SCALES = 1 / np.geomspace(20_000, 10, 761)


def prior_from_budget(
    stream: Stream,
    budget: float,
    *,
    theta_init: ArrayLike | None = None,
    alpha: float = 0.03,
    delta2: float = 1.0,
    locked_loss: Literal["observed", "expected"] | float = "observed",
    form: Form = "log-det",
) -> MarBLR:
    """The widest prior under which exact inference loses at most `budget` to the locked model.

    The guarantee is for this stream's features and length, whatever its outcomes.

    Args:
        budget: a fraction of the locked model's loss; 0.05 allows 5% more.
        theta_init: the locked coefficients. The default, (0, 1, 0, ...), leaves the score of
            `read_stream` unrevised.
        alpha, delta2: as for `MarBLR`. If either is 0 the result is a `BLR`.
        locked_loss: the mean loss that `budget` is a fraction of. "observed" reads it off the
            stream's outcomes, as the paper does. "expected" is the loss that the locked model
            predicts for itself: it reads no outcome, so use it when risks must not look ahead.
        form: "theorem" spends the budget on Theorem 5, which is looser and depends on the units
            of the features.

    Raises:
        ValueError: if no prior fits. The message gives the least budget that would do.
    """
    theta = _locked_coefficients(theta_init, stream.d)
    exposure, (features, _, weights, offset, _) = Exposure.at_the_end(stream), stream.batches
    shape = exposure.rows[0] * inverse_information(features, theta, weights, offset)
    return widest_prior(
        MarBLR(theta, shape, alpha, delta2),
        _SCALES,
        lambda model: exposure.bound(model, form)[0] / exposure.rows[0],
        budget,
        _mean_loss(stream, theta, locked_loss),
    )


def widest_prior(
    unit: MarBLR, scales: Floats, bound: Callable[[MarBLR], float], budget: float, loss: float
) -> MarBLR:
    """`unit`, widened by the last of the rising `scales` with `bound` below `budget` × `loss`."""
    budget = number_within("the regret budget", budget, 0)

    def scaled(scale: float) -> MarBLR:
        if unit.is_static:
            return BLR(unit.theta_init, scale * unit.sigma_init)
        return MarBLR(unit.theta_init, scale * unit.sigma_init, unit.alpha, unit.delta2)

    fitting = bisect_left(scales, budget * loss, key=lambda scale: bound(scaled(scale)))
    if fitting == 0:
        needed = 1.01 * bound(scaled(scales[0])) / loss  # so that rounding cannot fall short
        advice = "" if unit.is_static else ", or lower alpha or delta2"
        raise ValueError(
            f"no prior fits a regret budget of {budget:g}: even the narrowest needs "
            f"{needed:.3g} of the locked model's loss. Raise the budget{advice}"
        )
    return scaled(scales[fitting - 1])


def inverse_information(
    features: Floats, theta: Floats, weights: Floats | float = 1.0, offset: Floats | float = 0.0
) -> Floats:
    """The inverse Fisher information of these rows at `theta`, which gives a prior its shape."""
    risk = expit(offset + features @ theta)
    information = (features.T * (weights * risk * (1 - risk))) @ features
    norms = np.sqrt(np.diag(information))
    if not norms.all() or np.linalg.cond(information / np.outer(norms, norms)) > 1e12:
        raise ValueError(
            "a regret budget cannot shape the prior, because a feature is constant "
            "or a combination of the others"
        )
    inverse = np.linalg.inv(information)
    symmetric: Floats = (inverse + inverse.T) / 2
    return symmetric


def _locked_coefficients(theta_init: ArrayLike | None, d: int) -> Floats:
    if theta_init is None:
        if d < 2:
            raise ValueError("give theta_init: the default is for features [1, logit(score), ...]")
        return np.array([0.0, 1.0] + [0.0] * (d - 2))
    theta = finite_array("theta_init", theta_init, ndim=1)
    if len(theta) != d:
        raise ValueError(f"theta_init has {len(theta)} coefficients, but the stream has {d}")
    return theta


def _mean_loss(stream: Stream, theta: Floats, choice: str | float) -> float:
    features, outcomes, weights, offset, _ = stream.batches
    logits = offset + features @ theta
    if choice == "observed":
        return float(np.average(-log_likelihood(outcomes, logits), weights=weights))
    if choice == "expected":
        return float(np.average(entr(expit(logits)) + entr(expit(-logits)), weights=weights))
    return number_within("locked_loss, unless 'observed' or 'expected',", choice, 1e-12)
