"""The filter for counts. Each run holds a gamma or a beta (a, b) for each site's θ.

A count's predictive f is negative binomial, beta-negative-binomial or beta-binomial. A point scores
(3) on the poster at each site, with a sum over counts for the integral. It then adds to (a, b) as
in the conjugate update, but as y′ events in a size of n′:

    y′ = f(y)^β y − bias,    n′ = f(y)^β n,    bias = Σ_k f(k)^(1+β) (k − E y)

Once θ is well known, this solves the equation for the mode of the β-posterior. Until then the bias
is scaled by the share of f's variance that would remain if θ were known. With β = 0 it is exact,
but for a proportion with dispersion: there f is the beta-binomial with the right mean and variance,
and y′ and n′ are divided by the factor on the variance.
"""

import math
from typing import Any, NamedTuple

from marblr.inference.changepoint.recursion.special import box_cox
from marblr.inference.changepoint.recursion.weights import (
    Record,
    Settings,
    Weights,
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
from marblr.support.compiled import Held, inner_kernel, kernel, plain_or_compiled, subroutine
from marblr.support.fastmath import exp

# A sum over counts ends where what is left is about this small.
_NEGLIGIBLE = 1e-9


class Priors(NamedTuple):
    """(model,)."""

    is_binomial: Floats
    a0: Floats
    b0: Floats
    dispersion: Floats
    unit: Floats


class CountState(NamedTuple):
    weights: Weights
    a: Floats  # (model, site, slot)
    b: Floats


class Predictive(NamedTuple):
    """With `trials`, a beta-binomial (a, b). Otherwise, with `size`, a beta-negative-binomial
    (size, b, a), or else a negative binomial of shape a and rate b."""

    trials: float
    size: float
    a: float
    b: float
    log_constant: float
    mean: float
    variance: float


@kernel
def advance(
    settings: Settings,
    priors: Priors,
    state: CountState,
    scores: Floats,
    series: Series,
    record: Record,
) -> None:
    """As for normal segments. `scores` is room for one number a slot."""
    weights = state.weights
    for t in range(len(series.times)):
        y, sizes = series.values[t], series.sizes[t]
        log_survival, observed = move_on(weights, settings, series.times[t]), 0
        _forecast(priors, state, sizes, math.exp(log_survival), record.forecast[t])
        record.discarded[t] = record.log_score[t] = 0.0
        for value in y:
            observed += not math.isnan(value)
        if observed:
            count_point(weights)
            for m in range(len(priors.a0)):
                slot, discarded = open_run(weights, m, log_survival)
                record.discarded[t] += discarded
                for j in range(len(y)):
                    state.a[m, j, slot], state.b[m, j, slot] = priors.a0[m], priors.b0[m]
                for r in range(live(weights)):
                    scores[r] = _meet(
                        settings, priors, m, state.a[m, :, r], state.b[m, :, r], y, sizes
                    )
                add_scores(weights, m, scores)
            record.log_score[t] = normalise(weights)
        report(weights, record, t)


@kernel
def step(held: Held[Any], first_value: float) -> tuple[float, float, float, int]:
    """`advance` on arguments that are held, for a series of one point."""
    arguments = held.value
    arguments[-2].values[0, 0] = first_value
    advance(*arguments)
    return first_step(arguments[-1])


@plain_or_compiled
def moments(is_binomial: float, dispersion: float, a: Any, b: Any, n: Any) -> tuple[Any, Any, Any]:
    """The predictive's mean, its variance if θ were known, and its variance.

    For a rate with dispersion, the last leaves out a factor 1/(1 − d/b), which can be infinite.
    """
    if is_binomial:
        mean, known = n * a / (a + b), 1 + dispersion * (n - 1)
        plain = mean * b / (a + b)
        return mean, plain * known, plain * (known * (a + b) + n) / (a + b + 1)
    mean = n * a / b
    return mean, mean * (1 + dispersion * a / b), mean * (1 + dispersion * a / b) * (1 + n / b)


@subroutine
def _meet(
    settings: Settings, priors: Priors, m: int, a: Floats, b: Floats, y: Floats, sizes: Floats
) -> float:
    """Score a point under one run, and update the run."""
    binomial, dispersion, score = priors.is_binomial[m], priors.dispersion[m], 0.0
    log_unit, beta = math.log(priors.unit[m]), settings.beta_run
    for j in range(len(y)):
        if math.isnan(y[j]):
            continue
        n = sizes[j]
        f = _predictive(binomial, dispersion, a[j], b[j], n)
        log_f, integral, bias = _log_mass(f, y[j]), 1.0, 0.0
        if settings.beta_run or settings.beta_param:
            integral, bias = _sums(f, settings.beta_run, settings.beta_param)
        if beta:
            score += (
                box_cox(log_f + log_unit, beta) - exp(beta * log_unit) * integral / (1 + beta) + 1
            )
        else:
            score += log_f
        inflation = 1 + binomial * dispersion * (n - 1)
        power = exp(settings.beta_param * log_unit) / inflation
        weight = power * exp(settings.beta_param * log_f)
        bias *= moments(binomial, dispersion, a[j], b[j], n)[1] / f.variance * power
        # The bias may not take half of a or of b.
        events = weight * y[j] - min(max(bias, -b[j] / 2 if binomial else bias), a[j] / 2)
        a[j] += events
        b[j] += weight * n - binomial * events
    return score


@subroutine
def _sums(f: Predictive, beta_run: float, beta_param: float) -> tuple[float, float]:
    """Σ f^(1+β) for the score, and the bias, from the mean outwards.

    Where f is smooth over many counts, a block of them takes the value at its middle.
    """
    last, spread = f.trials or math.inf, math.sqrt(f.variance)
    integral = bias = 0.0
    for way in (1.0, -1.0):
        edge = math.floor(f.mean) + 0.5
        while 0 < edge + way * 0.5 + 0.5 < last + 1:
            room = min(edge, last - edge) / 8
            width = max(math.floor(min(max(spread / 3, abs(edge - f.mean) / 16), room)), 1.0)
            count, edge = edge + way * width / 2, edge + way * width
            log_f = _log_mass(f, count)
            integral += width * exp((1 + beta_run) * log_f)
            bias += width * exp((1 + beta_param) * log_f) * (count - f.mean)
            if not (1 + spread) * exp(log_f) > _NEGLIGIBLE:
                break
    return integral, bias if beta_param else 0.0


@subroutine
def _predictive(binomial: float, dispersion: float, a: float, b: float, n: float) -> Predictive:
    mean, _, variance = moments(binomial, dispersion, a, b, n)
    if binomial:
        shrink = (1 - dispersion) / (1 + dispersion * (a + b))
        a, b = a * shrink, b * shrink
        log_constant = math.lgamma(n + 1) - math.lgamma(n + a + b) - _log_beta(a, b)
        return Predictive(n, 0.0, a, b, log_constant, mean, variance)
    if dispersion:
        size, b = n / dispersion, b / dispersion + 1
        log_constant = math.lgamma(b + size) - math.lgamma(size) - _log_beta(a, b)
        return Predictive(0.0, size, a, b, log_constant, mean, variance)
    return Predictive(0.0, 0.0, a, b / n, -a * math.log1p(n / b) - math.lgamma(a), mean, variance)


@inner_kernel
def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


@subroutine
def _log_mass(f: Predictive, count: float) -> float:
    common = f.log_constant + math.lgamma(count + f.a) - math.lgamma(count + 1)
    if f.trials:
        return common + math.lgamma(f.trials - count + f.b) - math.lgamma(f.trials - count + 1)
    if f.size:
        return common + math.lgamma(count + f.size) - math.lgamma(count + f.size + f.a + f.b)
    return common - count * math.log1p(f.b)


@subroutine
def _forecast(
    priors: Priors, state: CountState, sizes: Floats, survival: float, forecast: Floats
) -> None:
    models = len(priors.a0)
    for j in range(len(forecast)):
        total = 0.0
        for m in range(models):
            binomial, n = priors.is_binomial[m], sizes[j]
            new = moments(binomial, 0.0, priors.a0[m], priors.b0[m], n)[0]
            total += (1 - survival) / models * new
            for r in range(live(state.weights)):
                old = moments(binomial, 0.0, state.a[m, j, r], state.b[m, j, r], n)[0]
                total += survival * state.weights.prob[m, r] * old
        forecast[j] = total
