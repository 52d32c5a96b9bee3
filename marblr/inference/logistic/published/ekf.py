"""The extended Kalman filter. For each row, with p = sigmoid(z'm) and r = p(1 − p):

    Σ'⁻¹ = Σ⁻¹ + r z z',    m' = m + Σ' z (y − p)

It linearises afresh at every row, which is nearer exact than once for a batch. The evidence is
MacKay's (1992), sigmoid(z'm / √(1 + π z'Σz / 8)). The transition is as in `one_gaussian.py`.

Spiegelhalter and Lauritzen (1990), Networks 20, 579–605. Penny and Roberts (1999), Dynamic logistic
regression, International Joint Conference on Neural Networks.
"""

import math

from scipy.special import expit, log_expit

from marblr.inference.logistic.published.one_gaussian import RowByRow


class EKF(RowByRow):
    def step(self, mean: float, variance: float, y: float, n: float) -> tuple[float, float, float]:
        p = expit(mean)
        information = n * p * (1 - p)
        shrink = 1 / (1 + information * variance)
        moderated = (2 * y - 1) * mean / math.sqrt(1 + math.pi * variance / 8)
        return shrink * n * (y - p), shrink * information, n * log_expit(moderated)
