"""The units in which a series is searched. Both β and the priors depend on them.

The unit is the size of the smallest change that is worth reporting. In a smooth series every wiggle
is statistically real, so there it is the whole series' spread. Where steps stand on noise that does
not build up, it is a few times that noise, however far the series ranges.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter

from marblr.support.arrays import Floats, Ints

# Past so many spreads, every point is equally an outlier. Rounding limits this and the next.
_FURTHEST, _MOST_UNITS_IN_SPREAD = 1e9, 1e6
_UNIT_IN_NOISE, _SPIKE = 5.0, 5.0
# Steps alone, or chance, make wiggles over four rows this much larger than over one.
_GROWTH_BY_CHANCE = 1.2
_MANY_TIES = 0.3


class Scaling(NamedTuple):
    """standardised = (value − baseline) / unit, for the columns that are `used`.

    The last two are (column,), or (time, column).
    """

    used: Ints
    baseline: Floats
    unit: Floats

    @classmethod
    def of(cls, values: Floats) -> "Scaling":
        """The mean and spread of (time, column), with several columns brought to equal noise. A
        column that never varies is left out."""
        summaries = np.array([_summarise(seen(column)) for column in values.T])
        used = np.flatnonzero(summaries[:, 1] > 0)
        if len(used) == 0:
            first = np.argmax(~np.isnan(values).all(axis=0), keepdims=True)
            return cls(first, summaries[first, 0], np.maximum(np.abs(summaries[first, 0]), 1))
        centre, spread, noise = summaries[used].T
        # The sites share one noise variance, so none may be far noisier than the rest.
        return cls(used, centre, spread * noise / noise.min())

    @classmethod
    def none(cls, columns: int) -> "Scaling":
        return cls(np.arange(columns), np.zeros(columns), np.ones(columns))

    def then(self, baseline: Floats | float, unit: Floats | float) -> "Scaling":
        """This, followed by another."""
        return Scaling(self.used, self.baseline + self.unit * baseline, self.unit * unit)

    def apply(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.clip(
                (values[:, self.used] - self.baseline) / self.unit, -_FURTHEST, _FURTHEST
            )

    def undo(self, standardised: Floats) -> Floats:
        return self.baseline + self.unit * standardised


def seen(column: Floats) -> Floats:
    return column[~np.isnan(column)]


def typical_size(values: Floats) -> float:
    """The SD of normal values about their median, and never 0 unless all are the same."""
    apart = np.abs(values - np.median(values)) if len(values) else np.zeros(1)
    return float(np.median(apart) / 0.6745 or apart.mean() / 0.8)


def noise_of(column: Floats) -> float:
    """The SD of independent noise, from the steps between neighbours that are not outliers."""
    steps = np.diff(column)
    usual = steps[np.abs(steps) <= 3 * typical_size(steps)]
    return float(np.sqrt(np.sum(usual**2) / max(len(usual), 1) / 2))


def least_change(values: Floats, times: Floats) -> float:
    """The unit, for values whose spread is 1: what their wiggles would build up to over the whole
    series, if they went on growing as they do from one row to four."""

    def wiggle(given: Floats) -> float:
        column, when = seen(given), times[~np.isnan(given)]
        if len(column) < 20:
            return np.inf
        column = column - when * (
            np.median(np.diff(column) / np.diff(when)) if np.ptp(np.diff(when)) else 0
        )
        near, far = (typical_size(column[lag:] - column[:-lag]) / np.sqrt(2) for lag in (1, 4))
        if near < 1e-12:
            return np.inf
        power = np.log(max(far / near / _GROWTH_BY_CHANCE, 1)) / np.log(4)
        return float(_UNIT_IN_NOISE * near * len(column) ** power)

    return max(1 / _MOST_UNITS_IN_SPREAD, *(wiggle(column) for column in values.T))


def reach(values: Floats) -> float:
    """The SD that a prior on the level needs, for values whose spread is 1. It is more if they
    stay beyond 4 for three rows."""
    return max(float(np.abs(_smooth(seen(column))).max(initial=4)) for column in values.T) / 4


def without_spikes(values: Floats, least_noise: float = 0.0) -> Floats:
    """NaN for each value that is far from the median of itself and two rows on each side."""
    kept = values.copy()
    for column in kept.T:
        rows = np.flatnonzero(~np.isnan(column))
        noise = max(typical_size(np.diff(column[rows])), least_noise)
        column[rows[np.abs(column[rows] - _smooth(column[rows])) > _SPIKE * noise]] = np.nan
    return kept


def rounding_noise(shape: tuple[int, ...]) -> Floats:
    return np.random.default_rng(0).uniform(-0.5, 0.5, shape)


def blur(values: Floats) -> Floats:
    """Noise that undoes rounding, for columns in which it leaves many neighbours equal. Without it,
    each run of equal values would be a segment that has no noise."""

    def resolution(column: Floats) -> float:
        gaps, moves = (
            np.diff(np.unique(column)),
            np.count_nonzero(np.diff(column)) / max(len(column), 1),
        )
        if not len(gaps) or moves > 1 - _MANY_TIES:
            return 0.0
        # Where moves are rare, they are the changes themselves.
        return float(gaps.min() * min(moves / _MANY_TIES, 1))

    return rounding_noise(values.shape) * [resolution(seen(column)) for column in values.T]


def _smooth(column: Floats) -> Floats:
    return np.asarray(median_filter(column, 5, mode="mirror")) if len(column) > 5 else column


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
