"""q(μ) = E sigmoid(x) for x ~ N(μ, v), and its first two derivatives in μ.

q is a row's risk under a Gaussian belief, and the derivatives of log q give the exact mean
and variance after seeing that row. The absolute error is below 1e-5 for every μ and v.
"""

import math
from typing import NamedTuple

import numpy as np

from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, subroutine
from marblr.support.fastmath import exp, log

_TINY_VARIANCE, _NARROW_VARIANCE = 0.05, 4.0


def _trapezoid_weights(step: float, pairs: int) -> tuple[float, ...]:
    heights = np.exp(-0.5 * (step * np.arange(pairs + 1)) ** 2)
    return tuple((heights / (2 * heights.sum() - 1)).tolist())


# Equally spaced nodes, as (spacing in SDs, weights from the centre out).
_THREE = (math.sqrt(3), (2 / 3, 1 / 6))
_NINETEEN = (0.6, _trapezoid_weights(0.6, 9))

# For wide Gaussians, sigmoid(x) = Φ(x / c) + a remainder that dies out on both sides.
_PROBIT_SCALE = 1.6
_SPACING = 0.75
_NODES = _SPACING * np.arange(-48, 48)
_REMAINDER = np.sign(-_NODES) * np.array(
    [1 / (1 + math.exp(x)) - math.erfc(x / _PROBIT_SCALE / math.sqrt(2)) / 2 for x in abs(_NODES)]
)


# The lanes that `tilt` reads, and those that it writes.
MEAN, VARIANCE, SIGN, RISK, LOG_MASS, SLOPE, CURVATURE, HELD = range(8)


class Tilt(NamedTuple):
    """q = e^log_scale × mass, with the slope and minus the curvature of log q."""

    log_scale: float
    mass: float
    slope: float
    curvature: float


@subroutine
def tilt(lanes: Floats, n: int) -> None:
    """For the first n lanes: q, and log E sigmoid(sign × x) with its slope and minus its curvature.

    Each rule has a loop of its own, which vectorises. A lane's rule depends on that lane alone.
    """
    mean, variance = lanes[MEAN], lanes[VARIANCE]
    tiny, wide = _count_extremes(variance, n)
    # Each rule leaves the tilt of the less likely outcome, which is q at μ = −|mean|.
    scale, mass, slope, curvature = lanes[RISK], lanes[LOG_MASS], lanes[SLOPE], lanes[CURVATURE]
    for i in range(n if tiny + wide < n else 0):
        scale[i], mass[i], slope[i], curvature[i] = _narrow(-abs(mean[i]), variance[i], _NINETEEN)
    for i in range(n if tiny else 0):
        found = _narrow(-abs(mean[i]), variance[i], _THREE)
        before = Tilt(scale[i], mass[i], slope[i], curvature[i])
        scale[i], mass[i], slope[i], curvature[i] = (
            found if variance[i] <= _TINY_VARIANCE else before
        )
    for i in range(n if wide else 0):
        if variance[i] > _NARROW_VARIANCE:
            scale[i], mass[i], slope[i], curvature[i] = _wide(-abs(mean[i]), variance[i])
    for i in range(n):
        rare, sign = exp(scale[i]) * mass[i], lanes[SIGN, i]
        odds, was_rare = rare / (1 - rare), sign * mean[i] < 0
        mass[i] = log(mass[i] if was_rare else 1 - rare) + (scale[i] if was_rare else 0.0)
        scale[i] = rare if mean[i] < 0 else 1 - rare
        if_likely = (odds * slope[i]) ** 2 + odds * (slope[i] ** 2 - curvature[i])
        curvature[i] = max(curvature[i] if was_rare else if_likely, 0.0)
        slope[i] *= sign if was_rare else sign * odds


@subroutine
def write_risks(lanes: Floats, n: int) -> None:
    """q alone, by the same rules. The compiler leaves out the derivatives, and half the work."""
    mean, variance, risk = lanes[MEAN], lanes[VARIANCE], lanes[RISK]
    tiny, wide = _count_extremes(variance, n)
    for i in range(n if tiny + wide < n else 0):
        risk[i] = _risk(mean[i], _narrow(-abs(mean[i]), variance[i], _NINETEEN))
    for i in range(n if tiny else 0):
        found = _risk(mean[i], _narrow(-abs(mean[i]), variance[i], _THREE))
        risk[i] = found if variance[i] <= _TINY_VARIANCE else risk[i]
    for i in range(n if wide else 0):
        if variance[i] > _NARROW_VARIANCE:
            risk[i] = _risk(mean[i], _wide(-abs(mean[i]), variance[i]))


@inner_kernel
def _count_extremes(variance: Floats, n: int) -> tuple[int, int]:
    tiny = wide = 0
    for i in range(n):
        tiny += variance[i] <= _TINY_VARIANCE
        wide += variance[i] > _NARROW_VARIANCE
    return tiny, wide


@inner_kernel
def _risk(mean: float, rarer: Tilt) -> float:
    rare = exp(rarer.log_scale) * rarer.mass
    return rare if mean < 0 else 1 - rare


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


@subroutine
def _wide(mu: float, variance: float) -> Tilt:
    # q(μ) = e^(μ + v/2) q(−μ − v) brings the far tail to where the nodes reach.
    reflected = mu < -variance / 2
    sd = math.sqrt(variance + _PROBIT_SCALE**2)
    centre = min(-mu - variance, 30 * sd) if reflected else mu  # q is 1 well before 30 SDs
    # Everything is scaled by the normal density at z, which may underflow.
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
    """Φ(z) / φ(z) for z ≤ 30."""
    if z > -35:
        return math.sqrt(math.pi / 2) * math.erfc(-z / math.sqrt(2)) * math.exp(z * z / 2)
    t = 1 / (z * z)
    return -(1 - t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t)))) / z
