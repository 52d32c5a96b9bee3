"""Seasons: sums of sines of one period, which are taken off a series before it is searched.

A season is fitted together with the levels and lines of a segmentation, by least squares with
outliers played down and neighbours' correlation taken out. A harmonic is kept if it is worth its
two coefficients. A period must also be needed beside the changes that are found without it, or any
steps that came at even intervals would be taken for a season.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from marblr.inference.changepoint.defaults.pilots import Pieces
from marblr.inference.changepoint.defaults.scaling import typical_size
from marblr.support.arrays import Floats

type Cutter = Callable[[Floats, bool], Pieces]

_FEWEST_VALUES, _MOST_HARMONICS, _MOST_NUMBERS, _MOST_FOUND = 8, 30, 1e7, 2
# Cycles that the series must span: for a period from the calendar, and for one from the data.
_LEAST_CYCLES, _LEAST_FOUND_CYCLES = 2, 3.5
# Of `Fit.strength`. A period from the data must also pay for the search.
_CLEAR = 4.0
# Any curve can be followed with more steps to a cycle than this.
_MOST_STEPS = 6
# Frequencies in the periodogram, for each cycle in the span.
_FINE = 4


class Fit(NamedTuple):
    """A season (time, column), and twice its log Bayes factor by BIC in the clearest column."""

    season: Floats
    strength: float


def find_seasons(
    values: Floats, times: Floats, cut: Cutter, likely: Sequence[float], *, given: bool
) -> tuple[Floats, list[float]]:
    """The sum of the seasons, and their periods.

    Args:
        cut: segments a series, into levels alone if its second argument is true.
        likely: periods to try. If they are `given`, just those are used.
    """
    fits, span = dict[float, Fit](), np.ptp(times) + 1

    def total() -> Floats:
        return sum((fit.season for fit in fits.values()), np.zeros_like(values))

    def add(period: float, bar: float) -> None:
        rest = values - total()
        fit = _fit(rest, times, period, Pieces.whole(len(times)))
        for _ in range(2):
            fit = _fit(rest, times, period, cut(rest - fit.season, False))
        if given or (
            fit.strength > bar and not _is_steps(rest, times, period, cut(rest, True), fit)
        ):
            fits[period] = fit

    for period in sorted(p for p in likely if _LEAST_CYCLES * p <= span):
        add(period, _CLEAR)
    tried = list(fits)
    for _ in range(0 if given else _MOST_FOUND):
        if (found := _sought(values - total(), times, tried)) is None:
            break
        add(found, _CLEAR + 2 * np.log(span))
        tried.append(found)
    # Each was judged with the later ones as noise, which may have hidden steps or a season.
    for period in [] if given or not fits else tried[:-1]:
        fits.pop(period, None)
        add(period, _CLEAR + 2 * np.log(span) * (period not in likely))
    return total(), sorted(fits)


def _is_steps(values: Floats, times: Floats, period: float, pieces: Pieces, fit: Fit) -> bool:
    """Whether most of a season goes away once the series may step where it seems to."""
    if len(pieces.sloped) > _MOST_STEPS * (np.ptp(times) + 1) / period:
        return False
    beside = _fit(values, times, period, pieces, most=3).season
    main = _fit(fit.season, times, period, Pieces.whole(len(times)), most=3).season
    return bool(np.sum(beside * main) < np.sum(main**2) / 5)


def scaled_with_level(values: Floats, season: Floats, period: float) -> Floats:
    """The season, with a size that follows the series' level where that fits better."""
    rest = pd.DataFrame(values - season)
    level = rest.rolling(max(round(period), 3), 1, center=True).median().ffill().bfill()
    terms, errors = season * (level - level.mean()).to_numpy(), (rest - level).to_numpy()
    scaled = season.copy()
    for j, (term, error) in enumerate(zip(terms.T, errors.T, strict=True)):
        known = ~np.isnan(error)
        limit = 4 * np.abs(error[known]).mean()
        x, y = term[known], error[known].clip(-limit, limit)
        if (x @ y) ** 2 * len(y) > 2 * np.log(len(y)) * (x @ x) * (y @ y):
            scaled[:, j] += term * (x @ y) / (x @ x)
    return scaled


def _fit(
    values: Floats, times: Floats, period: float, pieces: Pieces, most: int = _MOST_HARMONICS
) -> Fit:
    rows = len(times)
    orders = np.arange(1, max(min(period / 2, most, rows / 4, _MOST_NUMBERS / 2 / rows), 1) + 1e-9)
    angles = 2 * np.pi * np.outer(orders, times / period % 1)
    waves = np.stack([np.cos(angles), np.sin(angles)], axis=1).reshape(-1, rows)
    fits = [_fit_column(y, waves, times, pieces) for y in values.T]
    return Fit(np.column_stack([season for season, _ in fits]), max(each for _, each in fits))


def _fit_column(y: Floats, waves: Floats, times: Floats, pieces: Pieces) -> tuple[Floats, float]:
    known = ~np.isnan(y)
    y, x, times = y[known], waves[:, known], times[known]
    if len(y) < _FEWEST_VALUES:
        return np.zeros(len(known)), 0.0
    pieces, persistence = pieces._replace(segment=pieces.segment[known]), 0.5
    within = np.append(False, np.diff(pieces.segment) == 0)
    weights = 1.0 * within
    for _ in range(4):
        detrend = pieces.detrender(times, weights)
        target, *columns = (detrend(v - persistence * np.roll(v, 1)) for v in (y, *x))
        design = np.array(columns)
        gram = (design * weights) @ design.T + 1e-9 * len(y) * np.eye(len(x))
        moment = (design * weights) @ target
        coefs = np.linalg.solve(gram, moment)
        errors = target - coefs @ design
        variance = weights @ errors**2 / max(weights.sum() - len(x) - 2 * len(pieces.sloped), 1)
        typical = max(typical_size(errors), np.sqrt(variance) / 2, 1e-9)
        weights = within / np.maximum(np.abs(errors) / (3 * typical), 1) ** 2
        left = pieces.detrender(times, weights)(y - coefs @ x)
        before = np.roll(left, 1)
        persistence = np.clip(weights * left @ before / (weights @ before**2 + 1e-300), 0, 1)
    # What each harmonic adds to those before it, since uneven times can make some alike.
    gains = np.linalg.solve(np.linalg.cholesky(gram), moment) ** 2 / (variance + 1e-18)
    worth, price = gains.reshape(-1, 2).sum(axis=1), 2 * np.log(len(y))
    kept = np.repeat(worth > price / 2, 2)
    season = np.linalg.solve(gram[kept][:, kept], moment[kept]) @ waves[kept]
    return season, float((worth - price).clip(0).sum())


def _sought(values: Floats, times: Floats, known: Sequence[float]) -> float | None:
    """The period of the highest peak, or a multiple of it whose other harmonics have peaks too."""
    span = round(times[-1] - times[0]) + 1
    if not 16 <= span <= 10 * len(times):
        return None
    heights = np.array([_peak_heights(column, times, span) for column in values.T])
    cycles = np.arange(heights.shape[1]) / _FINE
    for period in known:  # a season whose size changes leaves peaks beside its own
        heights[:, abs((cycles * period / span + 0.5) % 1 - 0.5) * span / period < 2] = 0
    j, place = np.unravel_index(heights.argmax(), heights.shape)
    if heights[j, place] < np.log(span * len(heights)) + 3:
        return None
    count = _refined(values[:, [j]], times, cycles[place], span)

    def support(k: int) -> float:
        others = np.array([order for order in range(1, 4 * k) if np.gcd(order, k) == 1 < k])
        found = np.interp(count * others / k, cycles, heights[j], right=0)
        return float((found - np.log(span) - 2).clip(0).sum()) * (count / k >= _LEAST_FOUND_CYCLES)

    multiple = max(range(1, 7), key=support)
    period = span / count * multiple
    # A whole number is likelier than any other, and is taken unless it fits clearly worse.
    exact, whole = (
        np.log(span + _plain_strength(values[:, [j]], times, each / multiple))
        for each in (period, round(period))
    )
    return float(round(period) if span * (exact - whole) < 2 * np.log(span) else period)


def _plain_strength(column: Floats, times: Floats, period: float) -> float:
    """Of one sine about one line."""
    return _fit(column, times, period, Pieces.whole(len(times)), most=1).strength


def _peak_heights(column: Floats, times: Floats, span: int) -> Floats:
    """The periodogram of the series' steps, over its level round about."""
    known = ~np.isnan(column)
    steps, places = np.diff(column[known]), np.rint(times - times[0]).astype(np.int64)[known]
    if len(steps) < _FEWEST_VALUES:
        return np.zeros(_FINE * span // 2 + 1)
    steps -= np.median(steps)
    limit = 4 * max(typical_size(steps), np.abs(steps).mean())
    laid = np.bincount(places[1:], steps.clip(-limit, limit), span)
    power = np.abs(np.fft.rfft(laid - laid.mean(), _FINE * span)) ** 2
    usual = median_filter(power, 30 * _FINE + 1, mode="mirror") / np.log(2)
    # A smooth series' power falls steeply, and a peak must stand above that slope too.
    slower = pd.Series(power).rolling(2 * _FINE, 1).mean().shift(3 * _FINE // 2).to_numpy()
    heights = power / (np.fmax(usual, slower / 2) + 1e-300)
    heights[: int(_FINE * _LEAST_FOUND_CYCLES)] = 0
    return np.asarray(heights)


def _refined(column: Floats, times: Floats, cycles: float, span: int) -> float:
    """The number of cycles in the span that fits best."""
    from scipy.optimize import minimize_scalar

    def weakness(count: float) -> float:
        return -_plain_strength(column, times, span / count)

    bounds = cycles - 0.5, min(cycles + 0.5, span / 2)
    return float(minimize_scalar(weakness, bounds=bounds, options={"xatol": 2e-3}).x)
