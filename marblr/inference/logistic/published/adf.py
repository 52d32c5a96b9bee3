"""Assumed-density filtering. After each row, the belief is the Gaussian with the moments of

    N(θ; m, Σ) p(y | z'θ) / Z

Only the logit x = z'θ ~ N(μ, v) is affected. With its new moments μ' and v' from quadrature,

    m' = m + Σz (μ' − μ) / v,    Σ' = Σ − Σz z'Σ (v − v') / v²

Any likelihood will do, so this takes the model's β. The transition is as in `one_gaussian.py`.

Opper (1998), A Bayesian approach to on-line learning, in On-line Learning in Neural Networks.
Zoeter (2007), Bayesian generalized linear models in a terabyte world, ISPA.
"""

import math

import numpy as np

from marblr.inference.logistic.published.gaussian import normal_rule
from marblr.inference.logistic.published.one_gaussian import RowByRow
from marblr.models.likelihood import log_likelihood

_MOST_MOVES = 1000


class ADF(RowByRow):
    def step(self, mean: float, variance: float, y: float, n: float) -> tuple[float, float, float]:
        sd = math.sqrt(variance) or 1e-150
        nodes, weights = normal_rule(sd * math.sqrt(max(n, 1)))
        centre = 0.0
        for _ in range(_MOST_MOVES):
            fit = n * log_likelihood(y, mean + sd * (centre + nodes), self.model.beta)
            if centre:
                fit -= centre * (nodes + centre / 2)  # the prior, seen from the moved nodes
            top = fit.max()
            tilted = weights * np.exp(fit - top)
            mass = tilted.sum()
            gap = float(tilted @ nodes / mass)
            centre += gap
            if abs(gap) < 3:  # or else a wild row has pulled the posterior towards the last node
                break
        spread = float(tilted @ (nodes - gap) ** 2 / mass)
        return centre / sd, (1 - spread) / sd**2, top + math.log(mass)
