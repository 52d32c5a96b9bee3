"""What the checks share: estimates with Monte Carlo errors, and the test that two agree."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from marblr.support.arrays import Floats

# A right method fails one check by chance about this often.
FALSE_ALARM = 2e-4
# An estimate that is vaguer than this, on its natural scale, would agree with anything.
_VAGUEST = 0.15
# The grid's tolerance, and so the least error that any estimate is given.
_SHARPEST = 1e-4


class Outcome(NamedTuple):
    check: str
    subject: str
    p_value: float
    detail: str

    @property
    def passed(self) -> bool:
        """False for a p-value that is NaN."""
        return self.p_value > FALSE_ALARM


class Estimate(NamedTuple):
    """`dof` is the degrees of freedom with which `se` is known."""

    value: float
    se: float = 0.0
    dof: float = np.inf


type Estimates = dict[str, Estimate]


def chain_mean(values: Floats) -> Estimate:
    """The mean of (chain, draw) values, with its error from 40 batch means."""
    means = np.array([part.mean() for part in np.array_split(values.ravel(), 40)])
    return mean_of_runs(means)


def mean_of_runs(values: Floats) -> Estimate:
    return Estimate(values.mean(), values.std(ddof=1) / np.sqrt(len(values)), len(values) - 1)


def agreement(check: str, subject: str, first: Estimates, second: Estimates) -> Outcome:
    """Welch's test on each quantity that both sides estimate, with Bonferroni's correction."""
    names = [name for name in first if name in second]
    one, other = (np.array([side[name] for name in names]).T for side in (first, second))
    se = np.sqrt(one[1] ** 2 + other[1] ** 2 + _SHARPEST**2)
    if not (se < _VAGUEST).all():
        return Outcome(check, subject, np.nan, f"too noisy to tell: {names[se.argmax()]}")
    dof = se**4 / (one[1] ** 4 / one[2] + other[1] ** 4 / other[2] + 1e-300)
    distance = abs(one[0] - other[0]) / se
    p_values = 2 * stats.t.sf(distance, dof)
    worst = int(p_values.argmin())
    detail = f"worst of {len(names)}: {names[worst]}, {distance[worst]:.1f} errors apart"
    return Outcome(check, subject, np.minimum(p_values[worst] * len(names), 1), detail)
