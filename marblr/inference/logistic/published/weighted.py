"""The weighted-likelihood filter, WoLF: the extended Kalman filter, with each row's log likelihood
multiplied by the square of an inverse multiquadric weight.

    W² = 1 / (1 + e² / c²),    e² = (y − p)² / (p (1 − p)) = (1 − f) / f

Here f is the probability given to the outcome that was seen. The paper has no evidence, so this
takes that of a likelihood with nearly the same slope, in which 1 in 1 + c² outcomes is flipped.
The transition is as in `one_gaussian.py`.

Duran-Martin, Altamirano, Shestopaloff, Sánchez-Betancourt, Knoblauch, Jones, Briol and Murphy
(2024), Outlier-robust Kalman filtering through generalised Bayes, ICML.
"""

import math

from scipy.special import expit

from marblr.inference.logistic.published.ekf import EKF
from marblr.models.logistic import DynamicLogistic
from marblr.support.arrays import number_within


class WeightedLikelihood(EKF):
    """The extended Kalman filter, deaf to rows that are wildly surprising.

    Args:
        threshold: c. A row counts half if its outcome was given a chance of 1 / (1 + c²).
    """

    def __init__(
        self, model: DynamicLogistic, threshold: float = 20.0, *, switching: bool = True
    ) -> None:
        super().__init__(model, switching=switching)
        self.floor = number_within("threshold", threshold, 1e-6) ** -2

    def step(self, mean: float, variance: float, y: float, n: float) -> tuple[float, float, float]:
        f = expit((2 * y - 1) * mean)
        g, h, _ = super().step(mean, variance, y, n * f / (f + (1 - f) * self.floor))
        f = math.exp(super().step(mean, variance, y, 1)[2])
        return g, h, n * math.log((f + (1 - f) * self.floor) / (1 + self.floor))
