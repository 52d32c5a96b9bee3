"""Gaussian terms exp(h'u − u'Ju/2), each held as a (d + 1, d) array: J, with h as a last row.

A row's *site* exp(κx − ωx²/2) is such a term in its logit x. Given Pólya-Gamma variables the
sites are the likelihood itself. Fitted to the likelihood, they are a stand-in for it that
proposes moves, which Metropolis-Hastings then corrects.
"""

import math

import numpy as np

from marblr.inference.logistic.exact.likelihood import Rows, write_logits
from marblr.models.row_terms import row_terms
from marblr.support.arrays import Floats, Ints, Rng
from marblr.support.compiled import inner_kernel, kernel, subroutine
from marblr.support.smallmatrix import back_substitute, dot, factorise, forward_substitute, solve

# Sites only shape proposals, so a few draws fit them well enough.
DRAWS_FOR_SITES = 24
_MAX_NEWTON_STEPS = 50


@kernel
def cumulative_terms(rows: Rows, bounds: Ints, omega: Floats, kappa: Floats) -> Floats:
    """Entry t is the sum of the sites of all batches before t."""
    d = len(rows.columns)
    sums = np.zeros((len(bounds), d + 1, d))
    for t in range(len(bounds) - 1):
        first, stop = bounds[t], bounds[t + 1]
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
def fit_sites(logits: Floats, rows: Rows) -> tuple[Floats, Floats]:
    """The sites (ω, κ) that match the likelihood's mean slope and curvature over the
    draws of `logits`, (draw, row)."""
    (draws, n), sign = logits.shape, rows.sign
    omega, kappa, centre = np.zeros(n), np.zeros(n), np.zeros(n)
    for draw in logits:
        for i in range(n if rows.beta else 0):
            _, slope, curvature = row_terms(sign[i] * draw[i], rows.beta)
            omega[i], kappa[i] = omega[i] + curvature, kappa[i] + slope
        for i in range(0 if rows.beta else n):  # apart, so that it has no powers to work out
            _, slope, curvature = row_terms(sign[i] * draw[i], 0.0)
            omega[i], kappa[i] = omega[i] + curvature, kappa[i] + slope
        for i in range(n):
            centre[i] += draw[i] / draws
    for i in range(n):
        omega[i] *= rows.weight[i] / draws
        kappa[i] = kappa[i] * sign[i] * rows.weight[i] / draws + omega[i] * centre[i]
    return omega, kappa


@kernel
def sites_at_mode(rows: Rows, prior: Floats) -> tuple[Floats, Floats]:
    """The sites at the mode of a Gaussian term times the rows' likelihood, by Newton's method."""
    d, n = rows.columns.shape
    logits, whole, last = np.zeros((1, n)), np.array([0, n]), np.full(d, np.inf)
    for _ in range(_MAX_NEWTON_STEPS):
        omega, kappa = fit_sites(logits, rows)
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
def diffuse(term: Floats, root: Floats, out: Floats, scratch: Floats) -> float:
    """Write the mean of `term` at u + Rξ, for ξ ~ N(0, I); return the log of its constant factor.

    `scratch` has room for two terms, and `out` may be `term`.
    """
    d, across, factor = len(root), scratch[0], scratch[1]
    log_det, quadratic = _in_jump(term, root, across, factor), 0.0
    for j in range(d + 1):
        quadratic = forward_substitute(factor, across[j], d)
        for k in range(min(j + 1, d)):
            entry = term[j, k]
            for i in range(d):
                entry -= across[j, i] * across[k, i] / factor[i, i]
            out[j, k] = entry
            if j < d:
                out[k, j] = entry
    return (quadratic - log_det) / 2


@subroutine
def draw_jump(
    term: Floats, root: Floats, origin: Floats, noise: float, out: Floats, scratch: Floats, rng: Rng
) -> None:
    """Draw Rξ, where ξ ~ N(0, I) is weighted by `term` at origin + Rξ. See `draw_gaussian`."""
    d, across, factor = len(root), scratch[0], scratch[1]
    _in_jump(term, root, across, factor)
    for i in range(d):
        across[d, i] -= dot(origin, across[:, i], d)
    draw_gaussian(factor, across[d], noise, rng)
    for j in range(d):
        out[j] = dot(root[j], across[d], d)


@inner_kernel
def draw_gaussian(factor: Floats, pull: Floats, noise: float, rng: Rng) -> None:
    """Overwrite h with a draw from the term (J, h), given J from `factorise`. Its SDs are
    multiplied by `noise`, so 0 gives the mean."""
    forward_substitute(factor, pull, len(pull))
    for j in range(len(pull) if noise else 0):
        pull[j] += noise * math.sqrt(factor[j, j]) * rng.standard_normal()
    back_substitute(factor, pull, len(pull))


@inner_kernel
def _in_jump(term: Floats, root: Floats, across: Floats, factor: Floats) -> float:
    """Write JR with h'R below it, and factorise I + R'JR; return its log determinant."""
    d = len(root)
    for j in range(d + 1):
        for k in range(d):
            across[j, k], factor[j, k] = 0.0, j == k
    # Most roots are diagonal, so their zeros are skipped.
    for i in range(d):
        for k in range(d):
            for j in range(d + 1 if root[i, k] else 0):
                across[j, k] += term[j, i] * root[i, k]
    for i in range(d):
        for k in range(d):
            for j in range(k + 1 if root[i, k] else 0):
                factor[k, j] += root[i, k] * across[i, j]
    return factorise(factor, d)


@subroutine
def term_parts(term: Floats, u: Floats) -> tuple[float, float]:
    """h'u and u'Ju."""
    d, linear, quadratic = len(u), 0.0, 0.0
    for j in range(d):
        linear += term[d, j] * u[j]
        for k in range(d):
            quadratic += u[j] * term[j, k] * u[k]
    return linear, quadratic
