"""From the members' beliefs to a risk.

    blend = Σ_m w_m p_m                risk = locked + trust × (blend − locked)

The w_m follow Bayes' rule. p_m is member m's risk for a batch that is not a bad one, so many steps
after the last that it learnt from.

Bayes' rule finds the best member, which need not be a good one: a drift may have turned round by
the time that its outcomes arrive. So the trust is checked against what happened. It is the slope of
the weighted least-squares line of y − locked on blend − locked, as those were given at the time.
"""

import numpy as np
from scipy.special import expit

from marblr.inference.logistic.mixture import logitnormal as lane
from marblr.inference.logistic.mixture.engine import MOMENTS, shift_within
from marblr.inference.logistic.mixture.logitnormal import write_risks
from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import inner_kernel, kernel

# The columns of a forecast. LOGIT and VARIANCE are those of the logit of the row's true risk, and
# SUSPECT is 1 if the row has an input that is not believed.
RISK, LOCKED, BLEND, LOGIT, VARIANCE, SUSPECT, COLUMNS = range(7)

# The line's two sums start as if two units of information had shown a slope of ½.
FIRST_TRUST = np.array([1.0, 2.0])
# A quarter of a correction gains 44% as much as the whole if it is right, and loses 6% if not.
_LEAST_TRUST = 0.25
# Rows of a batch share its accidents, so its information levels off at this.
_MOST_INFORMATION = 40.0
_NEGLIGIBLE = 1e-7


def trust_from(sums: Floats) -> Floats:
    agreement, information = sums.T
    # The floor gives way to corrections that point the wrong way, batch after batch.
    floor = _LEAST_TRUST / (1 + np.maximum(-agreement, 0) / _MOST_INFORMATION)
    return np.asarray(np.minimum(np.maximum(agreement / information, floor), 1.0))


def trust_terms(forecast: Floats, outcomes: Floats, weights: Floats, bounds: Ints) -> Floats:
    """What each batch adds to the line's two sums."""
    locked, correction = forecast[:, LOCKED], forecast[:, BLEND] - forecast[:, LOCKED]
    between = locked + correction / 2
    lever = weights * correction / np.maximum(between * (1 - between), 1e-300)
    sums = np.add.reduceat([lever * (outcomes - locked), lever * correction], bounds[:-1], axis=1)
    return np.asarray((sums / (1 + sums[1] / _MOST_INFORMATION)).T)


def risk_interval(forecast: Floats) -> Floats:
    """(row, 2): 95% limits for each row's true risk, which reach at least to the risk given."""
    centre, margin = forecast[:, LOGIT], 1.959964 * np.sqrt(forecast[:, VARIANCE])
    low, high, risk = expit(centre - margin), expit(centre + margin), forecast[:, RISK]
    return np.column_stack([np.minimum(low, risk), np.maximum(high, risk)])


@kernel
def write_blend(
    forecast: Floats,
    inputs: Floats,
    offset: Floats,
    steps: Floats,
    which: Ints,
    weights: Floats,
    summaries: Floats,
    members: Floats,
    change: Floats,
) -> None:
    """Row i is given the beliefs in `summaries[:, which[i]]`, as the engine wrote them."""
    _, _, alpha, shift, noise, _ = members
    d, lanes, shares = len(change), np.empty((lane.HELD, 2 * len(alpha))), np.empty(2 * len(alpha))
    for i, row in enumerate(inputs):
        size, count = _quadratic(change.ravel(), row), 0
        for m, weight in enumerate(weights[which[i]]):
            if weight < _NEGLIGIBLE:
                continue
            moments, mean = summaries[m, which[i], MOMENTS:], offset[i]
            for a in range(d):
                mean += moments[d * d + a] * row[a]
            variance = _quadratic(moments, row) + noise[m] * size
            chance, widening = shift_within(alpha[m], steps[i])
            for share, added in ((1 - chance, 0.0), (chance, widening * shift[m] * size)):
                lanes[lane.MEAN, count], lanes[lane.VARIANCE, count] = mean, variance + added
                shares[count] = weight * share
                count += share > 0
        write_risks(lanes, count)
        total = blend = first = second = 0.0
        for k in range(count):
            total += shares[k]
            blend += shares[k] * lanes[lane.RISK, k]
            first += shares[k] * lanes[lane.MEAN, k]
            second += shares[k] * (lanes[lane.MEAN, k] ** 2 + lanes[lane.VARIANCE, k])
        forecast[i, BLEND], forecast[i, LOGIT] = blend / total, first / total
        forecast[i, VARIANCE] = max(second / total - (first / total) ** 2, 0.0)


@inner_kernel
def _quadratic(matrix: Floats, row: Floats) -> float:
    """z'Az for a flat A. With categories, most of z is 0."""
    total = 0.0
    for a in range(len(row)):
        for b in range(len(row) if row[a] else 0):
            total += row[a] * matrix[a * len(row) + b] * row[b]
    return abs(total)
