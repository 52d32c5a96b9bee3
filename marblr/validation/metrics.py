"""How good risks p are for outcomes y, with 95% intervals.

    log loss      −mean of y log p + (1 − y) log(1 − p)
    Brier score   mean of (p − y)²
    AUC           Pr(an event has a higher risk than a non-event), ties counting half
    O/E           Σy / Σp
    intercept     a in y ~ sigmoid(a + logit p)
    slope         b in y ~ sigmoid(a + b logit p)
    ECI           100 × mean of (c(p) − p)², c a smooth calibration curve (Van Hoorde et al. 2015)

Intervals take the rows as independent, and a weight as so many rows. A metric
that does not exist for the rows is NaN.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv, expit, logit

from marblr.models.likelihood import log_likelihood
from marblr.models.stream import binary_rows
from marblr.support.arrays import Floats, Ints, finite_array
from marblr.validation.fitting import fit_logistic

METRICS = ("log loss", "Brier score", "AUC", "O/E", "intercept", "slope", "ECI")

_Z = 1.959964
_TINY = 1e-15
_CURVE_POINTS, _CURVE_DRAWS = 500, 400


class Interval(NamedTuple):
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


def risk_metrics(
    outcomes: ArrayLike,
    risks: ArrayLike,
    *,
    trials: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> pd.DataFrame:
    """A row for each of `METRICS`, with its `value` and the interval's `low` and `high`."""
    y, p, w = _checked(outcomes, risks, trials, weights)
    x, ones = logit(p), np.ones((len(p), 1))
    estimates = [
        mean_estimate(-log_likelihood(y, x), w, least=0),
        mean_estimate((p - y) ** 2, w, least=0),
        auc_with_interval(y, p, w),
        _observed_over_expected(y, p, w),
        _last_coefficient(ones, y, x, w) if 0 < y.sum() < len(y) else Interval(),
        _last_coefficient(np.column_stack([ones, x]), y, 0 * x, w)
        if _overlap(y, x)
        else Interval(),
        _eci(y, p, w),
    ]
    return pd.DataFrame(estimates, index=pd.Index(METRICS, name="metric"))


def compare_risks(
    outcomes: ArrayLike,
    risks: Mapping[str, ArrayLike],
    by: ArrayLike | None = None,
    weights: Floats | None = None,
) -> pd.DataFrame:
    """`risk_metrics` of each named set of risks, within each `group` of `by`, as a long table."""
    y, parts = np.asarray(outcomes), []
    w = np.ones(len(y)) if weights is None else weights
    labels, index = np.unique(np.zeros(len(y)) if by is None else by, return_inverse=True)
    members = np.split(np.argsort(index, kind="stable"), np.cumsum(np.bincount(index)))
    for group, rows in zip(labels, members, strict=False):
        for model, p in risks.items():
            part = risk_metrics(y[rows], np.asarray(p)[rows], weights=w[rows]).reset_index()
            parts.append(part.assign(group=group, model=model, rows=round(w[rows].sum())))
    names = ["group", "rows", "model", "metric", *Interval._fields]
    table = pd.concat(parts, ignore_index=True)[names] if parts else pd.DataFrame(columns=names)
    return table.drop(columns="group") if by is None else table


def calibration_curve(
    outcomes: ArrayLike,
    risks: ArrayLike,
    bins: int = 10,
    *,
    trials: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> pd.DataFrame:
    """By quantile of risk: the mean `risk`, and the `observed` rate with Jeffreys' interval."""
    rows, mean, events = _pool(*_checked(outcomes, risks, trials, weights), bins)
    low, high = (betaincinv(events + 0.5, rows - events + 0.5, q) for q in (0.025, 0.975))
    low[events == 0], high[events == rows] = 0, 1
    counts = rows if (rows % 1).any() else rows.astype(np.int64)
    return pd.DataFrame(
        {"rows": counts, "risk": mean, "observed": events / rows, "low": low, "high": high}
    )


def mean_estimate(values: Floats, weights: Floats, least: float = -np.inf) -> Interval:
    """A mean with its normal interval, which is cut off at `least`."""
    if not len(values):
        return Interval()
    mean, variance = _mean_and_its_variance(values, weights)
    margin = _Z * np.sqrt(variance)
    return Interval(mean, np.maximum(mean - margin, least), mean + margin)


def _mean_and_its_variance(values: Floats, weights: Floats) -> tuple[float, float]:
    n, mean = weights.sum(), np.average(values, weights=weights)
    return mean, float(weights @ (values - mean) ** 2 / (n * (n - 1))) if n > 1 else np.nan


def row_losses(outcomes: Floats, risks: Floats) -> Floats:
    return -log_likelihood(outcomes, logit(risks.clip(_TINY, 1 - _TINY)))


def _checked(
    outcomes: ArrayLike, risks: ArrayLike, trials: ArrayLike | None, weights: ArrayLike | None
) -> tuple[Floats, Floats, Floats]:
    """Outcomes of 0 or 1, risks, and weights above 0."""
    p = finite_array("risks", risks, ndim=1)
    if len(p) == 0 or p.min() < 0 or p.max() > 1:
        raise ValueError("risks must be one or more numbers from 0 to 1")
    rows, y, w, _ = binary_rows(len(p), outcomes, trials, weights)
    if not w.any():
        raise ValueError("no row has any trials or weight")
    return y[w > 0], p[rows[w > 0]].clip(_TINY, 1 - _TINY), w[w > 0]


def auc_with_interval(y: Floats, p: Floats, weights: Floats | float = 1.0) -> Interval:
    """With DeLong's variance, on the logit scale so that the interval stays in [0, 1]."""
    place = np.unique(p, return_inverse=True)[1]
    cases, controls = (np.bincount(place, weights * (y == seen)) for seen in (1, 0))
    if not (cases.any() and controls.any()):
        return Interval()
    (auc, of_cases), (_, of_controls) = (
        _mean_and_its_variance((np.cumsum(others) - others / 2) / others.sum(), own)
        for own, others in ((cases, controls), (controls, cases))
    )
    if not 1e-12 < auc < 1 - 1e-12:
        return Interval(auc)
    error = np.sqrt(of_cases + of_controls)
    return Interval(auc, *expit(logit(auc) + np.array([-_Z, _Z]) * error / (auc * (1 - auc))))


def _observed_over_expected(y: Floats, p: Floats, w: Floats) -> Interval:
    """Jeffreys' interval for the event rate, which is cautious when the risks vary widely."""
    pooled = calibration_curve(y, p, bins=1, weights=w).iloc[0]
    return Interval(*(pooled[["observed", "low", "high"]] / pooled["risk"]))


def _overlap(y: Floats, x: Floats) -> bool:
    """Whether a slope has a finite estimate: no cut on x separates the outcomes."""
    cases, controls = x[y == 1], x[y == 0]
    if not (len(cases) and len(controls)) or np.ptp(x) < 1e-6:
        return False
    return bool(cases.min() < controls.max() and controls.min() < cases.max())


def _last_coefficient(features: Floats, y: Floats, offset: Floats, w: Floats) -> Interval:
    theta, cov, _ = fit_logistic(features, w * y, offset, w)
    margin = _Z * np.sqrt(cov[-1, -1])
    return Interval(theta[-1], theta[-1] - margin, theta[-1] + margin)


def _eci(y: Floats, p: Floats, w: Floats) -> Interval:
    """c is a logistic regression on a natural cubic spline of logit p, with four knots.

    Noise in c adds to the ECI. The interval comes from the triangle inequality: √ECI is a
    distance, and is off by no more than c is, whose error is drawn from its covariance.
    """
    if not _overlap(y, logit(p)):
        return Interval()
    rows, risk, events = _pool(y, p, w, _CURVE_POINTS)
    x = logit(risk)
    knots = np.unique(_quantiles(x, rows, np.array([0.05, 0.35, 0.65, 0.95])))
    cubes = np.maximum(x[:, None] - knots, 0) ** 3
    ramps = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    bends = (ramps[:, :-1] - ramps[:, -1:]) / (np.ptp(knots) or 1)
    basis = np.column_stack([np.ones(len(x)), x - x.mean(), bends])
    # A faint prior keeps the curve finite where a tail has no events.
    theta, cov, _ = fit_logistic(basis, events, x, rows, precision=0.01)
    curve = expit(x + basis @ theta)
    draws = np.random.default_rng(0).multivariate_normal(theta, cov, _CURVE_DRAWS, method="eigh")
    share = 100 * rows / rows.sum()
    distance = np.sqrt((curve - risk) ** 2 @ share)
    error = np.quantile(np.sqrt((expit(x + draws @ basis.T) - curve) ** 2 @ share), 0.95)
    return Interval(distance**2, max(distance - error, 0) ** 2, (distance + error) ** 2)


def _pool(y: Floats, p: Floats, w: Floats, bins: int) -> tuple[Floats, Floats, Floats]:
    """Rows, mean risk and events in up to `bins` groups of about equal size. Ties stay together."""
    group = np.searchsorted(np.unique(_quantiles(p, w, np.arange(1, bins) / bins)), p, side="right")
    used = np.bincount(group) > 0
    rows, totals, events = (
        np.bincount(group, w * each)[used].astype(np.float64) for each in (1, p, y)
    )
    return rows, totals / rows, events


def _quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    """The least values with more than these shares of the weight at or below them."""
    order = np.argsort(values)
    reached = np.cumsum(weights[order])
    places: Ints = np.searchsorted(reached, levels * reached[-1] * (1 + 1e-12), side="right")
    return values[order[places]]
