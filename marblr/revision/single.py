"""One filter with a given prior, behind the same methods as the bank."""

from functools import cached_property

from marblr.inference.logistic.mixture.online import OnlineFilter
from marblr.revision.averaging import shift_chance
from marblr.revision.rows import RowSteps, row_steps
from marblr.support.arrays import Floats


class Single:
    """Its forecast has one column, the risk."""

    def __init__(self, online: OnlineFilter) -> None:
        self.filter, self.d = online, online.model.d

    def forecast(self, features: Floats, steps: int) -> Floats:
        return self.filter.predict(features, self._alpha(steps))[:, None]

    def update(self, features: Floats, outcomes: Floats, _: Floats | None, steps: int) -> None:
        state = self.filter.state
        self.filter.update(features, outcomes, self._alpha(steps))
        # `by_row` holds views of this array.
        state[:], self.filter.state = self.filter.state, state

    def moments(self) -> tuple[Floats, Floats]:
        return self.filter.mean, self.filter.cov

    @cached_property
    def by_row(self) -> RowSteps:
        return row_steps(self.filter)

    @property
    def shift_prob(self) -> float:
        return self.filter.shift_prob

    @property
    def n_batches(self) -> int:
        return self.filter.n_batches

    def __reduce__(self) -> tuple[type, tuple[OnlineFilter]]:
        return Single, (self.filter,)  # a copy makes its own `by_row`

    def _alpha(self, steps: int) -> float | None:
        return None if steps == 1 else shift_chance(self.filter.model.alpha, steps)
