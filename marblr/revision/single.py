"""One filter with a given prior, behind the same methods as the bank."""

from functools import cached_property
from typing import Any

import numpy as np

from marblr.inference.logistic.mixture.online import OnlineFilter
from marblr.revision.averaging import shift_chance
from marblr.revision.rows import RowSpace, new_row_space
from marblr.support.arrays import Floats
from marblr.support.compiled import Held

_PLAIN = (np.ndarray, list, tuple)  # a DataFrame has names to check


class Single:
    """Its forecast has one column, the risk."""

    def __init__(self, online: OnlineFilter) -> None:
        self.filter, self.d = online, online.model.d
        self.row = np.empty((1, self.d))
        self._row_shapes = (1, self.d), (self.d,)

    def forecast(self, features: Floats, steps: int) -> Floats:
        return self.filter.predict(features, self._alpha(steps))[:, None]

    def update(self, features: Floats, outcomes: Floats, _: Floats | None, steps: int) -> None:
        state = self.filter.state
        self.filter.update(features, outcomes, self._alpha(steps))
        # `row_space` holds views of this array.
        state[:], self.filter.state = self.filter.state, state

    def moments(self) -> tuple[Floats, Floats]:
        return self.filter.mean, self.filter.cov

    def takes_as_row(self, features: Any) -> bool:
        """Copy `features` to `row`, if they are just one row of plain numbers."""
        try:
            given = np.asarray(features, np.float64) if type(features) in _PLAIN else None
        except (TypeError, ValueError):
            return False
        if given is None or given.shape not in self._row_shapes:
            return False
        self.row[...] = given
        return True

    @cached_property
    def row_space(self) -> Held[RowSpace]:
        return new_row_space(self.filter.state, self.row, self.filter.model.alpha, self.filter.axes)

    @property
    def shift_prob(self) -> float:
        return self.filter.shift_prob

    @property
    def n_batches(self) -> int:
        return self.filter.n_batches

    def __reduce__(self) -> tuple[type, tuple[OnlineFilter]]:
        return Single, (self.filter,)  # a copy makes its own `row_space`

    def _alpha(self, steps: int) -> float | None:
        return None if steps == 1 else shift_chance(self.filter.model.alpha, steps)
