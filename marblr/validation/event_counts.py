"""Whether each batch's number of events is as the model predicted from the batches before it.

Under the model, a count's rank among draws from its forecast is uniform, and independent of the
earlier ranks (Dawid 1984). As normal scores, the ranks are tested for bias, spread and runs.
"""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtr, ndtr, ndtri

from marblr.inference.logistic.averaging import average_filters
from marblr.inference.logistic.filtering import run_filter
from marblr.models.average import Model, ModelAverage, members_of
from marblr.models.logistic import DynamicLogistic, draw_outcomes
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Rng, choose_rows

_DRAWS = 199
# What each test finds when its statistic is too low, and too high.
FAULTS = {
    "bias": ("there are fewer events than it predicts", "there are more events than it predicts"),
    "spread": (
        "the batches' counts of events vary less than it predicts",
        "the batches' counts of events vary more than it predicts",
    ),
    "runs": (
        "it overreacts, so that one batch's surprise is reversed in the next",
        "it lags, so that one batch's surprise is repeated in the next",
    ),
}


def predict_counts(model: Model, stream: Stream, rng: Rng) -> pd.DataFrame:
    """By batch: the `events`, their `expected` number with a 95% interval from `low` to `high`, and
    the normal `score` of their rank. Each filtered posterior is taken as Gaussian."""
    members, batches = members_of(model), np.arange(stream.n_batches)
    results = [run_filter(member, stream, progress=False) for member in members]
    beliefs = [_before_each_batch(*pair) for pair in zip(members, results, strict=True)]
    chances = np.ones((1, len(batches)))
    if isinstance(model, ModelAverage):
        after = average_filters(model, stream, results)["model_prob"].values
        chances = np.vstack([model.weights, after[:-1]]).T
    counts = np.empty((_DRAWS, len(batches)))
    for draw in counts:
        phi = np.array([_forecast(*pair, rng) for pair in zip(members, beliefs, strict=True)])
        outcomes = draw_outcomes(stream, phi[choose_rows(chances, rng), batches], rng)
        draw[:] = np.bincount(stream.batch_index, outcomes)
    events = np.bincount(stream.batch_index, stream.outcomes)
    below, ties = (counts < events).sum(axis=0), (counts == events).sum(axis=0)
    rank = (below + rng.random(len(batches)) * (1 + ties)) / (_DRAWS + 1)
    low, high = np.quantile(counts, [0.025, 0.975], axis=0)
    table = {"events": events, "expected": counts.mean(axis=0), "low": low, "high": high}
    return pd.DataFrame(table | {"score": ndtri(rank)}, pd.Index(stream.labels, name="batch"))


def check_scores(scores: Floats) -> pd.DataFrame:
    """For each of `FAULTS`, a statistic that is 0 on average under the model, and its p-value."""
    n = len(scores)
    # The sum of the lagged products, over its SD given the earlier scores.
    runs = scores[1:] @ scores[:-1] / np.sqrt(scores[:-1] @ scores[:-1] + 1e-300)
    below = (
        ndtr(scores.sum() / np.sqrt(n)),
        chdtr(n, scores @ scores),
        ndtr(runs),
    )
    sizes = scores.mean(), scores @ scores / n - 1, runs / np.sqrt(max(n - 1, 1))
    p_values = 2 * np.minimum(below, 1 - np.array(below))
    return pd.DataFrame({"statistic": sizes, "p_value": p_values}, pd.Index(FAULTS, name="test"))


def _before_each_batch(model: DynamicLogistic, result: xr.Dataset) -> tuple[Floats, Floats]:
    """The mean of θ, and a root of its covariance."""
    mean = np.concatenate([[model.theta_init], result["theta_mean"].values[:-1]])
    cov = np.concatenate([[model.sigma_init], result["theta_cov"].values[:-1]])
    return mean, np.linalg.cholesky(cov)


def _forecast(model: DynamicLogistic, belief: tuple[Floats, Floats], rng: Rng) -> Floats:
    mean, root = belief
    phi: Floats = mean + np.einsum("tij,tj->ti", root, rng.standard_normal(mean.shape))
    if model.shifts:
        phi[1:] += model.shifts.draw((len(phi) - 1,), rng)
    return phi + model.passing.draw((len(phi),), rng) if model.passing else phi
