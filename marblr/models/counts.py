"""What a series of counts does between two changepoints. Each site has a parameter θ of its own.

    Rate          y ~ Poisson(n θ),     θ ~ Gamma(a₀, b₀)
    Proportion    y ~ Binomial(n, θ),   θ ~ Beta(a₀, b₀)

The size n is an exposure or a number of trials, and is 1 unless it is given. A `dispersion` d keeps
the mean, and raises the variance:

    Rate          by 1 + dθ: y is negative binomial, and dθ ~ BetaPrime(a₀, b₀/d + 1)
    Proportion    by 1 + d(n − 1): y is beta-binomial

All but the last are conjugate.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from marblr.support.arrays import Floats, Rng, number_within


@dataclass(frozen=True, kw_only=True)
class CountModel(ABC):
    """The settings that both models have.

    Args:
        a0, b0: the prior's two parameters. For a rate, they are worth a₀ events in an exposure b₀.
        dispersion: d, from 0.
        unit: a robust score takes the mass of so many neighbouring counts as f(y). Large counts
            need about 2.5 SDs, just as a normal series needs standardising.
        name: a label for results and plots.
    """

    a0: float = 1.0
    b0: float = 1.0
    dispersion: float = 0.0
    unit: float = 1.0
    name: str = ""

    def __post_init__(self) -> None:
        number_within("a0", self.a0, 1e-6)
        number_within("unit", self.unit, 1)
        number_within("b0", self.b0, 1e-100)
        number_within("dispersion", self.dispersion, 0, 0.99 if self.is_binomial else np.inf)

    @property
    def is_binomial(self) -> bool:
        return isinstance(self, Proportion)

    @property
    def label(self) -> str:
        return self.name or type(self).__name__.lower()

    @abstractmethod
    def simulate(self, sizes: Floats, rng: Rng) -> Floats:
        """One segment, as (time, site)."""


@dataclass(frozen=True, kw_only=True)
class Rate(CountModel):
    """Counts, with an optional exposure."""

    def simulate(self, sizes: Floats, rng: Rng) -> Floats:
        rate, spread = rng.gamma(self.a0, size=sizes.shape[1]), self.dispersion
        if not spread:
            return rng.poisson(sizes * rate / self.b0).astype(np.float64)
        odds = rate / rng.gamma(self.b0 / spread + 1, size=sizes.shape[1])
        mean = rng.gamma(sizes / spread) * odds
        return rng.poisson(mean).astype(np.float64)


@dataclass(frozen=True, kw_only=True)
class Proportion(CountModel):
    """Values of 0 or 1, or events out of a number of trials."""

    def simulate(self, sizes: Floats, rng: Rng) -> Floats:
        chance = np.clip(rng.beta(self.a0, self.b0, sizes.shape[1]), 1e-12, 1 - 1e-12)
        if self.dispersion:
            total = 1 / self.dispersion - 1
            chance = rng.beta(total * chance, total * (1 - chance), sizes.shape)
        return rng.binomial(sizes.astype(np.int64), chance).astype(np.float64)
