"""Expectation propagation (Minka 2001) over a component's rows.

Each row's likelihood is stood in for by a *site* exp(c + νx − τx²/2) in its logit x, and
the component is what came before times its sites. To refit a row, leave its site out, put its
likelihood in, and choose the site that gives x the same mass, mean and variance. All rows are
refitted at once, and only the changes are applied, so what came before need not be kept.

A row of weight w counts as w copies of itself, which share one site.
"""

import math
from collections.abc import Sized

from marblr.inference.logistic.mixture import logitnormal as lane
from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.state import LANES, Mixture, write_precision
from marblr.inference.logistic.mixture.tilting import tilt_rows
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, spliced, subroutine
from marblr.support.fastmath import log
from marblr.support.smallmatrix import copy_numbers, factorise, invert, solve

SCALE, SHIFT, PRECISION = range(3)  # c, ν and τ
# Sweeps stop once what is left to move is put at less than this many SDs.
_SETTLED, _MAX_SWEEPS = 0.03, 60


@subroutine
def propagate(
    mixture: Mixture, k: int, rows: Floats, sites: Floats, first: int, stop: int, spread: float
) -> bool:
    """Refit rows `first` to `stop` of component k until it settles, and say if it is sound.

    `spread` is a typical variance of their logits. The wider they are, the more one row's
    site depends on the others', so the more the sweeps are damped and the longer they go on.
    """
    damping, last = 1.0 if spread < 0.3 else 0.6, math.inf
    for _ in range(_MAX_SWEEPS):
        movement = _sweep(mixture, k, rows, sites, first, stop, damping) / damping
        if not movement * min(math.sqrt(spread), 1.0) > _SETTLED / at.care(mixture):
            return movement >= 0
        damping, last = damping / 2 if movement > last else damping, movement
    return True


@spliced
def _sweep(
    mixture: Mixture, k: int, rows: Floats, sites: Floats, first: int, stop: int, damping: float
) -> float:
    """Refit each site once; return how many SDs that moved the component, or NaN if it failed."""
    d, mean, cov, lanes = len(mixture.axes), mixture.mean[k], mixture.cov[k], mixture.lanes
    precision, pull = mixture.matrices[1], mixture.vectors[0]
    log_det, gain = write_precision(mixture, k), 0.0
    for j in range(d):
        pull[j] = 0.0
    for start in range(first, stop, LANES):
        n, centre, variance = min(LANES, stop - start), lanes[lane.MEAN], lanes[lane.VARIANCE]
        scale, shift, tau = sites[SCALE][start:], sites[SHIFT][start:], sites[PRECISION][start:]
        project(mean, cov, rows, start, n, lanes, mixture.axes)
        logit, weight = lanes[lane.HELD], rows[d + at.WEIGHT][start:]
        for i in range(n):
            logit[i], one = centre[i], min(weight[i], 1.0)
            # Leave the site out. After a merge it can be as precise as the whole component.
            variance[i] /= max(1 - one * tau[i] * variance[i], 0.05)
            centre[i] -= one * variance[i] * (shift[i] - tau[i] * centre[i])
        tilt_rows(mixture, n, rows, start, 1)
        slope, curvature = lanes[lane.SLOPE], lanes[lane.CURVATURE]
        for i in range(n):
            least = -0.5 / (max(weight[i], 1.0) * variance[i])
            c, nu, new_tau = fitted_site(lanes, i, shift[i], tau[i], damping, least)
            curvature[i], slope[i] = new_tau - tau[i], nu - shift[i] - (new_tau - tau[i]) * logit[i]
            gain += weight[i] * (c - scale[i] + (slope[i] + curvature[i] * logit[i] / 2) * logit[i])
            scale[i], shift[i], tau[i] = c, nu, new_tau
        gather(rows, start, n, slope, curvature, pull, precision, d)

    narrowing = log_det + factorise(precision, d)
    distance = solve(precision, pull, d)
    # A pivot that had to be raised to stay positive shows as a huge widening. Where sites can be
    # negative, a far smaller one is the start of a runaway.
    if not (
        narrowing > -d - (2 if mixture.header[at.BETA] else 25) and math.isfinite(gain + distance)
    ):
        return math.nan
    invert(precision, cov, d)
    for j in range(d):
        mean[j] += pull[j]
    mixture.log_weight[k] += gain + (distance - narrowing) / 2
    return math.sqrt(distance + narrowing**2 / (4 * d))


@inner_kernel
def fitted_site(
    lanes: Floats, i: int, shift: float, precision: float, damping: float, least: float
) -> tuple[float, float, float]:
    """c, ν and τ for a lane that has been tilted, going `damping` of the way from this ν and τ.

    Under the β-divergence τ can be negative. The `least` stops it from undoing the whole belief.
    """
    mu = lanes[lane.MEAN, i]
    v = lanes[lane.VARIANCE, i]
    curvature = max(lanes[lane.CURVATURE, i], least)
    widening = 1 / max(1 - curvature * v, 1e-6)
    shift += damping * ((lanes[lane.SLOPE, i] + mu * curvature) * widening - shift)
    precision = max(precision + damping * (curvature * widening - precision), least)
    widening = 1 + precision * v
    mass = (2 * mu * shift + shift**2 * v - precision * mu**2) / widening - log(widening)
    return lanes[lane.LOG_MASS, i] - mass / 2, shift, precision


@inner_kernel
def project_mean(theta: Floats, rows: Floats, start: int, n: int, logit: Floats, d: int) -> None:
    """Write the logits of n rows."""
    copy_numbers(rows[d + at.OFFSET][start:], logit, n)
    for j in range(d):
        coefficient, column = theta[j], rows[j][start:]
        for i in range(n):
            logit[i] += coefficient * column[i]


@subroutine
def project(
    mean: Floats, cov: Floats, rows: Floats, start: int, n: int, lanes: Floats, axes: Sized
) -> None:
    """Set n lanes out for `tilt`, with these rows' logits under N(mean, cov)."""
    d, variance = len(axes), lanes[lane.VARIANCE]
    project_mean(mean, rows, start, n, lanes[lane.MEAN], d)
    copy_numbers(rows[d + at.SIGN][start:], lanes[lane.SIGN], n)
    for a in range(d):
        for b in range(a + 1):
            entry, one, other = cov[a, b] * (1 + (a != b)), rows[a][start:], rows[b][start:]
            for i in range(n):
                variance[i] = (variance[i] if a else 0.0) + entry * one[i] * other[i]
    for i in range(n):
        variance[i] = abs(variance[i])


@subroutine
def gather(
    rows: Floats,
    start: int,
    n: int,
    slope: Floats,
    curvature: Floats,
    pull: Floats,
    precision: Floats,
    d: int,
) -> None:
    """Add Σ w slope z to `pull`, and Σ w curvature zz' to the lower triangle of `precision`."""
    weight = rows[d + at.WEIGHT][start:]
    for a in range(d):
        one, entry = rows[a][start:], 0.0
        for i in range(n):
            entry += weight[i] * slope[i] * one[i]
        pull[a] += entry
        for b in range(a + 1):
            other, entry = rows[b][start:], 0.0
            for i in range(n):
                entry += weight[i] * curvature[i] * one[i] * other[i]
            precision[a, b] += entry
