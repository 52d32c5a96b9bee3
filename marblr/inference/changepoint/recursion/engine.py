"""The filter for normal segments: each run's scores and fit, around the recursion in `weights`."""

import math
from typing import Any

from marblr.inference.changepoint.recursion.conjugate import (
    Runs,
    absorb,
    fill,
    innovate,
    score_runs,
)
from marblr.inference.changepoint.recursion.state import Factor, Layout, Nig, Scratch, State
from marblr.inference.changepoint.recursion.step import step_to_target
from marblr.inference.changepoint.recursion.variational import gather_target, weigh_newcomer
from marblr.inference.changepoint.recursion.weights import (
    LATEST,
    SCORED,
    Record,
    Settings,
    add_scores,
    count_point,
    first_step,
    live,
    move_on,
    normalise,
    open_run,
    report,
)
from marblr.models.series import Series
from marblr.support.arrays import Floats
from marblr.support.compiled import Held, inner_kernel, kernel, subroutine


@kernel
def advance(
    settings: Settings, layout: Layout, state: State, work: Scratch, series: Series, record: Record
) -> None:
    """Take the rows of `series` in turn, changing `state` and filling the same rows of `record`.

    The large kernels are all called from here, since each level of nesting compiles them again.
    """
    weights, fits, kept, beta = state.weights, state.fit, state.settled, settings.beta_param
    for t in range(len(series.times)):
        at = weights.rows[SCORED] % len(state.window_time)
        log_survival = move_on(weights, settings, series.times[t])
        _lay_out_regressors(layout, state, at)
        _forecast(layout, state, at, math.exp(log_survival), record.forecast[t])
        record.discarded[t] = record.log_score[t] = 0.0
        if _take_in(state, series.values[t], at):
            count_point(weights)
            for m in range(len(layout.q)):
                slot, discarded = open_run(weights, m, log_survival)
                record.discarded[t] += discarded
                _start_at_prior(layout, state, m, slot)
                fit = Nig(fits.mean[m], fits.cov[m], fits.a[m], fits.b[m])
                n, by_age = live(weights), (layout.ageing[m], layout.opening[m])
                runs = Runs(n, layout.blocks[m], layout.q[m], *by_age, weights.born[m], fit)
                x, y, now = state.window_x[m, at], state.window_y[m, at], state.window_time[at]
                fill(work.weight, n, 1.0)
                observed = innovate(runs, x, y, now, work)
                score_runs(runs, observed, settings.beta_run, work, work.temp[3])
                add_scores(weights, m, work.temp[3])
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
                    gather_target(runs, settled, window, weights.rows[SCORED], beta, last, work)
                    step_to_target(runs, work)
            record.log_score[t] = normalise(weights)
        report(weights, record, t)


@kernel
def step(held: Held[Any], first_value: float) -> tuple[float, float, float, int]:
    """`advance` on arguments that are held, for a series of one point."""
    arguments = held.value
    arguments[-2].values[0, 0] = first_value
    advance(*arguments)
    return first_step(arguments[-1])


@subroutine
def _lay_out_regressors(layout: Layout, state: State, at: int) -> None:
    """Put the next point's regressors in the window's free place, and its offset in its value's."""
    lags, d = state.recent.shape
    state.window_time[at] = state.weights.times[LATEST]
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
    n, prob, born = live(state.weights), state.weights.prob, state.weights.born
    for j in range(d):
        total = 0.0
        for m in range(models):
            first, share = j // (d // layout.blocks[m]) * layout.q[m], 0.0
            for r in range(n):
                share += prob[m, r]
            total += (survival * share + (1 - survival) / models) * state.window_y[m, at, j]
            for i in range(layout.q[m]):
                at_birth, slope = state.window_x[m, at, j, i], layout.ageing[m, j, i]
                mean, old = state.fit.mean[m, first + i], 0.0
                for r in range(n):
                    old += prob[m, r] * mean[r] * (at_birth + slope * (now - born[m, r]))
                new = (
                    (at_birth + layout.opening[m, j, i]) * layout.prior_mean[m, first + i] / models
                )
                total += survival * old + (1 - survival) * new
        forecast[j] = total


@subroutine
def _start_at_prior(layout: Layout, state: State, m: int, slot: int) -> None:
    fit, settled, q = state.fit, state.settled, layout.q[m]
    fit.a[m, slot] = settled.a[m, slot] = layout.a0[m]
    fit.b[m, slot] = settled.b[m, slot] = layout.b0[m]
    for c in range(layout.blocks[m] * q):
        fit.mean[m, c, slot] = settled.centre[m, c, slot] = layout.prior_mean[m, c]
        settled.pull[m, c, slot] = 0.0
        for i in range(q):
            fit.cov[m, c, i, slot] = (i == c % q) * layout.prior_variance[m, c]
            settled.precision[m, c, i, slot] = (i == c % q) / layout.prior_variance[m, c]
