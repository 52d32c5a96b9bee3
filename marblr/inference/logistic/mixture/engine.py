"""The one recursion behind every fast filter.

The belief about θ is a Gaussian mixture. For each batch:

1. branch: each component either stays, with probability 1 − α, or shifts and widens;
2. predict: a row's risk is the mixture's mean of sigmoid(z'θ);
3. condition: each candidate is refitted to the batch, and reweighted by its evidence;
4. revisit: a candidate that has moved far enough goes back over its earlier rows;
5. collapse: candidates are merged, so that their number stays bounded.

`FilterSettings` says how each step is done.
"""

from collections.abc import Sized

from marblr.inference.logistic.mixture import skew
from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.collapse import collapse, note_surprise
from marblr.inference.logistic.mixture.condition import (
    condition_on_batch,
    condition_on_row,
    predict_batch,
    predict_row,
)
from marblr.inference.logistic.mixture.state import Mixture, copy_belief, remember, unpack
from marblr.inference.logistic.mixture.window import keep_rows, revisit
from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import inner_kernel, lean_kernel, spliced
from marblr.support.fastmath import exp, log
from marblr.support.progress import WORK_PER_CALL
from marblr.support.smallmatrix import copy_numbers, dot

# The columns of a batch's summary. The last is the first of the covariance's, then the mean's.
LOG_EVIDENCE, SHIFT_PROB, MOMENTS = range(3)
# A row is refused if its logit could be larger than this.
_LARGEST_LOGIT = 1e20
# Single rows change a mixture so little that revisiting and merging can wait for this many.
_ROWS_BETWEEN_TIDYING = 8


@lean_kernel
def advance(
    state: Floats,
    features: Floats,
    outcomes: Floats,
    offsets: Ints,
    alpha: float,
    risk: Floats,
    summary: Floats,
    space: Floats,
    axes: Sized,
) -> int:
    """Take `state` through the batches that `offsets` marks out, and return how many it took.

    It stops early so that Ctrl-C is heard, and before a batch with a row that it cannot take.
    With no `outcomes` it only predicts. `risk` comes as zeros, or is empty if it is not wanted.
    `space` is (d + 4, the rows of the largest batch).
    """
    mixture, d, work, learn = unpack(state, axes), len(axes), 0.0, len(outcomes) > 0
    for t in range(len(offsets)):
        _write_moments(mixture)
        if t > 0:
            copy_numbers(mixture.moments, summary[t - 1][MOMENTS:], d * d + d)
        first, stop = offsets[t], offsets[min(t + 1, len(offsets) - 1)]
        rows, events = features[first:stop], outcomes[first:stop]
        if first == stop or work > WORK_PER_CALL or not _lay_out(mixture, rows, events, space):
            return t
        fitted = _step(mixture, rows, learn, alpha, space, risk[first:stop], summary[t])
        work += fitted * (d + 10) ** 2
    return 0


@inner_kernel
def _lay_out(mixture: Mixture, features: Floats, outcomes: Floats, rows: Floats) -> bool:
    """Write the batch column by column, so that loops over rows vectorise; say if it is sound."""
    d, sound = len(mixture.axes), True
    for i in range(len(features)):
        size, outcome = 0.0, outcomes[i] if len(outcomes) else 0.0
        for j in range(d):
            rows[j, i] = features[i, j]
            variance = mixture.sigma_init[j, j] * (1 + mixture.header[at.DELTA2])
            size += features[i, j] ** 2 * (variance + mixture.moments[d, j] ** 2)
        rows[d, i] = 2 * outcome - 1
        sound &= size < _LARGEST_LOGIT**2 and (outcome == 0 or outcome == 1)
    return sound


@spliced
def _step(
    mixture: Mixture,
    features: Floats,
    learn: bool,
    alpha: float,
    space: Floats,
    risk: Floats,
    summary: Floats,
) -> int:
    """One batch, which is laid out in `space`. Returns roughly how many rows were fitted in all."""
    header, d, n = mixture.header, len(mixture.axes), len(features)
    rows, sites, stayed = space[: d + 1], space[d + 1 :], int(header[at.COUNT])
    chance = alpha if header[at.BATCHES_SEEN] and header[at.DELTA2] else 0.0
    count, log_stay = (_branch(mixture, chance), log(1 - chance)) if chance else (stayed, 0.0)
    by_row = n == 1 and header[at.CONVERGE] == header[at.CORRECT_SKEW]
    if by_row:
        predict_row(mixture, count, stayed, log_stay, features[0], rows[d, 0], risk)
    for k in range(0 if by_row or not len(risk) else count):
        predict_batch(mixture, k, log_stay if k < stayed else 0.0, rows, risk)
    if not learn:
        return 0

    header[at.BATCHES_SEEN] += 1
    in_turn = header[at.BATCHES_SEEN] % _ROWS_BETWEEN_TIDYING == 0
    due = in_turn or n > 1 or count != stayed + 1 or chance == 1
    place, work = keep_rows(mixture, count, rows, n), count * n
    for k in range(count):
        mixture.log_weight[k] += log_stay if k < stayed else 0.0
        remember(mixture, k)
    if by_row:
        condition_on_row(mixture, count, features[0], place)
    for k in range(0 if by_row else count):
        condition_on_batch(mixture, k, rows, n, sites, place)
    if place >= 0:
        work += revisit(mixture, count, place, due)
    for k in range(count):
        if header[at.SKEW_D] and mixture.third[k, at.CLOSED, 0] != 0:
            skew.carry(mixture, k)
        if mixture.stretch[k, at.FIRST_ROW] == header[at.ROWS_KEPT]:
            skew.close(mixture, k)

    # Revisiting mends earlier batches' evidence too. What would take this one's above 0 waits.
    log_evidence, shifted = _normalise(mixture, count) + header[at.EVIDENCE_OWED], 0.0
    summary[LOG_EVIDENCE] = min(log_evidence, 0.0) if place >= 0 else log_evidence
    header[at.EVIDENCE_OWED] = log_evidence - summary[LOG_EVIDENCE]
    for k in range(stayed, count):
        shifted += mixture.lanes[0, k]
    if header[at.DELTA2] == 0 and header[at.BATCHES_SEEN] > 1:
        shifted = alpha  # the data say nothing of a shift that has no size
    summary[SHIFT_PROB] = header[at.SHIFT_PROB] = min(shifted, 1.0)

    if chance and header[at.LIMIT]:
        note_surprise(mixture, count, chance)
    stayed = stayed if chance < 1 else 0
    header[at.COUNT] = collapse(mixture, count, stayed, due) if count > 1 else 1
    return work + count**2


@inner_kernel
def _branch(mixture: Mixture, alpha: float) -> int:
    """Lay out the candidates that shift, after those that stay; return the number of both.

    One candidate stands for all that shift where that saves much and risks little: in a large
    mixture, far into a stream, and while the data are as the model expects.
    """
    header, count, d = mixture.header, int(mixture.header[at.COUNT]), len(mixture.axes)
    large = header[at.LIMIT] >= 8 and header[at.KEEP_SPREAD] > 0
    as_one = large and header[at.BATCHES_SEEN] > at.SHORT_STREAM and header[at.SURPRISE] < at.WARY
    parents = count if as_one else 1
    for k in range(count, 2 * count + 1 - parents):
        mean, cov = mixture.mean[k], mixture.cov[k]
        copy_belief(mixture, k - count, k)
        skew.close(mixture, k)
        if as_one:
            copy_numbers(mixture.moments, cov, d * d)
            copy_numbers(mixture.moments[d], mean, d)
        mixture.log_weight[k] = log(alpha) + (0.0 if as_one else mixture.log_weight[k])
        for j in range(parents if header[at.SKEW_D] else 0):
            skew.add_cumulant(
                mixture, k - count + j, mixture.lanes[0, j] if as_one else 1.0, mean, j == 0
            )
        jump = mixture.sigma_init if header[at.ADDITIVE_SHIFT] else cov
        for a in range(d):
            for b in range(d):
                cov[a, b] += header[at.DELTA2] * jump[a, b]
        if header[at.SKEW_D]:
            skew.take_cumulant(mixture, k)
    return 2 * count + 1 - parents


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
        weight[k], log_weight[k] = weight[k] / (total or 1.0), log_weight[k] - log_total
    return log_total
