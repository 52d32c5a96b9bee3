"""A table's rows as a reviser takes them: each with an outcome of 0 or 1, or none yet."""

from typing import NamedTuple

import numpy as np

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

    def one_for_each_source(self, values: Floats) -> Floats:
        return values[np.diff(self.source, prepend=-1) > 0]
