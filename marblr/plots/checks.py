"""Plots of calibration checks and of sweeps."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from scipy import stats

from marblr.plots.style import BAND, HEAT, PALETTE, axes_or_new, finish, plain
from marblr.validation.checks.calibration import Calibration

_ROWS, _COLUMNS = ("d", "event_rate", "batch_size"), ("shift_size", "prior_sd")
_ERROR_RANGE = (0.005, 2.0)


def plot_ranks(calibration: Calibration, ax: Axes | None = None) -> Axes:
    """How far each quantity's ranks are from uniform. A hump is a bias; a wave, a wrong width."""
    ax, n, places = axes_or_new(ax), max(len(calibration.ranks), 1), np.linspace(0, 1, 201)
    low, high = np.array(stats.binom.interval(0.999, n, places)) / n - places
    ax.fill_between(places, low, high, color=BAND, linewidth=0, label="99.9% at each rank")
    for k, (name, ranks) in enumerate(calibration.ranks.items()):
        share = np.searchsorted(np.sort(ranks), places) / n
        ax.plot(places, share - places, color=PALETTE[k % len(PALETTE)], lw=1.2, label=plain(name))
    return finish(ax, f"rank of the truth ({calibration.name})", "ECDF − uniform")


def plot_sweep(result: xr.Dataset, name: str = "mixture", ax: Axes | None = None) -> Axes:
    """A heat map of one filter's mean error in each regime. A cross marks any failure."""
    ax = axes_or_new(ax)
    errors = result["mean_error"].sel(filter=name).mean("replicate", skipna=False)
    cells = errors.stack(row=_ROWS, column=_COLUMNS)
    norm = LogNorm(*_ERROR_RANGE, clip=True)
    image = ax.imshow(cells.clip(*_ERROR_RANGE), cmap=HEAT, norm=norm, aspect="auto")
    for (row, column), value in np.ndenumerate(cells.values):
        text = "×" if np.isnan(value) else f"{value:.2f}" if value < 10 else f"{value:.0f}"
        colour = "white" if value > 0.08 else "black"
        ax.text(column, row, text, ha="center", va="center", color=colour, fontsize="small")
    rows = [f"d = {d}, {rate:.0%}, n = {n}" for d, rate, n in cells["row"].values]
    ax.set_yticks(range(len(rows)), rows)
    columns = [f"{sd:g}\n{size:g}" for size, sd in cells["column"].values]
    ax.set_xticks(range(len(columns)), columns)
    ax.set_title(plain(name))
    ax.figure.colorbar(image, ax=ax, label="mean error (exact SDs)", format="%g")
    return finish(ax, "prior SD (above) and shift size (below)", "dimension, events, batch size")
