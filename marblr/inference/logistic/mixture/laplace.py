"""Conditions one Gaussian on a batch by Laplace's method.

With ℓ(θ) the batch's log likelihood plus the Gaussian's log density, Newton's method finds
the mode m, and C = −∇²ℓ(m)⁻¹. The evidence is (2π)^(d/2) |C|^½ exp ℓ(m). Under the β-divergence
the rows' curvature can be negative, so its expectation is used, as in Fisher scoring.
"""

import math

from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.sites import PRECISION, SCALE, SHIFT, gather, project_mean
from marblr.inference.logistic.mixture.state import LANES, Mixture, write_precision
from marblr.models.row_terms import row_terms
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, spliced, subroutine
from marblr.support.fastmath import log
from marblr.support.smallmatrix import copy_numbers, factorise, invert, multiply, solve

# Newton stops once its next step is this short, in squared posterior SDs, and takes that step.
# It may stop far sooner if expectation propagation is to finish the work.
_TOLERANCE, _ROUGH_TOLERANCE = 2e-4, 0.1
_MAX_EVALUATIONS = 1000


@subroutine
def fit_laplace(mixture: Mixture, k: int, rows: Floats, n: int, sites: Floats) -> None:
    """Condition component k on n rows, and write the sites that stand in for them.

    Without `converge` this is the printed (2) and (4): one full step, a covariance taken
    before it and an evidence taken after it.
    """
    d, mean, cov, header = len(mixture.axes), mixture.mean[k], mixture.cov[k], mixture.header
    precision, prior_precision = mixture.matrices[0], mixture.matrices[1]
    gradient, step, prior_mean = mixture.vectors[0], mixture.vectors[1], mixture.vectors[2]
    converge = header[at.CONVERGE]
    tolerance = _ROUGH_TOLERANCE if header[at.CORRECT_SKEW] else _TOLERANCE
    copy_numbers(mean, prior_mean, d)
    prior_log_det = write_precision(mixture, k)
    height_at_zero = -multiply(prior_precision, mean, step, d) / 2  # or a little less
    for i in range(n):
        height_at_zero -= rows[d + at.WEIGHT, i] * (math.log(2) + abs(rows[d + at.OFFSET, i]))

    best, log_det = -math.inf, 0.0
    for evaluation in range(_MAX_EVALUATIONS):
        for j in range(d):
            mixture.vectors[3, j] = prior_mean[j] - mean[j]
        height = -multiply(prior_precision, mixture.vectors[3], gradient, d) / 2
        copy_numbers(prior_precision, precision, d * d)
        height += _expand(mixture, k, rows, n, sites)
        if converge and evaluation == 0 and height < 2 * height_at_zero:
            # Newton crawls where the likelihood is saturated, and at zero it never is.
            for j in range(d):
                mean[j] = 0.0
            continue
        if converge and not height >= best:
            for j in range(d):
                step[j] /= 2
                mean[j] -= step[j]
            continue
        best, log_det = height, factorise(precision, d)
        if not converge and evaluation == 1:
            break
        invert(precision, cov, d)
        copy_numbers(gradient, step, d)
        decrement = solve(precision, step, d)
        for j in range(d):
            mean[j] += step[j]
        if converge and decrement < tolerance:
            best += decrement / 2
            break
    mixture.log_weight[k] += best - (prior_log_det + log_det) / 2


@spliced
def _expand(mixture: Mixture, k: int, rows: Floats, n: int, sites: Floats) -> float:
    """The log likelihood at component k's mean. Adds its gradient, and minus its Hessian."""
    d, logit, residual, total = len(mixture.axes), mixture.lanes[0], mixture.lanes[1], 0.0
    beta = mixture.header[at.BETA]
    for start in range(0, n, LANES):
        size, sign, weight = min(LANES, n - start), rows[d][start:], rows[d + at.WEIGHT][start:]
        scale, shift, tau = sites[SCALE][start:], sites[SHIFT][start:], sites[PRECISION][start:]
        project_mean(mixture.mean[k], rows, start, size, logit, d)
        # Two loops, since one that vectorised would work out both cases.
        for i in range(size if beta else 0):
            scale[i], residual[i], tau[i] = row_terms(sign[i] * logit[i], beta)
        for i in range(0 if beta else size):
            scale[i], residual[i], tau[i] = row_terms(sign[i] * logit[i], 0.0)
        for i in range(size):
            fit, slope = scale[i], residual[i]
            residual[i], shift[i] = sign[i] * slope, sign[i] * slope + tau[i] * logit[i]
            scale[i] = fit - (sign[i] * slope + tau[i] * logit[i] / 2) * logit[i]
            total += weight[i] * fit
        gather(rows, start, size, residual, tau, mixture.vectors[0], mixture.matrices[0], d)
    return total


@inner_kernel
def step_on_row(mean: float, variance: float, sign: float) -> tuple[float, float, float]:
    """The printed (2) and (4) in one row's logit: log evidence, slope and curvature."""
    _, miss, weight = row_terms(sign * mean, 0.0)
    slope, curvature = miss / (1 + weight * variance), weight / (1 + weight * variance)
    log_fit, _, weight = row_terms(sign * mean + variance * slope, 0.0)
    return log_fit - (slope**2 * variance + log(1 + weight * variance)) / 2, sign * slope, curvature
