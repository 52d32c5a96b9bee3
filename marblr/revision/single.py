"""One filter with a given prior, behind the same methods as the bank."""

import math
from collections.abc import Sized

import numpy as np

from marblr.inference.logistic.online import OnlineFilter, predict_state, update_state
from marblr.revision.averaging import shift_chance
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, kernel


class Single:
    """Its forecast has one column, the risk."""

    def __init__(self, online: OnlineFilter) -> None:
        self.filter, self.d = online, online.model.d

    def forecast(self, features: Floats, steps: int) -> Floats:
        return self.filter.predict(features, self._alpha(steps))[:, None]

    def update(self, features: Floats, outcomes: Floats, _: Floats | None, steps: int) -> None:
        self.filter.update(features, outcomes, self._alpha(steps))

    def moments(self) -> tuple[Floats, Floats]:
        return self.filter.mean, self.filter.cov

    @property
    def shift_prob(self) -> float:
        return self.filter.shift_prob

    @property
    def n_batches(self) -> int:
        return self.filter.n_batches

    def _alpha(self, steps: int) -> float | None:
        return None if steps == 1 else shift_chance(self.filter.model.alpha, steps)


# Checking one row in NumPy takes far longer than filtering it, so these two check as they go.
# They leave anything odd to the ordinary route, which says what is wrong.


@kernel
def predict_row(state: Floats, features: Floats, alpha: float, token: Sized) -> float:
    """The one row's risk, or NaN."""
    if not _is_finite(features[0]):
        return math.nan
    return float(predict_state(state, features, alpha, token)[0])


@kernel
def update_row(state: Floats, features: Floats, outcome: float, alpha: float, token: Sized) -> bool:
    """Learn from the one row in place, or return False and change nothing."""
    if not (_is_finite(features[0]) and (outcome == 0 or outcome == 1)):
        return False
    trial = state.copy()
    update_state(trial, features, np.full(1, outcome), alpha, token)
    if not _is_finite(trial):
        return False
    for i in range(len(state)):
        state[i] = trial[i]
    return True


@inner_kernel
def _is_finite(values: Floats) -> bool:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return math.isfinite(total)
