"""Scoring a point, and the conjugate update, for all the runs of one model at once.

Given NIG(m, V, a, b), e = y − Xm and S = I + XVX′, the predictive (6) is a Student-t f with 2a
degrees of freedom, location Xm and scale (b/a) S. With k = d/2,

    log f(y) = log Γ(a + k)/Γ(a) − k log 2πb − ½ log |S| − (a + k) log(1 + e′S⁻¹e / 2b)
    ∫ f^(1+β) = f(Xm)^β × Γ(a + k)/Γ(a) × Γ(η)/Γ(η + k),    η = a + β(a + k)
    m += VX′S⁻¹e,    V −= VX′S⁻¹XV,    a += k,    b += e′S⁻¹e / 2

S is never formed: taking the sites one after another factorises it.
"""

import math
from typing import NamedTuple

from marblr.inference.changepoint.recursion.special import box_cox, log_gamma_ratio
from marblr.inference.changepoint.recursion.state import Nig, Scratch
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, subroutine
from marblr.support.fastmath import exp, log


class Runs(NamedTuple):
    """One model's runs, which fill its first `live` slots."""

    live: int
    blocks: int
    q: int
    ageing: Floats
    opening: Floats
    born: Floats
    fit: Nig


@inner_kernel
def fill(values: Floats, n: int, value: float) -> None:
    for r in range(n):
        values[r] = value


@inner_kernel
def assign(source: Floats, target: Floats, n: int) -> None:
    for r in range(n):
        target[r] = source[r]


@subroutine
def innovate(runs: Runs, x: Floats, y: Floats, time: float, work: Scratch) -> int:
    """Factorise S = I + weight × XVX′ into `work`, and return the number of sites observed."""
    n, q, fit = runs.live, runs.q, runs.fit
    rows, gain, error, shrink, raw = work.rows, work.gain, work.error, work.shrink, work.vector
    inner = work.temp[0]
    block_size = len(y) // runs.blocks
    fill(work.log_det, n, 0.0)
    fill(work.square, n, 0.0)
    observed = 0
    for j in range(len(y)):
        if math.isnan(y[j]):
            continue
        observed += 1
        first = j // block_size * q
        fill(error[j], n, y[j])
        for i in range(q):
            at_birth, slope, opening = x[j, i], runs.ageing[j, i], runs.opening[j, i]
            for r in range(n):
                age = time - runs.born[r]
                value = at_birth + (slope * age if age else opening)
                raw[i, r] = rows[j, i, r] = value
                error[j, r] -= value * fit.mean[first + i, r]
        for earlier in range(j - j % block_size, j):
            if math.isnan(y[earlier]):
                continue
            _dot(raw, gain[earlier], q, n, inner)
            for r in range(n):
                inner[r] *= work.weight[r] * shrink[earlier, r]
                error[j, r] -= inner[r] * error[earlier, r]
            for i in range(q):
                for r in range(n):
                    rows[j, i, r] -= inner[r] * rows[earlier, i, r]
        for i in range(q):
            _dot(fit.cov[first + i], rows[j], q, n, gain[j, i])
        _dot(raw, gain[j], q, n, inner)
        for r in range(n):
            # Rounding can leave x′Vx just below zero after an enormous regressor.
            variance = 1 + work.weight[r] * abs(inner[r])
            shrink[j, r] = 1 / variance
            work.log_det[r] += log(variance)
            work.square[r] += error[j, r] * error[j, r] * shrink[j, r]
    return observed


@inner_kernel
def _dot(left: Floats, right: Floats, q: int, n: int, out: Floats) -> None:
    for r in range(n):
        out[r] = left[0, r] * right[0, r]
    for i in range(1, q):
        for r in range(n):
            out[r] += left[i, r] * right[i, r]


@subroutine
def score_runs(runs: Runs, observed: int, beta: float, work: Scratch, score: Floats) -> None:
    """Each run's score for the point that `innovate` took with weight 1: log f(y) if β = 0."""
    n, a, b, k = runs.live, runs.fit.a, runs.fit.b, observed / 2
    ratio, log_peak = work.temp[1], work.temp[2]
    for r in range(n):
        ratio[r] = log_gamma_ratio(a[r], k)
    for r in range(n):
        log_peak[r] = ratio[r] - k * log(2 * math.pi * b[r]) - work.log_det[r] / 2
        score[r] = log_peak[r] - (a[r] + k) * log(1 + work.square[r] / (2 * b[r]))
    if beta > 0:
        for r in range(n):
            ratio[r] -= log_gamma_ratio(a[r] + beta * (a[r] + k), k)
        for r in range(n):
            # The 1 is the same for every run, and makes the limit at β = 0 the log density.
            integral = exp(beta * log_peak[r] + ratio[r])
            score[r] = box_cox(score[r], beta) - integral / (1 + beta) + 1


@subroutine
def absorb(runs: Runs, y: Floats, observed: int, work: Scratch) -> None:
    """Condition on the point that `innovate` took, with its likelihood raised to the weight."""
    n, q, fit = runs.live, runs.q, runs.fit
    step = work.temp[0]
    for j in range(len(y)):
        if math.isnan(y[j]):
            continue
        first = j // (len(y) // runs.blocks) * q
        for i in range(q):
            for r in range(n):
                step[r] = work.weight[r] * work.shrink[j, r] * work.gain[j, i, r]
                fit.mean[first + i, r] += step[r] * work.error[j, r]
            for other in range(q):
                for r in range(n):
                    fit.cov[first + i, other, r] -= step[r] * work.gain[j, other, r]
    for r in range(n):
        fit.a[r] += work.weight[r] * observed / 2
        fit.b[r] += work.weight[r] * work.square[r] / 2
