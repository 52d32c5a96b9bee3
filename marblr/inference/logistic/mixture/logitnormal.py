"""q(μ) = E sigmoid(x) for x ~ N(μ, v), and its first two derivatives in μ.

q is a row's risk under a Gaussian belief, and the derivatives of log q give the exact mean
and variance after seeing that row. The absolute error is below 1e-5 for every μ and v.
"""

import math
from typing import NamedTuple

import numpy as np

from marblr.support.compiled import inner_kernel
from marblr.support.fastmath import exp, log

NARROW_VARIANCE = 4.0
_TINY_VARIANCE = 0.05


def _trapezoid_weights(step: float, pairs: int) -> tuple[float, ...]:
    heights = np.exp(-0.5 * (step * np.arange(pairs + 1)) ** 2)
    return tuple((heights / (2 * heights.sum() - 1)).tolist())


# Equally spaced nodes, as (spacing in SDs, weights from the centre out).
_THREE_NODES = (math.sqrt(3), (2 / 3, 1 / 6))
_NINETEEN_NODES = (0.6, _trapezoid_weights(0.6, 9))

# For wide Gaussians, sigmoid(x) = Φ(x / c) + a remainder that dies out on both sides.
_PROBIT_SCALE = 1.6
_SPACING = 0.75
_NODES = _SPACING * np.arange(-48, 48)
_REMAINDER = np.sign(-_NODES) * np.array(
    [1 / (1 + math.exp(x)) - math.erfc(x / _PROBIT_SCALE / math.sqrt(2)) / 2 for x in abs(_NODES)]
)


class Tilt(NamedTuple):
    """q = e^log_scale × mass, with the slope and minus the curvature of log q."""

    log_scale: float
    mass: float
    slope: float
    curvature: float


@inner_kernel
def rarer_outcome(mean: float, variance: float) -> tuple[float, Tilt]:
    """The probability of the less likely outcome, and its tilt: q at μ = −|mean|."""
    mu = -abs(mean)
    if variance <= _TINY_VARIANCE:
        tilt = _narrow(mu, variance, _THREE_NODES)
    elif variance <= NARROW_VARIANCE:
        tilt = _narrow(mu, variance, _NINETEEN_NODES)
    else:
        tilt = _wide(mu, variance)
    return exp(tilt.log_scale) * tilt.mass, tilt


@inner_kernel
def expected_risk(mean: float, variance: float) -> float:
    """q(mean)."""
    rare = rarer_outcome(mean, variance)[0]
    return rare if mean < 0 else 1 - rare


@inner_kernel
def narrow_risk(mean: float, variance: float) -> float:
    """q(mean) for a variance up to NARROW_VARIANCE. It has no branch, so its loops vectorise."""
    rare = exp(-abs(mean)) * _narrow(-abs(mean), variance, _NINETEEN_NODES).mass
    return rare if mean < 0 else 1 - rare


@inner_kernel
def match_moments(mean: float, variance: float, sign: float) -> tuple[float, float, float]:
    """log E sigmoid(sign × x), with its slope and minus its curvature in the mean."""
    rare, tilt = rarer_outcome(mean, variance)
    if sign * mean < 0:
        return tilt.log_scale + log(tilt.mass), sign * tilt.slope, tilt.curvature
    odds = rare / (1 - rare)
    slope = odds * tilt.slope
    return log(1 - rare), sign * slope, slope**2 + odds * (tilt.slope**2 - tilt.curvature)


@inner_kernel
def _narrow(mu: float, variance: float, rule: tuple[float, tuple[float, ...]]) -> Tilt:
    # The odds at equally spaced nodes are a geometric series: two exponentials serve them all.
    spacing, weights = rule
    odds, ratio = exp(mu), exp(spacing * math.sqrt(variance))
    miss = 1 / (1 + odds)
    # Sums of p, p(1 − p) and p(1 − p)², over e^μ so that they cannot underflow.
    first, second, third = weights[0] * miss, weights[0] * miss**2, weights[0] * miss**3
    up, down, inverse_ratio = 1.0, 1.0, 1 / ratio
    for weight in weights[1:]:
        up, down = up * ratio, down * inverse_ratio
        both = 1 / ((1 + odds * up) * (1 + odds * down))
        miss_up, miss_down = both * (1 + odds * down), both * (1 + odds * up)
        above, below = weight * up * miss_up, weight * down * miss_down
        first += above + below
        second += above * miss_up + below * miss_down
        third += above * miss_up**2 + below * miss_down**2
    slope = second / first
    return Tilt(mu, first, slope, slope**2 - (2 * third - second) / first)


@inner_kernel
def _wide(mu: float, variance: float) -> Tilt:
    # q(μ) = e^(μ + v/2) q(−μ − v) brings the far tail to where the nodes reach.
    reflected = mu < -variance / 2
    centre = -mu - variance if reflected else mu
    # Everything is scaled by the normal density at z, which may underflow.
    sd = math.sqrt(variance + _PROBIT_SCALE**2)
    z = centre / sd
    mass, first, second = _mills_ratio(z), 1 / sd, -z / sd**2
    for i in range(len(_NODES)):
        gap = (_NODES[i] - centre) / variance
        term = _REMAINDER[i] * exp((z * z - gap * gap * variance) / 2)
        term *= _SPACING / math.sqrt(variance)
        mass += term
        first += term * gap
        second += term * (gap * gap - 1 / variance)
    log_scale = -z * z / 2 - math.log(2 * math.pi) / 2
    slope = first / mass
    curvature = slope**2 - second / mass
    if reflected:
        return Tilt(log_scale + mu + variance / 2, mass, 1 - slope, curvature)
    return Tilt(log_scale, mass, slope, curvature)


@inner_kernel
def _mills_ratio(z: float) -> float:
    """Φ(z) / φ(z) for z ≤ 0."""
    if z > -35:
        return math.sqrt(math.pi / 2) * math.erfc(-z / math.sqrt(2)) * math.exp(z * z / 2)
    t = 1 / (z * z)
    return -(1 - t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t)))) / z
