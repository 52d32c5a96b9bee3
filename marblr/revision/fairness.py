"""Whether the outcomes that are known are a fair sample of their batches'.

Outcomes that are lost at random leave the event rate as it was. If one kind is recorded sooner, as
deaths are before survivals, recent batches have more blanks than usual, and their known outcomes
lean towards that kind. So from when a CUSUM finds extra blanks, batches *wait*. They are let go:

- if the extra blanks are too few to matter, whichever kind they are;
- once their event rate rules out a lean each way. That share of blanks is then the usual one;
- when the blanks return to usual or the rows end, unless their event rate has shown a lean.

Each decision rests on the batches up to it.
"""

import math

import numpy as np
from numpy.typing import NDArray

from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import inner_kernel, kernel

# The columns of a tally. EXPECTED is the locked model's count of events among the known rows.
ROWS, KNOWN, EVENTS, EXPECTED = range(4)

NEVER = -1

_CUSUM_LIMIT, _CLEAR_Z, _RECENT_ROWS = 7.0, 2.5, 200.0
# Leans, in logits: one that does not matter, one that a usual drift does not mimic, and one that a
# wrong model does not. The last is the test once a wait is longer than all that came before it.
_SLIGHT, _CLEAR, _GROSS = 0.3, 0.5, 2.5


def tally(batch: Ints, size: int, outcomes: Floats, weights: Floats, risks: Floats) -> Floats:
    """(size, 4). An outcome that is not known is NaN."""
    known = weights * ~np.isnan(outcomes)
    terms = weights, known, known * np.nan_to_num(outcomes), known * risks
    return np.column_stack([np.bincount(batch, each, size) for each in terms])


def let_go(tallies: Floats) -> Ints:
    """The batch after which each batch may be learnt from, or NEVER."""
    after = np.arange(len(tallies))
    if (tallies[:, KNOWN] < tallies[:, ROWS]).any():
        _let_go(tallies, after)
    return after


@kernel
def _let_go(tallies: Floats, after: Ints) -> None:
    # As if a few rows had come before, all known and as the locked model expects.
    usual = np.array([50.0, 50.0, 5.0, 5.0])
    waiting, recent, ruled_out = np.zeros(4), np.zeros(4), np.zeros(2)
    cusum, watching, first = 0.0, False, 0
    for t in range(len(tallies) + 1):
        share = min((usual[KNOWN] + 1) / (usual[ROWS] + 1), 0.998)
        if t < len(tallies):
            cusum = _more_blanks(cusum, tallies[t], share)
            _add(recent, recent, math.expm1(-tallies[t, ROWS] / _RECENT_ROWS))
            _add(recent, tallies[t], 1.0)
        watching = t < len(tallies) and cusum > (0 if watching else _CUSUM_LIMIT)
        if not watching:
            fair = not _has_leant(waiting, usual, ruled_out)
            for s in range(first, t):
                after[s] = min(t, len(tallies) - 1) if fair else NEVER
            _add(waiting, waiting, 0.0 if fair else -1.0)
            first = t
        if t == len(tallies):
            return
        _add(waiting, tallies[t], 1.0)
        if watching:
            verdict = _judge(waiting, recent, usual, share, ruled_out)
            if verdict < 0:
                continue
            if verdict:
                _add(usual, usual, -1.0)
                cusum = 0.0
        for s in range(first, t):
            after[s] = t
        _add(usual, waiting, 1.0)
        _add(waiting, waiting, -1.0)
        first, ruled_out[0], ruled_out[1] = t + 1, 0.0, 0.0


@inner_kernel
def _more_blanks(cusum: float, batch: Floats, share: float) -> float:
    """Page's statistic for twice the blanks or, if they are common, for a quarter fewer known."""
    lower = max(2 * share - 1.01, 0.75 * share)
    cusum += batch[KNOWN] * math.log(lower / share)
    cusum += (batch[ROWS] - batch[KNOWN]) * math.log((1 - lower) / (1 - share))
    return min(max(cusum, 0.0), 2 * _CUSUM_LIMIT)


@inner_kernel
def _judge(waiting: Floats, recent: Floats, usual: Floats, share: float, ruled_out: Floats) -> int:
    """−1 to go on waiting, 0 if the blanks do not matter, and 1 if they are at random."""
    events, known = waiting[EVENTS], waiting[KNOWN]
    if not known:
        return -1
    centre, long_wait, open_ways = _expected_logit(waiting, usual), waiting[ROWS] > usual[ROWS], 0
    for way, sign in enumerate((1.0, -1.0)):
        # The leans if every extra blank were of the slower kind.
        whole = _lean(sign * centre, known / waiting[ROWS] / share)
        lately = _lean(sign * centre, recent[KNOWN] / recent[ROWS] / share)
        if max(whole, lately) < _SLIGHT:
            continue
        bar = _GROSS if long_wait else min(whole / 2, _CLEAR)
        too_little = sign * _excess(events, known, centre + sign * bar) < -_CLEAR_Z
        # A rate that has risen by itself shows even if all the blanks are of the other kind.
        extra = max(waiting[ROWS] * share - known, 0.0)
        filled = _excess(events + way * extra, known + extra, centre + sign * _CLEAR)
        too_much = sign * filled > _CLEAR_Z and whole < _GROSS
        ruled_out[way] = max(ruled_out[way], 1.0 * (too_little or too_much))
        open_ways += not ruled_out[way]
    return -1 if open_ways else int(ruled_out[0] * ruled_out[1])


@inner_kernel
def _has_leant(waiting: Floats, usual: Floats, ruled_out: Floats) -> bool:
    if not waiting[KNOWN]:
        return False
    excess = _excess(waiting[EVENTS], waiting[KNOWN], _expected_logit(waiting, usual))
    return bool(abs(excess) > _CLEAR_Z and not ruled_out[int(excess < 0)])


@inner_kernel
def _expected_logit(rows: Floats, usual: Floats) -> float:
    """Of the event rate in these known rows, if the locked model errs as it has so far."""
    known = usual[KNOWN] + 2
    error = _logit((usual[EVENTS] + 1) / known) - _logit((usual[EXPECTED] + 1) / known)
    return _logit(rows[EXPECTED] / rows[KNOWN]) + error


@inner_kernel
def _lean(logit: float, kept: float) -> float:
    return _logit(1 / (1 + math.exp(-logit)) / max(kept, 1e-9)) - logit


@inner_kernel
def _excess(events: float, rows: float, logit: float) -> float:
    """How many SDs the events are above this rate: the signed root of the deviance."""
    rate, deviance = 1 / (1 + math.exp(-logit)), 0.0
    for seen, chance in ((events, rate), (rows - events, 1 - rate)):
        deviance += 2 * seen * math.log(seen / (rows * chance)) if seen > 0 else 0.0
    return math.copysign(math.sqrt(max(deviance, 0.0)), events - rate * rows)


@inner_kernel
def _logit(rate: float) -> float:
    rate = min(max(rate, 1e-6), 1 - 1e-6)
    return math.log(rate / (1 - rate))


def doubtful(
    batch: Ints, arrived: Ints, terms: Floats, cohort_rows: Floats, frontier: Ints
) -> NDArray[np.bool_]:
    """After each batch, whether the outcomes that have arrived from batches up to its `frontier`
    could be leaning: many are still out, and these do not show the rate that was expected.

    Args:
        batch, arrived, terms: for each known row, with `terms` its own tally.
    """
    order = np.argsort(arrived, kind="stable")
    totals = _arrived_within(batch[order], arrived[order], terms[order], frontier)
    _, known, events, expected = totals.T
    information = expected * (1 - expected / np.maximum(known, 1e-9))
    error = np.sqrt(information.clip(0) + (_SLIGHT / 2 * information) ** 2)
    as_expected = (information > _SLIGHT**-2) & (abs(events - expected) < 2 * error)
    return np.asarray((known < 0.9 * cohort_rows) & ~as_expected)


@kernel
def _arrived_within(batch: Ints, arrived: Ints, terms: Floats, frontier: Ints) -> Floats:
    size = len(frontier)
    by_batch, totals, row, edge = np.zeros((size, 4)), np.zeros((size, 4)), 0, -1
    for now in range(size):
        total = totals[now]
        _add(total, totals[now - 1], 1.0 * (now > 0))
        while row < len(batch) and arrived[row] == now:
            _add(by_batch[batch[row]], terms[row], 1.0)
            _add(total, terms[row], 1.0 * (batch[row] <= edge))
            row += 1
        for t in range(min(edge, frontier[now]) + 1, max(edge, frontier[now]) + 1):
            _add(total, by_batch[t], 1.0 if t > edge else -1.0)
        edge = frontier[now]
    return totals


@inner_kernel
def _add(total: Floats, terms: Floats, factor: float) -> None:
    for part in range(len(total)):
        total[part] += factor * terms[part]
