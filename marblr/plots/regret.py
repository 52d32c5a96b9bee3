"""Regret against its guarantee."""

from collections.abc import Mapping

from matplotlib.axes import Axes

from marblr.plots.style import BLACK, GREY, axes_or_new, finish, method_colours, plain, time_axis
from marblr.validation.regret.regrets import TypeIRegret


def plot_regret(
    regrets: Mapping[str, TypeIRegret],
    ax: Axes | None = None,
    *,
    colours: Mapping[str, str] | None = None,
) -> Axes:
    """Each named filter's Type I regret, for one model and stream. A cross marks a first breach."""
    if not regrets:
        raise ValueError("regrets is empty, so there is nothing to plot")
    ax, colours = axes_or_new(ax), method_colours(regrets) | dict(colours or {})
    first = next(iter(regrets.values()))
    time = time_axis(ax, first.labels)
    ax.axhline(0, color=GREY, linewidth=0.6)
    for k, (name, found) in enumerate(regrets.items()):
        colour = colours[name]
        width = 1.2 + 0.7 * (len(regrets) - 1 - k)  # so that lines which coincide all show
        label = plain(name) + (" (breaks the bound)" if found.breaches.size else "")
        ax.plot(time, found.regret, color=colour, linewidth=width, label=label)
        ax.plot(time[found.breaches[:1]], found.regret[found.breaches[:1]], "X", color=colour)
    ax.plot(time, first.bound, "--", color=BLACK, linewidth=1, label="log-determinant bound")
    # Theorem 5 can be many times looser, and should not flatten the rest.
    low, high = ax.get_ylim()
    ax.plot(time, first.theorem_5, ":", color=BLACK, linewidth=1, label="Theorem 5")
    ax.set_ylim(low, min(ax.get_ylim()[1], 2 * high - low))
    return finish(ax, "time", "Type I regret (nats),\nby each one's own evidence")
