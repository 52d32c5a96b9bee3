"""A Gaussian belief, a batch of rows, and the integrals of one against the other."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit, ndtr, softmax

from marblr.support.arrays import Floats

_STEPS = np.linspace(-30, 30, 121)
_NORMAL, _LOGISTIC = softmax(-(_STEPS**2) / 2), softmax(log_expit(_STEPS) + log_expit(-_STEPS))
_PIECES_PER_ROOT = 8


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
    n: Floats
    offset: Floats

    @classmethod
    def of(cls, z: ArrayLike, y: ArrayLike, n: ArrayLike, offset: ArrayLike) -> "Batch":
        """Checked, with a weight and an offset for each row."""
        z, y = np.asarray(z, np.float64), np.asarray(y, np.float64)
        if z.ndim != 2 or y.shape != z.shape[:1] or (y * (1 - y) != 0).any():
            raise ValueError("give features as (row, coef), and an outcome of 0 or 1 for each row")
        weights, known = (np.full(len(y), each, np.float64) for each in (n, offset))
        if not np.isfinite(z.sum() + weights.sum() + known.sum()) or (weights < 0).any():
            raise ValueError("features, weights and offsets must be finite, and no weight negative")
        return cls(z, y, weights, known)

    def logits(self, theta: Floats) -> Floats:
        return self.offset + self.z @ theta

    def in_turn(self) -> Iterator[tuple[Floats, float, float, float]]:
        """(z, y, n, offset) for each row. A weight above 1 is dealt out in pieces across the
        batch, or a count's events would all come before its other trials. A large one's pieces
        grow as the root of what has been dealt, so that none moves the posterior by an SD."""
        most = _PIECES_PER_ROOT * np.sqrt(self.n)
        pieces = np.ceil(np.minimum(self.n, most)).astype(np.int64)
        rows = np.repeat(np.arange(len(pieces)), pieces)
        piece = np.arange(len(rows)) - (np.cumsum(pieces) - pieces)[rows]
        power = np.where(self.n > most, 2, 1)[rows]
        start, end = (((piece + k) / pieces[rows]) ** power for k in (0, 1))
        order = np.argsort(start + end, kind="stable")
        rows, shares = rows[order], (end - start)[order]
        numbers = self.y[rows], self.n[rows] * shares, self.offset[rows]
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
