"""How sure a change is, given that no model is quite right.

Smoothed probabilities are too sure wherever residuals are correlated, as in a smooth curve that is
cut into lines. So every score is divided by the misfit, here with no floor under the noise, and the
hazard is the plain rate of the changes that were found.
"""

import numpy as np

from marblr.inference.changepoint.defaults.pilots import misfit
from marblr.inference.changepoint.defaults.plans import Plan
from marblr.inference.changepoint.filtering import FilteredSeries
from marblr.support.arrays import Floats

NEARBY = 5
# Levels and lines soak up part of any wandering, which then goes unseen in their residuals. This
# much more brings confidence into line with the truth in simulations.
_UNSEEN_MISFIT = {"pieces": 2.0, "steps": 2.0}


def confidence_of(plan: Plan, found: FilteredSeries) -> Floats:
    """The expected number of changes within `NEARBY` rows of each changepoint, capped at 1."""
    if not len(points := found.changepoints):
        return np.empty(0)
    level, _ = misfit(found, plan.series, floor=1e-6 if plan.kind == "pieces" else 1)
    temperature = max(level, 1) * _UNSEEN_MISFIT.get(plan.kind, 1)
    hazard = max((len(points) + 1) / (plan.series.filled.sum() + 1), plan.model.hazard)
    total = np.r_[0, np.cumsum(found.tempered_change_prob(1 / temperature, hazard))]
    low, high = np.clip(points + np.c_[[-NEARBY, NEARBY + 1]], 0, len(total) - 1)
    return np.asarray(np.minimum(total[high] - total[low], 1))
