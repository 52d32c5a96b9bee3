"""A table's rows as a reviser takes them: each with an outcome of 0 or 1, or none yet."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from marblr.files.streams import Records
from marblr.models.stream import binary_rows
from marblr.support.arrays import Floats, Ints


class BinaryRows(NamedTuple):
    """A count is two rows, as in `Batches`. An outcome that is not known is NaN."""

    source: Ints  # each one's row of the table
    outcomes: Floats
    weights: Floats
    offset: Floats

    @classmethod
    def of(cls, records: Records) -> "BinaryRows":
        seen = np.nan_to_num(records.outcomes)
        source, outcomes, weights, offset = binary_rows(len(seen), seen, *records.extras)
        outcomes[np.isnan(records.outcomes[source])] = np.nan
        return cls(source, outcomes, weights, offset)

    def locked(self, records: Records) -> Floats:
        """The locked model's risks."""
        risks = records.design.locked[self.source]
        return risks if records.offset is None else expit(logit(risks) + self.offset)

    def one_for_each_source[T: np.generic](self, values: NDArray[T]) -> NDArray[T]:
        return values[np.diff(self.source, prepend=-1) > 0]


class Lessons(NamedTuple):
    """Batches to learn from. Batch t is rows `bounds[t]` to `bounds[t + 1]`, and comes `steps[t]`
    chances of a shift after the last."""

    features: Floats
    outcomes: Floats
    weights: Floats
    offset: Floats
    bounds: Ints
    steps: Ints

    def part(self, first: int, stop: int) -> "Lessons":
        if first == 0 and stop >= len(self.steps):
            return self
        bounds = self.bounds[first : stop + 1]
        rows = (each[bounds[0] : bounds[-1]] for each in self[:4])
        return Lessons._make([*rows, bounds - bounds[0], self.steps[first:stop]])
