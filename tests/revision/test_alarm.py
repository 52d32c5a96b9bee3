from itertools import pairwise, product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_expit, logsumexp, ndtri
from scipy.stats import binom

from marblr.revision.alarm import THRESHOLD, drift_evidence


def stream(rng, shifts, size=300, centre=-1.0, slopes=1.0):
    """Batches with these intercepts. Rows are pooled on five logits, for speed."""
    groups = min(size, 5)
    spread = 1.2 * ndtri((np.arange(groups) + rng.random((len(shifts), groups))) / groups)
    risks = expit(centre + np.c_[shifts] + np.reshape(slopes, (-1, 1)) * spread)
    events = rng.binomial(size // groups, risks)
    return (
        np.tile(centre + spread, 2).ravel(),
        np.tile(np.repeat([1.0, 0.0], groups), len(shifts)),
        np.hstack([events, size // groups - events]).ravel().astype(float),
        2 * groups * np.arange(len(shifts) + 1),
    )


def rings(rows):
    return (drift_evidence(*rows) >= THRESHOLD).any()


def at_most(rate, events):
    """False if so many events would arise less than once in 1,000 tries at this rate."""
    return sum(events) <= binom.isf(0.001, len(events), rate)


def brute_force(x, y, w, bounds):
    """The plain and robust log Bayes factors, summed over every time and size of jump."""
    lattice = np.linspace(-3, 3, 49)
    jumps = [(sign * a, 1) for sign in (-1, 1) for a in (0.25, 0.5, 1, 2)]
    jumps += [(0, b) for b in (-1, 0, 2 / 3, 3 / 2)]
    levels = {0: 1 / 2} | {2 ** (k / 2) / 8: 1 / 12 for k in range(6)}
    exact = {}
    for t, (first, stop) in enumerate(pairwise(bounds)):
        rows, centre = slice(first, stop), np.average(x[:stop], weights=w[:stop])
        power = min(1, 256 / (w[rows] @ (expit(x[rows]) * expit(-x[rows]))))
        for (a, b), sd in product([(0, 1), *jumps], levels):
            logits = centre + b * (x[rows] - centre) + lattice[:, None]
            fit = power * log_expit((2 * y[rows] - 1) * logits) @ w[rows]
            prior = -0.5 * ((lattice - a) / sd) ** 2 if sd else np.where(lattice == a, 0, -np.inf)
            exact[t, (a, b), sd] = np.logaddexp.reduce(fit + prior) - np.logaddexp.reduce(prior)
    n = len(bounds) - 1
    bad = [
        logsumexp([exact[t, jump, sd] + np.log(levels[sd] / 12) for jump in jumps for sd in levels])
        for t in range(n)
    ]

    def factor(levels, bad_chance):
        def path(states):
            good = np.array([exact[t, *state] for t, state in enumerate(states)])
            if bad_chance:
                good = np.logaddexp(np.log1p(-bad_chance) + good, np.log(bad_chance) + bad)
            return good.sum()

        steady = logsumexp([np.log(levels[sd]) + path([((0, 1), sd)] * n) for sd in levels])
        terms = [steady + np.log(20 / (20 + n))]
        for t, jump, old, new in product(range(n), jumps, levels, levels):
            chance = (20 / (20 + t) - 20 / (21 + t)) / len(jumps)
            chance *= levels[old] * ((new == old) + levels[new]) / 2
            terms.append(np.log(chance) + path([((0, 1), old)] * t + [(jump, new)] * (n - t)))
        return logsumexp(terms) - steady

    return factor({0: 1}, 0), factor(levels, 0.01)


@pytest.mark.parametrize(
    ("size", "shifts", "robust_is_less"),
    [(1, [0, 0, 2, 2], False), (100, [2, 0, 1, 1], True), (5000, [0.1, 0, 0.5, 0.5], True)],
)
def test_recursion_matches_a_sum_over_all_jumps(size, shifts, robust_is_less):
    x, y, w, bounds = stream(np.random.default_rng(0), shifts, size)
    factors = np.array([brute_force(x, y, w, bounds[: t + 2]) for t in range(len(shifts))])
    plain, robust = factors[:, 0], factors[:, 1] + np.log(2)
    assert_allclose(drift_evidence(x, y, w, bounds), np.minimum(plain, robust), atol=1e-9)
    assert (robust[-1] < plain[-1]) == robust_is_less


def test_evidence_has_mean_at_most_one_over_all_calibrated_outcomes():
    x, bounds = np.array([-4.6, 0.4, -1, 2, -3, 0, -2, 1]), np.array([0, 1, 4, 5, 8])
    mean = np.zeros(4)
    for y in map(np.array, product([0.0, 1.0], repeat=len(x))):
        mean += expit((2 * y - 1) * x).prod() * np.exp(drift_evidence(x, y, np.ones(8), bounds))
    assert (mean <= 1 + 1e-12).all()
    assert (mean > 0.99).all()


def test_later_batches_change_no_earlier_value():
    x, y, w, bounds = stream(np.random.default_rng(1), np.linspace(0, 1, 30))
    whole = drift_evidence(x, y, w, bounds)
    for t in (0, 1, 7, 29):
        stop = bounds[t]
        assert_array_equal(drift_evidence(x[:stop], y[:stop], w[:stop], bounds[: t + 1]), whole[:t])


def test_a_weight_is_so_many_rows():
    x, y, w, bounds = stream(np.random.default_rng(2), np.linspace(0, 1, 10), 40)
    counts = w.astype(int)
    ends = np.append(0, counts.cumsum())[bounds]
    repeated = drift_evidence(x.repeat(counts), y.repeat(counts), np.ones(counts.sum()), ends)
    assert_allclose(drift_evidence(x, y, w, bounds), repeated, atol=1e-9)


def test_batches_without_weight_are_passed_over():
    x, y, w, bounds = stream(np.random.default_rng(3), [0.5] * 3)
    first, second, third = drift_evidence(x, y, w, bounds)
    places = bounds[:2]
    padded = np.insert(x, places, 9), np.insert(y, places, 0), np.insert(w, places, 0)
    evidence = drift_evidence(*padded, np.array([0, 1, 11, 12, 22, 32]))
    assert_array_equal(evidence, [0, first, first, second, third])


def test_evidence_stays_finite_on_extreme_input():
    x = np.tile([-np.inf, 800, 0, -30], 200)
    y = np.tile([1.0, 0, 1, 1], 200)
    for weight, size in product((1e-300, 1, 1e12), (1, 4)):
        evidence = drift_evidence(x, y, np.full(800, weight), np.arange(0, 801, size))
        assert np.isfinite(evidence).all()
        assert (evidence[-1] >= THRESHOLD) == (weight >= 1)


@pytest.mark.parametrize(
    ("n_batches", "size", "centre", "noise", "rate"),
    [
        (200, 1, 0.5, 0, 0.05),
        (40, 300, -5.3, 0, 0.05),
        (12, 20_000, -1, 0, 0.05),
        (40, 300, -1, 0.25, 0.1),
        (40, 300, -1, 0.5, 0.1),
        (40, 20_000, -1, 0.1, 0.1),
    ],
)
def test_false_alarms_are_rare(n_batches, size, centre, noise, rate):
    rng = np.random.default_rng(4)
    runs = [stream(rng, rng.normal(0, noise, n_batches), size, centre) for _ in range(200)]
    assert at_most(rate, [rings(rows) for rows in runs])


@pytest.mark.parametrize("start", [6, 24, 100])
@pytest.mark.parametrize(("jump", "centre"), [(0.5, -1), (-0.5, -2)])
def test_a_jump_rings_within_five_batches(start, jump, centre):
    rng, shifts = np.random.default_rng(5), [0] * start + [jump] * 5
    assert at_most(0.2, [not rings(stream(rng, shifts, centre=centre)) for _ in range(100)])


# An intercept of 2 at the mean logit of -1, with a slope of -1, inverts the labels.
@pytest.mark.parametrize(("blip", "slope"), [(1, 1), (-2, 1), (0, 0), (2, -1)])
@pytest.mark.parametrize("place", [0, 12])
def test_one_bad_batch_neither_rings_nor_deafens(blip, slope, place):
    rng, batch = np.random.default_rng(6), np.arange(29)
    shifts, slopes = (
        blip * (batch == place) + 0.5 * (batch >= 24),
        np.where(batch == place, slope, 1),
    )
    runs = [stream(rng, shifts, slopes=slopes) for _ in range(100)]
    rung = np.array([drift_evidence(*rows) >= THRESHOLD for rows in runs])
    assert at_most(0.05, rung[:, :24].any(axis=1))
    assert at_most(0.2, ~rung[:, 24:].any(axis=1))


@pytest.mark.parametrize(
    ("shifts", "slopes", "size"),
    [
        pytest.param([0] * 32, [1] * 12 + [0.6] * 20, 300, id="slope"),
        pytest.param(np.linspace(0, 0.6, 60), 1, 300, id="trend"),
        pytest.param([0] * 12 + [3] * 4, 1, 20_000, id="large jump"),
        pytest.param([0] * 200 + [1.5] * 5, 1, 20_000, id="off the grid after a long calm"),
        pytest.param([0] * 12 + [2] * 4, [1] * 12 + [-1] * 4, 300, id="inverted for good"),
        pytest.param([-1] * 6, 1, 300, id="off from the start"),
        pytest.param([0] * 200 + [1] * 400, 1, 1, id="single rows"),
    ],
)
def test_other_lasting_changes_ring(shifts, slopes, size):
    rng = np.random.default_rng(7)
    assert at_most(0.01, [not rings(stream(rng, shifts, size, slopes=slopes)) for _ in range(30)])
