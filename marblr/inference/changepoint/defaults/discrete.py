"""Searching counts and proportions."""

import numpy as np

from marblr.inference.changepoint.defaults import priors
from marblr.inference.changepoint.defaults.normal import as_rival_pieces, as_walk
from marblr.inference.changepoint.defaults.pilots import pilot
from marblr.inference.changepoint.defaults.plans import SAMPLE, Kind, Plan, factor_for, sample_of
from marblr.inference.changepoint.defaults.scaling import (
    Scaling,
    noise_of,
    rounding_noise,
    seen,
    without_spikes,
)
from marblr.models.series import Series
from marblr.support.arrays import Floats

# Counts that never come this near to 0 are as good as normal, and normal models have trends.
_SMALL_COUNT = 10
_MANY_ZEROS = 0.2
# Nats by which a score must be beaten before that is believed.
_MARGIN = 3


def count_units(values: Floats) -> Scaling | None:
    """The scaling in which every column is a count, if there could be one."""
    lattices = [_lattice(seen(column)) for column in values.T]
    return Scaling(np.arange(len(lattices)), *np.array(lattices).T) if all(lattices) else None


def _lattice(column: Floats) -> tuple[float, float] | None:
    levels = np.unique(column)
    if len(levels) == 2 and not np.allclose(levels[0], levels[1], rtol=1e-14, atol=0):
        return levels[0], levels[1] - levels[0]
    if len(levels) < 3 or levels[0] < 0 or levels[-1] / 1e9 > levels[1]:
        return None
    if not (levels % 1).any() and levels[0] < _SMALL_COUNT and levels[-1] < 2**53:
        return 0.0, float(np.gcd.reduce(levels.astype(np.int64)))
    if np.mean(column == 0) < _MANY_ZEROS:
        return None
    # Rates with many zeros were once counts, and their smaller values were single events.
    return 0.0, 1.4 * float(np.quantile(column[column > 0], 0.25, method="lower"))


def as_counts(
    series: Series, scaling: Scaling, season: Floats, *, bounded: bool, robust: bool
) -> Plan:
    """`season` is in the counts' own units, for a size of 1. They are `bounded` by their sizes."""
    values, times, sizes = series
    binary = bounded and (sizes == 1).all()
    # A season multiplies the exposure, which takes a rate. That is cautious for a proportion.
    if as_rate := not bounded or bool(season.any()):
        mean = (np.nansum(values, axis=0) + 0.5) / (sizes * ~np.isnan(values)).sum(axis=0).clip(
            1e-300
        )
        series = Series(values, times, sizes * (mean + season).clip(mean / 20))
    priors.count_model(0, 1, rate=not bounded, robust=robust).check(Series(values, times, sizes))
    noise = np.mean([noise_of(seen(rate)) for rate in (values / sizes).T]) * np.median(sizes)
    unit = max(1, float(np.sqrt(2 * np.pi) * noise))
    dispersion = 0 if binary else _dispersion(sample_of(series, SAMPLE // 20), unit, as_rate)
    model = priors.count_model(dispersion, unit, rate=as_rate, robust=robust)
    kind: Kind = "proportions" if bounded else "counts"
    return Plan(kind, model, series, scaling, factor_for(values / sizes))


def _dispersion(sample: Series, unit: float, as_rate: bool) -> float:
    """That with the best robust score, on a ladder of factors on the variance."""
    best, size = (-np.inf, 0.0), 1 if as_rate else sample.sizes.mean()
    for dispersion in np.append(0, 0.25 * 2 ** np.arange(0, 40, 0.7)) / size:
        if dispersion > 0.9 and not as_rate:
            break
        model = priors.count_model(dispersion, unit, rate=as_rate, robust=True)
        score = pilot(model, sample, 1 / 600).log_score.sum()
        if score < best[0] - _MARGIN:
            break
        best = max(best, (score, dispersion))
    return float(best[1])


def beat_normal(counts: Plan, season: Floats) -> bool:
    """Whether the counts are predicted about as well as by any normal plan, which is given them
    with uniform noise added, so that its densities stand for masses."""
    rows = np.flatnonzero(counts.series.filled)[:SAMPLE]
    values, times, sizes = sample_of(counts.series)
    values, later = without_spikes(values, least_noise=1), np.arange(len(rows)) > 0
    blurred = Series.of(values + rounding_noise(values.shape) - season[rows], times)
    own = Plan("counts", counts.model, Series(values, times, sizes), Scaling.none(values.shape[1]))
    bar = own.evidence(later) + _MARGIN
    return all(
        rival.evidence(later) < bar for rival in (as_rival_pieces(blurred), as_walk(blurred, False))
    )
