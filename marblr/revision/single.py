"""One filter with a given prior, behind the same methods as the bank."""

from typing import Any

import numpy as np

from marblr.inference.logistic.averaging import AveragedFilter
from marblr.inference.logistic.mixture.online import OnlineFilter
from marblr.models.average import members_of
from marblr.revision import blending as at
from marblr.revision.rows import Lessons
from marblr.support.arrays import Floats


class Single:
    """It takes every row at its word, and its own risks too."""

    def __init__(self, online: OnlineFilter | AveragedFilter) -> None:
        self.filter, self.d = online, online.model.d
        # For each model, the covariance that a step adds and that a batch adds.
        self._added = np.array(
            [
                [np.tensordot(each.chance, each.cov, 1) for each in (model.shifts, model.passing)]
                for model in members_of(online.model)
            ]
        )

    def forecast(self, features: Floats, steps: int, offset: Floats) -> Floats:
        online, forecast = self.filter, np.zeros((len(features), at.COLUMNS))
        forecast[:, : at.LOGIT] = online.predict(features, steps=steps, offset=offset)[:, None]
        step, batch = self._added[0]
        if isinstance(online, AveragedFilter):
            step, batch = np.tensordot(online.model_prob, self._added, 1)
        cov = online.cov + batch + steps * bool(online.n_batches) * step
        forecast[:, at.LOGIT] = features @ online.mean + offset
        forecast[:, at.VARIANCE] = abs((features @ cov * features).sum(axis=1))
        return forecast

    def update(self, lessons: Lessons) -> None:
        features, outcomes, weights, offset, _bounds, (steps,) = lessons
        plain = (weights == 1).all() and not offset.any()
        given: dict[str, Any] = {} if plain else {"weights": weights, "offset": offset}
        self.filter.update(features, outcomes, steps=int(steps), **given)

    def moments(self) -> tuple[Floats, Floats]:
        return self.filter.mean, self.filter.cov

    @property
    def shift_prob(self) -> float:
        return self.filter.shift_prob

    @property
    def n_batches(self) -> int:
        return self.filter.n_batches
