"""How good risks p are for outcomes y, with 95% intervals.

    log loss      −mean of y log p + (1 − y) log(1 − p)
    Brier score   mean of (p − y)²
    AUC           Pr(an event has a higher risk than a non-event), ties counting half
    O/E           Σy / Σp
    intercept     a in y ~ sigmoid(a + logit p)
    slope         b in y ~ sigmoid(a + b logit p)
    ECI           100 × mean of (c(p) − p)², c a smooth calibration curve (Van Hoorde et al. 2015)

Intervals take the rows as independent, and a weight as so many rows. Given `clusters`, a label
for each row, they take only the clusters as independent, wherever that makes them wider; see
`marblr.validation.grouping`. A metric that does not exist for the rows is NaN.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv, expit, logit

from marblr.models.likelihood import log_likelihood
from marblr.models.stream import binary_rows
from marblr.support.arrays import Floats, Ints, count_at_least, finite_array
from marblr.validation.fitting import fit_logistic
from marblr.validation.grouping import cluster_codes, cluster_margin, quantiles, risk_bins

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
    clusters: ArrayLike | None = None,
) -> pd.DataFrame:
    """A row for each of `METRICS`, with its `value` and the interval's `low` and `high`."""
    y, p, w, rows = _checked(outcomes, risks, trials, weights)
    codes = cluster_codes(clusters, np.size(risks))
    codes = None if codes is None else codes[rows]
    x, ones = logit(p), np.ones((len(p), 1))
    estimates = [
        mean_estimate(-log_likelihood(y, x), w, least=0, clusters=codes),
        mean_estimate((p - y) ** 2, w, least=0, clusters=codes),
        auc_with_interval(y, p, w, codes),
        _observed_over_expected(y, p, w, codes),
        _last_coefficient(ones, y, x, w, codes) if 0 < y.sum() < len(y) else Interval(),
        _last_coefficient(np.column_stack([ones, x]), y, 0 * x, w, codes)
        if _overlap(y, x)
        else Interval(),
        _eci(y, p, w, codes),
    ]
    return pd.DataFrame(estimates, index=pd.Index(METRICS, name="metric"))


def compare_risks(
    outcomes: ArrayLike,
    risks: Mapping[str, ArrayLike],
    by: ArrayLike | None = None,
    weights: Floats | None = None,
    *,
    clusters: ArrayLike | None = None,
) -> pd.DataFrame:
    """`risk_metrics` of each named set of risks, within each `group` of `by`, as a long table."""
    y, parts = np.asarray(outcomes), []
    w = np.ones(len(y)) if weights is None else weights
    codes = cluster_codes(clusters, len(y))
    groups: Iterable[tuple[Any, Ints | slice]] = [(None, slice(None))] * (len(y) > 0)
    if by is not None:
        labels, index = np.unique(by, return_inverse=True)
        members = np.split(np.argsort(index, kind="stable"), np.cumsum(np.bincount(index)))
        groups = zip(labels, members, strict=False)
    for group, rows in groups:
        within = None if codes is None else codes[rows]
        for model, p in risks.items():
            metrics = risk_metrics(y[rows], np.asarray(p)[rows], weights=w[rows], clusters=within)
            part = metrics.reset_index()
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
    """By quantile of risk: the mean `risk`, and the `observed` rate with Jeffreys' interval.

    There are at most `bins` points. Ties stay together, and a heavy one has a point to itself.
    """
    y, p, w, _ = _checked(outcomes, risks, trials, weights)
    return _observed_rates(*_pool(y, p, w, risk_bins(p, w, count_at_least("bins", bins, 1))))


def _observed_rates(rows: Floats, mean: Floats, events: Floats) -> pd.DataFrame:
    low, high = (betaincinv(events + 0.5, rows - events + 0.5, q) for q in (0.025, 0.975))
    low[events == 0], high[events == rows] = 0, 1
    counts = rows if (rows % 1).any() else rows.astype(np.int64)
    return pd.DataFrame(
        {"rows": counts, "risk": mean, "observed": events / rows, "low": low, "high": high}
    )


def net_benefit(
    outcomes: ArrayLike,
    risks: ArrayLike,
    thresholds: ArrayLike | None = None,
    *,
    trials: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> pd.DataFrame:
    """A decision curve (Vickers and Elkin 2006), by default at thresholds of 0.01 to 0.99.

    At a `threshold` t, rows with a risk of t or more are treated, and the `net_benefit` is
    (treated events − treated non-events × t / (1 − t)) / rows. `treat_all` is that of treating
    every row; that of treating none is 0.
    """
    y, p, w, _ = _checked(outcomes, risks, trials, weights)
    given = np.arange(1, 100) / 100 if thresholds is None else np.atleast_1d(thresholds)
    cuts = finite_array("thresholds", given, ndim=1)
    if (wrong := (cuts < 0) | (cuts >= 1)).any():
        raise ValueError(f"thresholds must be risks from 0 to below 1, but has {cuts[wrong][0]:g}")
    order = np.argsort(-p)
    treated = np.searchsorted(-p[order], -cuts, side="right")
    events, others = (np.append(0, np.cumsum((w * each)[order])) / w.sum() for each in (y, 1 - y))
    by_risk, of_all = (events[n] - others[n] * cuts / (1 - cuts) for n in (treated, len(p)))
    return pd.DataFrame({"threshold": cuts, "net_benefit": by_risk, "treat_all": of_all})


def mean_estimate(
    values: Floats, weights: Floats, least: float = -np.inf, *, clusters: ArrayLike | None = None
) -> Interval:
    """A mean with its interval, which is cut off at `least`."""
    codes = cluster_codes(clusters, len(values))
    if not len(values):
        return Interval()
    mean, variance = _mean_and_its_variance(values, weights)
    influence = weights * (values - mean) / weights.sum()
    margin = np.maximum(_Z * np.sqrt(variance), cluster_margin(influence, weights, codes))
    return Interval(mean, np.maximum(mean - margin, least), mean + margin)


def _mean_and_its_variance(values: Floats, weights: Floats) -> tuple[float, float]:
    n, mean = weights.sum(), np.average(values, weights=weights)
    return mean, float(weights @ (values - mean) ** 2 / (n * (n - 1))) if n > 1 else np.nan


def row_losses(outcomes: Floats, risks: Floats) -> Floats:
    return -log_likelihood(outcomes, logit(risks.clip(_TINY, 1 - _TINY)))


def _checked(
    outcomes: ArrayLike, risks: ArrayLike, trials: ArrayLike | None, weights: ArrayLike | None
) -> tuple[Floats, Floats, Floats, Ints]:
    """Outcomes of 0 or 1, risks, weights above 0, and the given row that each comes from."""
    p = finite_array("risks", risks, ndim=1)
    if len(p) == 0 or p.min() < 0 or p.max() > 1:
        raise ValueError("risks must be one or more numbers from 0 to 1")
    rows, y, w, _ = binary_rows(len(p), outcomes, trials, weights)
    if not w.any():
        raise ValueError("no row has any trials or weight")
    return y[w > 0], p[rows[w > 0]].clip(_TINY, 1 - _TINY), w[w > 0], rows[w > 0]


def auc_with_interval(
    y: Floats, p: Floats, weights: Floats | float = 1.0, clusters: Ints | None = None
) -> Interval:
    """With DeLong's variance, on the logit scale so that the interval stays in [0, 1]."""
    place = np.unique(p, return_inverse=True)[1]
    cases, controls = (np.bincount(place, weights * (y == seen)) for seen in (1, 0))
    if not (cases.any() and controls.any()):
        return Interval()
    controls_below, cases_below = ((np.cumsum(n) - n / 2) / n.sum() for n in (controls, cases))
    auc, of_cases = _mean_and_its_variance(controls_below, cases)
    _, of_controls = _mean_and_its_variance(cases_below, controls)
    if not 1e-12 < auc < 1 - 1e-12:
        return Interval(auc)
    margin = _Z * np.sqrt(of_cases + of_controls)
    if clusters is not None:
        won = np.where(y == 1, controls_below[place], 1 - cases_below[place])
        peers = np.where(y == 1, cases.sum(), controls.sum())
        influence, information = weights * (won - auc) / peers, weights / peers**2
        margin = np.maximum(margin, cluster_margin(influence, information, clusters))
    return Interval(auc, *expit(logit(auc) + np.array([-margin, margin]) / (auc * (1 - auc))))


def _observed_over_expected(y: Floats, p: Floats, w: Floats, clusters: Ints | None) -> Interval:
    """Jeffreys' interval for the event rate, which is cautious when the risks vary widely.

    That for clusters is on the log scale.
    """
    pooled = _observed_rates(*_pool(y, p, w, np.zeros(len(y), np.int64))).iloc[0]
    ratio, low, high = pooled[["observed", "low", "high"]] / pooled["risk"]
    margin = cluster_margin(w * (y / (w @ y) - p / (w @ p)), w * p, clusters) if y.any() else 0
    with np.errstate(over="ignore"):  # one cluster may hold nearly all that is expected
        factor = np.exp(margin)
    return Interval(ratio, min(low, ratio / factor), max(high, ratio * factor))


def _overlap(y: Floats, x: Floats) -> bool:
    """Whether a slope has a finite estimate: no cut on x separates the outcomes."""
    cases, controls = x[y == 1], x[y == 0]
    if not (len(cases) and len(controls)) or np.ptp(x) < 1e-6:
        return False
    return bool(cases.min() < controls.max() and controls.min() < cases.max())


def _last_coefficient(
    features: Floats, y: Floats, offset: Floats, w: Floats, clusters: Ints | None
) -> Interval:
    theta, cov, _ = fit_logistic(features, w * y, offset, w)
    fitted = expit(offset + features @ theta)
    margin = max(_Z * np.sqrt(cov[-1, -1]), _fit_margin(features @ cov[-1], y, fitted, w, clusters))
    return Interval(theta[-1], theta[-1] - margin, theta[-1] + margin)


def _fit_margin(pull: Floats, y: Floats, fitted: Floats, w: Floats, clusters: Ints | None) -> float:
    """For a quantity of a logistic fit, which each row moves by `pull` times its residual."""
    return cluster_margin(w * pull * (y - fitted), w * pull**2 * fitted * (1 - fitted), clusters)


def _eci(y: Floats, p: Floats, w: Floats, clusters: Ints | None) -> Interval:
    """c is a logistic regression on a natural cubic spline of logit p, with four knots.

    Noise in c adds to the ECI. The interval comes from the triangle inequality: √ECI is a
    distance, and is off by no more than c is, whose error is drawn from its covariance.
    """
    if not _overlap(y, logit(p)):
        return Interval()
    point = risk_bins(p, w, _CURVE_POINTS)
    rows, risk, events = _pool(y, p, w, point)
    x = logit(risk)
    knots = np.unique(quantiles(x, rows, np.array([0.05, 0.35, 0.65, 0.95])))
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
    if clusters is not None:
        # To first order c's error is the length of axes @ (θ's error). However its parts are
        # correlated, the length of their margins covers it.
        axes = np.linalg.qr(basis * (np.sqrt(share) * curve * (1 - curve))[:, None], mode="r")
        fitted, pulls = curve[point], axes @ cov @ basis.T
        margins = [_fit_margin(pull[point], y, fitted, w, clusters) for pull in pulls]
        error = max(error, np.linalg.norm(margins))
    return Interval(distance**2, max(distance - error, 0) ** 2, (distance + error) ** 2)


def _pool(y: Floats, p: Floats, w: Floats, group: Ints) -> tuple[Floats, Floats, Floats]:
    """Each group's rows, mean risk and events."""
    rows, totals, events = (np.bincount(group, w * each).astype(np.float64) for each in (1, p, y))
    return rows, totals / rows, events
