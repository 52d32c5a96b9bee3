"""The recursive variational Gaussian approximation, R-VGA. The new belief q = N(m', Σ') is the
Gaussian nearest to prior × likelihood in KL(q ‖ ·), and so solves

    m' = m + Σ Σ_i z_i (y_i − E_q p_i),    Σ'⁻¹ = Σ⁻¹ + Σ_i E_q[p_i (1 − p_i)] z_i z_i'

This is the implicit form, solved for a whole batch at once by damped natural-gradient steps, with
quadrature in place of the paper's probit approximation. The evidence is the variational bound.
The transition is as in `one_gaussian.py`.

Lambert, Bonnabel and Bach (2022), Statistics and Computing 32, 10.
"""

import numpy as np
from scipy.special import log_expit

from marblr.inference.logistic.published.gaussian import Batch, Gaussian, normal_rule
from marblr.inference.logistic.published.one_gaussian import OneGaussian
from marblr.support.arrays import Floats

_MOST_STEPS, _SETTLED = 200, 1e-8  # in nats


class RVGA(OneGaussian):
    def fit(self, prior: Gaussian, batch: Batch) -> tuple[Gaussian, float]:
        known = precision = np.linalg.inv(prior.cov)
        q, rate = prior, 1.0
        bound, slope, curvature = _expectations(q, batch)
        for _ in range(_MOST_STEPS):
            stepped = precision + rate * (known + curvature - precision)
            cov = np.linalg.inv(stepped)
            trial = Gaussian(q.mean + rate * cov @ (slope - known @ (q.mean - prior.mean)), cov)
            fit, *derivatives = _expectations(trial, batch)
            gain = fit - trial.divergence_from(prior) - bound
            if gain > 0:
                q, precision, bound, (slope, curvature) = trial, stepped, bound + gain, derivatives
            if abs(gain) < _SETTLED * rate:
                break
            rate = min(1.0, 1.25 * rate) if gain > 0 else rate / 2
        return q, float(bound)


def _expectations(q: Gaussian, batch: Batch) -> tuple[Floats, Floats, Floats]:
    """Under q: the log likelihood, its gradient and minus its Hessian."""
    centre, sd = q.logits(batch.z, batch.offset)
    (nodes, weights), sign = normal_rule(sd.max(initial=0)), 2 * batch.y - 1
    log_hit = log_expit((sign * centre)[:, None] + sd[:, None] * nodes)
    miss = -np.expm1(log_hit)
    fit, slope, bend = (batch.n * (x @ weights) for x in (log_hit, miss, miss * (1 - miss)))
    return fit.sum(), batch.z.T @ (sign * slope), (batch.z.T * bend) @ batch.z
