"""The one recursion behind every fast filter.

The belief about θ is a Gaussian mixture. For each batch:

1. branch: each component either stays, with probability 1 − α, or widens by a kind of shift;
2. predict: a row's risk is the mixture's mean of the sigmoid of its logit;
3. condition: each candidate is refitted to the batch, once for each kind of passing effect, and
   reweighted by its evidence;
4. revisit: a candidate that has moved far enough goes back over its earlier rows;
5. collapse: candidates are merged, so that their number stays bounded.

`FilterSettings` says how each step is done.
"""

from collections.abc import Sized

import numpy as np

from marblr.inference.logistic.mixture import skew
from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.batch import condition_on_batch, predict_batch
from marblr.inference.logistic.mixture.collapse import collapse, note_surprise
from marblr.inference.logistic.mixture.single import condition_on_row, predict_row
from marblr.inference.logistic.mixture.state import Mixture, copy_belief, unpack
from marblr.inference.logistic.mixture.window import keep_rows, revisit
from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import inner_kernel, lean_kernel, spliced
from marblr.support.fastmath import exp, log
from marblr.support.progress import WORK_PER_CALL
from marblr.support.smallmatrix import copy_numbers, dot

# The columns of a batch's summary. The last is the first of the covariance's, then the mean's.
LOG_EVIDENCE, SHIFT_PROB, PASSING_PROB, MOMENTS = range(4)
# A row is refused if its logit could be larger than this.
_LARGEST_LOGIT = 1e20
# Single rows change a mixture so little that revisiting and merging can wait for this many.
_ROWS_BETWEEN_TIDYING = 8


def space_for(d: int, rows: int) -> Floats:
    """Room to lay out a batch of up to so many rows, and their sites."""
    return np.empty((d + at.ROW_EXTRAS + 3, rows))


@lean_kernel
def advance(
    state: Floats,
    features: Floats,
    outcomes: Floats,
    extras: Floats,
    bounds: Ints,
    alpha: float,
    steps: float,
    risk: Floats,
    summary: Floats,
    space: Floats,
    axes: Sized,
) -> int:
    """Take `state` through the batches that `bounds` marks out, and return how many it took.

    It stops early so that Ctrl-C is heard, and before a batch with a row that it cannot take.
    With no `outcomes` it only predicts. `risk` comes as zeros, or is empty if it is not wanted.
    `extras` is (row, 2), of weights and offsets, or is empty. `space` is from `space_for`.
    Each batch comes `steps` chances of a shift after the last.
    """
    mixture, d, work, learn = unpack(state, axes), len(axes), 0.0, len(outcomes) > 0
    alpha, widening = shift_within(alpha, steps)
    for t in range(len(bounds)):
        _write_moments(mixture)
        if t > 0:
            copy_numbers(mixture.moments, summary[t - 1][MOMENTS:], d * d + d)
        first, stop = bounds[t], bounds[min(t + 1, len(bounds) - 1)]
        rows, events = features[first:stop], outcomes[first:stop]
        if first == stop or work > WORK_PER_CALL:
            return t
        if not _lay_out(mixture, rows, events, extras[first:stop], space):
            return t
        fitted = _step(mixture, rows, learn, alpha, widening, space, risk[first:stop], summary[t])
        work += fitted * (d + 10) ** 2
    return 0


@inner_kernel
def shift_within(alpha: float, steps: float) -> tuple[float, float]:
    """The shifts of several steps as one: its chance, and the factor on its covariance that keeps
    their total variance. That is exact for a random walk."""
    if steps == 1:
        return alpha, 1.0
    chance = 1 - (1 - alpha) ** steps
    return chance, alpha * steps / chance if chance else 1.0


@inner_kernel
def _lay_out(
    mixture: Mixture, features: Floats, outcomes: Floats, extras: Floats, rows: Floats
) -> bool:
    """Write the batch column by column, so that loops over rows vectorise; say if it is sound."""
    d, sound = len(mixture.axes), True
    for i in range(len(features)):
        outcome = outcomes[i] if len(outcomes) else 0.0
        weight, offset = (extras[i, 0], extras[i, 1]) if len(extras) else (1.0, 0.0)
        size = offset**2
        for j in range(d):
            rows[j, i] = features[i, j]
            size += features[i, j] ** 2 * (mixture.widest[j] + mixture.moments[d, j] ** 2)
        rows[d + at.SIGN, i], rows[d + at.ALONE, i] = 2 * outcome - 1, 0.0
        rows[d + at.WEIGHT, i], rows[d + at.OFFSET, i] = weight, offset
        sound &= size < _LARGEST_LOGIT**2 and (outcome == 0 or outcome == 1)
    return sound


@spliced
def _step(
    mixture: Mixture,
    features: Floats,
    learn: bool,
    alpha: float,
    widening: float,
    space: Floats,
    risk: Floats,
    summary: Floats,
) -> int:
    """One batch, which is laid out in `space`. Returns roughly how many rows were fitted in all."""
    header, d, n = mixture.header, len(mixture.axes), len(features)
    rows, sites = space[: d + at.ROW_EXTRAS], space[d + at.ROW_EXTRAS :]
    stayed = int(header[at.COUNT])
    chance = alpha if header[at.BATCHES_SEEN] and header[at.SHIFTS] else 0.0
    count = _branch(mixture, chance, widening) if chance else stayed
    log_stay = log(1 - chance) if chance else 0.0
    # A row can be taken alone by the default's moment matching, or by the printed step.
    printed_step = not (header[at.CONVERGE] or header[at.PASSING] or header[at.BETA])
    single = n == 1 and rows[d + at.WEIGHT, 0] == 1
    by_row = single and (header[at.CORRECT_SKEW] > 0 or printed_step)
    if by_row:
        rows[d + at.ALONE, 0] = 1.0
        row_risk = predict_row(mixture, count, stayed, log_stay, features[0], rows)
        for i in range(len(risk)):
            risk[i] = row_risk
    elif len(risk):
        predict_batch(mixture, count, stayed, chance, widening, rows, risk)
    if not learn:
        return 0

    header[at.BATCHES_SEEN] += 1
    in_turn = header[at.BATCHES_SEEN] % _ROWS_BETWEEN_TIDYING == 0
    due = in_turn or not single or count != stayed + header[at.SHIFTS] or not 0 < chance < 1
    place, originals = keep_rows(mixture, count, rows, n), count
    for k in range(stayed):
        mixture.log_weight[k] += log_stay
    if by_row:
        condition_on_row(mixture, count, features[0], place)
    else:
        count = condition_on_batch(mixture, count, rows, n, sites, place)
    work = count * n + (revisit(mixture, count, place, due) if place >= 0 else 0)
    for k in range(count):
        if header[at.SKEW_D] and mixture.third[k, at.CLOSED, 0] != 0:
            skew.carry(mixture, k, mixture.third[k, at.CLOSED], mixture.before[k])
        if mixture.stretch[k, at.FIRST_ROW] == header[at.ROWS_KEPT]:
            skew.close(mixture, k)

    # Revisiting mends earlier batches' evidence too. What would take this one's above 0 waits.
    log_evidence = _normalise(mixture, count) + header[at.EVIDENCE_OWED]
    summary[LOG_EVIDENCE] = min(log_evidence, 0.0) if place >= 0 else log_evidence
    header[at.EVIDENCE_OWED] = log_evidence - summary[LOG_EVIDENCE]
    _write_probabilities(mixture, count, stayed, originals, alpha)
    summary[SHIFT_PROB], summary[PASSING_PROB] = header[at.SHIFT_PROB], header[at.PASSING_PROB]

    if chance and header[at.LIMIT]:
        note_surprise(mixture, count, chance)
    stayed = stayed if chance < 1 else 0
    if count > 1:
        header[at.COUNT] = collapse(mixture, count, stayed, originals, due)
    return work + count**2


@inner_kernel
def _branch(mixture: Mixture, alpha: float, widening: float) -> int:
    """Lay out the candidates that shift, after those that stay; return the number of both.

    One candidate of each kind stands for all that shift where that saves much and risks little: in
    a large mixture, far into a stream, and while the data are as the model expects.
    """
    header, stayed, d = mixture.header, int(mixture.header[at.COUNT]), len(mixture.axes)
    large = header[at.LIMIT] >= 8 and header[at.KEEP_SPREAD] > 0
    as_one = large and header[at.BATCHES_SEEN] > at.SHORT_STREAM and header[at.SURPRISE] < at.WARY
    each = 1 if as_one else stayed
    count = stayed + each * int(header[at.SHIFTS])
    for k in range(stayed, count):
        parent, kind = (k - stayed) % each, 1 + int(header[at.PASSING]) + (k - stayed) // each
        mean, cov = mixture.mean[k], mixture.cov[k]
        copy_belief(mixture, parent, k)
        skew.close(mixture, k)
        if as_one:
            copy_numbers(mixture.moments, cov, d * d)
            copy_numbers(mixture.moments[d], mean, d)
        mixture.log_weight[k] = 0.0 if as_one else mixture.log_weight[k]
        mixture.log_weight[k] += log(alpha * mixture.chances[kind])
        for j in range((stayed if as_one else 1) if header[at.SKEW_D] else 0):
            skew.add_cumulant(
                mixture, parent + j, mixture.lanes[0, j] if as_one else 1.0, mean, j == 0
            )
        jump, factor = (
            (mixture.sizes[kind], 1.0) if header[at.ADDITIVE_SHIFT] else (cov, header[at.DELTA2])
        )
        for entry in range(d * d):
            cov.flat[entry] += widening * factor * jump.flat[entry]
        if header[at.SKEW_D]:
            skew.take_cumulant(mixture, k)
    return count


@inner_kernel
def _write_probabilities(
    mixture: Mixture, count: int, stayed: int, originals: int, alpha: float
) -> None:
    """Of a shift and of a passing effect, once the candidates' weights are in the first lanes."""
    header, weight, shifted, passed = mixture.header, mixture.lanes[0], 0.0, 0.0
    for first in range(0, count, originals):
        for k in range(first + stayed, first + originals):
            shifted += weight[k]
    for k in range(count if header[at.PASSING] else 0):
        passed += weight[k] * mixture.lanes[at.PASSING_SHARE, k]
    if header[at.SHIFTS] == 0 and header[at.BATCHES_SEEN] > 1:
        shifted = alpha  # the data say nothing of a shift that has no size
    header[at.SHIFT_PROB], header[at.PASSING_PROB] = min(shifted, 1.0), min(passed, 1.0)


@inner_kernel
def _write_moments(mixture: Mixture) -> None:
    """Write the whole mixture's moments, and leave its weights in the first lanes."""
    d, count, weight = len(mixture.axes), int(mixture.header[at.COUNT]), mixture.lanes[0]
    means, mean, weight[0] = mixture.mean, mixture.moments[d], 1.0
    for k in range(count if count > 1 else 0):
        weight[k] = exp(mixture.log_weight[k])
    for a in range(d):
        mean[a] = dot(weight, means[:, a], count)
        for b in range(a + 1):
            entry = 0.0
            for k in range(count):
                spread = (means[k, a] - mean[a]) * (means[k, b] - mean[b])
                entry += weight[k] * (mixture.cov[k, a, b] + spread)
            mixture.moments[a, b] = mixture.moments[b, a] = entry


@inner_kernel
def _normalise(mixture: Mixture, count: int) -> float:
    """Make the weights sum to 1, and leave them in the first lanes; return their old log sum."""
    log_weight, weight, total = mixture.log_weight, mixture.lanes[0], 0.0
    log_total = at.heaviest(mixture, count)
    for k in range(count if count > 1 else 0):
        weight[k] = exp(log_weight[k] - log_total)
        total += weight[k]
    log_total += log(total) if count > 1 else 0.0
    for k in range(count):
        weight[k], log_weight[k] = weight[k] / total if total else 1.0, log_weight[k] - log_total
    return log_total
