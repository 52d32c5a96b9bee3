"""Gaussian terms exp(h'u − u'Ju/2), each held as a (d + 1, d) array: J, with h as a last row.

A row's *site* exp(κx − ωx²/2) is such a term in its logit x. Given Pólya-Gamma variables the
sites are the likelihood itself. Fitted to the likelihood, they are a stand-in for it that
proposes moves, which Metropolis-Hastings then corrects.
"""

import numpy as np

from marblr.inference.logistic.exact.likelihood import Rows, write_logits
from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import inner_kernel, kernel, subroutine
from marblr.support.fastmath import exp
from marblr.support.smallmatrix import factorise, forward_substitute, solve

# Sites only shape proposals, so a few draws fit them well enough.
DRAWS_FOR_SITES = 24
_MAX_NEWTON_STEPS = 50


@kernel
def cumulative_terms(rows: Rows, offsets: Ints, omega: Floats, kappa: Floats) -> Floats:
    """Entry t is the sum of the sites of all batches before t."""
    d = len(rows.columns)
    sums = np.zeros((len(offsets), d + 1, d))
    for t in range(len(offsets) - 1):
        first, stop = offsets[t], offsets[t + 1]
        weight, pull, base = omega[first:stop], kappa[first:stop], rows.base[first:stop]
        for j in range(d):
            column, entry = rows.columns[j][first:stop], 0.0
            for i in range(len(column)):
                entry += (pull[i] - weight[i] * base[i]) * column[i]
            sums[t + 1, d, j] = sums[t, d, j] + entry
            for k in range(j + 1):
                other, entry = rows.columns[k][first:stop], 0.0
                for i in range(len(column)):
                    entry += weight[i] * column[i] * other[i]
                sums[t + 1, j, k] = sums[t + 1, k, j] = sums[t, j, k] + entry
    return sums


@kernel
def fit_sites(logits: Floats, sign: Floats) -> tuple[Floats, Floats]:
    """The sites (ω, κ) that match the likelihood's mean slope and curvature over the
    draws of `logits`, (draw, row)."""
    draws, n = logits.shape
    omega, kappa, centre = np.zeros(n), np.zeros(n), np.zeros(n)
    for draw in logits:
        for i in range(n):
            odds = exp(-abs(draw[i]))
            omega[i] += odds / (1 + odds) ** 2 / draws
            kappa[i] += sign[i] * (1.0 if sign[i] * draw[i] < 0 else odds) / (1 + odds) / draws
            centre[i] += draw[i] / draws
    for i in range(n):
        kappa[i] += omega[i] * centre[i]
    return omega, kappa


@kernel
def sites_at_mode(rows: Rows, prior: Floats) -> tuple[Floats, Floats]:
    """The sites at the mode of a Gaussian term times the rows' likelihood, by Newton's method."""
    d, n = rows.columns.shape
    logits, whole, last = np.zeros((1, n)), np.array([0, n]), np.full(d, np.inf)
    for _ in range(_MAX_NEWTON_STEPS):
        omega, kappa = fit_sites(logits, rows.sign)
        term = cumulative_terms(rows, whole, omega, kappa)[1]
        add_terms(term, prior, term)
        factorise(term, d)
        solve(term, term[d], d)
        distance = 0.0
        for j in range(d):
            distance += term[j, j] * (term[d, j] - last[j]) ** 2
            last[j] = term[d, j]
        if distance < 1e-3:
            break
        write_logits(rows, 0, last, logits[0])
    return omega, kappa


@inner_kernel
def add_terms(left: Floats, right: Floats, out: Floats, sign: float = 1.0) -> None:
    for i in range(left.size):
        out.flat[i] = left.flat[i] + sign * right.flat[i]


@subroutine
def log_integral(left: Floats, right: Floats, scratch: Floats) -> float:
    """The log integral of the product of two terms, up to a constant."""
    d = left.shape[1]
    add_terms(left, right, scratch)
    log_det = factorise(scratch, d)
    return (forward_substitute(scratch, scratch[d], d) - log_det) / 2


@subroutine
def diffuse(term: Floats, delta2: float, out: Floats, scratch: Floats) -> float:
    """Write the term that a shift makes of `term`; return the log of its constant factor."""
    d = term.shape[1]
    for j in range(d + 1):
        for k in range(d):
            out[j, k] = term[j, k]
            scratch[j, k] = delta2 * term[j, k] + (j == k)
    log_det, quadratic = factorise(scratch, d), 0.0
    for j in range(d + 1):
        quadratic = solve(scratch, out[j], d)
    return (delta2 * quadratic - log_det) / 2


@subroutine
def term_parts(term: Floats, u: Floats) -> tuple[float, float]:
    """h'u and u'Ju."""
    d, linear, quadratic = len(u), 0.0, 0.0
    for j in range(d):
        linear += term[d, j] * u[j]
        for k in range(d):
            quadratic += u[j] * term[j, k] * u[k]
    return linear, quadratic
