"""The look that all plots share."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, VERMILION, GREEN, PURPLE = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
ORANGE, SKY, BLACK, GREY = "#E69F00", "#56B4E9", "#222222", "#999999"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, BLACK, GREY)
HEAT, BAND = "cividis_r", "#E6E6E6"
# A method has one colour in every plot.
METHOD_COLOURS = {
    **dict.fromkeys(("exact", "grid", "smc", "mcmc", "oracle"), GREY),
    **dict.fromkeys(("mixture", "revised"), BLUE),
    **dict.fromkeys(("paper", "Printed"), VERMILION),
    "smoother": SKY,
    "locked": BLACK,
    "truth": GREEN,
    "BLR": "#332288",
    "MarBLR": PURPLE,
    "ADF": GREEN,
    "EKF": ORANGE,
    "RVGA": PURPLE,
    "JaakkolaJordan": SKY,
    "MeanField": "#332288",
    "AdaptiveForgetting": "#882255",
    "WeightedLikelihood": "#999933",
    "ParticleFilter": "#8C510A",
}
_SPARE_COLOURS = ("#B8860B", "#A50F15", "#7B3FE4", "#117733", "#008B9E")


def method_colours(names: Iterable[str]) -> dict[str, str]:
    """A name that is not one of marblr's gets a colour that none of marblr's has."""
    spare = cycle(_SPARE_COLOURS)
    return {name: METHOD_COLOURS.get(name) or next(spare) for name in names}


def blank_figure(height: float) -> Figure:
    """A page-wide figure, outside pyplot."""
    return Figure(figsize=(9, height), layout="constrained")


def new_figure(
    rows: int = 1, columns: int = 1, *, height: float = 2.8, **options: Any
) -> tuple[Figure, list[Axes]]:
    """A `blank_figure` with its axes in reading order."""
    figure = blank_figure(height * rows)
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def axes_or_new(ax: Axes | None) -> Axes:
    """`ax`, or the axes of a new pyplot figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(8, 3), layout="constrained")[1]


def plain(text: object) -> str:
    """Users' text, escaped so that Matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")


def time_axis(ax: Axes, labels: ArrayLike) -> NDArray[Any]:
    """Set the x axis up for these time labels, and return where each label lies on it."""
    values = np.asarray(labels)
    if values.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        return values
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=values.dtype.kind != "f"))
    if values.dtype.kind in "iuf":
        return values
    ax.xaxis.set_major_formatter(lambda x, _: plain(values[int(x)]) if 0 <= x < len(values) else "")
    return np.arange(len(values))


def one_legend(figure: Figure, title: str | None = None) -> Figure:
    """Replace the legends of a figure's axes by one above them all."""
    entries = figure.axes[0].get_legend_handles_labels()
    for ax in figure.axes:
        if legend := ax.get_legend():
            legend.remove()
    figure.legend(*entries, loc="outside upper right", ncols=6, frameon=False, title=title)
    return figure


def finish(ax: Axes, xlabel: str, ylabel: str, *, legend: bool = True) -> Axes:
    """Label the axes, quieten the frame, and add a legend if anything drawn has a label."""
    ax.set_xlabel(plain(xlabel))
    ax.set_ylabel(plain(ylabel))
    ax.spines[["top", "right"]].set_visible(False)
    if legend and (count := len(ax.get_legend_handles_labels()[0])):
        # Above the axes, where it can hide no data.
        ax.legend(
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=count if count <= 5 else 4,
            frameon=False,
            fontsize="small",
            borderaxespad=0,
        )
    return ax
