"""Quick runs of the filter, from which the hazard is learnt.

With k changes in n values, the rate of changes is (k + 1) / n. But a model that misses something
overstates its evidence: with correlated noise, each value is worth less than a fresh one. So

    −log hazard = misfit × log(n / (k + 1))

where the misfit is the factor by which sums of the residuals vary more than the model says, plus
half of any excess for their squares. Both it and k come from the MAP segmentation, so this is
iterated.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from marblr.inference.changepoint.defaults.priors import hazard_of
from marblr.inference.changepoint.filtering import FilteredSeries, filter_changepoints
from marblr.models.changepoint import ChangepointModel
from marblr.models.counts import CountModel
from marblr.models.segments import SegmentModel, Trend, Walk
from marblr.models.series import Series
from marblr.support.arrays import Floats, Ints

# A hazard at which the filter finds all that could be a change.
EAGER = 1 / 30
_ROUNDS, _SETTLED, _CLIP = 4, 0.1, 3.0


def pilot(model: ChangepointModel, series: Series, hazard: float = EAGER) -> FilteredSeries:
    (values, times, sizes), model = series, with_hazard(model, hazard)
    return filter_changepoints(
        model, values, times=times, sizes=sizes, keep=16, window=1, history=False, progress=False
    )


def with_hazard(model: ChangepointModel, hazard: float) -> ChangepointModel:
    run, param = model.beta_run, model.beta_param
    return ChangepointModel(
        model.segments, hazard, beta_run=run, beta_param=param, hazard_per="value"
    )


def learn_hazard(
    model: ChangepointModel, series: Series, start: float, factor: float, long: int
) -> float:
    """`factor` multiplies the evidence that is asked of a change. In a series of `long` values,
    half of the misfit counts."""
    length, hazard = float(series.filled.sum()), start
    for _ in range(_ROUNDS):
        found = pilot(model, series, hazard)
        level, spread = np.maximum(misfit(found, series), 1) - 1
        inflation = 1 + (level + spread / 2) / (1 + (long / max(length, 1)) ** 2)
        rarity = np.log((length + 1) / (len(found.changepoints) + 1))
        before, hazard = hazard, hazard_of(factor * inflation * rarity)
        if abs(np.log(hazard) / np.log(before) - 1) < _SETTLED:
            break
    return hazard


class Pieces(NamedTuple):
    """A segmentation, in which some segments have slopes."""

    segment: Ints  # (time,)
    sloped: Floats  # (segment,), 0 or 1

    @classmethod
    def of(cls, found: FilteredSeries) -> "Pieces":
        segment = np.searchsorted(found.changepoints, np.arange(len(found.log_score)), "right")
        sloped = np.array([1.0 * isinstance(one, Trend) for one in found.model.segments])
        return cls(
            segment, sloped[found.segment_models] if len(found.segment_models) else np.zeros(1)
        )

    @classmethod
    def whole(cls, length: int) -> "Pieces":
        """One line."""
        return cls(np.zeros(length, np.int64), np.ones(1))

    def total(self, values: Floats) -> Floats:
        """Each row's segment's."""
        return np.asarray(np.bincount(self.segment, values)[self.segment])

    def detrender(self, times: Floats, weights: Floats) -> Callable[[Floats], Floats]:
        """Takes each segment's weighted least-squares level or line off a column."""
        count = self.total(weights) + 1e-300
        age = (times - self.total(weights * times) / count) * self.sloped[self.segment]
        lever = weights * age / (self.total(weights * age**2) + 1e-9)
        return lambda y: y - self.total(weights * y) / count - age * self.total(lever * y)


def misfit(found: FilteredSeries, series: Series, floor: float = 1.0) -> tuple[float, float]:
    """For the residuals, and for their squares. Each is about 1 if the model is right.

    `floor` multiplies each b₀.
    """
    pieces, first, factors = Pieces.of(found), found.model.segments[0], []
    for y, sizes in zip(series.values.T, series.sizes.T, strict=True):
        if isinstance(first, CountModel):
            z = _count_residuals(first, pieces, y, sizes)
            factors.append((_long_run_variance(z[~np.isnan(z)]), 0.0))
            continue
        z = _normal_residuals(found, pieces, y, series.times, floor)
        known, squares = ~np.isnan(z), np.nan_to_num(z) ** 2
        squares -= pieces.total(squares) / (pieces.total(1.0 * known) + 1e-300)
        factors.append((_long_run_variance(z[known]), _long_run_variance(squares[known]) / 2))
    level, spread = np.mean(factors, axis=0)
    return float(level), float(spread)


def _normal_residuals(
    found: FilteredSeries, pieces: Pieces, y: Floats, times: Floats, floor: float
) -> Floats:
    """In each segment's own noise SDs, with outliers clipped."""
    models = [one for one in found.model.segments if isinstance(one, SegmentModel)]
    settings = np.array([(one.a0, floor * one.b0, one.persistence) for one in models])
    chosen = np.append(found.segment_models, 0)[pieces.segment]
    a0, b0, persistence = settings[chosen].T
    y = y - np.where(persistence, persistence * pd.Series(y).ffill().shift().to_numpy(), 0)
    if isinstance(models[0], Walk):
        y[found.changepoints] = np.nan
    known = 1.0 * ~np.isnan(y)
    y = np.nan_to_num(y)
    # A median and its distances give a start that gross outliers cannot move.
    groups = pd.Series(np.where(known, y, np.nan)).groupby(pieces.segment)
    errors = y - np.nan_to_num(groups.transform("median").to_numpy())
    sd = pd.Series(np.abs(errors)).groupby(pieces.segment).transform("median").to_numpy() / 0.6745
    sd = np.sqrt(sd**2 + b0 / (a0 + pieces.total(known) / 2))
    for _ in range(3):
        weights = known / np.maximum(np.abs(errors) / (_CLIP * sd), 1) ** 2
        errors = pieces.detrender(times, weights)(y)
        squares = pieces.total(known * np.minimum(errors**2, (_CLIP * sd) ** 2))
        sd = np.sqrt((b0 + squares / 2) / (a0 + pieces.total(known) / 2))
    return np.where(known, np.clip(errors / sd, -_CLIP, _CLIP), np.nan)


def _count_residuals(model: CountModel, pieces: Pieces, y: Floats, sizes: Floats) -> Floats:
    """Pearson's, with outliers clipped. One or two events are never an outlier."""
    known, counted = ~np.isnan(y), np.nan_to_num(y)
    for _ in range(3):
        rate = (pieces.total(counted) + 1e-9) / (pieces.total(known * sizes) + 2e-9)
        mean, spread = sizes * rate, model.dispersion
        excess = (1 - rate) * (1 + spread * (sizes - 1)) if model.is_binomial else 1 + spread * rate
        sd = np.sqrt(mean * excess)
        counted = known * np.minimum(np.nan_to_num(y), mean + 2 + 2 * _CLIP * sd)
    return np.where(known, (counted - mean) / sd, np.nan)


def _long_run_variance(z: Floats) -> float:
    """Bartlett's estimate, from the sums over every run of √n values."""
    width = int(np.sqrt(len(z)))
    sums = np.cumsum(np.append(0, z))
    return float(np.mean((sums[width:] - sums[:-width]) ** 2) / width) if width else 0.0
