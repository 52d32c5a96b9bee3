"""Seven simple ways to recalibrate a score, against which the reviser is measured.

Each predicts a batch (one value of `time`) before it sees that batch's outcomes, from the logit of
the score alone. Five refit an intercept and a slope, with ridge SDs of 1 and 0.5 about 0 and 1.

all history                 refits on every earlier batch
short, middle, long window  refit on the last 1, 2 and 4 batches in a stream of under 40;
                            1, 7 and 30 in one of under 1,000; otherwise 30, 100 and 365
exponential                 refits with weights whose half-life is the middle window
online Platt                takes online Newton steps (Gupta and Ramdas 2023)
river                       is river's logistic regression, with its default settings
"""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import expit

from marblr.files.design import score_logits
from marblr.validation.fitting import fit_logistic

RIDGE_PRECISION = np.array([1, 0.5]) ** -2
# After this many half-lives a row's weight is below 1e-12, and the row is dropped.
HALF_LIVES = 40


def refit(logits, outcomes, edges, window=np.inf, half_life=np.inf):
    features = np.column_stack([np.ones(len(logits)), logits])
    batch = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    reach = min(window, HALF_LIVES * half_life)
    risks = expit(logits)
    for t in range(1, len(edges) - 1):
        past, now = slice(edges[max(0, t - reach)], edges[t]), slice(edges[t], edges[t + 1])
        weights = 0.5 ** ((t - 1 - batch[past]) / half_life)
        events = weights * outcomes[past]
        fit = fit_logistic(features[past], events, logits[past], weights, RIDGE_PRECISION)
        risks[now] = expit(logits[now] + features[now] @ fit.theta)
    return risks


def online_platt(logits, outcomes, edges, gamma=0.1, rho=100.0):
    """One step a row, in order, once the batch is predicted. The steps are not projected."""
    features = np.column_stack([np.ones(len(logits)), logits])
    theta, inverse = np.array([0.0, 1.0]), np.eye(2) / rho
    risks = np.empty(len(logits))
    for start, stop in pairwise(edges):
        risks[start:stop] = expit(features[start:stop] @ theta)
        for z, outcome in zip(features[start:stop], outcomes[start:stop], strict=True):
            gradient = (expit(z @ theta) - outcome) * z
            direction = inverse @ gradient
            scale = 1 + gradient @ direction
            inverse -= np.outer(direction, direction) / scale
            theta -= direction / (scale * gamma)
    return risks


def river_logistic(logits, outcomes, edges):
    from river.linear_model import LogisticRegression

    model, risks = LogisticRegression(), []
    rows = [{"logit": logit} for logit in logits.tolist()]
    for start, stop in pairwise(edges):
        risks += [model.predict_proba_one(row)[True] for row in rows[start:stop]]
        for row, outcome in zip(rows[start:stop], outcomes[start:stop], strict=True):
            model.learn_one(row, bool(outcome))
    return np.array(risks)


def rival_risks(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Each rival's risks in the table's row order. Times must sort: numbers, dates or ISO text."""
    batch, times = pd.factorize(table["time"], sort=True)
    order = np.argsort(batch, kind="stable")
    logits = score_logits(table["score"].to_numpy(float))[order]
    edges = np.r_[0, np.bincount(batch).cumsum()]
    stream = logits, table["outcome"].to_numpy(float)[order], edges
    n = len(times)
    short, middle, long = (1, 2, 4) if n < 40 else (1, 7, 30) if n < 1000 else (30, 100, 365)
    risks = {
        "all history": refit(*stream),
        "short window": refit(*stream, window=short),
        "middle window": refit(*stream, window=middle),
        "long window": refit(*stream, window=long),
        "exponential": refit(*stream, half_life=middle),
        "online Platt": online_platt(*stream),
        "river": river_logistic(*stream),
    }
    return {name: values[np.argsort(order)] for name, values in risks.items()}
