"""The three ways to search measurements: as pieces, as steps and as a walk."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from marblr.inference.changepoint.defaults import priors
from marblr.inference.changepoint.defaults.pilots import misfit, pilot
from marblr.inference.changepoint.defaults.plans import Kind, Plan, factor_for, sample_of
from marblr.inference.changepoint.defaults.scaling import (
    Scaling,
    least_change,
    noise_of,
    reach,
    seen,
    typical_size,
    without_spikes,
)
from marblr.models.changepoint import ChangepointModel
from marblr.models.segments import Constant
from marblr.models.series import Series
from marblr.support.arrays import Floats

# In nats. A short walk looks much like anything else, and pieces can do all that steps can.
_HEAD_START = {"walk": 3, "pieces": 0, "steps": -5}
# How much more persistent, and more uneven in size, than independent ones a walk's steps may be.
_WALK_MISFIT = 2.2, 3.5
# Evidence for a jump, over log n. At 1, the largest step of any walk would be a close call.
_JUMP_FACTOR = 2.2
# Correlations between successive steps. It is 0 in a walk, and −½ under independent noise.
_SMOOTH, _NOISY, _VERY_NOISY, _SEASONS_LEFTOVER = 0.3, -0.15, -0.42, -0.25
# As a share of the spread. Any less would be rounding error.
_LEAST_NOISE = 1e-6


def as_pieces(series: Series, robust: bool, largest_unit: Floats | None = None) -> Plan:
    """Levels and lines. The unit is at most the series' spread, or else this for each column."""
    scaling = Scaling.of(series.values)
    most = 1 if largest_unit is None else (largest_unit[scaling.used] / scaling.unit).min()
    unit = min(least_change(scaling.apply(series.values), series.times), most)
    return _pieces(series, scaling, unit, robust)


def as_rival_pieces(series: Series) -> Plan:
    """The same for a fair contest with other plans: with no floor under the noise to speak of, and
    with a level under very persistent noise."""
    scaling = Scaling.of(series.values)
    noise = min(typical_size(np.diff(seen(x))) for x in scaling.apply(series.values).T)
    found = _pieces(series, scaling, float(np.clip(noise, _LEAST_NOISE, 1)), robust=False)
    level = found.model.segments[0]
    assert isinstance(level, Constant)
    return found._replace(
        model=ChangepointModel([*found.model.segments, replace(level, persistence=0.7)])
    )


def _pieces(series: Series, scaling: Scaling, unit: float, robust: bool) -> Plan:
    values, length = scaling.apply(series.values), round(np.ptp(series.times)) + 1
    spread = max(unit, reach(values)) / unit
    model = priors.default_model(length, values.shape[1], robust=robust, spread=spread)
    rows = Series.of(values / unit, series.times)
    return Plan("pieces", model, rows, scaling.then(0, unit), factor_for(values))


def as_steps(series: Series, robust: bool) -> Plan:
    """Levels under the same noise throughout, which takes less evidence for each change."""
    scaling = Scaling.of(series.values)
    values = scaling.apply(series.values)
    unit = np.array([max(noise_of(seen(x)), _LEAST_NOISE) for x in values.T]) / priors.STEP_NOISE
    model = priors.step_model(reach(values) / unit.min(), len(unit), robust=robust)
    rows = Series.of(values / unit, series.times)
    return Plan("steps", model, rows, scaling.then(0, unit), factor_for(values))


def as_walk(series: Series, robust: bool) -> Plan:
    """Each value's step from the last, less the usual drift, over the root of the time between."""
    scaling = Scaling.of(series.values)
    values = scaling.apply(series.values)
    values = without_spikes(values) if robust else values
    zeros = -scaling.baseline / scaling.unit
    columns = [_Walk.of(y, series.times, zero) for y, zero in zip(values.T, zeros, strict=True)]
    steps, baseline, unit = (np.column_stack(part) for part in zip(*columns, strict=True))
    # With heavy tails, a jump must be that much larger to stand out.
    tail = np.quantile(np.append(np.abs(seen(steps)), 0), 0.98, method="lower") / 2.33
    factor = _JUMP_FACTOR * max(tail, 1) ** 2 * factor_for(values)
    rows = Series.of(steps, series.times)
    return Plan("walk", priors.walk_model(), rows, scaling.then(baseline, unit), factor)


class _Walk(NamedTuple):
    """One column's steps = (value − baseline) / unit."""

    steps: Floats
    baseline: Floats
    unit: Floats

    @classmethod
    def of(cls, y: Floats, times: Floats, zero: float) -> "_Walk":
        """The steps are of one size or, if that suits better, in proportion to the value."""
        rows = np.flatnonzero(~np.isnan(y))
        if len(rows) < 2:
            return cls(np.nan * y, np.zeros(len(y)), np.ones(len(y)))
        before = rows[(np.searchsorted(rows, np.arange(len(y))) - 1).clip(0)]
        last, gaps, later = y[before], times - times[before], rows[1:]
        gaps[gaps <= 0] = 1

        def measured(size: Floats | float) -> tuple[float, _Walk]:
            baseline = last + size * gaps * np.median(((y - last) / size / gaps)[later])
            root = size * np.sqrt(gaps)
            errors = ((y - baseline) / root)[later]
            unit = root * max(typical_size(errors), _LEAST_NOISE)
            steps = np.where(np.arange(len(y)) > rows[0], (y - baseline) / unit, np.nan)
            cost = np.log(root[later]).mean() + np.log(np.abs(errors).mean() + 1e-300)
            return cost, cls(steps, baseline, unit)

        sizes: list[Floats | float] = [1.0, last - zero] if last.min() > zero else [1.0]
        return min(map(measured, sizes), key=lambda found: found[0])[1]


def best_kind(series: Series, *, seasonal: bool) -> Kind:
    """Of those that suit the series, the one that predicts it best a row at a time."""
    sample = sample_of(series)
    sample = sample._replace(values=without_spikes(sample.values))
    if len(sample.times) < 10:
        return "pieces"
    walk = as_walk(sample, robust=False)
    ranks, rivals = pd.DataFrame(walk.series.values).rank(), []
    with np.errstate(invalid="ignore", divide="ignore"):  # the steps may all be the same
        correlation = ranks.corrwith(ranks.shift()).fillna(-0.5).to_numpy()
    if correlation.max() < _NOISY:
        rivals.append(as_steps(sample, robust=False))
    lowest = _SEASONS_LEFTOVER if seasonal else _VERY_NOISY
    if lowest < correlation.mean() < max(_SMOOTH, 2.2 / np.sqrt(len(ranks))):
        unbroken = pilot(walk.model, walk.series, 1e-300)
        rivals += [walk] * bool(np.less(misfit(unbroken, walk.series), _WALK_MISFIT).all())
    if not rivals:
        return "pieces"
    scored = walk.series.filled
    rivals.append(as_rival_pieces(sample))
    return max(rivals, key=lambda rival: rival.evidence(scored) + _HEAD_START[rival.kind]).kind
