"""The recursion over run lengths and models (Adams and MacKay 2007; Knoblauch and Damoulas 2018).

    W_t(run) = W_{t−1}(run) × (1 − H) × exp(score of y_t under the run)
    W_t(new run of model M) = Σ W_{t−1} × H / (number of models) × exp(score under M's prior)

This is (7) on the poster. A maximum in place of the sum gives the MAP segmentation. When a model's
slots are full, its lightest run makes way: what remains is the exact sum over fewer segmentations.

A time with nothing to score opens no run. Its hazard passes to the next time that is scored.
"""

import math
from typing import NamedTuple

from marblr.inference.changepoint.recursion.conjugate import (
    Runs,
    absorb,
    fill,
    innovate,
    score_runs,
)
from marblr.inference.changepoint.recursion.state import (
    LAST_SCORED,
    NOW,
    SCORED,
    Factor,
    Layout,
    Nig,
    Record,
    Scratch,
    State,
)
from marblr.inference.changepoint.recursion.step import step_to_target
from marblr.inference.changepoint.recursion.variational import gather_target, weigh_newcomer
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, kernel, subroutine
from marblr.support.fastmath import exp


class Settings(NamedTuple):
    hazard: float
    beta_run: float
    beta_param: float
    sweeps: int


@kernel
def advance(
    settings: Settings, layout: Layout, state: State, work: Scratch, series: Floats, record: Record
) -> None:
    """Take the rows of `series` in turn, changing `state` and filling the same rows of `record`.

    The large kernels are all called from here, since each level of nesting compiles them again.
    """
    clock, fits, kept, beta = state.clock, state.fit, state.settled, settings.beta_param
    for t in range(len(series)):
        at = clock[SCORED] % len(state.window_time)
        # Before the first point there is no run that could survive.
        log_survival = -math.inf
        if clock[SCORED] > 0:
            log_survival = (clock[NOW] - clock[LAST_SCORED]) * math.log1p(-settings.hazard)
        _lay_out_regressors(layout, state, at)
        _forecast(layout, state, at, math.exp(log_survival), record.forecast[t])
        record.discarded[t] = record.log_score[t] = 0.0
        if _take_in(state, series[t], at):
            clock[SCORED] += 1
            clock[LAST_SCORED] = clock[NOW]
            for m in range(len(layout.q)):
                record.discarded[t] += _open_run(layout, state, m, log_survival)
                fit = Nig(fits.mean[m], fits.cov[m], fits.a[m], fits.b[m])
                n = _live(state)
                runs = Runs(n, layout.blocks[m], layout.q[m], layout.ageing[m], state.start[m], fit)
                x, y, now = state.window_x[m, at], state.window_y[m, at], state.window_time[at]
                fill(work.weight, n, 1.0)
                observed = innovate(runs, x, y, now, work)
                score_runs(runs, observed, settings.beta_run, work, work.temp[3])
                _add_scores(state, m, work.temp[3])
                if beta == 0:
                    absorb(runs, y, observed, work)
                    continue
                weigh_newcomer(runs, observed, beta, work)
                innovate(runs, x, y, now, work)
                absorb(runs, y, observed, work)
                settled = Factor(
                    kept.centre[m], kept.pull[m], kept.precision[m], kept.a[m], kept.b[m]
                )
                window = state.window_x[m], state.window_y[m], state.window_time
                for sweep in range(settings.sweeps):
                    last = sweep == settings.sweeps - 1
                    gather_target(runs, settled, window, clock[SCORED], beta, last, work)
                    step_to_target(runs, work)
            record.log_score[t] = _normalise(state)
        _report(state, record, t)
        clock[NOW] += 1


@inner_kernel
def _live(state: State) -> int:
    count: int = min(state.clock[SCORED], state.start.shape[1])
    return count


@subroutine
def _lay_out_regressors(layout: Layout, state: State, at: int) -> None:
    """Put the next point's regressors in the window's free place, and its offset in its value's."""
    lags, d = state.recent.shape
    state.window_time[at] = state.clock[NOW]
    for m in range(len(layout.q)):
        for j in range(d):
            state.window_y[m, at, j] = layout.persistence[m] * _past(state, 0, j) if lags else 0.0
            for i in range(layout.q[m]):
                value = layout.fixed[m, j, i]
                for lag in range(lags):
                    for site in range(d):
                        value += layout.lagged[m, j, i, lag, site] * _past(state, lag, site)
                state.window_x[m, at, j, i] = value


@inner_kernel
def _past(state: State, lag: int, site: int) -> float:
    value: float = state.recent[lag, site]
    return 0.0 if math.isnan(value) else value


@subroutine
def _take_in(state: State, y: Floats, at: int) -> int:
    """Put a point in the window and among the lags, and count the sites that can be scored."""
    recent, lags, observed = state.recent, len(state.recent), 0
    for j in range(len(y)):
        value = y[j] if lags == 0 or not math.isnan(recent[lags - 1, j]) else math.nan
        observed += not math.isnan(value)
        for m in range(len(state.window_y)):
            state.window_y[m, at, j] = value - state.window_y[m, at, j]
        for lag in range(lags - 1, 0, -1):
            recent[lag, j] = recent[lag - 1, j]
        if lags > 0 and not math.isnan(y[j]):
            recent[0, j] = y[j]
    return observed


@subroutine
def _forecast(layout: Layout, state: State, at: int, survival: float, forecast: Floats) -> None:
    models, d, now = len(layout.q), len(forecast), state.window_time[at]
    for j in range(d):
        total = 0.0
        for m in range(models):
            first, share = j // (d // layout.blocks[m]) * layout.q[m], 0.0
            for r in range(_live(state)):
                share += state.prob[m, r]
            total += (survival * share + (1 - survival) / models) * state.window_y[m, at, j]
            for i in range(layout.q[m]):
                at_birth, slope = state.window_x[m, at, j, i], layout.ageing[m, j, i]
                mean, old = state.fit.mean[m, first + i], 0.0
                for r in range(_live(state)):
                    old += (
                        state.prob[m, r] * mean[r] * (at_birth + slope * (now - state.start[m, r]))
                    )
                new = at_birth * layout.prior_mean[m, first + i] / models
                total += survival * old + (1 - survival) * new
        forecast[j] = total


@subroutine
def _open_run(layout: Layout, state: State, m: int, log_survival: float) -> float:
    """Apply the hazard, give a slot to a run at the prior, and return the mass that it held."""
    n, log_prob, path = _live(state), state.log_prob[m], state.path[m]
    slot, discarded = n - 1, 0.0
    if state.clock[SCORED] > n:
        lightest = math.inf
        for r in range(n):
            if log_prob[r] < lightest:
                slot, lightest = r, log_prob[r]
        discarded = math.exp(lightest + log_survival)
    for r in range(n):
        log_prob[r] += log_survival
        path[r] += log_survival
    log_prob[slot] = path[slot] = math.log(-math.expm1(log_survival) / len(layout.q))
    state.start[m, slot] = state.clock[NOW]

    fit, settled, q = state.fit, state.settled, layout.q[m]
    fit.a[m, slot] = settled.a[m, slot] = layout.a0[m]
    fit.b[m, slot] = settled.b[m, slot] = layout.b0[m]
    for c in range(layout.blocks[m] * q):
        fit.mean[m, c, slot] = settled.centre[m, c, slot] = layout.prior_mean[m, c]
        settled.pull[m, c, slot] = 0.0
        for i in range(q):
            fit.cov[m, c, i, slot] = (i == c % q) * layout.prior_variance[m, c]
            settled.precision[m, c, i, slot] = (i == c % q) / layout.prior_variance[m, c]
    return discarded


@inner_kernel
def _add_scores(state: State, m: int, score: Floats) -> None:
    for r in range(_live(state)):
        state.log_prob[m, r] += score[r]
        state.path[m, r] += score[r]


@subroutine
def _normalise(state: State) -> float:
    """Make the weights sum to one, and return the log of what they summed to."""
    n, log_prob, prob = _live(state), state.log_prob, state.prob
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
def _report(state: State, record: Record, t: int) -> None:
    n, models, now = _live(state), len(state.prob), float(state.clock[NOW])
    best, best_model, best_start, change = -math.inf, 0, -1.0, 0.0
    for m in range(models):
        mass = 0.0
        for r in range(n):
            mass += state.prob[m, r]
            change += state.prob[m, r] if state.start[m, r] == now else 0.0
        record.model_prob[t, m] = mass if n > 0 else 1 / models
        for r in range(n):
            if state.path[m, r] > best:
                best, best_model, best_start = state.path[m, r], m, state.start[m, r]
    record.change_prob[t] = change if state.clock[SCORED] > 1 else 0.0
    record.map_start[t], record.map_model[t] = best_start, best_model
    for m in range(models):
        for r in range(n):
            state.path[m, r] -= best
        if len(record.run_prob) > 0:
            for r in range(n):
                record.run_start[t, m, r] = state.start[m, r]
                record.run_prob[t, m, r] = state.prob[m, r]
