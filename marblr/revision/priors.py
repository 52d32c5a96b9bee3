"""Priors that start at the locked model, and whose widths follow the kinds of the features.

Features are [1, x, ...] with x the score's logit, and the locked model is θ = (0, 1, 0, ...). These
terms are independent, with variances of a *scale* times:

    1      for the level: the revised logit where x = c, a typical score
    1/4    for the slope on x − c
    1      for another score, on its logit minus x
    1/4    for a numeric covariate, per SD
    1      for a category's level, and 1/4 for its own slope on x − c

What a covariate does changes far less than the level does. So in a shift or a passing effect, a
category's terms have only a quarter of those variances, and a numeric covariate's a sixteenth.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, logit

from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Floats

if TYPE_CHECKING:
    from marblr.files.design import Kind

_VARIANCE = {"intercept": 1, "score": 1, "number": 0.25, "level": 1, "slope": 0.25}
_CHANGE = {"intercept": 1, "score": 1, "number": 1 / 16, "level": 0.25, "slope": 0.25}


def typical_score(features: Floats, weights: Floats) -> float:
    """c."""
    mean = np.average(expit(features[:, 1]), weights=weights + 1e-300)
    return float(logit(mean.clip(0.02, 0.98)))


def prior_root(kinds: Sequence["Kind"], centre: float) -> Floats:
    """R with RR' the covariance at a scale of 1, for standardised covariates. Column j is the j-th
    term above."""
    root, variance = np.eye(len(kinds)), [_VARIANCE[kind] for kind in kinds]
    root[0, 1], variance[1] = -centre, _VARIANCE["slope"]
    for j, kind in enumerate(kinds[2:], start=2):
        if kind == "score":
            root[1, j] = -1
        elif kind == "slope":
            root[j - 1, j] = -centre
    scaled: Floats = root * np.sqrt(variance)
    return scaled


def change_shares(kinds: Sequence["Kind"]) -> Floats:
    """How much of each term's variance a change has."""
    return np.array([_CHANGE[kind] for kind in kinds], np.float64)


def unscaling(kinds: Sequence["Kind"], mean: Floats, variance: Floats) -> Floats:
    """The matrix that takes coefficients per SD to the features' own units."""
    matrix = np.eye(len(kinds))
    for j in np.flatnonzero(np.array(kinds) == "number"):
        sd = np.sqrt(variance[j]) if variance[j] > (1e-14 * mean[j]) ** 2 else abs(mean[j]) or 1
        matrix[0, j], matrix[j, j] = -mean[j] / sd, 1 / sd
    return matrix


def favoured_prior(stream: Stream, *, progress: bool = True) -> MarBLR:
    """The BLR or MarBLR of this shape that has the most evidence, in the stream's own features.

    It is chosen with hindsight, so it is for checking with `compare`, not for scoring risks.
    """
    from marblr.validation.evidence import best_supported

    check_layout(features := stream.features)
    kinds, weights = kinds_of(stream), stream.trials * stream.weights
    mean = np.average(features, axis=0, weights=weights + 1e-300)
    variance = np.average((features - mean) ** 2, axis=0, weights=weights + 1e-300)
    root = unscaling(kinds, mean, variance) @ prior_root(kinds, typical_score(features, weights))
    return best_supported(np.eye(stream.d)[1], root @ root.T, stream, progress)


def kinds_of(stream: Stream) -> Sequence["Kind"]:
    return getattr(stream, "kinds", None) or usual_kinds(stream.d)


def usual_kinds(d: int) -> tuple["Kind", ...]:
    """An intercept, a score and numeric covariates."""
    number: Kind = "number"
    return ("intercept", "score", *[number] * (d - 2))


def check_kinds(kinds: Sequence["Kind"]) -> Sequence["Kind"]:
    orphans = any(kind == "slope" and before != "level" for before, kind in pairwise(kinds))
    if tuple(kinds[:2]) != usual_kinds(2) or not set(kinds) <= set(_VARIANCE) or orphans:
        raise ValueError(f"kinds must be those of a stream from read_stream, but is {kinds!r}")
    return kinds


def check_layout(features: Floats) -> None:
    if features.shape[1] < 2 or (features[:, 0] != 1).any():
        raise ValueError(
            "with no model, features must be [1, logit(score), covariates...], "
            "with a first column of ones"
        )
