"""Where every reviser starts: what the paper takes from the recalibration rows."""

from dataclasses import dataclass

import numpy as np

from marblr.models.likelihood import log_likelihood
from marblr.models.logistic import MarBLR
from marblr.support.arrays import Floats
from marblr.validation.budget import inverse_information, widest_prior
from marblr.validation.fitting import maximum_likelihood
from marblr.validation.regret.bounds import theorem_5

_SCALES = np.exp(-3 + 0.05 * np.arange(69))


class NoInitialFit(ValueError):
    """The recalibration rows determine no θ_init."""


@dataclass(frozen=True)
class Start:
    """The recalibration rows, the standardisation that they fix, and θ_init."""

    centre: Floats
    spread: Floats
    features: Floats
    outcomes: Floats
    theta: Floats

    @classmethod
    def fit(cls, columns: Floats, outcomes: Floats, *, last_is_refitted: bool) -> "Start":
        """A refitted model's score is left out of the fit, and starts with coefficient 0."""
        centre, spread = columns.mean(axis=0), columns.std(axis=0)
        if not np.ptp(columns, axis=0).all():
            raise NoInitialFit("a score or covariate is constant in the recalibration rows")
        features = _with_intercept((columns - centre) / spread)
        fit = maximum_likelihood(features[:, :-1] if last_is_refitted else features, outcomes)
        if fit is None:
            raise NoInitialFit("the recalibration rows are separated, or hold one class only")
        theta = np.append(fit, 0) if last_is_refitted else fit
        return cls(centre, spread, features, outcomes, theta)

    def standardise(self, columns: Floats) -> Floats:
        return _with_intercept((columns - self.centre) / self.spread)

    def losses(self, features: Floats, outcomes: Floats) -> Floats:
        """The locked reviser's loss on each row."""
        return -log_likelihood(outcomes, features @ self.theta)

    def priors(
        self, alpha: float, delta2: float, budget: float, loss: float, rows: int, batches: int
    ) -> dict[str, MarBLR]:
        """BLR and MarBLR, each as wide as the budget allows by the authors' use of Theorem 5.

        They take c = 1 and estimate R² before the stream, so the budget is not guaranteed.
        """
        r2 = np.linalg.eigvalsh(self.features.T @ self.features)[-1] / len(self.features)
        shape = inverse_information(self.features, self.theta)

        def bound(model: MarBLR) -> float:
            return float(theorem_5(model, r2, rows, batches, c=1)) / rows

        return {
            name: widest_prior(MarBLR(self.theta, shape, *shifts), _SCALES, bound, budget, loss)
            for name, shifts in {"blr": (0, 0), "marblr": (alpha, delta2)}.items()
        }


def _with_intercept(columns: Floats) -> Floats:
    return np.column_stack([np.ones(len(columns)), columns])
