"""Predicts a batch of one row under all the candidates at once, and conditions them on it.

A row bears on θ only through its logit, so the update is worked out in one dimension, as a slope g
and a curvature h, and applied as m += g Cz and C −= h Czz'C.
"""

from marblr.inference.logistic.mixture import logitnormal as lane
from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.laplace import step_on_row
from marblr.inference.logistic.mixture.sites import fitted_site
from marblr.inference.logistic.mixture.skew import add_row, robust_third, row_third
from marblr.inference.logistic.mixture.state import Mixture, remember
from marblr.inference.logistic.mixture.tilting import PASSED, tilt_rows
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel
from marblr.support.fastmath import exp
from marblr.support.smallmatrix import dot, multiply


@inner_kernel
def predict_row(
    mixture: Mixture, count: int, stayed: int, log_stay: float, row: Floats, rows: Floats
) -> float:
    """Return the row's risk, and leave each candidate's tilt in a lane."""
    d, lanes, risk = len(mixture.axes), mixture.lanes, 0.0
    for k in range(count):
        lanes[lane.MEAN, k] = rows[d + at.OFFSET, 0] + dot(mixture.mean[k], row, d)
        lanes[lane.VARIANCE, k] = abs(multiply(mixture.cov[k], row, mixture.vectors[0], d))
        lanes[lane.SIGN, k] = rows[d + at.SIGN, 0]
    tilt_rows(mixture, count, rows, 0, 0)
    for k in range(count):
        weight = exp(mixture.log_weight[k] + (log_stay if k < stayed else 0.0))
        risk += weight * lanes[lane.RISK, k]
    return min(risk, 1.0)


@inner_kernel
def condition_on_row(mixture: Mixture, count: int, row: Floats, place: int) -> None:
    """`place` is where the row lies in the window, or −1 if it is not kept."""
    d, lanes, gain, header = len(mixture.axes), mixture.lanes, mixture.vectors[0], mixture.header
    log_mass, slope, curvature = lanes[lane.LOG_MASS], lanes[lane.SLOPE], lanes[lane.CURVATURE]
    for k in range(0 if header[at.CORRECT_SKEW] else count):
        logit = lanes[lane.MEAN, k], lanes[lane.VARIANCE, k], lanes[lane.SIGN, k]
        log_mass[k], slope[k], curvature[k] = step_on_row(*logit)
    for k in range(count):
        mean, cov = mixture.mean[k], mixture.cov[k]
        remember(mixture, k)
        multiply(cov, row, gain, d)
        mixture.log_weight[k] += log_mass[k]
        lanes[at.PASSING_SHARE, k] = lanes[PASSED, k]
        for a in range(d):
            mean[a] += slope[k] * gain[a]
            for b in range(a + 1):
                cov[a, b] = cov[b, a] = cov[a, b] - curvature[k] * gain[a] * gain[b]
    if not (place >= 0 or header[at.SKEW_D]):
        return
    for k in range(count):
        log_mass[k], lanes[lane.HELD, k], curvature[k] = fitted_site(
            lanes, k, 0.0, 0.0, 1.0, -1e300
        )
    for k in range(count if place >= 0 else 0):
        sites = mixture.sites[k]
        sites[0, place] = log_mass[k]
        sites[1, place] = lanes[lane.HELD, k]
        sites[2, place] = curvature[k]
    for k in range(count if header[at.SKEW_D] else 0):
        third = row_third(curvature[k], slope[k], lanes[lane.SIGN, k])
        if header[at.BETA]:
            after = lanes[lane.MEAN, k] + slope[k] * lanes[lane.VARIANCE, k]
            third = robust_third(after, lanes[lane.SIGN, k], header[at.BETA])
        add_row(mixture.third[k, at.OPEN], row, third, d)
