"""A Gaussian belief, a batch of rows, and the integrals of one against the other."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, ndtr, softmax

from marblr.support.arrays import Floats

_STEPS = np.linspace(-30, 30, 121)
_NORMAL, _LOGISTIC = softmax(-(_STEPS**2) / 2), softmax(log_expit(_STEPS) + log_expit(-_STEPS))
_MOST_PIECES = 1000


class Gaussian(NamedTuple):
    mean: Floats
    cov: Floats

    def logits(self, z: Floats, offset: Floats | float) -> tuple[Floats, Floats]:
        """The mean and SD of each row's logit."""
        return offset + z @ self.mean, np.sqrt((z @ self.cov * z).sum(axis=1).clip(0))

    def risk(self, z: Floats, offset: Floats | float) -> Floats:
        """E sigmoid(z'θ) = Pr(L < z'θ) for logistic L, by a sum over the narrower of the two."""
        centre, sd = (each[:, None] for each in self.logits(z, offset))
        risk = expit(centre + sd * _STEPS[44:77]) @ _NORMAL[44:77]  # to 8 SDs
        if (wide := sd[:, 0] > 1).any():
            risk[wide] = ndtr((centre[wide] - _STEPS) / sd[wide]) @ _LOGISTIC
        return np.asarray(risk)

    def divergence_from(self, prior: "Gaussian") -> float:
        """KL(self ‖ prior)"""
        gap, ratio = self.mean - prior.mean, np.linalg.solve(prior.cov, self.cov)
        spread = np.trace(ratio) - len(gap) - np.linalg.slogdet(ratio)[1]
        return float(spread + gap @ np.linalg.solve(prior.cov, gap)) / 2


class Batch(NamedTuple):
    """Features z and outcomes y, with weights n. In the papers every n is 1, and every offset 0."""

    z: Floats
    y: Floats
    n: Floats | float
    offset: Floats | float

    def logits(self, theta: Floats) -> Floats:
        return self.offset + self.z @ theta

    def in_turn(self) -> Iterator[tuple[Floats, float, float, float]]:
        """(z, y, n, offset) for each row. A weight above 1 is dealt out in pieces across the
        batch, or a count's events would all come before its other trials."""
        n, offset = (each + np.zeros(len(self.y)) for each in (self.n, self.offset))
        pieces = np.ceil(n).clip(max=_MOST_PIECES).astype(np.int64)
        rows = np.repeat(np.arange(len(n)), pieces)
        piece = np.arange(len(rows)) - (np.cumsum(pieces) - pieces)[rows]
        rows = rows[np.argsort((piece + 0.5) / pieces[rows], kind="stable")]
        numbers = self.y[rows], n[rows] / pieces[rows], offset[rows]
        return zip(self.z[rows], *(each.tolist() for each in numbers), strict=True)


def match_moments(weights: Floats, parts: Sequence[Gaussian]) -> Gaussian:
    """The Gaussian with the mean and covariance of a mixture."""
    means, covs = (np.array(each) for each in zip(*parts, strict=True))
    mean = weights @ means
    gaps = means - mean
    return Gaussian(mean, np.tensordot(weights, covs, 1) + (gaps.T * weights) @ gaps)


def normal_rule(sd: float) -> tuple[Floats, Floats]:
    """Standard normal nodes and weights, close enough to resolve a sigmoid of `sd` times them."""
    return _trapezoid(min(1 + int(sd), 100))


@cache
def _trapezoid(fineness: int) -> tuple[Floats, Floats]:
    nodes = np.linspace(-9, 9, 28 * fineness + 1)
    return nodes, softmax(-(nodes**2) / 2)
