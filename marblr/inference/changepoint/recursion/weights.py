"""The recursion over run lengths and models (Adams and MacKay 2007; Knoblauch and Damoulas 2018).

    W_t(run) = W_{t−1}(run) × (1 − H) × exp(score of y_t under the run)
    W_t(new run of model M) = Σ W_{t−1} × H / (number of models) × exp(score under M's prior)

This is (7) on the poster. A maximum in place of the sum gives the MAP segmentation. When a model's
slots are full, its lightest run makes way: what remains is the exact sum over fewer segmentations.

A run is one hypothesis: a model, and the time at which the current segment began. A time with
nothing to score opens no run. `engine` and `counts` give the scores.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import inner_kernel, subroutine
from marblr.support.fastmath import exp

# The entries of Weights.rows, and of Weights.times.
TAKEN, SCORED = 0, 1
LATEST, LAST_SCORED = 0, 1
LARGEST_HISTORY = 2e9  # bytes


class Settings(NamedTuple):
    hazard: float
    by_step: bool  # whether the hazard is for each step of time, or else for each value
    beta_run: float
    beta_param: float
    sweeps: int


class Weights(NamedTuple):
    """All but the first two are (model, slot)."""

    rows: Ints
    times: Floats
    start: Floats  # the row of the run's first point
    born: Floats  # and its time
    log_prob: Floats  # log p(run | data so far)
    prob: Floats
    path: Floats  # the log odds of the run's best segmentation against the best


class Record(NamedTuple):
    """What the filter reports at each time. The last two have no rows if no history is wanted."""

    log_score: Floats
    discarded: Floats
    change_prob: Floats
    model_prob: Floats  # (time, model)
    forecast: Floats  # (time, site)
    map_start: Ints
    map_model: Ints
    run_start: NDArray[np.int32]  # (time, model, slot)
    run_prob: NDArray[np.float32]  # (time, model, slot)

    def rows(self, first: int, stop: int) -> "Record":
        return Record._make(column[first:stop] for column in self)


def new_weights(models: int, slots: int) -> Weights:
    return Weights(np.zeros(2, np.int64), np.full(2, -1.0), *np.zeros((5, models, slots)))


def new_record(length: int, models: int, d: int, slots: int, *, history: bool) -> Record:
    runs = (length if history else 0, models, slots)
    if 8 * math.prod(runs) > LARGEST_HISTORY:
        raise ValueError(
            f"recording {models * slots:,} runs at each of {length:,} times would take over "
            f"{LARGEST_HISTORY / 1e9:g} GB: keep fewer, or filter with history=False"
        )
    return Record(
        log_score=np.zeros(length),
        discarded=np.zeros(length),
        change_prob=np.zeros(length),
        model_prob=np.zeros((length, models)),
        forecast=np.zeros((length, d)),
        map_start=np.zeros(length, dtype=np.int64),
        map_model=np.zeros(length, dtype=np.int64),
        run_start=np.zeros(runs, dtype=np.int32),
        run_prob=np.zeros(runs, dtype=np.float32),
    )


@inner_kernel
def live(weights: Weights) -> int:
    count: int = min(weights.rows[SCORED], weights.start.shape[1])
    return count


@subroutine
def move_on(weights: Weights, settings: Settings, time: float) -> float:
    """To this time, or by one step if it is NaN. Returns the log chance that a run survives."""
    times = weights.times
    times[LATEST] = times[LATEST] + 1 if math.isnan(time) else time
    if not weights.rows[SCORED]:
        return -math.inf
    steps = times[LATEST] - times[LAST_SCORED] if settings.by_step else 1.0
    return steps * math.log1p(-settings.hazard)


@inner_kernel
def count_point(weights: Weights) -> None:
    weights.rows[SCORED] += 1
    weights.times[LAST_SCORED] = weights.times[LATEST]


@subroutine
def open_run(weights: Weights, m: int, log_survival: float) -> tuple[int, float]:
    """Apply the hazard, and give a slot to a new run. Returns it, and the mass that it held."""
    n, log_prob, path = live(weights), weights.log_prob[m], weights.path[m]
    slot, discarded = n - 1, 0.0
    if weights.rows[SCORED] > n:
        lightest = math.inf
        for r in range(n):
            if log_prob[r] < lightest:
                slot, lightest = r, log_prob[r]
        discarded = math.exp(lightest + log_survival)
    for r in range(n):
        log_prob[r] += log_survival
        path[r] += log_survival
    log_prob[slot] = path[slot] = math.log(-math.expm1(log_survival) / len(weights.prob))
    weights.start[m, slot], weights.born[m, slot] = weights.rows[TAKEN], weights.times[LATEST]
    return slot, discarded


@inner_kernel
def add_scores(weights: Weights, m: int, score: Floats) -> None:
    for r in range(live(weights)):
        weights.log_prob[m, r] += score[r]
        weights.path[m, r] += score[r]


@subroutine
def normalise(weights: Weights) -> float:
    """Make the weights sum to one, and return the log of what they summed to."""
    n, log_prob, prob = live(weights), weights.log_prob, weights.prob
    top, total = -math.inf, 0.0
    for m in range(len(prob)):
        for r in range(n):
            top = max(top, log_prob[m, r])
    for m in range(len(prob)):
        for r in range(n):
            prob[m, r] = exp(log_prob[m, r] - top)
            total += prob[m, r]
    log_total = top + math.log(total)
    for m in range(len(prob)):
        for r in range(n):
            prob[m, r] /= total
            log_prob[m, r] -= log_total
    return log_total


@subroutine
def report(weights: Weights, record: Record, t: int) -> None:
    """Fill row t of the record, and count the row as taken."""
    n, models, now = live(weights), len(weights.prob), float(weights.rows[TAKEN])
    best, best_model, best_start, change = -math.inf, 0, -1.0, 0.0
    for m in range(models):
        mass = 0.0
        for r in range(n):
            mass += weights.prob[m, r]
            change += weights.prob[m, r] if weights.start[m, r] == now else 0.0
        record.model_prob[t, m] = mass if n > 0 else 1 / models
        for r in range(n):
            if weights.path[m, r] > best:
                best, best_model, best_start = weights.path[m, r], m, weights.start[m, r]
    record.change_prob[t] = change if weights.rows[SCORED] > 1 else 0.0
    record.map_start[t], record.map_model[t] = best_start, best_model
    for m in range(models):
        for r in range(n):
            weights.path[m, r] -= best
        if len(record.run_prob) > 0:
            for r in range(n):
                record.run_start[t, m, r] = weights.start[m, r]
                record.run_prob[t, m, r] = weights.prob[m, r]
    weights.rows[TAKEN] += 1


@inner_kernel
def first_step(record: Record) -> tuple[float, float, float, int]:
    return record.log_score[0], record.change_prob[0], record.discarded[0], record.map_start[0]
