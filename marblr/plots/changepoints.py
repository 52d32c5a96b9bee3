"""Plots of a series, its changepoints, and a changepoint filter's posteriors."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from marblr.files.series import LabelledSeries
from marblr.inference.changepoint.filtering import FilteredSeries
from marblr.inference.changepoint.forecast import Forecast
from marblr.inference.changepoint.tuning import influence
from marblr.models.series import as_series
from marblr.plots import style
from marblr.support.arrays import Ints
from marblr.validation.comparison.changepoint import Gap

_COLUMNS, _ROWS = 1200, 150  # of the run-length image
_MOST_LINES, _MOST_POINTS, _MOST_GROUPS = 8, 20_000, 10


def plot_series(
    series: ArrayLike,
    changepoints: ArrayLike = (),
    ax: Axes | None = None,
    *,
    others: ArrayLike = (),
    labels: tuple[str, str] = ("changepoint", "other"),
    times: ArrayLike | None = None,
    ylabel: str = "value",
) -> Axes:
    """Up to eight sites, with solid lines at `changepoints` and dotted ones at `others`."""
    ax, values = style.axes_or_new(ax), as_series(series)
    x = _places(ax, times, len(values))
    colours = (
        [style.BLACK]
        if values.shape[1] == 1
        else [c for c in style.PALETTE if c != style.VERMILION]
    )
    for site, column in enumerate(values.T[:_MOST_LINES]):
        shown = _extremes(column)
        marker = "." if len(x) <= 100 else None
        ax.plot(x[shown], column[shown], color=colours[site % len(colours)], lw=0.7, marker=marker)
    looks: list[dict[str, Any]] = [
        {"color": style.VERMILION, "linestyle": "solid", "zorder": 1},
        {"color": style.BLUE, "linestyle": "dotted", "zorder": 1.5},
    ]
    for marks, label, look in zip((changepoints, others), labels, looks, strict=True):
        if len(rows := np.asarray(marks, dtype=np.int64)):
            ax.vlines(x[rows], 0, 1, label=label, transform=ax.get_xaxis_transform(), **look)
    return style.finish(ax, "time", ylabel)


def plot_run_lengths(
    filtered: FilteredSeries, ax: Axes | None = None, *, times: ArrayLike | None = None
) -> Axes:
    """The filtered posterior over run length, on a log scale, with its mode marked."""
    ax, (start, prob) = style.axes_or_new(ax), filtered.runs
    rows = _thinned(len(start))
    x = _places(ax, times, len(start))[rows]
    prob = prob[rows].reshape(len(rows), -1)
    length = rows[:, None] - start[rows].reshape(len(rows), -1)
    longest = int(length[prob > 1e-3].max(initial=1))
    height = 1 + longest // _ROWS
    image = np.zeros((longest // height + 2, len(rows)))
    np.add.at(image, (np.minimum(length // height, len(image) - 1), np.c_[: len(rows)]), prob)
    middles = (np.arange(len(image) - 1) + 0.5) * height - 0.5
    shades = LogNorm(1e-4, 1, clip=True)
    mesh = ax.pcolormesh(x, middles, image[:-1] + 1e-9, norm=shades, cmap="Greys", rasterized=True)
    mode = length[np.arange(len(rows)), prob.argmax(axis=1)]
    ax.plot(x, mode, ".", color=style.VERMILION, ms=1.5, label="likeliest run")
    ax.figure.colorbar(mesh, cax=ax.inset_axes((1.01, 0, 0.012, 1)), label="probability")
    return style.finish(ax, "time", "run length")


def plot_model_posterior(
    filtered: FilteredSeries, ax: Axes | None = None, *, times: ArrayLike | None = None
) -> Axes:
    """Each segment model's filtered probability, stacked."""
    ax, rows = style.axes_or_new(ax), _thinned(len(filtered.model_prob))
    x = _places(ax, times, len(filtered.model_prob))[rows]
    labels = [style.plain(label) for label in filtered.model.labels]
    colours = (style.SKY, style.ORANGE, style.GREEN, style.PURPLE, style.BLUE, style.GREY)
    ax.stackplot(x, filtered.model_prob[rows].T, labels=labels, colors=colours, lw=0)
    ax.set_ylim(0, 1)
    return style.finish(ax, "time", "Pr(model)")


def plot_change_probability(
    filtered: FilteredSeries, ax: Axes | None = None, *, times: ArrayLike | None = None
) -> Axes:
    """The probability that a segment begins at each time, filtered and smoothed."""
    ax = style.axes_or_new(ax)
    x = _places(ax, times, len(filtered.log_score))
    for prob, colour, label in (
        (filtered.smoothed_change_prob, style.VERMILION, "smoothed: given all values"),
        (filtered.filtered_change_prob, style.BLUE, "filtered: given values so far"),
    ):
        shown = _extremes(prob)
        ax.plot(x[shown], prob[shown], color=colour, lw=1, label=label)
    ax.set_ylim(-0.02, 1.02)
    return style.finish(ax, "time", "Pr(change)")


def plot_forecast(
    series: ArrayLike,
    forecast: Forecast,
    ax: Axes | None = None,
    *,
    site: int = 0,
    times: ArrayLike | None = None,
) -> Axes:
    """One site's values, with what `forecast_intervals` foresaw for each."""
    ax, values = style.axes_or_new(ax), as_series(series)[:, site]
    x, (mean, lower, upper) = _places(ax, times, len(values)), (part[:, site] for part in forecast)
    ax.fill_between(x, lower, upper, color=style.SKY, alpha=0.4, lw=0, label="interval")
    ax.plot(x, mean, color=style.BLUE, lw=1, label="forecast")
    ax.plot(x, values, ".", color=style.BLACK, ms=3, label="value")
    return style.finish(ax, "time", "value")


def plot_influence(betas: Sequence[float] = (0, 0.04, 0.16, 0.5), ax: Axes | None = None) -> Axes:
    """How hard a point pulls on the mean, by its distance. A dot marks each peak, at 1/√β."""
    ax, distance = style.axes_or_new(ax), np.linspace(0, 12, 241)
    for i, beta in enumerate(betas):
        colour = style.PALETTE[i % len(style.PALETTE)]
        ax.plot(distance, influence(distance, beta), color=colour, label=f"β = {beta:.2g}")
        if beta > 0:
            ax.plot(beta**-0.5, influence(beta**-0.5, beta), "o", color=colour)
    ax.set(xlim=(0, 12), ylim=(0, 5))
    return style.finish(ax, "distance from the mean, in standard deviations", "influence")


def plot_predictives(
    values: ArrayLike, grid: ArrayLike, curves: Mapping[str, ArrayLike], ax: Axes | None = None
) -> Axes:
    """A histogram of the values under some named densities, such as from `predictive_density`."""
    ax = style.axes_or_new(ax)
    ax.hist(values, 50, density=True, color=style.GREY, alpha=0.4, label="values")
    for (name, curve), colour in zip(curves.items(), cycle(style.PALETTE)):
        ax.plot(grid, curve, color=colour, label=style.plain(name))
    return style.finish(ax, "value", "predictive density")


def plot_gap(gap: Gap, ax: Axes | None = None, *, times: ArrayLike | None = None) -> Axes:
    """One of a comparison's errors at each of the times that it covers."""
    ax, rows = style.axes_or_new(ax), gap.first + np.arange(len(gap.distance))
    x = _places(ax, rows if times is None else times, len(rows))
    ax.plot(x, gap.distance, color=style.VERMILION, lw=1, label=f"{gap.source} error")
    if gap.fast.discarded.any():
        ax.plot(x, gap.fast.discarded, color=style.BLUE, lw=1, label="mass discarded at that time")
    ax.set_ylim(bottom=0)
    return style.finish(ax, "time", "total variation")


def draw_detection(figure: Figure, series: LabelledSeries, filtered: FilteredSeries) -> Figure:
    """Series and changepoints, change probability, run-length posterior and model posterior."""
    axes, times = figure.subplots(4, sharex=True, height_ratios=(3, 1.3, 2.4, 1.3)), series.times
    plot_series(
        series.values, filtered.changepoints, axes[0], times=times, ylabel=series.columns[0]
    )
    plot_change_probability(filtered, axes[1], times=times)
    plot_run_lengths(filtered, axes[2], times=times)
    plot_model_posterior(filtered, axes[3], times=times)
    for ax in axes:
        ax.set_xlabel(style.plain(series.time_name) if ax is axes[-1] else "")
    return figure


def draw_groups(figure: Figure, groups: Mapping[str, tuple[LabelledSeries, Ints]]) -> Figure:
    """Each series with its changepoints, for those that have the most."""
    names = sorted(groups, key=lambda name: -len(groups[name][1]))[:_MOST_GROUPS]
    columns = 1 + (len(names) > 4)
    for place, name in enumerate(names, start=1):
        series, changepoints = groups[name]
        ax = figure.add_subplot(-(-len(names) // columns), columns, place)
        plot_series(series.values, changepoints, ax, times=series.times, ylabel=series.columns[0])
        ax.set_xlabel("")
        ax.set_title(style.plain(name), loc="left")
    return figure


def _places(ax: Axes, times: ArrayLike | None, length: int) -> NDArray[Any]:
    ax.margins(x=0)
    return style.time_axis(ax, np.arange(length) if times is None else times)


def _thinned(length: int) -> NDArray[np.int64]:
    return np.arange(0, length, 1 + length // _COLUMNS)


def _extremes(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """The rows to draw: all of a short line, and each stretch's extremes in a long one."""
    if len(values) <= _MOST_POINTS:
        return np.arange(len(values))
    width = 1 + len(values) // _COLUMNS
    stretches = np.pad(values, (0, -len(values) % width), mode="edge").reshape(-1, width)
    lowest = np.nan_to_num(stretches, nan=np.inf).argmin(axis=1)
    highest = np.nan_to_num(stretches, nan=-np.inf).argmax(axis=1)
    return np.unique(np.arange(len(stretches)) * width + [lowest, highest])
