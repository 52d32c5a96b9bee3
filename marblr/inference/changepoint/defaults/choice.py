"""Chooses how a series is searched: its seasons, then its kind, then the hazard."""

from collections.abc import Sequence

import numpy as np

from marblr.inference.changepoint.defaults.discrete import as_counts, beat_normal, count_units
from marblr.inference.changepoint.defaults.normal import as_pieces, as_steps, as_walk, best_kind
from marblr.inference.changepoint.defaults.pilots import (
    EAGER,
    Pieces,
    learn_hazard,
    pilot,
    with_hazard,
)
from marblr.inference.changepoint.defaults.plans import Kind, Plan
from marblr.inference.changepoint.defaults.scaling import Scaling, blur
from marblr.inference.changepoint.defaults.seasons import find_seasons, scaled_with_level
from marblr.models.series import Series
from marblr.support.arrays import Floats

# In a series of pieces that is shorter than this, the floor under the noise is what keeps wiggles
# from being changes, so its misfit counts for little.
_LONG = 1000


def choose_plan(
    series: Series,
    *,
    kind: Kind | None = None,
    periods: Sequence[float] = (),
    given_periods: bool = False,
    hazard: float | None = None,
    robust: bool = True,
) -> Plan:
    """`periods` are tried as seasons, or are simply used if they are given."""
    values, times, sizes = series
    whole = Scaling.of(values / sizes)
    rates = whole.apply(values / sizes)

    def cut(rest: Floats, flat: bool) -> Pieces:
        found = (as_steps if flat else as_pieces)(Series.of(rest, times), True)
        return Pieces.of(pilot(found.model, found.series))

    season, periods = find_seasons(rates, times, cut, periods, given=given_periods)
    series = Series(values[:, whole.used], times, sizes[:, whole.used])
    chosen = _discrete(series, season * whole.unit, kind, robust)
    if chosen is None:
        season = whole.unit * (
            scaled_with_level(rates, season, max(periods)) if periods else season
        )
        series = series._replace(values=series.values + blur(series.values))
        chosen = _normal(series, season, whole.unit, kind, robust)
    if hazard is None:
        # A walk's own wandering would pass for changes, so there the search starts from none.
        start = len(times) ** -2.0 / 4 if chosen.kind == "walk" else EAGER
        long = _LONG * (chosen.kind == "pieces")
        hazard = learn_hazard(chosen.model, chosen.series, start, chosen.factor, long)
    scaling = chosen.scaling._replace(used=whole.used[chosen.scaling.used])
    return chosen._replace(
        model=with_hazard(chosen.model, hazard), scaling=scaling, periods=periods
    )


def _discrete(series: Series, season: Floats, kind: Kind | None, robust: bool) -> Plan | None:
    if kind in ("counts", "proportions"):
        scaling = Scaling.none(series.values.shape[1])
        return as_counts(series, scaling, season, bounded=kind == "proportions", robust=robust)
    if kind is not None or (units := count_units(series.values)) is None:
        return None
    counts, season = np.ceil(units.apply(series.values) - 1e-6) + 0.0, season / units.unit
    binary = bool(np.nanmax(counts) <= 1)
    found = as_counts(series._replace(values=counts), units, season, bounded=binary, robust=robust)
    return found if binary or beat_normal(found, season) else None


def _normal(
    series: Series, season: Floats, spread: Floats, kind: Kind | None, robust: bool
) -> Plan:
    rest = series._replace(values=series.values - season)
    kind = kind or best_kind(rest, seasonal=bool(season.any()))
    if kind == "pieces":
        found = as_pieces(rest, robust, spread)
    else:
        found = (as_walk if kind == "walk" else as_steps)(rest, robust)
    baseline = found.scaling.baseline + season[:, found.scaling.used]
    return found._replace(scaling=found.scaling._replace(baseline=baseline))
