"""The results of `marblr reproduce`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from marblr.plots import style
from marblr.plots.style import BLACK, GREY, PALETTE, VERMILION, axes_or_new, finish, plain
from marblr.validation.experiments.results import COEF, METRICS, Reproduction

_COLOURS = {
    **{name.lower(): style.METHOD_COLOURS[name] for name in ("locked", "BLR", "MarBLR", "oracle")},
    "refitted": style.SKY,
    "adam": style.ORANGE,
    "cumulative": style.GREEN,
}


def plot_scores(found: Reproduction, setting: str, metric: str, ax: Axes | None = None) -> Axes:
    """Each method's mean with its 95% interval, among the methods that every replicate has."""
    ax = axes_or_new(ax)
    rows = _select(found.summary, setting=setting, metric=metric)
    rows = rows[rows["replicates"] == rows["replicates"].max()]
    places, colours = np.arange(len(rows)), [_colour(method) for method in rows["method"]]
    ax.hlines(places, rows["low"], rows["high"], colors=colours)
    ax.scatter(rows["mean"], places, c=colours, s=16)
    ax.set_yticks(places, rows["method"])
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.xaxis.set_major_locator(MaxNLocator(4))
    return finish(ax, METRICS.get(metric, metric), "method")


def plot_spread(found: Reproduction, ax: Axes | None = None) -> Axes:
    """Every replicate's value of each published figure, with the published value among them."""
    published = found.beside_published
    if published.empty:
        raise ValueError("none of these settings has a published figure")
    ax = axes_or_new(ax)
    for place, row in enumerate(published.itertuples()):
        values = _select(found.scores, setting=row.setting, method=row.method, metric=row.metric)
        offsets = np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
        label = None if place else "one replicate"
        ax.plot(values["value"], place + offsets, ".", color=GREY, label=label)
    places = np.arange(len(published))
    ax.plot(published["mean"], places, "|", color=BLACK, ms=26, mew=2, label="our mean")
    ax.plot(published["published"], places, "D", color=VERMILION, label="published")
    ax.set_yticks(places, published["method"])
    ax.set_ylim(len(places) - 0.5, -0.5)
    first = published.iloc[0]
    return finish(ax, f"{METRICS[first['metric']]}, {first['setting']}", "method")


def plot_over_time(
    found: Reproduction,
    setting: str,
    metric: str,
    methods: Sequence[str] = ("locked", "adam", "cumulative-lr", "blr", "marblr"),
    ax: Axes | None = None,
) -> Axes:
    """A scenario's test-set metric as the stream goes on, as a mean over replicates."""
    ax = axes_or_new(ax)
    for method in methods:
        rows = _select(found.paths, setting=setting, method=method)
        dashes = "--" if method.startswith("marblr") else "-"
        ax.plot(rows["time"], rows[metric], dashes, color=_colour(method), label=method)
    return finish(ax, "rows seen", metric.upper())


def plot_coefficients(
    found: Reproduction, setting: str, method: str, ax: Axes | None = None
) -> Axes:
    """A method's coefficients as the stream goes on, as in the paper's Figures A.1 and A.2."""
    ax = axes_or_new(ax)
    rows = _select(found.paths, setting=setting, method=method)
    coefficients = rows.filter(like=COEF).dropna(axis=1, how="all")
    for j, column in enumerate(coefficients):
        lap, colour = divmod(j, len(PALETTE))
        dashes, label = ("-", "--", ":")[lap % 3], plain(str(column).removeprefix(COEF))
        ax.plot(rows["time"], rows[column], dashes, color=PALETTE[colour], label=label)
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.set_title(method, loc="left", fontsize="medium")
    return finish(ax, "rows seen", "coefficient")


def _colour(method: str) -> str:
    return _COLOURS[method.partition("-")[0]]


def _select(table: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    for column, value in wanted.items():
        if not (table[column] == value).any():
            raise ValueError(f"there is no {column} {value!r}, only {list(table[column].unique())}")
        table = table[table[column] == value]
    return table
