"""Plots of a `Revision`: locked against revised risks."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from marblr.plots.style import (
    BLACK,
    BLUE,
    GREY,
    METHOD_COLOURS,
    VERMILION,
    axes_or_new,
    finish,
    plain,
    time_axis,
)
from marblr.revision.alarm import THRESHOLD
from marblr.revision.result import RevisedRisks
from marblr.validation.metrics import calibration_curve, net_benefit

_LOOKS = {"locked": (METHOD_COLOURS["locked"], "s"), "revised": (METHOD_COLOURS["revised"], "o")}
_IDEAL = {"O/E": 1, "intercept": 0, "slope": 1}
_LONG_NAMES = {
    "O/E": "observed / expected",
    "intercept": "calibration intercept",
    "slope": "calibration slope",
}


def plot_calibration(revision: RevisedRisks, ax: Axes | None = None) -> Axes:
    """The observed rate in each tenth of the risks, with 95% intervals."""
    ax, top = axes_or_new(ax), 0.0
    bins = int(np.clip(revision.weights.sum() // 30, 2, 10))
    for model, risk in revision.risks.items():
        curve, (colour, marker) = (
            calibration_curve(revision.outcomes, risk, bins, weights=revision.weights),
            _LOOKS[model],
        )
        ax.vlines(curve["risk"], curve["low"], curve["high"], color=colour, linewidth=1)
        ax.plot(curve["risk"], curve["observed"], color=colour, marker=marker, ms=4, label=model)
        top = max(top, curve["risk"].max(), curve["high"].max())
    ax.plot([0, top], [0, top], color=GREY, linestyle=":", zorder=0)
    return finish(ax, "predicted risk", "observed rate")


def plot_savings(revision: RevisedRisks, ax: Axes | None = None) -> Axes:
    """The log loss that revising has saved so far, with the likely shifts."""
    ax = axes_or_new(ax)
    labels, batch = np.unique(revision.times, return_inverse=True)
    saved = np.cumsum(np.bincount(batch, revision.weights * revision.savings))
    ax.plot(time_axis(ax, labels), saved, color=BLUE, marker="." if len(labels) < 50 else "")
    ax.axhline(0, color=GREY, linestyle=":")
    for i, time in enumerate(revision.shifts["time"]):
        ax.axvline(time, color=BLACK, linestyle="--", lw=0.8, label=None if i else "likely shift")
    return finish(ax, "time", "total log loss saved")


def plot_net_benefit(revision: RevisedRisks, ax: Axes | None = None) -> Axes:
    """Decision curves: the net benefit of treating the rows whose risk reaches each threshold."""
    ax, highest = axes_or_new(ax), max(np.quantile(x, 0.99) for x in revision.risks.values())
    thresholds = np.linspace(0, min(highest, 0.95), 100)
    for model, risk in revision.risks.items():
        curve = net_benefit(revision.outcomes, risk, thresholds, weights=revision.weights)
        style = "-" if model == "revised" else "--"
        ax.plot(thresholds, curve["net_benefit"], style, color=_LOOKS[model][0], label=model)
    ax.plot(thresholds, curve["treat_all"], color=GREY, label="treat all")
    ax.axhline(0, color=GREY, linestyle=":", label="treat none")
    rate = max(curve["treat_all"][0], 1e-6)
    ax.set_ylim(-0.2 * rate, 1.1 * rate)
    return finish(ax, "threshold of risk", "net benefit")


def plot_drift_evidence(revision: RevisedRisks, ax: Axes | None = None) -> Axes:
    """The evidence for lasting drift as outcomes came in, against the alarm's threshold."""
    ax, evidence = axes_or_new(ax), revision.drift_evidence
    x = time_axis(ax, evidence["time"].to_numpy())
    ax.plot(x, evidence["log_evidence"], color=BLUE, marker="." if len(x) < 50 else "")
    ax.axhline(THRESHOLD, color=VERMILION, linestyle="--", label="alarm")
    ax.set_yscale("symlog", linthresh=10)
    ax.yaxis.set_major_formatter("{x:g}")
    return finish(ax, "time", "log evidence for drift")


def plot_metric_over_time(metrics: pd.DataFrame, metric: str, ax: Axes | None = None) -> Axes:
    """One metric from `revision.metrics("window")` or `("batch")`. A gap means undefined."""
    ax = axes_or_new(ax)
    for model, (colour, marker) in _LOOKS.items():
        rows = _select(metrics, metric, model)
        x = time_axis(ax, rows["group"].to_numpy())
        ax.fill_between(x, rows["low"], rows["high"], color=colour, alpha=0.15, linewidth=0)
        ax.plot(x, rows["value"], color=colour, marker=marker, ms=3, label=model)
    if metric in _IDEAL:
        ax.axhline(_IDEAL[metric], color=GREY, linestyle=":")
    return finish(ax, "time", _LONG_NAMES.get(metric, metric))


def plot_metric_by_group(metrics: pd.DataFrame, metric: str, ax: Axes | None = None) -> Axes:
    """One metric from `revision.metrics(column)`, a line for each level."""
    ax = axes_or_new(ax)
    for nudge, (model, (colour, marker)) in zip((-0.15, 0.15), _LOOKS.items(), strict=True):
        rows = _select(metrics, metric, model)
        y = np.arange(len(rows)) + nudge
        ax.hlines(y, rows["low"], rows["high"], color=colour, linewidth=1)
        ax.plot(rows["value"], y, marker, color=colour, ms=4, label=model)
    ax.set_yticks(range(len(rows)), [plain(level[:30]) for level in rows["group"]])
    ax.set_ylim(len(rows) - 0.5, -0.5)
    if metric in _IDEAL:
        ax.axvline(_IDEAL[metric], color=GREY, linestyle=":")
    return finish(ax, _LONG_NAMES.get(metric, metric), "level")


def plot_coefficient(revision: RevisedRisks, name: str, ax: Axes | None = None) -> Axes:
    """A coefficient's mean ± 2 SD after each batch. The dotted line is the locked model."""
    names, trace = revision.reviser.coef_names, revision.trace
    if name not in names:
        raise ValueError(f"name must be one of {list(names)}, but is {name!r}")
    ax, j = axes_or_new(ax), names.index(name)
    x, mean = time_axis(ax, revision.schedule.labels[trace.batch]), trace.mean[:, j]
    margin, locked = 2 * trace.sd[:, j], int(j == 1)
    ax.fill_between(x, mean - margin, mean + margin, color=BLUE, alpha=0.15, linewidth=0)
    ax.plot(x, mean, color=BLUE, marker="." if len(x) < 50 else "")
    ax.axhline(locked, color=GREY, linestyle=":")
    # The first bands can be so wide that they would flatten all that follows.
    settled = np.array([mean - margin, mean + margin])[:, len(x) // 5 :]
    low, high = min(settled.min(), locked), max(settled.max(), locked)
    if np.ptp(ax.get_ylim()) > 4 * (high - low) > 0:
        ax.set_ylim(1.5 * low - 0.5 * high, 1.5 * high - 0.5 * low)
    return finish(ax, "time", name[:40].replace(":", ":\n", 1))


def plot_locked_weight(revision: RevisedRisks, ax: Axes | None = None) -> Axes:
    """The locked model's share in the revised risks after each batch."""
    ax, trace = axes_or_new(ax), revision.trace
    x = time_axis(ax, revision.schedule.labels[trace.batch])
    ax.plot(x, trace.locked_weight, color=_LOOKS["locked"][0], marker="." if len(x) < 50 else "")
    ax.set_ylim(-0.03, 1.03)
    return finish(ax, "time", "weight of the locked model")


def _select(metrics: pd.DataFrame, metric: str, model: str) -> pd.DataFrame:
    if metric not in (known := list(metrics["metric"].unique())):
        raise ValueError(f"metric must be one of {known}, but is {metric!r}")
    return metrics[(metrics["metric"] == metric) & (metrics["model"] == model)]
