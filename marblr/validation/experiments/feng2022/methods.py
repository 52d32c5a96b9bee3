"""The methods that the experiments run, under the names that their results carry."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from marblr.inference.logistic.mixture.online import OnlineFilter
from marblr.inference.logistic.protocol import Learner
from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.validation.experiments.feng2022.baselines import Adam, CumulativeFit, Hindsight, Locked
from marblr.validation.experiments.feng2022.start import Start
from marblr.validation.fitting import maximum_likelihood
from marblr.validation.regret.regrets import type_i_regret, type_ii_regret

METHODS = {
    "locked": "the original model after one recalibration or revision",
    "refitted-locked": "the continually refitted model, with a locked recalibration",
    "adam": "one step of Adam a batch",
    "cumulative-lr": "unpenalised logistic regression on all rows so far",
    "blr": "BLR by the filter as printed",
    "marblr": "MarBLR by the filter as printed",
    "blr-mixture": "BLR by marblr's default filter",
    "marblr-mixture": "MarBLR by marblr's default filter",
    "blr-exact": "BLR by exact inference",
    "marblr-exact": "MarBLR by exact inference",
    "oracle-static": "the best single fit to the stream, in hindsight",
    "oracle-dynamic": "the best fit to each segment of the stream, in hindsight: equation (10)",
    "oracle-population": "the best fit to the true risks of the test rows in force",
}


def published_methods(
    start: Start, priors: dict[str, MarBLR], refit_every: int = 1
) -> dict[str, Learner]:
    """The online methods that the authors ran."""
    return {
        "locked": Locked(start.theta),
        "adam": Adam(start.theta),
        "cumulative-lr": CumulativeFit(start.theta, start.features, start.outcomes, refit_every),
        **{name: OnlineFilter(prior, "paper") for name, prior in priors.items()},
    }


def default_filters(priors: dict[str, MarBLR]) -> dict[str, Learner]:
    return {f"{name}-mixture": OnlineFilter(prior) for name, prior in priors.items()}


def oracles(stream: Stream, shifts: Sequence[int]) -> dict[str, Learner]:
    """The fits in hindsight, to the whole stream and between `shifts`, where they exist."""
    features, outcomes, _, _, bounds = stream.batches
    found: dict[str, Learner] = {}
    segmentations = {"oracle-static": ()} | ({"oracle-dynamic": shifts} if shifts else {})
    for name, inner in segmentations.items():
        edges = np.array([0, *inner, stream.n_batches])
        fits = [
            maximum_likelihood(features[a:b], outcomes[a:b]) for a, b in pairwise(bounds[edges])
        ]
        if all(fit is not None for fit in fits):
            found[name] = Hindsight(np.repeat(np.array(fits), np.diff(edges), axis=0))
    return found


def regret_scores(
    prior: MarBLR, stream: Stream, log_evidence: Sequence[float], shifts: Sequence[int]
) -> dict[str, float]:
    """Both regrets with their bounds, in nats. Type II is left out if it has no oracle."""
    first = type_i_regret(prior, stream, log_evidence)
    scores = {"type-i-regret": first.regret[-1], "type-i-bound": first.bound[-1]}
    second = type_ii_regret(prior, stream, log_evidence, shifts)
    if second.regret is not None and second.bound is not None:
        scores |= {"type-ii-regret": second.regret, "type-ii-bound": second.bound}
    return scores
