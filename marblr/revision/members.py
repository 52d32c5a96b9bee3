"""The bank's members: accounts of how a locked model goes wrong, each a `DynamicLogistic`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.mixture.settings import FilterSettings
from marblr.models.logistic import DynamicLogistic
from marblr.support.arrays import Floats


class Member(NamedTuple):
    """Variances are those of the revised logit at a typical score; see `priors`."""

    prior: float  # its weight before any data, up to a factor
    scale: float  # the variance of the error at the start
    alpha: float = 0.0  # the chance of a lasting shift at each step
    shift: float = 0.0  # its variance
    noise: float = 0.0  # the variance of every batch's own accidents
    bad: float = 0.005  # the chance of a bad batch

    @property
    def is_locked(self) -> bool:
        return self.scale == RIGHT and not self.alpha

    def model(self, theta: Floats, start: Floats, change: Floats) -> DynamicLogistic:
        """`start` and `change` are the coefficients' covariances at a variance of 1."""
        shifts = [(self.alpha, self.shift)] if self.alpha else []
        passing = [(1 - self.bad, self.noise)] if self.noise else []
        passing.append((self.bad, self.noise + BAD_BATCH))
        lasting, brief = ([(p, size * change) for p, size in each] for each in (shifts, passing))
        return DynamicLogistic(theta, self.scale * start, lasting, brief)


# Errors at the start: none to speak of, an odds ratio of about 1.25, and one of about 3.
RIGHT, SLIGHT, LARGE = 1e-6, 0.05, 1.5
# An SD of 3 logits reaches a batch whose outcomes were all inverted.
BAD_BATCH = 9.0

MEMBERS = (
    # Right all along, and quick to put an odd batch down to accident. Most of the prior is here,
    # so that revising costs little where it is not needed.
    Member(60, RIGHT, bad=0.1),
    Member(25, RIGHT, noise=0.06, bad=0.1),
    # Wrong from the start, or drifting, at rates from those of single rows to those of years.
    Member(1, SLIGHT),
    Member(1, LARGE, 1, 1e-6),
    Member(1, SLIGHT, 1, 1e-5),
    Member(1, SLIGHT, 1, 1e-4),
    Member(1, SLIGHT, 1, 1e-3),
    Member(2, SLIGHT, 1, 0.01),
    Member(3, LARGE, 1, 0.01),
    Member(1, LARGE, 1, 0.1),
    # Right until a sudden change, and upset again and again.
    Member(1, RIGHT, 0.002, 1),
    Member(2, LARGE, 0.1, 3),
    # The same under mild and strong noise, which shows soon enough to need little prior weight.
    *(
        member._replace(noise=noise, bad=bad)
        for noise, bad in ((0.06, 0.02), (0.4, 0.05))
        for member in (
            Member(0.1, LARGE),
            Member(0.1, SLIGHT, 1, 1e-3),
            Member(0.5, SLIGHT, 1, 0.01),
            Member(0.1, LARGE, 1, 0.1),
            Member(0.1, LARGE, 0.1, 3),
        )
    ),
)
# The second component holds a shift or a bad batch until later batches have told them apart.
SETTINGS = FilterSettings(components=2, max_skew_d=0, keep_rows=False)


def by_field(members: Sequence[Member]) -> Floats:
    """(field, member), for kernels."""
    return np.array(members, np.float64).T.copy()
