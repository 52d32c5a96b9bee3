"""What the filters that keep one Gaussian share: how they handle the model's transition.

Their papers assume fixed coefficients or a Gaussian random walk. So that each does its best under
shifts, it is run as Harrison and Stevens (1976) ran the Kalman filter. For each kind of shift j and
of passing effect k, with "none" as one kind,

    φ ~ N(m, S),   S = Σ + U_j + E_k            the filter's `fit` gives N(m', S') and evidence L
    θ ~ N(m + K(m' − m), P − K(S − S')K')       where P = Σ + U_j and K = P S⁻¹

These are weighted by chance_j × chance_k × L, and replaced by one Gaussian with the same moments.
"""

from abc import ABC, abstractmethod
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from marblr.inference.logistic.published.gaussian import Batch, Gaussian, match_moments
from marblr.models.effects import Effects
from marblr.models.logistic import DynamicLogistic
from marblr.support.arrays import Floats


class _Kind(NamedTuple):
    is_effect: bool
    chance: float
    size: Floats | float


class OneGaussian(ABC):
    """A filter that is defined by its `fit` to one batch.

    Args:
        switching: if False, the shifts and passing effects are each replaced by Gaussian noise of
            the same variance in every batch, which is the random walk of the papers.
    """

    compiled = False

    def __init__(self, model: DynamicLogistic, *, switching: bool = True) -> None:
        self.model = single_model(model)
        self.mean, self.cov = model.theta_init, model.sigma_init
        self.switching = switching
        self._shifts = [_Kind(False, 1.0, 0.0)]  # none before the first batch
        self._later_shifts = _kinds(model.shifts, switching)
        self._passing = _kinds(model.passing, switching)
        self.shift_prob: float | None = None
        self.passing_prob: float | None = None

    @abstractmethod
    def fit(self, prior: Gaussian, batch: Batch) -> tuple[Gaussian, float]:
        """The posterior after the batch, and its log evidence."""

    def predict(self, features: Floats, offset: Floats | float = 0.0) -> Floats:
        risk = np.zeros(len(features))
        for shift, passing in product(self._shifts, self._passing):
            belief = Gaussian(self.mean, self.cov + shift.size + passing.size)
            risk += shift.chance * passing.chance * belief.risk(features, offset)
        return risk

    def update(
        self,
        features: Floats,
        outcomes: Floats,
        weights: Floats | float = 1.0,
        offset: Floats | float = 0.0,
    ) -> float:
        batch, fits, log_weights = Batch.of(features, outcomes, weights, offset), [], []
        branches = list(product(self._shifts, self._passing))
        for shift, passing in branches:
            lasting = self.cov + shift.size
            prior = Gaussian(self.mean, lasting + passing.size)
            fit, log_evidence = self.fit(prior, batch)
            fits.append(_carry_back(lasting, prior, fit) if passing.is_effect else fit)
            log_weights.append(np.log(shift.chance * passing.chance) + log_evidence)
        total = float(np.logaddexp.reduce(log_weights))
        chances = np.exp(np.array(log_weights) - total)
        self.mean, self.cov = match_moments(chances, fits) if len(fits) > 1 else fits[0]
        if self.switching:
            shifted, passed = chances @ [[kind.is_effect for kind in each] for each in branches]
            self.shift_prob, self.passing_prob = shifted, passed if self.model.passing else None
        self._shifts = self._later_shifts
        return total


class RowByRow(OneGaussian):
    """A filter that takes a batch's rows in turn. A row bears on θ through its logit x = z'θ alone:

    m' = m + g Σz,    Σ' = Σ − h Σz z'Σ
    """

    @abstractmethod
    def step(self, mean: float, variance: float, y: float, n: float) -> tuple[float, float, float]:
        """g, h and the row's log evidence, from the mean and variance of its logit."""

    def fit(self, prior: Gaussian, batch: Batch) -> tuple[Gaussian, float]:
        (mean, cov), total = prior, 0.0
        for z, y, n, offset in batch.in_turn():
            reach = cov @ z
            g, h, log_evidence = self.step(offset + float(z @ mean), abs(float(z @ reach)), y, n)
            mean, cov = mean + g * reach, cov - h * (reach[:, None] * reach)
            total += log_evidence
        return Gaussian(mean, cov), total


def single_model(model: Any) -> DynamicLogistic:
    if not isinstance(model, DynamicLogistic):
        raise ValueError(f"a published filter takes one model, not a {type(model).__name__}")
    return model


def _kinds(effects: Effects, switching: bool) -> list[_Kind]:
    if not switching:
        return [_Kind(effects.matter, 1.0, effects.variance)]
    kinds = enumerate(zip(effects.chance, effects.cov, strict=True))
    return [_Kind(k > 0, chance, size) for k, (chance, size) in kinds if chance]


def _carry_back(lasting: Floats, prior: Gaussian, fit: Gaussian) -> Gaussian:
    gain = np.linalg.solve(prior.cov, lasting).T
    mean = prior.mean + gain @ (fit.mean - prior.mean)
    return Gaussian(mean, lasting - gain @ (prior.cov - fit.cov) @ gain.T)
