"""The filter of Feng et al. (2022), equations (1) to (6) of Appendix A, with its misprints mended.

The belief is one Gaussian for each value of the last shift indicator W. `method="paper"` is the
same filter, compiled. docs/paper-differences.md lists the misprints.
"""

import numpy as np
from scipy.special import expit, log_expit, logsumexp, softmax

from marblr.inference.logistic.published.gaussian import Batch, Gaussian, match_moments
from marblr.models.logistic import DynamicLogistic, as_marblr
from marblr.support.arrays import Floats


def branch(belief: Gaussian, w: int, delta2: float) -> Gaussian:
    """(1)  θ_t | W_t = w  ~  N(m, (1 + δ²w) Σ)"""
    return Gaussian(belief.mean, (1 + delta2 * w) * belief.cov)


def newton_step(prior: Gaussian, batch: Batch) -> Gaussian:
    """(2)  m' = m + Σ' ∇ℓ(m),    Σ' = −∇²ℓ(m)⁻¹,    ℓ(θ) = log p(y | z, θ) + log N(θ; m, Σ)"""
    cov = np.linalg.inv(_curvature(prior, batch, prior.mean))
    residuals = batch.n * (batch.y - expit(batch.logits(prior.mean)))
    return Gaussian(prior.mean + cov @ batch.z.T @ residuals, cov)


def log_weight(log_integral: float, chance: float, log_before: float) -> float:
    """(3)  q(w, w_{t−1})  ∝  ∫ exp ℓ(θ) dθ × Pr(W_t = w) × Pr(W_{t−1} = w_{t−1} | earlier data)"""
    return float(log_integral + np.log(chance) + log_before)


def laplace(prior: Gaussian, batch: Batch, theta: Floats) -> float:
    """(4)  ∫ exp ℓ(θ) dθ  ≈  (2π)^(d/2) |−∇²ℓ(m')|^(−½) p(y | z, m') N(m'; m, Σ), as a log"""
    gap = theta - prior.mean
    fit = (batch.n * log_expit((2 * batch.y - 1) * batch.logits(theta))).sum()
    height = fit - gap @ np.linalg.solve(prior.cov, gap) / 2
    return float(height - np.linalg.slogdet(prior.cov @ _curvature(prior, batch, theta))[1] / 2)


def merged_mean(q: Floats, fits: list[Gaussian]) -> Floats:
    """(5)  m_w = Σ q(w, w_{t−1}) m' / Σ q(w, w_{t−1}), summing over w_{t−1}"""
    return np.asarray(np.average([fit.mean for fit in fits], axis=0, weights=q))


def merged_cov(q: Floats, fits: list[Gaussian]) -> Floats:
    """(6)  Σ_w = Σ q(w, w_{t−1}) Σ' / Σ q(w, w_{t−1}), with nothing for the spread of the m'"""
    return np.asarray(np.average([fit.cov for fit in fits], axis=0, weights=q))


class Printed:
    """The filter as printed. `beliefs` and `log_probs` go by the value of the last W."""

    compiled = False

    def __init__(self, model: DynamicLogistic) -> None:
        self.model = as_marblr(model, "the printed filter")
        self.chances = {0: 1.0}  # nothing shifts before the first batch
        self.beliefs, self.log_probs = {0: Gaussian(model.theta_init, model.sigma_init)}, {0: 0.0}

    def predict(self, features: Floats, offset: Floats | float = 0.0) -> Floats:
        risk = np.zeros(len(features))
        for w, chance in self.chances.items():
            for last, belief in self.beliefs.items():
                prior = branch(belief, w, self.model.delta2)
                risk += chance * np.exp(self.log_probs[last]) * prior.risk(features, offset)
        return risk

    def update(
        self,
        features: Floats,
        outcomes: Floats,
        weights: Floats | float = 1.0,
        offset: Floats | float = 0.0,
    ) -> float:
        batch, beliefs, log_q = Batch.of(features, outcomes, weights, offset), {}, {}
        for w, chance in self.chances.items():
            fits, log_weights = [], []
            for last, belief in self.beliefs.items():
                prior = branch(belief, w, self.model.delta2)
                fits.append(newton_step(prior, batch))
                log_integral = laplace(prior, batch, fits[-1].mean)
                log_weights.append(log_weight(log_integral, chance, self.log_probs[last]))
            q, log_q[w] = softmax(log_weights), logsumexp(log_weights)
            beliefs[w] = Gaussian(merged_mean(q, fits), merged_cov(q, fits))
        log_evidence = float(logsumexp(list(log_q.values())))
        self.beliefs, self.log_probs = beliefs, {w: log_q[w] - log_evidence for w in log_q}
        self.chances = {w: p for w, p in enumerate([1 - self.model.alpha, self.model.alpha]) if p}
        return log_evidence

    @property
    def shift_prob(self) -> float:
        return float(np.exp(self.log_probs.get(1, -np.inf)))

    @property
    def mean(self) -> Floats:
        return merged_mean(np.exp(list(self.log_probs.values())), list(self.beliefs.values()))

    @property
    def cov(self) -> Floats:
        """Of the whole belief, so with the spread between its two Gaussians."""
        return match_moments(np.exp(list(self.log_probs.values())), list(self.beliefs.values())).cov


def _curvature(prior: Gaussian, batch: Batch, theta: Floats) -> Floats:
    """−∇²ℓ(θ) = Σ⁻¹ + Σ_i n_i p_i (1 − p_i) z_i z_i'"""
    x = batch.logits(theta)
    information = (batch.z.T * batch.n * expit(x) * expit(-x)) @ batch.z
    return np.asarray(np.linalg.inv(prior.cov) + information)
