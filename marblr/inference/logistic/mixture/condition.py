"""Predicts a batch under a mixture's candidates, and conditions them on it.

`place` is where the batch lies in the window, or −1 if it is not kept.
"""

from marblr.inference.logistic.mixture import logitnormal as lane
from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.laplace import fit_laplace, step_on_row
from marblr.inference.logistic.mixture.logitnormal import tilt
from marblr.inference.logistic.mixture.sites import fitted_site, project, propagate
from marblr.inference.logistic.mixture.skew import add_row, add_rows, row_third
from marblr.inference.logistic.mixture.state import LANES, Mixture
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel
from marblr.support.fastmath import exp
from marblr.support.smallmatrix import copy_numbers, dot, multiply


@inner_kernel
def predict_row(
    mixture: Mixture,
    count: int,
    stayed: int,
    log_stay: float,
    row: Floats,
    sign: float,
    risk: Floats,
) -> None:
    """Write one row's risk, if it is wanted, and leave each candidate's tilt in a lane."""
    d, lanes, total = len(mixture.axes), mixture.lanes, 0.0
    for k in range(count):
        lanes[lane.MEAN, k], lanes[lane.SIGN, k] = dot(mixture.mean[k], row, d), sign
        lanes[lane.VARIANCE, k] = abs(multiply(mixture.cov[k], row, mixture.vectors[0], d))
    tilt(lanes, count, False)
    for k in range(count):
        weight = exp(mixture.log_weight[k] + (log_stay if k < stayed else 0.0))
        total += weight * lanes[lane.RISK, k]
    for i in range(len(risk)):
        risk[i] = min(total, 1.0)


@inner_kernel
def condition_on_row(mixture: Mixture, count: int, row: Floats, place: int) -> None:
    """A row bears on θ only through its logit, so the update is worked out in one dimension, as a
    slope g and a curvature h, and applied as m += g Cz and C −= h Czz'C."""
    d, lanes, gain = len(mixture.axes), mixture.lanes, mixture.vectors[0]
    log_mass, slope, curvature = lanes[lane.LOG_MASS], lanes[lane.SLOPE], lanes[lane.CURVATURE]
    for k in range(0 if mixture.header[at.CORRECT_SKEW] else count):
        logit = lanes[lane.MEAN, k], lanes[lane.VARIANCE, k], lanes[lane.SIGN, k]
        log_mass[k], slope[k], curvature[k] = step_on_row(*logit)
    for k in range(count):
        mean, cov = mixture.mean[k], mixture.cov[k]
        multiply(cov, row, gain, d)
        mixture.log_weight[k] += log_mass[k]
        for a in range(d):
            mean[a] += slope[k] * gain[a]
            for b in range(a + 1):
                cov[a, b] = cov[b, a] = cov[a, b] - curvature[k] * gain[a] * gain[b]
    if not (place >= 0 or mixture.header[at.SKEW_D]):
        return
    for k in range(count):
        log_mass[k], lanes[lane.HELD, k], curvature[k] = fitted_site(lanes, k, 0.0, 0.0, 1.0)
    for k in range(count if place >= 0 else 0):
        sites = mixture.sites[k]
        sites[0, place] = log_mass[k]
        sites[1, place] = lanes[lane.HELD, k]
        sites[2, place] = curvature[k]
    for k in range(count if mixture.header[at.SKEW_D] else 0):
        third = row_third(curvature[k], slope[k], lanes[lane.SIGN, k])
        add_row(mixture.third[k, at.OPEN], row, third, d)


@inner_kernel
def predict_batch(mixture: Mixture, k: int, log_chance: float, rows: Floats, risk: Floats) -> None:
    """Add candidate k's part of each row's risk."""
    weight = exp(mixture.log_weight[k] + log_chance)
    for start in range(0, len(risk), LANES):
        n, part = min(LANES, len(risk) - start), risk[start:]
        project(mixture.mean[k], mixture.cov[k], rows, start, n, mixture.lanes, mixture.axes)
        tilt(mixture.lanes, n, True)
        for i in range(n):
            part[i] = min(part[i] + weight * mixture.lanes[lane.RISK, i], 1.0)


@inner_kernel
def condition_on_batch(
    mixture: Mixture, k: int, rows: Floats, n: int, sites: Floats, place: int
) -> None:
    """Find the mode, then let expectation propagation move from there to the mean."""
    fit_laplace(mixture, k, rows, n, sites)
    if mixture.header[at.CORRECT_SKEW]:
        some, spread = min(n, LANES), 0.0
        project(mixture.mean[k], mixture.cov[k], rows, 0, some, mixture.lanes, mixture.axes)
        for i in range(some):
            spread += mixture.lanes[lane.VARIANCE, i] / some
        propagate(mixture, k, rows, sites, 0, n, spread)
    if mixture.header[at.SKEW_D]:
        add_rows(mixture, k, rows, sites, 0, n)
    for part in range(3 if place >= 0 else 0):
        copy_numbers(sites[part], mixture.sites[k, part][place:], n)
