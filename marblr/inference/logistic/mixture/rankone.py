"""Conditions one Gaussian on rows, one at a time.

A row bears on θ only through its logit z'θ ~ N(μ, v). Every update is therefore worked out in
one dimension, as a slope g and a curvature h, and applied as m += g Cz and C −= h Czz'C.
"""

import math

import numpy as np

from marblr.inference.logistic.mixture.logitnormal import match_moments
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, kernel
from marblr.support.fastmath import exp, log
from marblr.support.smallmatrix import dot, multiply

_MAX_SWEEPS = 50


@inner_kernel
def apply_rank_one(
    mean: Floats, cov: Floats, gain: Floats, slope: float, curvature: float, d: int
) -> None:
    """`gain` is Cz."""
    for i in range(d):
        mean[i] += slope * gain[i]
        for j in range(i + 1):
            cov[i, j] = cov[j, i] = cov[i, j] - curvature * gain[i] * gain[j]


@inner_kernel
def newton_step(mean: float, variance: float, sign: float) -> tuple[float, float, float]:
    """The printed (2) and (4) for one row: log evidence, slope and curvature."""
    margin = sign * mean
    _, miss, weight = _sigmoid_terms(margin)
    slope = miss / (1 + weight * variance)
    curvature = weight / (1 + weight * variance)
    return _laplace_evidence(margin, variance, slope), sign * slope, curvature


@inner_kernel
def newton_mode(mean: float, variance: float, sign: float) -> tuple[float, float, float]:
    """As `newton_step`, at the mode."""
    margin = sign * mean
    # The slope solves g = 1 − sigmoid(margin + vg), which bisection cannot overshoot.
    low, high = 0.0, 1.0
    slope = weight = 0.0
    while (high - low) > 1e-12 * high and high > 1e-100:
        slope = (low + high) / 2
        _, miss, weight = _sigmoid_terms(margin + variance * slope)
        low, high = (slope, high) if slope < miss else (low, slope)
    curvature = weight / (1 + weight * variance)
    return _laplace_evidence(margin, variance, slope), sign * slope, curvature


@kernel
def propagate_expectations(features: Floats, outcomes: Floats, mean: Floats, cov: Floats) -> float:
    """Condition N(mean, cov) on a batch in place, by expectation propagation (Minka 2001).

    Each row's likelihood is stood in for by a site exp(c + νx − τx²/2) in its logit x, and
    the sites are refitted in turn until they settle. Returns the log evidence.
    """
    d = len(mean)
    sites, gain = np.zeros((len(outcomes), 3)), np.empty(d)
    log_evidence = 0.0
    for _ in range(_MAX_SWEEPS):
        movement = 0.0
        for i in range(len(outcomes)):
            scale, shift, precision = sites[i, 0], sites[i, 1], sites[i, 2]
            centre, variance = dot(mean, features[i], d), multiply(cov, features[i], gain, d)
            kept = 1 - precision * variance
            if variance <= 0 or kept < 1e-9:
                continue
            # The belief about x with this row's site left out.
            mu, v = (centre - shift * variance) / kept, variance / kept
            log_mass, slope, curvature = match_moments(mu, v, 2 * outcomes[i] - 1)
            shrink = min(max(1 - curvature * v, 1e-6), 1.0)
            log_evidence += log_mass - scale - log_site_mass(mu, v, shift, precision)
            sites[i, 2] = (1 / shrink - 1) / v
            sites[i, 1] = slope / shrink + mu * sites[i, 2]
            sites[i, 0] = log_mass - log_site_mass(mu, v, sites[i, 1], sites[i, 2])

            move, narrowing = mu + v * slope - centre, 1 - v * shrink / variance
            apply_rank_one(mean, cov, gain, move / variance, narrowing / variance, d)
            movement += abs(move) / math.sqrt(variance) + abs(narrowing)
        if movement < 0.01:
            break
    return log_evidence


@inner_kernel
def log_site_mass(mu: float, v: float, shift: float, precision: float) -> float:
    """log E exp(νx − τx²/2) for x ~ N(mu, v)."""
    widening = 1 + precision * v
    return ((2 * mu * shift + shift**2 * v - precision * mu**2) / widening - log(widening)) / 2


@inner_kernel
def _sigmoid_terms(margin: float) -> tuple[float, float, float]:
    """max(p, 1 − p), 1 − p and p(1 − p), for p = sigmoid(margin)."""
    odds = exp(-abs(margin))
    likelier = 1 / (1 + odds)
    return likelier, likelier if margin < 0 else odds * likelier, odds * likelier**2


@inner_kernel
def _laplace_evidence(margin: float, variance: float, slope: float) -> float:
    moved = margin + variance * slope
    likelier, _, weight = _sigmoid_terms(moved)
    height = min(moved, 0.0) - slope**2 * variance / 2
    return height + log(likelier**2 / (1 + weight * variance)) / 2
