"""The Jaakkola–Jordan bound, a Gaussian function of the logit x that touches the likelihood at ±ξ:

    log p(y | x) ≥ log sigmoid(ξ) + (y − ½) x − ξ/2 − λ(ξ) (x² − ξ²),    λ(ξ) = tanh(ξ/2) / 4ξ

For a whole batch, these alternate until ξ settles, and each round raises the bound on the evidence:

    Σ'⁻¹ = Σ⁻¹ + 2 Σ_i λ(ξ_i) z_i z_i',    m' = Σ' (Σ⁻¹ m + Σ_i (y_i − ½) z_i),    ξ_i² = E x_i²

The transition is as in `one_gaussian.py`.

Jaakkola and Jordan (2000), Statistics and Computing 10, 25–37.
"""

import numpy as np
from scipy.special import log_expit

from marblr.inference.logistic.published.gaussian import Batch, Gaussian
from marblr.inference.logistic.published.one_gaussian import OneGaussian

_MOST_STEPS, _SETTLED = 2000, 1e-5  # in ξ


class JaakkolaJordan(OneGaussian):
    def fit(self, prior: Gaussian, batch: Batch) -> tuple[Gaussian, float]:
        z, y, n, offset = batch
        known, xi = np.linalg.inv(prior.cov), np.hypot(*prior.logits(z, offset))
        for _ in range(_MOST_STEPS):
            bend = n * np.tanh(xi.clip(1e-8) / 2) / (2 * xi.clip(1e-8))  # 2λ(ξ)
            cov = np.linalg.inv(known + (z.T * bend) @ z)
            q = Gaussian(cov @ (known @ prior.mean + z.T @ (n * (y - 0.5) - bend * offset)), cov)
            before, xi = xi, np.hypot(*q.logits(z, offset))
            if abs(xi - before).max(initial=0) < _SETTLED:
                break
        fit = n * (log_expit(xi) + (y - 0.5) * batch.logits(q.mean) - xi / 2)
        return q, float(fit.sum()) - q.divergence_from(prior)
