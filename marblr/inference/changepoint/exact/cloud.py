"""The exact β-posterior of one segment, (1) on the poster, held as weighted parameter values.

    π(w, s) ∝ prior(w, s) × exp Σ_i [(f_i^β − 1)/β − (2πs)^(−dβ/2) (1 + β)^(−d/2−1) + 1]
    f_i = N(y_i | X_i w, sI)

Nothing assumes that it is normal-inverse-gamma or has one mode. `Cloud.score` integrates (6).
"""

import math
from typing import NamedTuple

import numpy as np

from marblr.inference.changepoint.posterior import Segment
from marblr.inference.changepoint.recursion.special import box_cox
from marblr.support.arrays import Floats, Rng
from marblr.support.compiled import kernel
from marblr.support.fastmath import exp, log
from marblr.support.progress import short_calls

_INTEGRAL_NODES, _INTEGRAL_DRAWS = 61, 1500


class Cloud(NamedTuple):
    """Coefficients (coefficient, node) and variances (node,), with weights that sum to one."""

    coefs: Floats
    variance: Floats
    weight: Floats
    log_normaliser: float

    @classmethod
    def of(cls, coefs: Floats, variance: Floats, log_weight: Floats) -> "Cloud":
        top = log_weight.max()
        weight = np.exp(log_weight - top)
        return cls(coefs, variance, weight / weight.sum(), float(top + np.log(weight.sum())))

    @property
    def mean(self) -> Floats:
        return self.coefs @ self.weight

    @property
    def effective_size(self) -> float:
        return float(1 / (self.weight @ self.weight))

    def score(self, x: Floats, y: Floats, beta: float, rng: Rng) -> float:
        """The run-length score of y (site,) with regressors x (site, coefficient).

        ∫ f^(1+β) is by quadrature for one site, and by Monte Carlo for more.
        """
        location, variance, weight = self._predictive(x)
        log_f = float(_log_mixture(y[None], location, variance, weight)[0])
        if beta == 0:
            return log_f
        heavy = weight > 1e-12
        location, variance, weight = location[:, heavy].copy(), variance[heavy], weight[heavy]
        if len(y) == 1:
            peak = np.argmax(weight / np.sqrt(variance))
            u, step = np.linspace(-9, 9, _INTEGRAL_NODES, retstep=True)
            width = np.sqrt(variance[peak])
            grid = location[0, peak] + width * np.sinh(u)
            log_density = _log_mixture(grid[:, None], location, variance, weight)
            integral = np.exp((1 + beta) * log_density) @ np.cosh(u) * width * step
        else:
            drawn = rng.choice(len(weight), _INTEGRAL_DRAWS, p=weight)
            draws = rng.normal(location[:, drawn], np.sqrt(variance[drawn])).T.copy()
            integral = np.exp(beta * _log_mixture(draws, location, variance, weight)).mean()
        return float(np.expm1(beta * log_f) / beta - integral / (1 + beta) + 1)

    def density(self, x: Floats, points: Floats) -> Floats:
        """The predictive's, at (point, site)."""
        return np.exp(_log_mixture(points, *self._predictive(x)))

    def _predictive(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """The predictive's normal components. Neighbours that predict alike become one."""
        location = x @ self.coefs
        moved = (np.diff(location) ** 2).sum(axis=0) > 1e-20 * self.variance[1:]
        first = np.flatnonzero(np.r_[True, moved | (np.diff(self.variance) != 0)])
        weight = np.add.reduceat(self.weight, first)
        return np.ascontiguousarray(location[:, first]), self.variance[first], weight


def log_gain(segment: Segment, beta: float, coefs: Floats, variance: Floats) -> Floats:
    """The sum in the exponent of π, at each node."""
    total = np.zeros(len(variance))
    # Each point costs each node a pass over its regressors, and two exponentials.
    for some in short_calls(len(segment.y), (coefs.size + 20 * len(total)) * segment.y.shape[1]):
        part = segment.points(some.start, some.stop)
        _add_gain(part.x, part.y, part.sites, beta, np.ascontiguousarray(coefs), variance, total)
    return total


@kernel
def _add_gain(
    x: Floats, y: Floats, sites: Floats, beta: float, coefs: Floats, variance: Floats, out: Floats
) -> None:
    nodes = len(variance)
    log_spread, error, square = np.empty(nodes), np.empty(nodes), np.empty(nodes)
    for n in range(nodes):
        log_spread[n] = log(2 * math.pi * variance[n])
    for point in range(len(y)):
        for j in range(y.shape[1]):
            for n in range(nodes):
                error[n] = y[point, j]
            for c in range(len(coefs)):
                for n in range(nodes):
                    error[n] -= x[point, j, c] * coefs[c, n]
            for n in range(nodes):
                square[n] = error[n] ** 2 + (square[n] if j else 0.0)
        half = sites[point] / 2
        log_factor = -(half + 1) * math.log1p(beta)
        for n in range(nodes):
            log_f = -half * log_spread[n] - square[n] / (2 * variance[n])
            out[n] += box_cox(log_f, beta) - exp(log_factor - beta * half * log_spread[n]) + 1


@kernel
def _log_mixture(points: Floats, location: Floats, variance: Floats, weight: Floats) -> Floats:
    """The log density at `points` (point, site) of a mixture of spherical normals."""
    nodes = len(weight)
    height, term, out = np.empty(nodes), np.empty(nodes), np.empty(len(points))
    for n in range(nodes):
        height[n] = log(weight[n]) - len(location) / 2 * log(2 * math.pi * variance[n])
    for point in range(len(points)):
        for j in range(len(location)):
            for n in range(nodes):
                error = points[point, j] - location[j, n]
                term[n] = (term[n] if j else height[n]) - error * error / (2 * variance[n])
        top, total = -math.inf, 0.0
        for n in range(nodes):
            top = max(top, term[n])
        for n in range(nodes):
            total += exp(term[n] - top)
        out[point] = top + math.log(total)
    return out
