"""A way of searching a series, and the evidence for it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from marblr.inference.changepoint.defaults.pilots import EAGER, pilot
from marblr.inference.changepoint.defaults.priors import width_factor
from marblr.inference.changepoint.defaults.scaling import Scaling
from marblr.inference.changepoint.filtering import FilteredSeries, filter_changepoints
from marblr.inference.changepoint.online import KEEP
from marblr.models.changepoint import ChangepointModel
from marblr.models.series import Series
from marblr.support.arrays import Floats

type Kind = Literal["pieces", "steps", "walk", "counts", "proportions"]

# A choice between plans rests on so many rows at most.
SAMPLE = 20_000
# With the default models, a longer window finds the same changes and takes longer.
WINDOW = 4


class Plan(NamedTuple):
    """A model, and the series as it is to be filtered.

    Attributes:
        factor: on the evidence that is asked of a change.
        periods: of the seasons that are allowed for, in steps.
    """

    kind: Kind
    model: ChangepointModel
    series: Series
    scaling: Scaling
    factor: float = 1.0
    periods: Sequence[float] = ()

    def filter(self, keep: int = KEEP) -> FilteredSeries:
        values, times, sizes = self.series
        return filter_changepoints(
            self.model, values, times=times, sizes=sizes, keep=keep, window=WINDOW
        )

    def evidence(self, rows: NDArray[np.bool_]) -> float:
        """The log density of these rows in the series' own units, with many changes or with few."""
        units = np.log(np.broadcast_to(self.scaling.unit, self.series.values.shape))
        jacobian = (units * ~np.isnan(self.series.values))[rows].sum()
        standard, hazards = self.model.with_betas(0, 0), (EAGER, 1 / (len(rows) + 1))
        scores = (pilot(standard, self.series, hazard).log_score[rows].sum() for hazard in hazards)
        return float(max(scores) - jacobian)


def sample_of(series: Series, rows: int = SAMPLE) -> Series:
    """The first rows that have values."""
    kept = np.flatnonzero(series.filled)[:rows]
    return Series._make(part[kept] for part in series)


def factor_for(values: Floats) -> float:
    """It grows with the columns, and with how many times over they repeat the same noise."""
    if (sites := values.shape[1]) == 1:
        return 1.0
    steps = pd.DataFrame(values[~np.isnan(values).all(axis=1)][: SAMPLE // 4]).diff()
    return width_factor(sites, np.sum(steps.corr("spearman").fillna(0).to_numpy() ** 2) / sites)
