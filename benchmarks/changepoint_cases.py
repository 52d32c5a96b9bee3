"""Simulated series with known changepoints, on which the defaults of `detect_changes` were set.

Each family maps (rng, length) to a series and its changepoints. None is drawn from the model.
"""

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def cuts(rng, n, most=5):
    """Between one and `most` changepoints, kept apart, and each time's segment."""
    count = rng.integers(1, min(most, max(n // 25, 1)) + 1)
    shares = 0.3 / (count + 1) + 0.7 * rng.dirichlet(np.ones(count + 1))
    points = np.round(np.cumsum(shares)[:-1] * n).astype(int)
    return points, np.searchsorted(points, np.arange(n), side="right")


def noise(rng, n, low=0.0, high=0.0):
    """Stationary AR(1) noise of unit variance, with heavy tails one time in three."""
    phi = rng.uniform(low, high)
    shocks = rng.standard_t(5, n + 200) / 1.29 if rng.random() < 1 / 3 else rng.normal(size=n + 200)
    return lfilter([np.sqrt(1 - phi**2)], [1, -phi], shocks)[200:]


def levels(rng, count, low, high):
    return np.cumsum(rng.choice([-1, 1], count + 1) * rng.uniform(low, high, count + 1))


def steps(rng, n, low=2.0, high=6.0, phi=0.0, most=5):
    points, segment = cuts(rng, n, most)
    return levels(rng, len(points), low, high)[segment] + noise(rng, n, phi / 2, phi), points


def small_steps(rng, n):
    return steps(rng, n, 1.2, 2.2, most=2)


def many_steps(rng, n):
    return steps(rng, n, 3, 8, most=15)


def correlated_steps(rng, n):
    return steps(rng, n, 3, 8, phi=0.8)


def wandering_steps(rng, n):
    y, points = steps(rng, n, 4, 12, most=10)
    return y + rng.uniform(0.4, 1) * noise(rng, n, 0.9, 0.99), points


def clean_steps(rng, n):
    y, points = steps(rng, n, 20, 200)
    return y, points


def regimes(rng, n):
    """Frequent moves between a few levels, with stays of very different lengths."""
    stays = np.maximum(rng.lognormal(np.log(max(n / rng.uniform(8, 25), 8)), 0.7, n), 6).astype(int)
    points = np.cumsum(stays)[np.cumsum(stays) < n - 5]
    count = len(points) + 1
    heights = rng.uniform(3, 8) * (np.arange(count) % 2 + rng.uniform(-0.3, 0.3, count))
    wander = rng.uniform(0, 0.6) * noise(rng, n, 0.8, 0.97)
    y = heights[np.searchsorted(points, np.arange(n), side="right")] + noise(rng, n, 0, 0.5)
    return y + wander, points


def variance_changes(rng, n):
    points, segment = cuts(rng, n, 3)
    return noise(rng, n) * rng.uniform(3, 5) ** ((segment + rng.integers(2)) % 2), points


def counts(rng, n):
    points, segment = cuts(rng, n, 3)
    rate = rng.uniform(1, 10) * rng.uniform(3, 5) ** ((segment + rng.integers(2)) % 2)
    return rng.poisson(rate).astype(float), points


def _broken_line(rng, n, most):
    points, segment = cuts(rng, n, most)
    turn = (-1.0) ** (np.arange(len(points) + 1) + rng.integers(2))
    slopes = turn * rng.uniform(0.4, 1.5, len(turn)) + rng.uniform(-1, 1)
    line = np.cumsum(slopes[segment])
    return line / line.std(), points, segment


def kinks(rng, n):
    line, points, _ = _broken_line(rng, n, 3)
    return line + rng.uniform(0.02, 0.12) * noise(rng, n, 0.3, 0.9), points


def trends_with_jumps(rng, n):
    line, points, segment = _broken_line(rng, n, 4)
    jumps = levels(rng, len(points), 0.7, 2)[segment]
    return line + jumps + rng.uniform(0.05, 0.25) * noise(rng, n, 0, 0.8), points


def _growth(rng, n):
    """The log of a figure that grows at a rate with persistent ups and downs."""
    rate = rng.uniform(0.3, 3) / n
    return np.cumsum(rate * (1 + rng.uniform(0.2, 1.2) * noise(rng, n, 0.2, 0.85)))


def growth(rng, n):
    return np.exp(_growth(rng, n)), []


def growth_that_ends(rng, n):
    path, end = _growth(rng, n), int(n * rng.uniform(0.35, 0.8))
    after = rng.uniform(-0.8, 0.1) * (path[end:] - path[end]) - rng.uniform(0, 0.2) * path[end]
    path[end:] = path[end] + after
    return np.exp(path + 0.01 * path[end] * noise(rng, n, 0.5, 0.9)), [end]


def white_noise(rng, n):
    return noise(rng, n), []


def autocorrelated(rng, n):
    return noise(rng, n, 0.5, 0.95), []


def noisy_trend(rng, n):
    return np.linspace(0, rng.uniform(2, 30), n) + noise(rng, n, 0, 0.7), []


def prices(rng, n):
    volatility = np.exp(0.3 * noise(rng, n, 0.9, 0.97)) * rng.uniform(0.2, 1) / np.sqrt(n)
    return np.exp(np.cumsum(volatility * noise(rng, n, 0, 0.3))), []


def walk_with_jumps(rng, n):
    points, segment = cuts(rng, n, 3)
    walk = np.cumsum(noise(rng, n)) / np.sqrt(n)
    return walk + levels(rng, len(points), 1.5, 4)[segment], points


def boom_and_bust(rng, n):
    """A price that drifts up and crashes, once to three times."""
    points, segment = cuts(rng, n, 3)
    climb = np.arange(n) / n * rng.uniform(0, 4)
    crashes = np.r_[0, np.cumsum(rng.uniform(0.7, 2, len(points)))][segment]
    crashes = lfilter([0.5], [1, -0.5], crashes)
    return climb - crashes + rng.uniform(0.08, 0.25) * noise(rng, n, 0.8, 0.97), points


def _season(rng, n):
    period = rng.choice([p for p in (4, 7, 12, 12, 24, 52) if p <= max(n / 5, 4)])
    angle = 2 * np.pi * np.arange(n) / period + rng.uniform(0, 7)
    wave = np.sin(angle) + rng.uniform(0, 0.6) * np.sin(2 * angle + rng.uniform(0, 7))
    return wave + rng.uniform(0.1, 0.6) * noise(rng, n, 0, 0.6)


def seasonal(rng, n):
    trend = np.exp(rng.uniform(0, 0.5) * _growth(rng, n))
    return trend * (1 + rng.uniform(0.02, 0.25) * _season(rng, n)), []


def seasonal_steps(rng, n):
    points, segment = cuts(rng, n, 2)
    trend = np.linspace(0, rng.uniform(-4, 4), n)
    return _season(rng, n) + trend + levels(rng, len(points), 2, 5)[segment], points


def _spoil(rng, y, longest):
    """Outliers, alone or in bursts, that cover about one value in fifty."""
    for start in rng.integers(len(y), size=1 + len(y) // (25 * (longest + 1))):
        burst = y[start : start + rng.integers(1, longest + 1)]
        burst += rng.choice([-1, 1]) * rng.uniform(5, 20) * rng.uniform(0.5, 1, len(burst))
    return y


def outliers(rng, n):
    return _spoil(rng, noise(rng, n), 1), []


def steps_with_outliers(rng, n):
    y, points = steps(rng, n, 2.5, 8)
    return _spoil(rng, y, 1), points


def steps_with_bursts(rng, n):
    y, points = steps(rng, n, 3, 8, phi=0.3, most=10)
    return _spoil(rng, y, 2 + n // 300), points


def _columns(rng, n):
    d, common = rng.integers(2, 9), rng.uniform(0, 0.8)
    own = np.column_stack([noise(rng, n, 0, 0.5) for _ in range(d)])
    return np.sqrt(1 - common) * own + np.sqrt(common) * noise(rng, n)[:, None]


def columns_with_steps(rng, n):
    y, (points, segment) = _columns(rng, n), cuts(rng, n)
    for j in range(rng.integers(1, y.shape[1] + 1)):
        y[:, j] += levels(rng, len(points), 2, 8)[segment]
    return y * 10 ** rng.uniform(-3, 3, y.shape[1]), points


def rate_and_total(rng, n):
    rate, points = regimes(rng, n)
    return np.column_stack([rate, np.cumsum(rate - rate.min())]), points


def columns_unchanged(rng, n):
    y = _columns(rng, n)
    y[:, 0] = rng.choice([growth, prices, outliers, noisy_trend])(rng, n)[0]
    return y, []


FAMILIES = (
    *(steps, small_steps, many_steps, correlated_steps, wandering_steps, clean_steps),
    *(variance_changes, counts, kinks, trends_with_jumps, growth_that_ends, walk_with_jumps),
    *(seasonal_steps, steps_with_outliers, steps_with_bursts, columns_with_steps),
    *(regimes, boom_and_bust, rate_and_total),
    *(white_noise, autocorrelated, noisy_trend, growth, prices, seasonal, outliers),
    columns_unchanged,
)


def cases(lengths, seed):
    """(family, series, changepoints) for each family at each length."""
    rng = np.random.default_rng(seed)
    return [(family.__name__, *family(rng, n)) for family in FAMILIES for n in lengths]


def _stairs(n, every, height, turns=True):
    def draw(rng):
        level = np.arange(n) // every
        return height * (level % 2 if turns else level) + rng.normal(size=n), range(every, n, every)

    return draw


def _giant(rng):
    y, points = _stairs(600, 60, 4)(rng)
    return y + 1000 * (np.arange(600) >= 300), points


def _cycle(rng, step, n=120, period=12):
    t = np.arange(n)
    wave = 10 * np.sin(2 * np.pi * t / period + rng.uniform(0, 7))
    return wave + step * (t >= n // 2) + rng.normal(size=n), [n // 2] * bool(step)


def _dispersed(rng, mean, shape, n=120):
    return rng.poisson(mean * rng.gamma(shape, 1 / shape, n))


def _trials(rng, chance, precision=1e6):
    trials = rng.integers(50, 400, 120)
    chances = rng.beta(precision * chance, precision * (1 - chance), 120)
    return pd.DataFrame({"events": rng.binomial(trials, chances), "trials": trials})


def _skipping_line(rng):
    days = np.r_[0:60, 160:220]
    return pd.Series(0.1 * days + rng.normal(0, 0.5, 120), days)


# Kinds of series that people bring. These map an rng to a series and its changepoints.
CHANGING = {
    "3 SD steps every 100 of 5,000": _stairs(5000, 100, 3),
    "3 SD steps every 20 of 2,000": _stairs(2000, 20, 3),
    "10 SD steps every 20 of 2,000": _stairs(2000, 20, 10),
    "3 SD stairs every 100 of 5,000": _stairs(5000, 100, 3, turns=False),
    "3 SD stairs every 20 of 2,000": _stairs(2000, 20, 3, turns=False),
    "4 SD steps beside one of 1,000": _giant,
    "0/1 from 0.05 to 0.3": lambda rng: (rng.random(600) < np.repeat([0.05, 0.3], 300), [300]),
    "counts from 0.05 to 0.3": lambda rng: (rng.poisson(np.repeat([0.05, 0.3], 300)), [300]),
    "dispersed counts from 2 to 6": lambda rng: (_dispersed(rng, np.repeat([2, 6], 60), 2), [60]),
    "trials from 2% to 4%": lambda rng: (_trials(rng, np.repeat([0.02, 0.04], 60)), [60]),
    "8 SD step under a season": lambda rng: _cycle(rng, 8),
    "3 SD step under a season": lambda rng: _cycle(rng, 3),
    "10 SD jump in a walk": lambda rng: (rng.normal(10 * (np.arange(300) == 150)).cumsum(), [150]),
}
# These give a series with no change.
STEADY = {
    "white noise, 60": lambda rng: rng.normal(size=60),
    "white noise, 2,000": lambda rng: rng.normal(size=2000),
    "rounded noise": lambda rng: 20 + rng.normal(0, rng.uniform(0.2, 0.8), 300).round(),
    "0/1 at 0.3": lambda rng: rng.random(300) < 0.3,
    "counts at 0.3": lambda rng: rng.poisson(0.3, 300),
    "dispersed counts at 2": lambda rng: _dispersed(rng, 2, 0.7),
    "dispersed counts at 20": lambda rng: _dispersed(rng, 20, 2),
    "counts, half of them 0": lambda rng: rng.poisson(4, 150) * (rng.random(150) < 0.5),
    "trials": lambda rng: _trials(rng, 0.02),
    "dispersed trials": lambda rng: _trials(rng, 0.1, precision=40),
    "season": lambda rng: _cycle(rng, 0)[0],
    "long gap": lambda rng: np.insert(rng.normal(size=200), 100, np.full(1000, np.nan)),
    "line with skipped dates": _skipping_line,
    "walk, 50": lambda rng: rng.normal(size=50).cumsum(),
    "walk, 500": lambda rng: rng.normal(size=500).cumsum(),
    "geometric walk": lambda rng: np.exp(rng.normal(0, 0.04, 500).cumsum()),
    "walk with t5 steps": lambda rng: rng.standard_t(5, 400).cumsum(),
    "walk under noise": lambda rng: rng.normal(size=400).cumsum() + rng.normal(size=400),
    "walk of changing volatility": lambda rng: prices(rng, 400)[0],
}
