"""Conditions one Gaussian on a batch by Laplace's method.

With ℓ(θ) the batch's log likelihood plus the Gaussian's log density, Newton's method finds
the mode m, and C = −∇²ℓ(m)⁻¹. The evidence is (2π)^(d/2) |C|^½ exp ℓ(m), and to first order
the mean is m − ½ C Σ_i z_i p_i(1 − p_i)(1 − 2p_i) z_i'Cz_i.
"""

import math
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.mixture.tiles import (
    Tiles,
    expand,
    project_cov,
    tile_count,
    tile_span,
)
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, kernel
from marblr.support.smallmatrix import copy_numbers, factorise, invert, multiply, solve

# Newton stops once its next step is this short, in squared posterior SDs, and takes that step.
_TOLERANCE = 2e-4
_MAX_EVALUATIONS = 1000


class Fit(NamedTuple):
    """A Gaussian fitted to a posterior, with the scratch space that fitting needs."""

    mean: Floats
    cov: Floats
    prior_precision: Floats
    precision: Floats
    step: Floats
    gradient: Floats
    offset: Floats


@kernel
def new_fit(d: int) -> Fit:
    vectors, matrices = np.empty((4, d)), np.empty((3, d, d))
    return Fit(
        vectors[0], matrices[0], matrices[1], matrices[2], vectors[1], vectors[2], vectors[3]
    )


@inner_kernel
def fit_laplace(
    tiles: Tiles, rows: int, mean: Floats, cov: Floats, converge: bool, fit: Fit
) -> float:
    """Write the fit to N(mean, cov) times the batch's likelihood; return its log evidence.

    Without `converge` this is the printed (2) and (4): one full step, a covariance taken
    before it and an evidence taken after it.
    """
    d = len(tiles.axes)
    copy_numbers(cov, fit.precision, d * d)
    prior_log_det = factorise(fit.precision, d)
    invert(fit.precision, fit.prior_precision, d)
    height_at_zero = -rows * math.log(2) - multiply(fit.prior_precision, mean, fit.step, d) / 2
    copy_numbers(mean, fit.mean, d)

    best, log_det = -math.inf, 0.0
    for evaluation in range(_MAX_EVALUATIONS):
        height = _log_posterior(tiles, rows, mean, fit)
        if converge and evaluation == 0 and height < 2 * height_at_zero:
            # Newton crawls where the likelihood is saturated, and at zero it never is.
            for j in range(d):
                fit.mean[j] = 0.0
            continue
        if converge and not height >= best:
            for j in range(d):
                fit.step[j] /= 2
                fit.mean[j] -= fit.step[j]
            continue
        best, log_det = height, factorise(fit.precision, d)
        if not converge and evaluation == 1:
            break
        invert(fit.precision, fit.cov, d)
        copy_numbers(fit.gradient, fit.step, d)
        decrement = solve(fit.precision, fit.step, d)
        for j in range(d):
            fit.mean[j] += fit.step[j]
        if converge and decrement < _TOLERANCE:
            best += decrement / 2
            break
    return best - (prior_log_det + log_det) / 2


@inner_kernel
def correct_skew(tiles: Tiles, rows: int, fit: Fit) -> tuple[float, float]:
    """Move a converged fit from the mode to the mean.

    Returns the sizes of what Laplace's method leaves out: that move in squared SDs, and
    Σ p(1 − p)(z'Cz)², which is of the order of the covariance's relative error.
    """
    d, pull, cov_error = len(tiles.axes), fit.gradient, 0.0
    for j in range(d):
        pull[j] = 0.0
    for tile in range(tile_count(rows)):
        span, columns = tile_span(rows, tile), tiles.features[tile]
        project_cov(columns, span, fit.cov, tiles.spread, d)
        for i in range(span):
            cov_error += tiles.second[tile, i] * tiles.spread[i] ** 2
        for j in range(d):
            entry = 0.0
            for i in range(span):
                entry += tiles.third[tile, i] * tiles.spread[i] * columns[j, i]
            pull[j] -= entry / 2
    distance = multiply(fit.cov, pull, fit.step, d)
    for j in range(d):
        fit.mean[j] += fit.step[j]
    return distance, cov_error


@inner_kernel
def _log_posterior(tiles: Tiles, rows: int, prior_mean: Floats, fit: Fit) -> float:
    """ℓ at `fit.mean`, up to a constant. Writes its gradient and minus its Hessian."""
    d = len(tiles.axes)
    for j in range(d):
        fit.offset[j] = prior_mean[j] - fit.mean[j]
    penalty = multiply(fit.prior_precision, fit.offset, fit.gradient, d) / 2
    copy_numbers(fit.prior_precision, fit.precision, d * d)
    return expand(tiles, rows, fit.mean, fit.gradient, fit.precision) - penalty
