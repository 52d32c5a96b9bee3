"""The fit (9) of each run's β-posterior, by natural gradients of Theorem 2's closed-form ELBO.

Under NIG(m, V, a, b), with k = dβ/2, e = y − Xm, S = I + βXVX′ and z = 1 + βe′S⁻¹e / 2b, a point
adds to the ELBO

    G = T/β − C (1 + β)^(−d/2−1),    C = (2πb)^(−k) Γ(a + k)/Γ(a),    T = C |S|^(−½) z^(−a−k)

The natural gradient of G is the conjugate `Factor` whose expected log has the same gradient. With
h = X′S⁻¹e and g = (a + k) / bz, it has

    precision = T (X′S⁻¹X − βg hh′),    pull = (b/a) T g h,
    a-part α = (∂G/∂a + (b/a) ∂G/∂b) / (ψ′(a) − 1/a),    b-part = (b/a) (α + b ∂G/∂b)

At the optimum the fit equals the prior times all points' factors, and `step` moves it towards that
product. As β → 0 each factor becomes its point's likelihood, and one step is exact.

Only the points in a window have their factors worked out afresh. The factor of a point that leaves
it is kept as it stands, which bounds the cost of a step however long the segment is.
"""

import math

from marblr.inference.changepoint.recursion.conjugate import Runs, assign, fill, innovate
from marblr.inference.changepoint.recursion.special import digamma_excess, log_gamma_ratio, log_tail
from marblr.inference.changepoint.recursion.state import Factor, Scratch
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, subroutine
from marblr.support.fastmath import exp, log


@inner_kernel
def weigh_newcomer(runs: Runs, observed: int, beta: float, work: Scratch) -> None:
    """Weights for a conjugate update that starts the fit in the better of two modes.

    Widening the fit to take a point in costs its log density; ignoring it costs about 1/β.
    Natural gradients alone would take many steps to pass between the two.
    """
    a, b = runs.fit.a, runs.fit.b
    for r in range(runs.live):
        cost = (a[r] + observed / 2) * log(1 + work.square[r] / (2 * b[r]))
        work.weight[r] = 1 / (1 + exp(4 * (cost - 1 / beta)))


@subroutine
def gather_target(
    runs: Runs,
    settled: Factor,
    window: tuple[Floats, Floats, Floats],
    seen: int,
    beta: float,
    retire: bool,
    work: Scratch,
) -> None:
    """The product of all factors after `seen` points. `retire` settles a full window's oldest."""
    x, y, time = window
    _recentre(runs, settled, work)
    _copy(runs, settled, work.target)
    fill(work.weight, runs.live, beta)
    previous = 0
    for point in range(max(seen - len(time), 0), seen):
        at = point % len(time)
        observed = innovate(runs, x[at], y[at], time[at], work)
        if observed != previous:
            _prepare_gammas(runs, observed * beta / 2, work)
            previous = observed
        _add_noise_parts(runs, time[at], observed, beta, work)
        _add_coefficient_parts(runs, y[at], beta, work)
        if retire and point == seen - len(time):
            _copy(runs, work.target, settled)


@subroutine
def _prepare_gammas(runs: Runs, k: float, work: Scratch) -> None:
    """What is the same for all points that have the same number of sites."""
    a, b, terms = runs.fit.a, runs.fit.b, work.terms
    for r in range(runs.live):
        terms.log_c[r] = log_gamma_ratio(a[r], k) - k * log(2 * math.pi * b[r])
    for r in range(runs.live):
        terms.information[r] = digamma_excess(a[r], 0.0)
    for r in range(runs.live):
        terms.excess[r] = digamma_excess(a[r], k)


@subroutine
def _add_noise_parts(runs: Runs, time: float, observed: int, beta: float, work: Scratch) -> None:
    """Add a point's a and b to the target, and work out its T and g."""
    n, a, b, terms, half = runs.live, runs.fit.a, runs.fit.b, work.terms, observed / 2
    log_z, k_gain, by_a, by_b = work.temp[0], work.temp[1], work.temp[2], work.temp[3]
    k, log_integral = half * beta, log(beta) - (half + 1) * log(1 + beta)
    for r in range(n):
        log_z[r] = log(1 + beta * work.square[r] / (2 * b[r]))
    for r in range(n):
        in_run = 1.0 if runs.born[r] <= time else 0.0
        terms.power[r] = in_run * exp(terms.log_c[r] - work.log_det[r] / 2 - (a[r] + k) * log_z[r])
        k_gain[r] = half * (terms.power[r] - in_run * exp(terms.log_c[r] + log_integral))
    for r in range(n):
        inverse_bz = 1 / (b[r] + beta * work.square[r] / 2)
        terms.g[r] = (a[r] + k) * inverse_bz
        # v = 1 − 1/z. It is kept apart from β, so that nothing is divided by a tiny β.
        v_over_beta = work.square[r] / 2 * inverse_bz
        v = beta * v_over_beta
        curved = terms.power[r] * v_over_beta * (k / a[r] - v * log_tail(v, log_z[r]))
        by_a[r] = k_gain[r] * terms.excess[r] + curved  # ∂G/∂a + (b/a) ∂G/∂b
        by_b[r] = terms.power[r] * (a[r] + k) * v_over_beta - k_gain[r]  # b ∂G/∂b
    for r in range(n):
        alpha = by_a[r] / terms.information[r]
        work.target.a[r] += alpha
        work.target.b[r] += b[r] / a[r] * (alpha + by_b[r])


@subroutine
def _add_coefficient_parts(runs: Runs, y: Floats, beta: float, work: Scratch) -> None:
    """Add a point's pull, and the lower triangle of its precision, to the target."""
    n, q, target, rows, h = runs.live, runs.q, work.target, work.rows, work.vector
    scaled, power, g = work.temp[0], work.terms.power, work.terms.g
    block_size = len(y) // runs.blocks
    for block in range(runs.blocks):
        first = block * q
        for i in range(q):
            fill(h[i], n, 0.0)
            for j in range(block * block_size, (block + 1) * block_size):
                if math.isnan(y[j]):
                    continue
                for r in range(n):
                    scaled[r] = rows[j, i, r] * work.shrink[j, r]
                    h[i, r] += scaled[r] * work.error[j, r]
                for other in range(i + 1):
                    for r in range(n):
                        target.precision[first + i, other, r] += (
                            power[r] * scaled[r] * rows[j, other, r]
                        )
            for r in range(n):
                scaled[r] = power[r] * g[r] * h[i, r]
                target.pull[first + i, r] += runs.fit.b[r] / runs.fit.a[r] * scaled[r]
            for other in range(i + 1):
                for r in range(n):
                    target.precision[first + i, other, r] -= beta * scaled[r] * h[other, r]


@subroutine
def _recentre(runs: Runs, factor: Factor, work: Scratch) -> None:
    """Write the same factor about the fit's mean, which keeps large means from cancelling."""
    n, q, move = runs.live, runs.q, work.temp[0]
    for c in range(runs.blocks * q):
        first, i = c - c % q, c % q
        for r in range(n):
            move[r] = runs.fit.mean[c, r] - factor.centre[c, r]
            factor.centre[c, r] = runs.fit.mean[c, r]
        for r in range(n):
            factor.b[r] += move[r] * (move[r] * factor.precision[c, i, r] / 2 - factor.pull[c, r])
        for other in range(q):
            entry = factor.precision[first + max(i, other), min(i, other)]
            for r in range(n):
                factor.pull[first + other, r] -= entry[r] * move[r]


@subroutine
def _copy(runs: Runs, source: Factor, target: Factor) -> None:
    n = runs.live
    assign(source.a, target.a, n)
    assign(source.b, target.b, n)
    for c in range(runs.blocks * runs.q):
        assign(source.pull[c], target.pull[c], n)
        for i in range(runs.q):
            assign(source.precision[c, i], target.precision[c, i], n)
