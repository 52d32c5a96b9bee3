"""The units and the model with which a series is searched when nothing else is known of it.

Both β and the priors depend on units, so the series is first brought to a spread of one. The
constants were set on simulated series (benchmarks/changepoint_cases.py) and on the well-log.
"""

from typing import NamedTuple

import numpy as np

from marblr.models.changepoint import ChangepointModel
from marblr.models.segments import Constant, Trend
from marblr.support.arrays import Floats, Ints

# A point has most influence at this many standard deviations.
PEAK_INFLUENCE = 2.5
# Further out than this, every point is equally an outlier, and rounding would start to matter.
_FURTHEST = 1e4


class Scaling(NamedTuple):
    """Each column's centre and unit. A column that never varies is left out."""

    used: Ints
    centre: Floats
    unit: Floats

    @classmethod
    def of(cls, values: Floats) -> "Scaling":
        """The mean and spread of (time, column), with several columns brought to equal noise."""
        summaries = np.array([_summarise(column[~np.isnan(column)]) for column in values.T])
        used = np.flatnonzero(summaries[:, 1] > 0)
        if len(used) == 0:
            first = np.argmax(~np.isnan(values).all(axis=0), keepdims=True)
            return cls(first, summaries[first, 0], np.maximum(np.abs(summaries[first, 0]), 1))
        centre, spread, noise = summaries[used].T
        # The sites share one noise variance, so none may be far noisier than the rest.
        return cls(used, centre, spread * noise / noise.min())

    def apply(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.clip((values[:, self.used] - self.centre) / self.unit, -_FURTHEST, _FURTHEST)

    def undo(self, standardised: Floats) -> Floats:
        return self.centre + self.unit * standardised


def _summarise(column: Floats) -> tuple[float, float, float]:
    """The winsorised mean and standard deviation, and the share of the latter that is noise."""
    if len(column) == 0:
        return 0.0, 0.0, 1.0
    trim = max(1, len(column) // 50) if len(column) >= 10 else 0
    ordered = np.sort(column)
    for low, high in (ordered[[trim, -1 - trim]], ordered[[0, -1]]):
        size = max(abs(low), abs(high))
        if high / 2 - low / 2 > 4 * np.spacing(size):
            tame = np.clip(column, low, high) / size
            # The median jump of independent normal noise is 0.954 standard deviations.
            noise = np.median(np.abs(np.diff(tame))) / 0.954 / tame.std()
            return size * tame.mean(), size * tame.std(), max(noise, 0.2)
    return column[0], 0.0, 1.0


def default_model(length: int, sites: int = 1, *, robust: bool = True) -> ChangepointModel:
    """A level, a line, and a line with correlated noise, for a series that `Scaling` has scaled.

    Each b₀ is a floor under the noise, so that wiggles far smaller than the series' spread are no
    changes. The persistence is fixed. If it were learnt, it would go to 1 on a series of many
    steps, and the robust score would explain each step away as one outlier in a random walk.
    """
    slope = 150 / length**2
    segments = (
        Constant(a0=0.5, b0=0.2, variance=7),
        Trend(a0=0.5, b0=0.5, variance=(7, slope)),
        Trend(a0=0.5, b0=2, variance=(2, slope), persistence=0.5, name="rough trend"),
    )
    # About five changes are expected. But whatever the models miss adds up with the series' length
    # and width, so the evidence asked of a change grows with both.
    evidence = (np.log(2 + length / 5) + min(length, 5000) / 250) * np.cbrt(sites)
    beta = robust / (sites * PEAK_INFLUENCE**2)
    return ChangepointModel(segments, np.exp(-evidence), beta_run=beta, beta_param=beta)
