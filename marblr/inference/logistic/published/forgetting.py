"""Dynamic logistic regression with adaptive forgetting. In place of a transition, the variance of
each coefficient is divided by a factor λ_j of 1 or c, and one Newton step follows:

    R = Λ^(−½) Σ Λ^(−½)
    Σ'⁻¹ = R⁻¹ + Σ_i p_i (1 − p_i) z_i z_i',    m' = m + Σ' Σ_i z_i (y_i − p_i)

In each batch Λ is the one with the most evidence, by Laplace's method. The paper tries all 2^d;
this tries each coefficient in turn. By default c comes from the model's shifts: forgetting adds
twice their mean variance, since it is chosen about half of the time. Passing effects are ignored.
A forecast uses the Λ that the last batch chose.

McCormick, Raftery, Madigan and Burd (2012), Biometrics 68, 23–30.
"""

import numpy as np

from marblr.inference.logistic.published.gaussian import Batch, Gaussian
from marblr.inference.logistic.published.one_gaussian import single_model
from marblr.inference.logistic.published.printed import laplace, newton_step
from marblr.models.logistic import DynamicLogistic
from marblr.support.arrays import Floats, number_within


class AdaptiveForgetting:
    """Forgets a coefficient's past whenever that explains the batch better.

    Args:
        factor: a fixed c, such as the paper's 0.99 for single rows.
    """

    compiled = False

    def __init__(self, model: DynamicLogistic, factor: float | None = None) -> None:
        self.drift = np.diag(single_model(model).shifts.variance)
        self.mean, self.cov = model.theta_init, model.sigma_init
        self.factor = None if factor is None else number_within("factor", factor, 1e-6, 1)
        self.factors, self._started = np.ones(model.d), False

    def predict(self, features: Floats, offset: Floats | float = 0.0) -> Floats:
        return self._forget(self.factors).risk(features, offset)

    def update(
        self,
        features: Floats,
        outcomes: Floats,
        weights: Floats | float = 1.0,
        offset: Floats | float = 0.0,
    ) -> float:
        batch = Batch.of(features, outcomes, weights, offset)

        def fit(factors: Floats) -> tuple[float, Gaussian, Floats]:
            posterior = newton_step(prior := self._forget(factors), batch)
            return laplace(prior, batch, posterior.mean), posterior, factors

        best, variances = fit(np.ones(len(self.mean))), np.diag(self.cov)
        c = self.factor or variances / (variances + 2 * self.drift)
        for j in np.flatnonzero((c < best[2]) & self._started):
            trial = fit(np.where(np.arange(len(variances)) == j, c, best[2]))
            best = trial if trial[0] > best[0] else best
        log_evidence, (self.mean, self.cov), self.factors = best
        self._started = True
        return log_evidence

    def _forget(self, factors: Floats) -> Gaussian:
        return Gaussian(self.mean, self.cov / np.sqrt(np.outer(factors, factors)))
