"""What a row's likelihood does to a Gaussian belief about its logit, under any of the models.

`logitnormal.tilt` has the plain case. The β-divergence needs quadrature of its own. A row that is
a whole batch has a mixture for a likelihood, with a term for each kind of passing effect.
"""

import math

from marblr.inference.logistic.mixture import logitnormal as lane
from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.logitnormal import tilt
from marblr.inference.logistic.mixture.state import Mixture
from marblr.models.row_terms import row_terms
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, subroutine
from marblr.support.fastmath import exp, log
from marblr.support.smallmatrix import copy_numbers

# Further lanes. Those from _RISK on are totals over the kinds, in the order of `tilt`'s.
_OWN_VARIANCE, _RISK, _LOG_MASS, _SLOPE, _CURVATURE, PASSED = range(8, 14)
# Up to this variance the nodes follow the Gaussian, out to so many SDs; then the likelihood.
_NARROW, _REACH = 9.0, 5.5


@inner_kernel
def tilt_rows(mixture: Mixture, n: int, rows: Floats, first: int, stride: int) -> None:
    """As `tilt`, where lane i is row `first + i × stride`. If those are whole batches and may
    have passing effects, PASSED gets the probability that they did."""
    if mixture.header[at.PASSING] or mixture.header[at.BETA]:
        _tilt_in_general(mixture, n, rows, first, stride)
    else:
        tilt(mixture.lanes, n)


@subroutine
def _tilt_in_general(mixture: Mixture, n: int, rows: Floats, first: int, stride: int) -> None:
    d, lanes, beta, kinds = len(mixture.axes), mixture.lanes, mixture.header[at.BETA], 0
    for i in range(n):
        kinds = int(mixture.header[at.PASSING]) if rows[d + at.ALONE, first + i * stride] else kinds
        lanes[_OWN_VARIANCE, i], lanes[_LOG_MASS, i] = lanes[lane.VARIANCE, i], -math.inf
        lanes[_RISK, i] = lanes[_SLOPE, i] = lanes[_CURVATURE, i] = lanes[PASSED, i] = 0.0
    for kind in range(kinds + 1):
        chance, size = mixture.chances[kind] if kinds else 1.0, mixture.sizes[kind]
        if chance == 0:
            continue
        for i in range(n if kind else 0):
            row, noise = first + i * stride, 0.0
            for a in range(d):
                for b in range(d):
                    noise += size[a, b] * rows[a, row] * rows[b, row]
            lanes[lane.VARIANCE, i] = lanes[_OWN_VARIANCE, i] + rows[d + at.ALONE, row] * abs(noise)
        tilt(lanes, n)
        if beta:
            _tilt_robustly(lanes, n, beta)
        _add_kind(lanes, n, chance, kind > 0)
    copy_numbers(lanes[_OWN_VARIANCE], lanes[lane.VARIANCE], n)
    for part in range(4):
        copy_numbers(lanes[_RISK + part], lanes[lane.RISK + part], n)


@inner_kernel
def _add_kind(lanes: Floats, n: int, chance: float, is_passing: bool) -> None:
    for i in range(n):
        new, old = log(chance) + lanes[lane.LOG_MASS, i], lanes[_LOG_MASS, i]
        odds = exp(-abs(new - old))
        share = (1.0 if new > old else odds) / (1 + odds)
        gap = lanes[lane.SLOPE, i] - lanes[_SLOPE, i]
        spread = (1 - share) * gap * gap
        lanes[_LOG_MASS, i] = max(new, old) + log(1 + odds)
        lanes[_CURVATURE, i] += share * (lanes[lane.CURVATURE, i] - lanes[_CURVATURE, i] - spread)
        lanes[_SLOPE, i] += share * gap
        lanes[_RISK, i] += chance * lanes[lane.RISK, i]
        lanes[PASSED, i] += share * (is_passing - lanes[PASSED, i])


@inner_kernel
def _tilt_robustly(lanes: Floats, n: int, beta: float) -> None:
    """By the trapezoid rule. The second derivative comes from the first, by Stein's lemma."""
    mean, sign, variance = lanes[lane.MEAN], lanes[lane.SIGN], lanes[lane.VARIANCE]
    mass, first, second = lanes[lane.LOG_MASS], lanes[lane.SLOPE], lanes[lane.CURVATURE]
    widest = 1.0
    for i in range(n):
        mass[i], first[i], second[i] = 1e-300, 0.0, 0.0
        widest = max(widest, variance[i] if variance[i] <= _NARROW else 0.0)
    # The likelihood can draw the mass no further than this from the Gaussian's own.
    reach = _REACH + math.sqrt(min(widest, 2 / beta))
    nodes = int(reach * math.sqrt(widest))
    for node in range(-nodes, nodes + 1):
        z = reach * node / nodes
        weight = exp(-z * z / 2) * reach / nodes / math.sqrt(2 * math.pi)
        for i in range(n):
            fit, slope, _ = row_terms(sign[i] * mean[i] + math.sqrt(variance[i] + 1e-8) * z, beta)
            height = weight * exp(fit)
            mass[i] += height
            first[i] += height * slope
            second[i] += height * slope * z
    for i in range(n):
        sd = math.sqrt(variance[i] + 1e-8)
        if variance[i] > _NARROW:
            mass[i], first[i], second[i] = _sums_if_wide(sign[i] * mean[i], sd, beta)
        slope = first[i] / mass[i]
        second[i] = slope**2 - second[i] / (mass[i] * sd)
        mass[i], first[i] = log(mass[i]), sign[i] * slope


@inner_kernel
def _sums_if_wide(margin: float, sd: float, beta: float) -> tuple[float, float, float]:
    """The likelihood is a floor and a smooth step, so by parts the nodes need only cover that."""
    lowest = -int(14 + min(14 / beta, 200))
    mass, first, second = exp(row_terms(lowest - 0.5, beta)[0]), 0.0, 0.0
    for x in range(lowest, 15):
        (fit, slope, _), z = row_terms(float(x), beta), (x - margin) / sd
        rise, density = exp(fit) * slope, exp(-z * z / 2) / (sd * math.sqrt(2 * math.pi))
        mass += rise * math.erfc(z / math.sqrt(2)) / 2
        first += rise * density
        second += rise * density * z
    return mass, first, second
