"""The units and the model with which a series is searched when nothing else is known of it.

Both β and the priors depend on units, so the series is first brought to a spread of one. The
constants were set on simulated series (benchmarks/changepoint_cases.py) and on the well-log.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from marblr.models.changepoint import ChangepointModel
from marblr.models.segments import Constant, Trend
from marblr.support.arrays import Floats, Ints, count_at_least

# A point has most influence at this many standard deviations.
PEAK_INFLUENCE = 2.5
# Further out than this, every point is equally an outlier, and rounding would start to matter.
_FURTHEST = 1e4
# Past this many points, a series is treated as no longer: see `default_model`.
_LONG = 5000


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
    """The mean and standard deviation with outliers clipped, and the share that is noise."""
    if len(column) == 0:
        return 0.0, 0.0, 1.0
    for low, high in (_usual_range(column), (column.min(), column.max())):
        size = max(abs(low), abs(high))
        if high / 2 - low / 2 > 4 * np.spacing(size):
            tame = np.clip(column, low, high) / size
            # At least a fifth counts as noise, or a smooth column would shrink the others away.
            return size * tame.mean(), size * tame.std(), max(_noise(tame) / tame.std(), 0.2)
    return column[0], 0.0, 1.0


def _usual_range(column: Floats) -> tuple[float, float]:
    """All but 2% at each end, and no further out than noise can reach from a running median."""
    if len(column) < 10:
        return column.min(), column.max()
    trim = max(1, len(column) // 50)
    smooth = np.median(sliding_window_view(column, 5), axis=1)
    (low, high), (floor, ceiling) = (np.sort(part)[[trim, -1 - trim]] for part in (column, smooth))
    reach = 3 * _noise(column)
    return max(low, floor - reach), min(high, ceiling + reach)


def _noise(column: Floats) -> float:
    """The median jump of independent normal noise is 0.954 standard deviations."""
    return float(np.median(np.abs(np.diff(column)))) / 0.954


def model_for(standardised: Floats, *, robust: bool = True) -> ChangepointModel:
    """The `default_model` for this series' length, width, and correlation between columns."""
    seen = standardised[~np.isnan(standardised).all(axis=1)]
    length, sites = seen.shape
    correlation = pd.DataFrame(seen[:_LONG]).diff().corr("spearman").fillna(0).to_numpy()
    copies = float(np.sum(correlation**2)) / sites
    return default_model(length, sites, copies=copies, robust=robust)


def default_model(
    length: int, sites: int = 1, *, copies: float = 1.0, robust: bool = True
) -> ChangepointModel:
    """A level, a line, and a line with correlated noise, for a series that `Scaling` has scaled.

    Each b₀ is a floor under the noise, so that wiggles far smaller than the series' spread are no
    changes. The persistence is fixed. If it were learnt, it would go to 1 on a series of many
    steps, and the robust score would explain each step away as one outlier in a random walk.

    Args:
        length: the number of times in the series, or in a stream about five changes' worth.
        copies: how many times over the sites repeat the same noise, from 1 up to `sites`.
    """
    sites = count_at_least("sites", sites, 1)
    # Over the whole series, a line may rise by about √150 ≈ 12 noise SDs.
    slope = 150 / count_at_least("length", length, 1) ** 2
    # a₀ = 0.5 is worth one point. The rougher a model, the higher the floor under its noise.
    segments = (
        Constant(a0=0.5, b0=0.2, variance=7),
        Trend(a0=0.5, b0=0.5, variance=(7, slope)),
        Trend(a0=0.5, b0=2, variance=(2, slope), persistence=0.5, name="rough trend"),
    )
    # About five changes are expected. But whatever the models miss adds up with the series' length
    # and width, so the evidence asked of a change grows with both.
    evidence = np.log(2 + length / 5) + min(length, _LONG) / 250
    # Past 700 nats, the hazard would underflow.
    evidence = min(evidence * max(np.cbrt(sites), copies), 700)
    beta = robust / (sites * PEAK_INFLUENCE**2)
    return ChangepointModel(segments, np.exp(-evidence), beta_run=beta, beta_param=beta)
