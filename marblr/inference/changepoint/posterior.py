"""One segment's parameters: their normal-inverse-gamma fit, and its ELBO.

    ELBO = Σ_i [(T_i − 1)/β − C_i (1 + β)^(−d/2−1) + 1] − KL(fit ‖ prior)

T and C are as in `variational`. The constants make it the log evidence's bound as β → 0.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from marblr.models.segments import Design
from marblr.support.arrays import Floats


class NormalInverseGamma(NamedTuple):
    """w | s ~ N(mean, s × cov), and s ~ InvGamma(a, b)."""

    mean: Floats
    cov: Floats
    a: float
    b: float


class Segment(NamedTuple):
    """A segment's points: regressors (point, site, coefficient) and values (point, site).

    The values are less the known offset. Both are zero where `observed` is zero, and each point
    has an observed site.
    """

    design: Design
    x: Floats
    y: Floats
    observed: Floats

    @classmethod
    def of(
        cls, design: Design, scored: Floats, recent: Floats, times: Floats | None = None
    ) -> "Segment":
        """From the segment's own rows of what `lagged_values` returns."""
        observed = 1.0 - np.isnan(scored)
        ages = np.arange(len(scored)) if times is None else times - times[0]
        x = design.matrix(recent, ages) * observed[:, :, None]
        used = observed.any(axis=1)
        return cls(
            design, x[used], np.nan_to_num(scored - design.offset(recent))[used], observed[used]
        )

    def points(self, first: int, stop: int) -> "Segment":
        return Segment(self.design, *(part[first:stop] for part in self[1:]))

    @property
    def sites(self) -> Floats:
        """How many sites each point has."""
        return self.observed.sum(axis=1)

    def conjugate(self, weights: Floats) -> NormalInverseGamma:
        """The standard posterior, with each point's likelihood raised to its weight."""
        design = self.design
        prior_precision = 1 / design.prior_variance
        x, y = self.x * np.sqrt(weights)[:, None, None], self.y * np.sqrt(weights)[:, None]
        x, y = x.reshape(-1, len(prior_precision)), y.ravel()
        cov = np.linalg.inv(np.diag(prior_precision) + x.T @ x)
        mean = cov @ (prior_precision * design.prior_mean + x.T @ y)
        squares = np.sum((y - x @ mean) ** 2) + prior_precision @ (mean - design.prior_mean) ** 2
        a = design.a0 + float(weights @ self.sites) / 2
        return NormalInverseGamma(mean, cov, a, design.b0 + float(squares) / 2)


def elbo(fit: NormalInverseGamma, segment: Segment, beta: float) -> float:
    """The lower bound that `fit` gives on the log normaliser of the segment's β-posterior."""
    (mean, cov, a, b), design, x = fit, segment.design, segment.x
    k = segment.sites * beta / 2
    error = segment.y - x @ mean
    spread = np.eye(x.shape[1]) + beta * x @ cov @ x.transpose(0, 2, 1)
    square = (error * np.linalg.solve(spread, error[..., None])[..., 0]).sum(axis=1)
    log_c = gammaln(a + k) - gammaln(a) - k * np.log(2 * np.pi * b)
    log_t = log_c - np.linalg.slogdet(spread)[1] / 2 - (a + k) * np.log1p(beta * square / (2 * b))
    gain = np.expm1(log_t) / beta - np.exp(log_c) * (1 + beta) ** (-segment.sites / 2 - 1) + 1

    a0, b0, variance = design.a0, design.b0, design.prior_variance
    distance = (np.diag(cov) + a / b * (mean - design.prior_mean) ** 2) / variance
    normal = (np.sum(distance - 1 + np.log(variance)) - np.linalg.slogdet(cov)[1]) / 2
    gamma = (
        (a - a0) * digamma(a) - gammaln(a) + gammaln(a0) + a0 * np.log(b / b0) + a * (b0 / b - 1)
    )
    return float(gain.sum() - normal - gamma)
