"""The report of `compare` for the logistic models."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from marblr.plots.comparison import (
    plot_attribution,
    plot_errors,
    plot_passing_probabilities,
    plot_paths,
    plot_posterior,
    plot_shift_probabilities,
    worst_batch,
)
from marblr.plots.regret import plot_regret
from marblr.plots.style import new_figure, one_legend
from marblr.reports.assessment import assessment_section
from marblr.reports.page import Finding, Section, render_page, verdict_finding
from marblr.support.text import label_text, with_error
from marblr.validation.comparison.logistic import LogisticFindings

_MOST_COEFFICIENTS = 6
_TITLES = {"mixture": "The default filter (mixture)", "paper": "The printed filter (paper)"}


def comparison_page(comparison: LogisticFindings) -> str:
    stream = comparison.stream
    subtitle = (
        f"{stream.source or 'A stream'}: {stream.n_rows:,} rows in {stream.n_batches:,} batches, "
        f"{stream.event_rate:.1%} events."
    )
    title = "How far are the fast filters from the exact posterior?"
    return render_page(title, subtitle, list(_findings(comparison)), list(_sections(comparison)))


def _findings(comparison: LogisticFindings) -> Iterator[Finding]:
    for name, verdict in comparison.verdicts.items():
        yield verdict_finding(_TITLES.get(name, f"The filter {name}"), verdict)
    for name, regret in comparison.regrets.items():
        if regret.breaches.size:
            title = _TITLES.get(name, name)
            yield Finding(f"{title} gives an evidence that cannot be right. {regret}", "bad")
    if assessment := comparison.assessment:
        yield Finding(assessment.conclusion, "neutral" if assessment.fits else "unsure")


def _sections(comparison: LogisticFindings) -> Iterator[Section]:
    yield _figures(comparison)
    shown, which = _shown_coefficients(comparison)
    figure, axes = new_figure(len(shown), height=2.4)
    for coef, ax in zip(shown, axes, strict=True):
        plot_paths(comparison, coef, ax)
    about = f"Each point uses the batches up to that one, and no later ones.{which}"
    yield Section("Coefficients over time", [about, one_legend(figure)])

    exact = comparison.reference.result
    if "shift_prob" in exact and not getattr(comparison.model, "is_static", False):
        figure, (ax,) = new_figure()
        plot_shift_probabilities(comparison, ax)
        about = "The probability that the coefficients shifted just before each batch."
        yield Section("Shifts", [about, figure])
    if "passing_prob" in exact:
        figure, (ax,) = new_figure()
        plot_passing_probabilities(comparison, ax)
        about = "The probability that each batch had an effect of its own, which does not last."
        yield Section("Passing effects", [about, figure])
    if comparison.assessment:
        yield assessment_section(comparison.assessment)
    if not comparison.errors:
        return

    measures = ["joint_mean_error", "joint_sd_ratio", "risk_error"]
    measures = [m for m in measures if any(m in errors for errors in comparison.errors.values())]
    figure, axes = new_figure(len(measures), height=2.1)
    for measure, ax in zip(measures, axes, strict=True):
        plot_errors(comparison, measure, ax)
    about = (
        "The first two are in the direction where they are worst. The scales are logarithmic. "
        "Any shading is ± 2 Monte Carlo errors."
    )
    yield Section("Error over time", [about, one_legend(figure)])

    blocks: list[str | Figure] = []
    for name in comparison.errors:
        batch = worst_batch(comparison, name)
        figure, axes = new_figure(-(-len(shown) // 2), min(len(shown), 2), height=2.4)
        for coef, ax in zip(shown, axes, strict=False):
            plot_posterior(comparison, coef, batch, ax)
        for ax in axes[len(shown) :]:
            ax.remove()
        blocks += [
            f"{name} is furthest from exact at batch {label_text(batch)}.",
            one_legend(figure),
        ]
    yield Section("Each filter's worst batch", blocks)

    if not comparison.attribution.empty:
        yield _attribution(comparison)
    if comparison.regrets:
        figure, (ax,) = new_figure()
        curves = (
            {"exact": found} if (found := comparison.exact_regret) else {}
        ) | comparison.regrets
        plot_regret(curves, ax)
        about = (
            "Regret is how much more log loss a filter has run up than the locked model. Exact "
            "inference cannot rise above the bounds. A filter's curve comes from its own estimate "
            "of the evidence, so a gap from the exact curve may be the estimate's fault alone."
        )
        notes = [f"{name}: {regret}" for name, regret in curves.items()]
        yield Section("Regret against its bound", [about, figure, *notes])


def _figures(comparison: LogisticFindings) -> Section:
    tolerance = comparison.tolerance
    return Section(
        "The figures",
        [
            comparison.table.reset_index(names=""),
            "Errors are averages over batches and coefficients. SDs are those of the exact "
            "posterior, and ± is one Monte Carlo error. A filter agrees if its means are within "
            f"{tolerance.average_mean:g} SDs on average, its risks within "
            f"{tolerance.relative_risk:.0%} and, at every batch and in every direction, its mean "
            f"is within {tolerance.mean:g} SDs, its SD within a factor of {tolerance.sd_ratio:g}, "
            f"its KL divergence within {tolerance.kl:g} a coefficient, its risks within "
            f"{tolerance.risk:g}, its shift probability within {tolerance.shift_prob:g} and its "
            f"log evidence within {tolerance.log_evidence:g}.",
            *(note for note in comparison.notes if note.startswith("*") or " left out" in note),
            f"{comparison.heading}.",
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
