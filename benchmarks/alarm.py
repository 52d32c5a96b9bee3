"""The drift alarm's false alarms, and its delay beside a risk-adjusted CUSUM.

python benchmarks/alarm.py

The CUSUM (Steiner et al. 2000) is two-sided, for odds ratios of 2 and 1/2, and is updated and
checked at the end of each batch. Its threshold is simulated to give the alarm's own rate of false
alarms over 120 batches. So it is told the noise and the length of the run, and the alarm is not.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from marblr.revision.alarm import THRESHOLD, drift_evidence

# Batches, rows in each, and the mean logit: -5.3 gives 1% of events, -1 gives 31% and 0.5 60%.
SHAPES = ((12, 300, -1), (100, 30, 0.5), (100, 300, -5.3), (100, 20_000, -1), (2000, 1, -1))
JUMP_TIMES = (0, 6, 12, 24, 50, 100)
HORIZON, FOLLOW_UP = 120, 20


def simulate(shifts, size, centre, rng, slopes=1.0):
    """Logits, events and non-events, with shape (runs, batches, groups) for `shifts` of shape
    (runs, batches). Logits are N(centre, 1.2²), and each tenth of a batch shares one, for speed."""
    groups = min(size, 10)
    spread = 1.2 * ndtri((np.arange(groups) + rng.random((*shifts.shape, groups))) / groups)
    truth = centre + shifts[..., None] + np.asarray(slopes)[..., None] * spread
    events = rng.binomial(size // groups, expit(truth))
    return centre + spread, events, size // groups - events


def alarm_rings(streams):
    rings = []
    for logits, events, others in zip(*streams, strict=True):
        weights = np.hstack([events, others])
        kept = weights > 0
        outcomes = np.hstack([np.ones_like(events), np.zeros_like(others)])
        bounds = np.append(0, kept.sum(axis=1).cumsum())
        evidence = drift_evidence(np.tile(logits, 2)[kept], outcomes[kept], weights[kept], bounds)
        rings.append(evidence >= THRESHOLD)
    return np.array(rings)


def cusum(streams):
    logits, events, others = streams
    sides = []
    for ratio in (2, 0.5):
        scores = events * np.log(ratio) - (events + others) * np.log1p((ratio - 1) * expit(logits))
        walk = scores.sum(axis=2).cumsum(axis=1)
        sides.append(walk - np.minimum.accumulate(np.minimum(walk, 0), axis=1))
    return np.maximum(*sides)


def delays(rings, start):
    """Batches to the alarm, counting the first shifted one, in runs that had not yet rung."""
    after = rings[~rings[:, :start].any(axis=1), start:]
    return np.where(after.any(axis=1), after.argmax(axis=1) + 1, np.inf)


def summarise(waits):
    return f"{np.mean(waits <= 5):4.0%} {np.median(waits):3.0f}"


def false_alarms(runs, rng):
    print(f"Runs with a false alarm, of {runs}, by SD of batch noise")
    table = {}
    for n_batches, size, centre in SHAPES:
        row = table[f"{n_batches} x {size}, mean logit {centre}"] = {}
        for noise in (0, 0.1, 0.25, 0.5):
            streams = simulate(rng.normal(0, noise, (runs, n_batches)), size, centre, rng)
            row[noise] = f"{alarm_rings(streams).any(axis=1).mean():.1%}"
    print(pd.DataFrame(table).T)


def against_cusum(noise, runs, rng):
    def quiet():
        return simulate(rng.normal(0, noise, (runs, HORIZON)), 300, -1, rng)

    # False alarms are rare, so their rate and the matching quantile need many runs.
    rate = np.mean([alarm_rings(quiet()).any(axis=1) for _ in range(10)])
    limit = np.quantile([cusum(quiet()).max(axis=1) for _ in range(40)], 1 - rate)
    print(f"\nJumps of ±0.5 at 300 rows a batch, with batch noise of SD {noise}")
    print(f"False alarms in {rate:.2%} of runs; CUSUM threshold {limit:.1f}")
    table = {}
    for start in JUMP_TIMES:
        shifts = rng.normal(0, noise, (runs, start + FOLLOW_UP))
        shifts[:, start:] += rng.choice([-0.5, 0.5], (runs, 1))
        streams = simulate(shifts, 300, -1, rng)
        rings = {"alarm": alarm_rings(streams), "CUSUM": cusum(streams) >= limit}
        table[f"after {start}"] = {name: summarise(delays(r, start)) for name, r in rings.items()}
    print(pd.DataFrame(table))


def other_changes(runs, rng):
    start = 24
    since = np.arange(start + 40) - start
    changes = {
        "jump of -0.5, mean logit -2": (-0.5 * (since >= 0), 1, -2),
        "jump of 3": (3 * (since >= 0), 1, -1),
        "slope of 0.6": (0 * since, np.where(since >= 0, 0.6, 1), -1),
        "trend of 0.02 a batch": (0.02 * np.maximum(since + 1, 0), 1, -1),
        "one batch off by 2": (2 * (since == 0), 1, -1),
        "one batch inverted": (2 * (since == 0), np.where(since == 0, -1, 1), -1),
    }
    print(f"\nOther changes after {start} batches of 300 rows, followed for 40")
    for name, (shifts, slopes, centre) in changes.items():
        streams = simulate(np.tile(shifts, (runs, 1)), 300, centre, rng, slopes)
        waits = delays(alarm_rings(streams), start)
        print(f"{name:28} {summarise(waits)}   ever {np.isfinite(waits).mean():.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=2000)
    parsed = parser.parse_args()
    generator = np.random.default_rng(parsed.seed)
    false_alarms(parsed.runs, generator)
    print("\nBelow: the share that ring within five batches, and the median delay in batches")
    for noise_sd in (0, 0.25):
        against_cusum(noise_sd, parsed.runs, generator)
    other_changes(parsed.runs, generator)
