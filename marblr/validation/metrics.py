"""How good risks p are for outcomes y, with 95% intervals.

    log loss      −mean of y log p + (1 − y) log(1 − p)
    Brier score   mean of (p − y)²
    AUC           Pr(an event has a higher risk than a non-event), ties counting half
    O/E           Σy / Σp
    intercept     a in y ~ sigmoid(a + logit p)
    slope         b in y ~ sigmoid(a + b logit p)
    ECI           100 × mean of (c(p) − p)², c a smooth calibration curve (Van Hoorde et al. 2015)

Intervals take the rows as independent. A metric that does not exist for the rows is NaN.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv, expit, logit

from marblr.models.logistic import log_likelihood
from marblr.models.stream import binary_outcomes
from marblr.support.arrays import Floats, finite_array
from marblr.validation.fitting import fit_logistic

METRICS = ("log loss", "Brier score", "AUC", "O/E", "intercept", "slope", "ECI")

_Z = 1.959964
_TINY = 1e-15
_CURVE_POINTS, _CURVE_DRAWS = 500, 400


class Interval(NamedTuple):
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


def risk_metrics(outcomes: ArrayLike, risks: ArrayLike) -> pd.DataFrame:
    """A row for each of `METRICS`, with its `value` and the interval's `low` and `high`."""
    y, p = _checked(outcomes, risks)
    x, ones = logit(p), np.ones((len(p), 1))
    estimates = [
        mean_estimate(-log_likelihood(y, x), least=0),
        mean_estimate((p - y) ** 2, least=0),
        auc_with_interval(y, p),
        _observed_over_expected(y, p),
        _last_coefficient(ones, y, x) if 0 < y.sum() < len(y) else Interval(),
        _last_coefficient(np.column_stack([ones, x]), y, 0 * x) if _overlap(y, x) else Interval(),
        _eci(y, p),
    ]
    return pd.DataFrame(estimates, index=pd.Index(METRICS, name="metric"))


def compare_risks(
    outcomes: ArrayLike, risks: Mapping[str, ArrayLike], by: ArrayLike | None = None
) -> pd.DataFrame:
    """`risk_metrics` of each named set of risks, within each `group` of `by`, as a long table."""
    y, parts = np.asarray(outcomes), []
    labels, index = np.unique(np.zeros(len(y)) if by is None else by, return_inverse=True)
    members = np.split(np.argsort(index, kind="stable"), np.cumsum(np.bincount(index)))
    for group, rows in zip(labels, members, strict=False):
        for model, p in risks.items():
            part = risk_metrics(y[rows], np.asarray(p)[rows]).reset_index()
            parts.append(part.assign(group=group, model=model, rows=len(rows)))
    names = ["group", "rows", "model", "metric", *Interval._fields]
    table = pd.concat(parts, ignore_index=True)[names] if parts else pd.DataFrame(columns=names)
    return table.drop(columns="group") if by is None else table


def calibration_curve(outcomes: ArrayLike, risks: ArrayLike, bins: int = 10) -> pd.DataFrame:
    """By quantile of risk: the mean `risk`, and the `observed` rate with Jeffreys' interval."""
    y, p = _checked(outcomes, risks)
    rows, mean, events = _pool(y, p, bins)
    low, high = (betaincinv(events + 0.5, rows - events + 0.5, q) for q in (0.025, 0.975))
    low[events == 0], high[events == rows] = 0, 1
    return pd.DataFrame(
        {"rows": rows, "risk": mean, "observed": events / rows, "low": low, "high": high}
    )


def mean_estimate(values: Floats, least: float = -np.inf) -> Interval:
    """A mean with its normal interval, which is cut off at `least`."""
    if len(values) < 2:
        return Interval(*values)
    mean, margin = values.mean(), _Z * values.std(ddof=1) / np.sqrt(len(values))
    return Interval(mean, max(mean - margin, least), mean + margin)


def row_losses(outcomes: Floats, risks: Floats) -> Floats:
    return -log_likelihood(outcomes, logit(risks.clip(_TINY, 1 - _TINY)))


def _checked(outcomes: ArrayLike, risks: ArrayLike) -> tuple[Floats, Floats]:
    p = finite_array("risks", risks, ndim=1)
    if len(p) == 0 or p.min() < 0 or p.max() > 1:
        raise ValueError("risks must be one or more numbers from 0 to 1")
    return binary_outcomes(outcomes, len(p)), p.clip(_TINY, 1 - _TINY)


def auc_with_interval(y: Floats, p: Floats) -> Interval:
    """With DeLong's variance, on the logit scale so that the interval stays in [0, 1]."""
    cases, controls = np.sort(p[y == 1]), np.sort(p[y == 0])
    if not (len(cases) and len(controls)):
        return Interval()
    placements = [
        (np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right"))
        / (2 * len(others))
        for own, others in ((cases, controls), (controls, cases))
    ]
    auc = placements[0].mean()
    if min(len(cases), len(controls)) < 2 or auc in (0, 1):
        return Interval(auc)
    error = np.sqrt(sum(each.var(ddof=1) / len(each) for each in placements))
    return Interval(auc, *expit(logit(auc) + np.array([-_Z, _Z]) * error / (auc * (1 - auc))))


def _observed_over_expected(y: Floats, p: Floats) -> Interval:
    """Jeffreys' interval for the event rate, which is cautious when the risks vary widely."""
    pooled = calibration_curve(y, p, bins=1).iloc[0]
    return Interval(*(pooled[["observed", "low", "high"]] / pooled["risk"]))


def _overlap(y: Floats, x: Floats) -> bool:
    """Whether a slope has a finite estimate: no cut on x separates the outcomes."""
    cases, controls = x[y == 1], x[y == 0]
    if not (len(cases) and len(controls)) or np.ptp(x) < 1e-6:
        return False
    return bool(cases.min() < controls.max() and controls.min() < cases.max())


def _last_coefficient(features: Floats, y: Floats, offset: Floats) -> Interval:
    theta, cov, _ = fit_logistic(features, y, offset)
    margin = _Z * np.sqrt(cov[-1, -1])
    return Interval(theta[-1], theta[-1] - margin, theta[-1] + margin)


def _eci(y: Floats, p: Floats) -> Interval:
    """c is a logistic regression on a natural cubic spline of logit p, with four knots.

    Noise in c adds to the ECI. The interval comes from the triangle inequality: √ECI is a
    distance, and is off by no more than c is, whose error is drawn from its covariance.
    """
    if not _overlap(y, logit(p)):
        return Interval()
    rows, risk, events = _pool(y, p, _CURVE_POINTS)
    x = logit(risk)
    knots = np.unique(np.quantile(np.repeat(x, rows), [0.05, 0.35, 0.65, 0.95]))
    cubes = np.maximum(x[:, None] - knots, 0) ** 3
    ramps = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    bends = (ramps[:, :-1] - ramps[:, -1:]) / (np.ptp(knots) or 1)
    basis = np.column_stack([np.ones(len(x)), x - x.mean(), bends])
    # A faint prior keeps the curve finite where a tail has no events.
    theta, cov, _ = fit_logistic(basis, events, x, rows.astype(float), precision=0.01)
    curve = expit(x + basis @ theta)
    draws = np.random.default_rng(0).multivariate_normal(theta, cov, _CURVE_DRAWS, method="eigh")
    share = 100 * rows / rows.sum()
    distance = np.sqrt((curve - risk) ** 2 @ share)
    error = np.quantile(np.sqrt((expit(x + draws @ basis.T) - curve) ** 2 @ share), 0.95)
    return Interval(distance**2, max(distance - error, 0) ** 2, (distance + error) ** 2)


def _pool(y: Floats, p: Floats, bins: int) -> tuple[np.ndarray, Floats, Floats]:
    """Rows, mean risk and events in up to `bins` groups of about equal size. Ties stay together."""
    cuts = np.unique(np.sort(p)[np.arange(1, bins) * len(p) // bins])
    group = np.searchsorted(cuts, p, side="right")
    rows = np.bincount(group)
    used = rows > 0
    totals, events = (np.bincount(group, values)[used].astype(np.float64) for values in (p, y))
    return rows[used], totals / rows[used], events
