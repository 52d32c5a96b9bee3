"""The report of `compare` for BLR and MarBLR."""

from collections.abc import Iterator

import numpy as np

from marblr.plots.comparison import (
    filter_colours,
    plot_attribution,
    plot_errors,
    plot_paths,
    plot_posterior,
    plot_shift_probabilities,
    worst_batch,
)
from marblr.plots.regret import plot_regret
from marblr.plots.style import new_figure, one_legend
from marblr.reports.page import Finding, Section, render_page, verdict_finding
from marblr.support.text import label_text, with_error
from marblr.validation.comparison.logistic import LogisticFindings

_MOST_COEFFICIENTS = 6
_TITLES = {"mixture": "The default filter (mixture)", "paper": "The printed filter (paper)"}


def comparison_page(comparison: LogisticFindings) -> str:
    stream = comparison.stream
    subtitle = (
        f"{stream.source or 'A stream'}: {stream.n_rows:,} rows in {stream.n_batches:,} batches, "
        f"{stream.outcomes.mean():.1%} events."
    )
    title = "How far are the fast filters from the exact posterior?"
    return render_page(title, subtitle, list(_findings(comparison)), list(_sections(comparison)))


def _findings(comparison: LogisticFindings) -> Iterator[Finding]:
    for name, verdict in comparison.verdicts.items():
        yield verdict_finding(_TITLES.get(name, f"The filter {name}"), verdict)
    for name, regret in comparison.regrets.items():
        if regret.breaches.size:
            yield Finding(f"{_TITLES.get(name, name)} breaks the guarantee. {regret}", "bad")


def _sections(comparison: LogisticFindings) -> Iterator[Section]:
    yield _figures(comparison)
    shown, which = _shown_coefficients(comparison)
    figure, axes = new_figure(len(shown), height=2.4)
    for coef, ax in zip(shown, axes, strict=True):
        plot_paths(comparison, coef, ax)
    about = f"Each point uses the batches up to that one, and no later ones.{which}"
    yield Section("Coefficients over time", [about, one_legend(figure)])

    if not comparison.model.is_static:
        figure, (ax,) = new_figure()
        plot_shift_probabilities(comparison, ax)
        about = "The probability that the coefficients shifted just before each batch."
        yield Section("Shifts", [about, figure])
    if not comparison.errors:
        return

    measures = ["mean_error", "sd_ratio", "risk_error"]
    measures = [m for m in measures if any(m in errors for errors in comparison.errors.values())]
    figure, axes = new_figure(len(measures), height=2.1)
    for measure, ax in zip(measures, axes, strict=True):
        plot_errors(comparison, measure, ax)
    about = "Each batch shows its worst coefficient. Any shading is ± 2 Monte Carlo errors."
    yield Section("Error over time", [about, one_legend(figure)])

    figure, axes = new_figure(-(-len(shown) // 2), min(len(shown), 2))
    for coef, ax in zip(shown, axes, strict=False):
        plot_posterior(comparison, coef, ax=ax)
    for ax in axes[len(shown) :]:
        ax.remove()
    about = f"At batch {label_text(worst_batch(comparison))} a filter is furthest from exact."
    yield Section("The worst batch", [about, one_legend(figure)])

    if not comparison.attribution.empty:
        yield _attribution(comparison)
    if comparison.regrets:
        figure, (ax,) = new_figure()
        plot_regret(comparison.regrets, ax, colours=filter_colours(comparison))
        about = (
            "Regret is how much more log loss a filter has run up than the locked model. Exact "
            "inference cannot rise above the bounds; an approximation has no such guarantee."
        )
        notes = [f"{name}: {regret}" for name, regret in comparison.regrets.items()]
        yield Section("Regret against its bound", [about, figure, *notes])


def _figures(comparison: LogisticFindings) -> Section:
    tolerance, reference = comparison.tolerance, comparison.reference
    return Section(
        "The figures",
        [
            comparison.table.reset_index(names=""),
            "Errors are averages over batches and coefficients. SDs are those of the exact "
            "posterior, and ± is one Monte Carlo error. A filter agrees if its means are within "
            f"{tolerance.average_mean:g} SDs on average and, at every batch, its means are within "
            f"{tolerance.mean:g} SDs, its SDs within a factor of {tolerance.sd_ratio:g}, its risks "
            f"within {tolerance.risk:g} and its shift probability within {tolerance.shift_prob:g}.",
            f"Reference: {reference.description}. It took {reference.seconds:.1f} seconds.",
            f"Prior: {comparison.model}",
        ],
    )


def _attribution(comparison: LogisticFindings) -> Section:
    figure, (ax,) = new_figure(height=3.2)
    plot_attribution(comparison, ax)
    table = comparison.attribution
    printed, same_model, remains = (
        with_error(table["error_left"].iloc[k], table["error_left_se"].iloc[k]) for k in (0, 1, -1)
    )
    return Section(
        "Where the printed filter's error comes from",
        [
            f"As printed, its means are {printed} SDs off. Its first departure makes it a filter "
            "for a different model, in which a shift scales the present covariance and not the "
            f"prior's. Given the right model it is {same_model} SDs off, and that much is poor "
            f"approximation. With the other four departures removed too, {remains} remains, "
            "which is the default filter's error.",
            figure,
            "The departures are removed from top to bottom. Their shares depend on that order, "
            "and the error rises where a departure had been cancelling another.",
        ],
    )


def _shown_coefficients(comparison: LogisticFindings) -> tuple[list[int], str]:
    d = comparison.stream.d
    if d <= _MOST_COEFFICIENTS:
        return list(range(d)), ""
    worst = [errors["wasserstein"].max("batch").values for errors in comparison.errors.values()]
    order = np.argsort(-np.max([np.zeros(d), *worst], axis=0), kind="stable")
    note = f" Shown are the {_MOST_COEFFICIENTS} of {d} coefficients with the largest errors."
    return sorted(order[:_MOST_COEFFICIENTS].tolist()), note
