"""One filter with a given prior, behind the same methods as the bank."""

from marblr.inference.logistic.mixture.online import OnlineFilter
from marblr.revision.averaging import shift_chance
from marblr.support.arrays import Floats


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
