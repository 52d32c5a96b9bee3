"""The bootstrap particle filter. Each particle moves by the model's own transition, and is weighted
by its likelihood, β included:

    θ_t = θ_{t−1} + u_t,    w ← w p(y | z'(θ_t + e_t))

Rows are taken in turn, and the particles are resampled whenever their effective number has halved.
Coefficients that seldom move would then dwindle to a few values, so each copy is jittered in a way
that keeps the mean m and the covariance Σ (Liu and West 2001):

    θ ← a θ + (1 − a) m + √(1 − a²) N(0, Σ)

Gordon, Salmond and Smith (1993), IEE Proceedings F 140, 107–113.
"""

import numpy as np
from scipy.special import expit

from marblr.inference.logistic.published.gaussian import Batch
from marblr.inference.logistic.published.one_gaussian import single_model
from marblr.models.likelihood import log_likelihood
from marblr.models.logistic import DynamicLogistic
from marblr.support.arrays import Floats, Seed, count_at_least, number_within


class ParticleFilter:
    """With the default jitter or none, it is exact in the limit of many particles.

    Args:
        shrinkage: a. At 1 there is no jitter. By default 1 − a² is the square of Silverman's
            bandwidth, which falls to 0 with more particles.
    """

    compiled = False

    def __init__(
        self,
        model: DynamicLogistic,
        particles: int = 2048,
        shrinkage: float | None = None,
        seed: Seed = 0,
    ) -> None:
        self.model, self.rng = single_model(model), np.random.default_rng(seed)
        count = count_at_least("particles", particles, 2)
        if shrinkage is None:
            shrinkage = np.sqrt(1 - (4 / count / (model.d + 2)) ** (2 / (model.d + 4)))
        self.shrinkage = number_within("shrinkage", shrinkage, 0, 1)
        self.theta = model.theta_init + self.rng.normal(size=(count, model.d)) @ model.scale.T
        self.weights, self.shifted = np.full(count, 1 / count), np.zeros(count, bool)
        self.mean, self.cov = model.theta_init, model.sigma_init
        self.effect = model.passing.draw((count,), self.rng)

    def predict(self, features: Floats, offset: Floats | float = 0.0) -> Floats:
        phi, offsets = self.theta + self.effect, offset + np.zeros(len(features))
        rows = zip(features, offsets, strict=True)
        return np.array([expit(known + phi @ z) @ self.weights for z, known in rows])

    def update(
        self,
        features: Floats,
        outcomes: Floats,
        weights: Floats | float = 1.0,
        offset: Floats | float = 0.0,
    ) -> float:
        model, count, log_evidence = self.model, len(self.weights), 0.0
        for z, y, n, known in Batch.of(features, outcomes, weights, offset).in_turn():
            if count * self.weights @ self.weights > 2:
                self._resample()
            fit = n * log_likelihood(y, known + self.theta @ z + self.effect @ z, model.beta)
            with np.errstate(divide="ignore"):
                fit += np.log(self.weights)
            tilted = np.exp(fit - fit.max())
            self.weights = tilted / tilted.sum()
            log_evidence += fit.max() + np.log(tilted.sum())
        self.mean, self.cov = self._moments()
        self.shift_prob = float(self.weights @ self.shifted)
        if model.passing:
            self.passing_prob = float(self.weights @ self.effect.any(axis=1))

        # On to the next batch, so that `predict` can use the particles as they are.
        kinds = model.shifts.draw_kinds(count, self.rng)
        self.theta += model.shifts.apply(kinds, self.rng.normal(size=self.theta.shape))
        self.shifted, self.effect = kinds > 0, model.passing.draw((count,), self.rng)
        return float(log_evidence)

    def _moments(self) -> tuple[Floats, Floats]:
        gaps = self.theta - (mean := self.weights @ self.theta)
        return mean, (gaps.T * self.weights) @ gaps

    def _resample(self) -> None:
        (mean, cov), count, a = self._moments(), len(self.weights), self.shrinkage
        places = (np.arange(count) + self.rng.random()) / count
        kept = np.searchsorted(np.cumsum(self.weights)[:-1], places)
        noise = self.rng.multivariate_normal(0 * mean, cov, count, method="eigh")
        self.theta = a * self.theta[kept] + (1 - a) * mean + np.sqrt(1 - a**2) * noise
        self.effect, self.shifted = self.effect[kept], self.shifted[kept]
        self.weights = np.full(count, 1 / count)
