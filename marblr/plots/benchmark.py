"""Plots of a benchmark."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from marblr.plots.style import axes_or_new, finish, method_colours, plain
from marblr.validation.benchmark.standings import Standings

_MARKERS = "osD^v<>PXp*h"


def plot_accuracy_against_time(
    standings: Standings, problem: str | None = None, ax: Axes | None = None
) -> Axes:
    """Each filter on one problem or overall, with bars of two standard errors."""
    ax = axes_or_new(ax)
    if problem not in (None, *standings.problems):
        raise ValueError(f"problem must be one of {', '.join(standings.problems)}")

    def figures(measure: str, name: str) -> tuple[float, float]:
        if problem is None:
            row = standings.leaderboard.loc[name].to_dict()
            return row[measure], np.nan_to_num(row[f"{measure}_se"])
        mean, se = (standings.by_problem(measure, part)[problem][name] for part in ("mean", "se"))
        return mean, np.nan_to_num(se)

    for name, look in _looks(standings).items():
        (x, x_se), (y, y_se) = figures("seconds", name), figures("mean_error", name)
        if np.isfinite([x, y]).all():
            ax.errorbar(1e3 * x, y, 2 * y_se, 2e3 * x_se, lw=1, ls="", label=plain(name), **look)
    if ax.has_data():
        ax.set(xscale="log", yscale="log")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
    return finish(ax, "time for a stream (ms)", "mean error (exact SDs)")


def plot_errors_by_problem(standings: Standings, ax: Axes | None = None) -> Axes:
    """Each filter's mean error on each problem."""
    ax, errors = axes_or_new(ax), standings.by_problem()
    places = np.arange(errors.shape[1])
    for k, (name, look) in enumerate(_looks(standings).items()):
        nudge = 0.5 * ((k + 0.5) / len(errors) - 0.5)
        ax.plot(errors.loc[name], places + nudge, ls="", ms=5, label=plain(name), **look)
    if errors.notna().any(axis=None):
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
    ax.set_yticks(places, list(map(plain, errors.columns)))
    ax.set_yticks(places[1:] - 0.5, minor=True)
    ax.tick_params(axis="y", which="both", length=0)
    ax.grid(axis="y", which="minor", linewidth=0.4)
    ax.invert_yaxis()
    return finish(ax, "mean error (exact SDs)", "")


def _looks(standings: Standings) -> dict[str, dict[str, Any]]:
    colours = method_colours(standings.compiled)
    return {
        name: {"color": colour, "marker": _MARKERS[k % len(_MARKERS)]}
        for k, (name, colour) in enumerate(colours.items())
    }
