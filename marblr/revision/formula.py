"""A reviser's current risks as one logistic formula, for a system that cannot run marblr.

The risks average over models and over what is not known, so no formula gives them exactly, and the
posterior mean gives risks that are too extreme. This is the formula that is nearest to them in
log loss, on the rows given.
"""

import re
from dataclasses import dataclass
from typing import Any

import pandas as pd
from scipy.special import expit

from marblr.revision.blending import RISK, SUSPECT
from marblr.revision.reviser import Reviser
from marblr.support.arrays import Floats
from marblr.validation.fitting import maximum_likelihood


@dataclass(frozen=True, eq=False, repr=False)
class Formula:
    """The revised logit is the sum of each coefficient times its feature, plus any offset.

    Attributes:
        coefficients: by name, in the columns' own units.
        cov: the posterior covariance of the lasting coefficients.
        largest_gap: between its risks and the reviser's own, suspect rows aside.
    """

    coefficients: pd.Series
    cov: pd.DataFrame
    largest_gap: float

    @classmethod
    def of(cls, reviser: Reviser, features: Floats, offset: Floats, steps: int) -> "Formula":
        forecast, names = reviser.learner.forecast(features, steps, offset), reviser.coef_names
        believed = forecast[:, SUSPECT] == 0
        believed |= not believed.any()
        features, offset, risk = features[believed], offset[believed], forecast[believed, RISK]
        fitted = maximum_likelihood(features, risk, reviser.mean, 1.0, offset)
        theta = reviser.mean if fitted is None else fitted
        gap = abs(expit(features @ theta + offset) - risk).max()
        index = pd.Index(names, name="coefficient")
        return cls(pd.Series(theta, index), pd.DataFrame(reviser.cov, index, names), float(gap))

    def to_dict(self) -> dict[str, Any]:
        return {
            "coefficients": self.coefficients.to_dict(),
            "covariance": self.cov.to_numpy().tolist(),
            "largest_gap": self.largest_gap,
        }

    def __repr__(self) -> str:
        terms = (
            f"{'-' if value < 0 else '+'} {abs(value):.5g}{f' * {name}' * (name != 'intercept')}"
            for name, value in self.coefficients.items()
        )
        return "logit(risk) = " + re.sub(r"^\+ |(?<=^-) ", "", " ".join(terms))
