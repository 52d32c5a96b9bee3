"""Plots of an `Assessment`."""

from matplotlib.axes import Axes

from marblr.plots.style import BAND, BLUE, GREY, VERMILION, axes_or_new, finish, time_axis
from marblr.validation.assessment import Assessment


def plot_event_counts(assessment: Assessment, ax: Axes | None = None) -> Axes:
    """Each batch's events less the number that was predicted, with the forecast's 95% interval."""
    counts = assessment.counts
    if counts.empty:
        raise ValueError("the counts of events were not checked, as the stream has weights")
    ax = axes_or_new(ax)
    time = time_axis(ax, counts.index.to_numpy())
    low, high, events = (
        counts[name].to_numpy() - counts["expected"].to_numpy()
        for name in ("low", "high", "events")
    )
    ax.fill_between(time, low, high, color=BAND, linewidth=0, step="mid", label="95% of forecast")
    outside = (events < low) | (events > high)
    ax.plot(time[~outside], events[~outside], ".", color=BLUE, ms=3, label="inside")
    ax.plot(time[outside], events[outside], ".", color=VERMILION, ms=4, label="outside")
    ax.axhline(0, color=GREY, linestyle=":")
    return finish(ax, "batch", "events less expected")


def plot_setting(assessment: Assessment, name: str = "alpha", ax: Axes | None = None) -> Axes:
    """The posterior of one setting, over the values that were tried."""
    if name not in assessment.posterior:
        raise ValueError(f"name must be one of {', '.join(assessment.posterior)}, but is {name!r}")
    ax, chances = axes_or_new(ax), assessment.posterior[name]
    ax.vlines(chances.index, 0, chances.to_numpy(), color=BLUE, linewidth=6)
    ax.set(xscale="log", ylim=(0, 1.02))
    return finish(ax, name, "posterior probability")
