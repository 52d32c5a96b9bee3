"""Fast filters drawn over the exact posterior."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from marblr.inference.logistic.results import LEVELS, NORMAL_SCORES
from marblr.plots.style import (
    BAND,
    GREY,
    PALETTE,
    axes_or_new,
    finish,
    method_colours,
    plain,
    time_axis,
)
from marblr.support.arrays import Floats
from marblr.support.text import label_text
from marblr.validation.comparison.logistic import MEASURES, LogisticFindings


def plot_paths(comparison: LogisticFindings, coef: int | str = 0, ax: Axes | None = None) -> Axes:
    """Each filter's mean of one coefficient, over the exact mean and 95% band."""
    ax, name = axes_or_new(ax), _coef_name(comparison, coef)
    time, at = _times(comparison, ax)
    exact = comparison.reference.result.sel(coef=name)
    low, high = exact["theta_quantile"].interp(level=[0.025, 0.975]).values.T
    if _is_continuous(comparison):
        ax.fill_between(at, low, high, color=BAND, linewidth=0, label="exact 95% interval")
    else:
        ax.vlines(at, low, high, color=BAND, linewidth=8, label="exact 95% interval")
    _draw_answers(comparison, ax, exact["theta_mean"], "theta_mean", time, at, coef=name)
    return finish(ax, "batch", name)


def plot_shift_probabilities(comparison: LogisticFindings, ax: Axes | None = None) -> Axes:
    """The probability of a shift just before each batch, given the batches up to it."""
    return _plot_probabilities(comparison, "shift_prob", "a shift", axes_or_new(ax))


def plot_passing_probabilities(comparison: LogisticFindings, ax: Axes | None = None) -> Axes:
    """The probability that each batch had a passing effect, given the batches up to it."""
    return _plot_probabilities(comparison, "passing_prob", "a passing effect", axes_or_new(ax))


def plot_errors(
    comparison: LogisticFindings, measure: str = "mean_error", ax: Axes | None = None
) -> Axes:
    """One measure over time, for the coefficient where it is worst, ± 2 Monte Carlo errors."""
    if measure not in MEASURES:
        raise ValueError(f"measure must be one of {', '.join(MEASURES)}, but is {measure!r}")
    ax, colours = axes_or_new(ax), method_colours(comparison.runs)
    time, _ = _times(comparison, ax)
    ideal = {"sd_ratio": 1.0, "coverage": 0.95}.get(measure, 0.0)
    marker = "" if _is_continuous(comparison) else "o"
    for name, errors in comparison.errors.items():
        if measure in errors:
            pair = errors[[measure, f"{measure}_se"]]
            if "coef" in pair.dims:
                pair = pair.isel(abs(pair[measure] - ideal).argmax(["coef"]))
            value, se = pair[measure].values, pair[f"{measure}_se"].values
            value, labels = value if ideal else abs(value), pair[pair[measure].dims[0]].values
            at = time[np.searchsorted(comparison.stream.labels, labels)]
            ax.plot(at, value, color=colours[name], marker=marker, linewidth=1.2, label=plain(name))
            ax.fill_between(
                at, value - 2 * se, value + 2 * se, color=colours[name], alpha=0.2, lw=0
            )
    tolerance = comparison.tolerance
    limits = {
        "mean_error": [tolerance.mean],
        "joint_mean_error": [tolerance.mean],
        "joint_sd_ratio": [tolerance.sd_ratio],
        "sd_ratio": [tolerance.sd_ratio, 1 / tolerance.sd_ratio],
        "risk_error": [tolerance.risk],
        "shift_prob_error": [tolerance.shift_prob],
        "passing_prob_error": [tolerance.shift_prob],
    }
    for k, limit in enumerate(limits.get(measure, [])):
        ax.axhline(limit, color=GREY, linestyle="--", linewidth=1, label=None if k else "tolerance")
    if measure != "coverage":
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
        if ideal or measure == "joint_sd_ratio":
            ax.yaxis.set_minor_formatter("{x:g}" if np.ptp(np.log10(ax.get_ylim())) < 1 else "")
        else:
            ax.set_ylim(bottom=max(ax.get_ylim()[0], ax.get_ylim()[1] / 1e4))
    return finish(ax, "batch", MEASURES[measure][0].removesuffix(" (total)"))


def plot_posterior(
    comparison: LogisticFindings,
    coef: int | str = 0,
    batch: object = None,
    ax: Axes | None = None,
) -> Axes:
    """One coefficient's exact and filtered densities at a batch, by default the worst."""
    ax, name, colours = (
        axes_or_new(ax),
        _coef_name(comparison, coef),
        method_colours(comparison.runs),
    )
    place = {"coef": name, "batch": worst_batch(comparison) if batch is None else batch}
    exact = comparison.reference.result["theta_quantile"].sel(place).values
    ax.fill_between(*_density(exact), color=BAND, linewidth=0, label="exact")
    for label, result in comparison.results.items():
        density = _density(result["theta_quantile"].sel(place).values)
        ax.plot(*density, color=colours[label], label=plain(label))
    ax.set_ylim(bottom=0)
    return finish(ax, f"{name} at batch {label_text(place['batch'])}", "density")


def plot_attribution(comparison: LogisticFindings, ax: Axes | None = None) -> Axes:
    """The printed filter's mean error, as each departure is removed in turn."""
    table = comparison.attribution
    if table.empty:
        raise ValueError("the error is attributed only when 'paper' is among the filters")
    ax = axes_or_new(ax)
    left, steps = table["error_left"].to_numpy(), table.iloc[1:]
    ax.barh(0, left[0], color=GREY)
    for kind, colour in zip(steps["kind"].unique(), (PALETTE[3], PALETTE[2]), strict=True):
        part = steps[steps["kind"] == kind]
        ax.barh(part.index, part["share"], left=part["error_left"], color=colour, label=kind)
    ax.barh(len(table), left[-1], color=GREY)
    shares = [f"{left[0]:.3f}", *(f"{-share:+.3f}" for share in steps["share"]), f"{left[-1]:.3f}"]
    ends = np.maximum([0, *left], [*left, 0])
    for row, (end, text) in enumerate(zip(ends, shares, strict=True)):
        ax.annotate(text, (end, row), (4, 0), textcoords="offset points", va="center")
    names = ["as printed", *(f"{k}. {name}" for k, name in enumerate(steps["removed"], 1))]
    ax.set_yticks(range(len(table) + 1), [*names, "what remains"])
    ax.set_xlim(0, 1.12 * ends.max())
    ax.invert_yaxis()
    return finish(ax, "mean error (exact posterior SDs)", "departure removed")


def worst_batch(comparison: LogisticFindings, name: str | None = None) -> object:
    """The label of the batch where this filter, or any, is furthest from the exact posterior."""
    chosen = [errors for each, errors in comparison.errors.items() if name in (each, None)]
    distances = [errors["wasserstein"].values for errors in chosen]
    position = np.max(distances, axis=(0, 2)).argmax() if distances else -1
    return comparison.reference.result["batch"].values[position]


def _plot_probabilities(comparison: LogisticFindings, variable: str, event: str, ax: Axes) -> Axes:
    if (exact := comparison.reference.result.get(variable)) is None:
        raise ValueError(f"the reference gives no probabilities of {event}")
    _draw_answers(comparison, ax, exact, variable, *_times(comparison, ax))
    ax.set_ylim(-0.02, 1.02)
    return finish(ax, "batch", f"probability of {event}")


def _draw_answers(
    comparison: LogisticFindings,
    ax: Axes,
    exact: xr.DataArray,
    variable: str,
    time: np.ndarray,
    at: np.ndarray,
    **place: str,
) -> None:
    style = "-" if _is_continuous(comparison) else "o"
    ax.plot(at, exact, style, color=GREY, linewidth=4, label="exact")
    colours, marker = method_colours(comparison.runs), "." if len(time) == 1 else ""
    for name, result in comparison.results.items():
        if variable in result:
            values = result[variable].sel(place)
            ax.plot(time, values, color=colours[name], lw=1.2, marker=marker, label=plain(name))


def _times(comparison: LogisticFindings, ax: Axes) -> tuple[np.ndarray, np.ndarray]:
    """Where all batches lie on the axis, and where the reference's do."""
    labels = comparison.stream.labels
    time = time_axis(ax, labels)
    return time, time[np.searchsorted(labels, comparison.reference.result["batch"].values)]


def _is_continuous(comparison: LogisticFindings) -> bool:
    return comparison.reference.result.sizes["batch"] == comparison.stream.n_batches > 1


def _coef_name(comparison: LogisticFindings, coef: int | str) -> str:
    return coef if isinstance(coef, str) else comparison.stream.coef_names[coef]


def _density(quantiles: Floats) -> tuple[Floats, Floats]:
    """A density from quantiles, with differences wide enough to calm a sampler's noise."""
    slope = (quantiles[4:] - quantiles[:-4]) / (NORMAL_SCORES[4:] - NORMAL_SCORES[:-4])
    return quantiles[2:-2], np.gradient(LEVELS, NORMAL_SCORES)[2:-2] / slope
