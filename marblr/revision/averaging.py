"""The bank's arithmetic: standardising covariates, and averaging its members' risks.

    blend = Σ_m w_m p_m                risk = v · blend + (1 − v) · locked

After a batch of n rows, with ℓ the log likelihood of the risks that were given out for it:

    log w_m += min(ℓ_m − ℓ_blend, 2)
    logit v += min((ℓ_blend − ℓ_locked) · min(1, √(100 / n)), 3)

Without the caps and the root this is Bayes' rule. They are there because rows of one batch share
its accidents: one large, odd month is not thousands of reasons to follow whoever got it right.
"""

import math
from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.mixture.online import Stepper, refusal, shift_chance
from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import kernel

FIRST_TRUST = 0.03
_MEMBER_CAP, _TRUST_CAP, _FULL_CREDIT_ROWS = 2.0, 3.0, 100
# Nobody falls so far behind that a change could not bring them back.
_LEAST_LOG_WEIGHT, _LEAST_TRUST, _MOST_TRUST = -7.0, 0.01, 0.998
# An input is held to this many SDs from the mean, or to the furthest yet learned from.
LEAST_REACH = 4.0

# The columns of a forecast, with one for each member from MEMBERS_AT on.
RISK, LOCKED, BLEND, MEMBERS_AT = range(4)
# The rows of `Memory.scaling`, of `Memory.by_member`, and the entries of `Memory.totals`.
IS_NUMBER, MEAN, SQUARES, REACH = range(4)
ALPHA, LOG_WEIGHT, GAIN, EVIDENCE = range(4)
TRUST, ROWS = range(2)


class Memory(NamedTuple):
    """All that the bank's kernels read and write."""

    states: Floats  # (member, state)
    by_member: Floats  # (4, member)
    scaling: Floats  # (4, column in use)
    totals: Floats
    columns: Ints  # the features in use, in the order of the members' coefficients


def forecast_rows(
    memory: Memory, features: Floats, extras: Floats, steps: int, axes: Sized
) -> Floats:
    """(row, MEMBERS_AT + member), for a bank that has learned from at least one row."""
    states, by_member, scaling, totals, columns = memory
    inputs = _standardise(scaling, totals[ROWS], columns, features)
    stepper = Stepper(len(inputs), axes)
    forecast = np.zeros((len(inputs), MEMBERS_AT + len(states)))
    for m, alpha in enumerate(by_member[ALPHA].tolist()):
        if (risk := stepper.predict(states[m], inputs, shift_chance(alpha, steps), extras)) is None:
            raise refusal(features)
        forecast[:, MEMBERS_AT + m] = risk
    _blend(forecast, features[:, 1] + extras[:, 1], by_member[LOG_WEIGHT], totals[TRUST])
    return forecast


def learn_rows(
    memory: Memory,
    features: Floats,
    outcomes: Floats,
    extras: Floats,
    forecast: Floats,
    steps: int,
    axes: Sized,
) -> None:
    """Update the members and their weights in place. `forecast` is what these rows were given."""
    states, by_member, scaling, totals, columns = memory
    is_first, weights = totals[ROWS] == 0, extras[:, 0].copy()
    _observe(scaling, totals[ROWS], columns, features, weights)
    totals[ROWS] += (rows := weights.sum())
    inputs = _standardise(scaling, totals[ROWS], columns, features)

    stepper, fit = Stepper(len(inputs), axes), _log_likelihoods(forecast, outcomes, weights)
    evidence = [
        stepper.update(state, inputs, outcomes, shift_chance(alpha, steps), extras)
        for state, alpha in zip(states, by_member[ALPHA].tolist(), strict=True)
    ]
    if None in evidence or not np.isfinite(scaling).all():
        raise refusal(features)
    by_member[EVIDENCE] += np.array(evidence) - fit[LOCKED]
    if is_first:
        # All gave the locked risks, so only their evidence can tell them apart.
        fit[MEMBERS_AT:] = evidence
        fit[BLEND] = np.logaddexp.reduce(fit[MEMBERS_AT:]) - math.log(len(states))
    _reweigh(by_member, totals, fit, rows)


@kernel
def _blend(forecast: Floats, logits: Floats, log_weight: Floats, trust: float) -> None:
    for i, row in enumerate(forecast):
        total = 0.0
        for m in range(len(log_weight)):
            row[BLEND] += math.exp(log_weight[m]) * row[MEMBERS_AT + m]
            total += math.exp(log_weight[m])
        row[LOCKED], row[BLEND] = 1 / (1 + math.exp(-logits[i])), row[BLEND] / total
        row[RISK] = row[LOCKED] + trust * (row[BLEND] - row[LOCKED])


@kernel
def _log_likelihoods(forecast: Floats, outcomes: Floats, weights: Floats) -> Floats:
    fit = np.zeros(forecast.shape[1])
    for i in range(len(outcomes)):
        for k in range(LOCKED, len(fit)):
            chance = forecast[i, k] if outcomes[i] else 1 - forecast[i, k]
            fit[k] += weights[i] * math.log(max(chance, 1e-16))
    return fit


@kernel
def _reweigh(by_member: Floats, totals: Floats, fit: Floats, rows: float) -> None:
    log_weight, best = by_member[LOG_WEIGHT], -math.inf
    for m in range(len(log_weight)):
        by_member[GAIN, m] += fit[MEMBERS_AT + m] - fit[LOCKED]
        log_weight[m] += min(fit[MEMBERS_AT + m] - fit[BLEND], _MEMBER_CAP)
        best = max(best, log_weight[m])
    for m in range(len(log_weight)):
        log_weight[m] = max(log_weight[m] - best, _LEAST_LOG_WEIGHT)

    credit = min(1.0, math.sqrt(_FULL_CREDIT_ROWS / rows))
    gained = totals[TRUST] * math.exp(min(credit * (fit[BLEND] - fit[LOCKED]), _TRUST_CAP))
    totals[TRUST] = min(max(gained / (gained + 1 - totals[TRUST]), _LEAST_TRUST), _MOST_TRUST)


@kernel
def _observe(
    scaling: Floats, seen: float, columns: Ints, features: Floats, weights: Floats
) -> None:
    """Welford's running mean and sum of squares, for the numeric covariates."""
    for j in range(len(columns)):
        if not scaling[IS_NUMBER, j]:
            continue
        values, total = features[:, columns[j]], seen
        for i in range(len(values)):
            surprise, total = weights[i] * (values[i] - scaling[MEAN, j]), total + weights[i]
            scaling[MEAN, j] += surprise / total if total else 0.0
            scaling[SQUARES, j] += surprise * (values[i] - scaling[MEAN, j])
        sd = math.sqrt(scaling[SQUARES, j] / total)
        for i in range(len(values) if sd > 0 else 0):
            away = abs(values[i] - scaling[MEAN, j]) / sd if weights[i] else 0.0
            scaling[REACH, j] = max(scaling[REACH, j], away)


@kernel
def _standardise(scaling: Floats, seen: float, columns: Ints, features: Floats) -> Floats:
    inputs = np.empty((len(features), len(columns)))
    for j in range(len(columns)):
        sd, reach = math.sqrt(scaling[SQUARES, j] / seen), scaling[REACH, j]
        for i in range(len(features)):
            value = features[i, columns[j]]
            if scaling[IS_NUMBER, j]:
                value = min(max((value - scaling[MEAN, j]) / sd, -reach), reach) if sd > 0 else 0.0
            inputs[i, j] = value
    return inputs
