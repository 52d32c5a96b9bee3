"""One filter with a given prior, behind the same methods as the bank."""

from typing import Any

from marblr.inference.logistic.averaging import AveragedFilter
from marblr.inference.logistic.mixture.online import OnlineFilter
from marblr.support.arrays import Floats


class Single:
    """Its forecast has one column, the risk."""

    def __init__(self, online: OnlineFilter | AveragedFilter) -> None:
        self.filter, self.d = online, online.model.d

    def forecast(self, features: Floats, steps: int, extras: Floats) -> Floats:
        return self.filter.predict(features, offset=extras[:, 1], **self._wait(steps))[:, None]

    def update(
        self, features: Floats, outcomes: Floats, _: Floats | None, steps: int, extras: Floats
    ) -> None:
        given: dict[str, Any] = (
            {"weights": extras[:, 0], "offset": extras[:, 1]} if (extras != (1, 0)).any() else {}
        )
        self.filter.update(features, outcomes, **self._wait(steps), **given)

    def moments(self) -> tuple[Floats, Floats]:
        return self.filter.mean, self.filter.cov

    @property
    def shift_prob(self) -> float:
        return self.filter.shift_prob

    @property
    def n_batches(self) -> int:
        return self.filter.n_batches

    def _wait(self, steps: int) -> dict[str, Any]:
        if isinstance(self.filter, AveragedFilter):
            return {"steps": steps}
        return {"alpha": self.filter.chance_in(steps)}
