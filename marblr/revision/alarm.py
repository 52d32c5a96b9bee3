"""An alarm for lasting drift of a locked model, which may be looked at after every batch.

In batch t a row with locked logit x has an event with log odds

    m + b (x − m) + a + e_t

where m is the mean logit so far. At first (a, b) = (0, 1). Before some batch, either a or b jumps
for good to a value on a small grid. Shiryaev's recursion sums over the time and size of that jump,
and gives the Bayes factor against no jump under each of two models:

    plain    e_t = 0.
    robust   e_t is independent normal noise of unknown SD, and one batch in a hundred is bad:
             it has an (a, b) and an SD of its own, drawn from their priors. The SD may
             change with the jump.

The alarm rings when the plain factor is at least 20 and the robust one at least 10.

By Ville's inequality, the plain factor holds the chance of ever ringing to 5% if outcomes are
independent and the model is calibrated, whatever the scores and batch sizes. The robust factor
holds it to 10% on average over its own prior for noise and bad batches, with the noise rounded to
a lattice and no batch large enough to be tempered. That it stays under 10% at each SD up to 0.5,
and the delays, are measured by benchmarks/alarm.py and are not proved.

Noise that lingers for several batches, as seasons do, counts as drift. So may noise that grows.
"""

import math

import numpy as np
from scipy.special import softmax

from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import inner_kernel, kernel

THRESHOLD: float = math.log(20)
# Noise is allowed twice the false alarms, so the robust factor is doubled to share the threshold.
_ROBUST_ALLOWANCE = 2.0

# State 0 is no change, and the others are equally likely. A change of another size is caught by
# the nearest state, unless that is state 0. Without slopes of 0 and −1, one batch of scrambled
# or inverted labels would be strong evidence for 2/3, which small batches are slow to refute.
_SLOPES = np.array([1, 2 / 3, 3 / 2, 0, -1])
_STATE_INTERCEPT = np.array([0, -2, -1, -0.5, -0.25, 0.25, 0.5, 1, 2, 0, 0, 0, 0])
_STATE_SLOPE = np.array([0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4])  # indexes _SLOPES
# No jump in t batches has prior chance 20 / (20 + t). Half the prior goes to short streams, yet a
# jump at t costs only about 2 log t.
_MEDIAN_WAIT = 20
# However bad a batch is, it then multiplies the odds of a fresh jump by only about 100.
_BAD_CHANCE = 0.01

# Intercepts, noise included, lie on a lattice where each batch's likelihood is exact.
_SPACING = 0.125
_LATTICE = _SPACING * np.arange(-24, 25)
_ODDS_FACTORS = np.exp(np.outer([1, -1], _LATTICE))  # on the odds against outcomes 0 and 1
# Noise midway between two SDs passes for drift if they are a factor of 2 apart, but not of √2.
_NOISE_SDS = _SPACING * np.sqrt(2) ** np.arange(6)
# No noise comes first. With half the prior, it lets a jump ring before the SD has been learnt.
_NOISE_PRIOR = np.array([6, 1, 1, 1, 1, 1, 1]) / 12
# A batch that would resolve the gaps in the lattice is tempered to a standard error of half a gap.
# By Jensen's inequality the plain factor is still a supermartingale.
_MOST_INFORMATION = (2 / _SPACING) ** 2

# These two only prevent overflow. Lowering the odds can never cause a false alarm.
_MOST_ODDS = 1e100
_MOST_LOGIT = 40.0


def drift_evidence(logits: Floats, outcomes: Floats, weights: Floats, bounds: Ints) -> Floats:
    """The log evidence for lasting drift after each batch, given that batch and earlier ones.

    It is the log of the lesser of the plain Bayes factor and twice the robust one. It starts from
    0, levels off near 230, and can fall again. The alarm rings when it first reaches `THRESHOLD`.

    Args:
        logits: The locked model's, with rows in the order in which they were learnt.
        outcomes: 0 or 1.
        weights: How many independent rows each stands for. A batch with no weight is passed over.
        bounds: Batch t is rows `bounds[t]:bounds[t + 1]`.
    """
    return _evidence(
        np.clip(logits, -_MOST_LOGIT, _MOST_LOGIT, dtype=np.float64),
        np.array(outcomes, dtype=np.float64),
        np.array(weights, dtype=np.float64),
        np.array(bounds, dtype=np.int64),
        _lattice_chances(),
    )


def _lattice_chances() -> Floats:
    """The distribution of a batch's intercept, with shape (noise levels, states, lattice)."""
    gaps = _LATTICE - _STATE_INTERCEPT[:, None]
    noisy = softmax(-0.5 * (gaps / _NOISE_SDS[:, None, None]) ** 2, axis=2)
    return np.concatenate([[gaps == 0], noisy])


@kernel
def _evidence(x: Floats, y: Floats, w: Floats, bounds: Ints, chances: Floats) -> Floats:
    levels, states, points = chances.shape
    evidence = np.empty(len(bounds) - 1)
    log_likelihood, likelihood = np.empty((len(_SLOPES), points)), np.empty((len(_SLOPES), points))
    marginal = np.empty((levels, states))
    # Each state's share of a Bayes factor, and each noise level's log posterior given no jump.
    plain_odds, robust_odds = np.empty(states), np.empty((levels, states))
    level, log_level = np.empty(levels), np.empty(levels)
    for k in range(levels):
        log_level[k] = math.log(_NOISE_PRIOR[k])
        for s in range(states):
            plain_odds[s] = robust_odds[k, s] = 0.0
    total_weight = total_logit = latest = 0.0
    waited = float(_MEDIAN_WAIT)

    for t in range(len(evidence)):
        weight = 0.0
        for i in range(bounds[t], bounds[t + 1]):
            weight += w[i]
            total_logit += w[i] * x[i]
        if weight == 0:
            evidence[t] = latest
            continue
        total_weight += weight
        centre = total_logit / total_weight
        _score_batch(x, y, w, bounds[t], bounds[t + 1], centre, log_likelihood)
        _integrate_noise(log_likelihood, chances, likelihood, marginal)
        no_jump_yet = _MEDIAN_WAIT / (waited + 1)
        jump_now = no_jump_yet / waited / (states - 1)
        waited += 1

        plain = no_jump_yet
        for s in range(1, states):
            point = points // 2 + int(_STATE_INTERCEPT[s] / _SPACING)
            gain = log_likelihood[_STATE_SLOPE[s], point] - log_likelihood[0, points // 2]
            plain_odds[s] = min((plain_odds[s] + jump_now) * math.exp(gain), _MOST_ODDS)
            plain += plain_odds[s]

        steady = 0.0
        for k in range(levels):
            level[k] = math.exp(log_level[k])
            steady += level[k] * marginal[k, 0]
        robust = no_jump_yet
        for k in range(levels):
            # Half of all jumps draw a new SD. Otherwise, once a stream was known to be free of
            # noise, a jump of a size that is off the grid would look like a run of bad batches.
            arriving = jump_now * (level[k] + _NOISE_PRIOR[k]) / 2
            for s in range(1, states):
                odds = (robust_odds[k, s] + arriving) * (marginal[k, s] / steady)
                robust_odds[k, s] = min(odds, _MOST_ODDS)
                robust += robust_odds[k, s]
            log_level[k] += math.log(marginal[k, 0] / steady)

        evidence[t] = latest = math.log(min(plain, _ROBUST_ALLOWANCE * robust))
    return evidence


@inner_kernel
def _score_batch(
    x: Floats, y: Floats, w: Floats, first: int, stop: int, centre: float, out: Floats
) -> None:
    """The tempered log likelihood of these rows at each slope and each point of the lattice."""
    information = 0.0
    for i in range(first, stop):
        information += w[i] / (2 + 2 * math.cosh(x[i]))
    power = min(1.0, _MOST_INFORMATION / information)
    for b in range(len(_SLOPES)):
        for g in range(len(_LATTICE)):
            out[b, g] = 0.0
        for i in range(first, stop):
            event = int(y[i])
            odds_against = math.exp((1 - 2 * event) * (centre + _SLOPES[b] * (x[i] - centre)))
            for g in range(len(_LATTICE)):
                out[b, g] -= power * w[i] * math.log(1 + odds_against * _ODDS_FACTORS[event, g])


@inner_kernel
def _integrate_noise(
    log_likelihood: Floats, chances: Floats, likelihood: Floats, out: Floats
) -> None:
    """A batch's likelihood at each noise level and state, allowing that it may be bad.

    All share an arbitrary factor. `likelihood` is scratch space.
    """
    levels, states, points = chances.shape
    top = -math.inf
    for b in range(len(_SLOPES)):
        for g in range(points):
            top = max(top, log_likelihood[b, g])
    for b in range(len(_SLOPES)):
        for g in range(points):
            likelihood[b, g] = math.exp(log_likelihood[b, g] - top)
    bad = 0.0
    for k in range(levels):
        for s in range(states):
            total = 0.0
            for g in range(points):
                total += chances[k, s, g] * likelihood[_STATE_SLOPE[s], g]
            out[k, s] = total
            if s > 0:
                bad += _NOISE_PRIOR[k] * total / (states - 1)
    for k in range(levels):
        for s in range(states):
            out[k, s] = (1 - _BAD_CHANCE) * out[k, s] + _BAD_CHANCE * bad
