"""The report of `marblr revise`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from marblr.plots import revision as plots
from marblr.plots.style import new_figure
from marblr.reports.page import Finding, Section, Tone, render_page
from marblr.revision.result import RevisedRisks
from marblr.revision.shifts import LEAST_BAYES_FACTOR, MOST_SHIFTS
from marblr.support.text import label_text
from marblr.validation.metrics import METRICS

_MOST_PLOTTED_COEFFICIENTS, _MOST_PLOTTED_LEVELS = 6, 20


def revision_page(revision: RevisedRisks) -> str:
    """Locked against revised: overall, over time and by subgroup."""
    title, subtitle = f"Revised risks for {revision.records.table.name}", revision.describe_rows()
    first, *others = revision.describe_results()
    _, low, high = revision.saving
    tone: Tone = "good" if low > 0 else "bad" if high < 0 else "neutral"
    findings = [Finding(first, tone), *map(Finding, others)]
    sections = list(_sections(revision)) if len(revision.outcomes) else []
    return render_page(title, subtitle, findings, sections)


def _sections(revision: RevisedRisks) -> Iterator[Section]:
    yield _overall(revision)
    yield _over_time(revision)
    yield _shifts(revision)
    for column in revision.records.design.groups:
        yield _by_level(revision, column)
    yield _coefficients(revision)
    if (bank := revision.bank) is not None:
        yield _priors(revision, bank)


def _overall(revision: RevisedRisks) -> Section:
    figure, (left, right) = new_figure(1, 2, height=3.6)
    plots.plot_calibration(revision, left)
    plots.plot_savings(revision, right)
    metrics = revision.metrics()
    cells = metrics.assign(cell=_cells(metrics, 4))
    table = cells.pivot(index="metric", columns="model", values="cell").loc[list(METRICS)]
    table["ideal"] = ["lower", "lower", "higher", "1", "0", "1", "0"]
    text = (
        "Each revised risk was given before the outcomes of its batch were known. Brackets hold "
        "95% intervals, which take the rows as independent. O/E is observed over expected events; "
        "intercept and slope are those of logistic calibration; ECI is 100 times the mean squared "
        "gap between the risks and a smooth calibration curve."
    )
    return Section("Locked against revised", [text, table.reset_index(), figure])


def _over_time(revision: RevisedRisks) -> Section:
    few = len(np.unique(revision.times)) <= 40
    metrics = revision.metrics("batch" if few else "window")
    figure, axes = new_figure(4, 2, height=2.3)
    for metric, ax in zip(METRICS, axes, strict=False):
        plots.plot_metric_over_time(metrics, metric, ax)
    axes[-1].remove()
    unit = "a batch" if few else "a run of batches that starts at that time"
    text = (
        f"Each point is {unit}. A metric that does not exist, such as the AUC of rows that all "
        "have one outcome, is a gap in the plot and undefined in the table."
    )
    return Section("Over time", [text, figure, _wide(metrics, "time")])


def _shifts(revision: RevisedRisks) -> Section:
    text = (
        "With hindsight, the batches from which the locked model's calibration intercept or slope "
        f"changed, with a Bayes factor of at least {LEAST_BAYES_FACTOR} (the clearest "
        f"{MOST_SHIFTS} at most). A gradual drift shows as several shifts. A model that was wrong "
        "from the start, and stayed so, shows none."
    )
    shifts = revision.shifts
    table = pd.DataFrame(
        {
            "from": shifts["time"].map(label_text),
            "95% range: earliest": shifts["earliest"].map(label_text),
            "latest": shifts["latest"].map(label_text),
            "log10 Bayes factor": shifts["log10_bayes_factor"].map("{:.1f}".format),
            "locked O/E before": shifts["before"].map("{:.2f}".format),
            "after": shifts["after"].map("{:.2f}".format),
        }
    )
    return Section("Likely shifts", [text, table if len(table) else "None was found."])


def _by_level(revision: RevisedRisks, column: str) -> Section:
    metrics = revision.metrics(column)
    sizes = metrics.groupby("group")["rows"].first()
    largest = metrics[metrics["group"].isin(sizes.nlargest(_MOST_PLOTTED_LEVELS).index)]
    figure, axes = new_figure(1, 2, height=1.3 + 0.28 * min(len(sizes), _MOST_PLOTTED_LEVELS))
    for metric, ax in zip(("O/E", "log loss"), axes, strict=True):
        plots.plot_metric_by_group(largest, metric, ax)
    blocks: list[str | Figure | pd.DataFrame] = [figure, _wide(metrics, "level")]
    if len(sizes) > _MOST_PLOTTED_LEVELS:
        blocks.insert(0, f"The plot shows the {_MOST_PLOTTED_LEVELS} largest levels.")
    return Section(f"By {column}", blocks)


def _coefficients(revision: RevisedRisks) -> Section:
    names = revision.reviser.coef_names[:_MOST_PLOTTED_COEFFICIENTS]
    figure, axes = new_figure((len(names) + 1) // 2, 2, height=2.3)
    for name, ax in zip(names, axes, strict=False):
        plots.plot_coefficient(revision, name, ax)
    if len(names) % 2:
        axes[-1].remove()
    text = (
        "The revised logit is the sum of these terms, each in its column's own units. A level's "
        "terms are differences from the level that has none. The bands are ± 2 SD, the dotted "
        "lines are the locked model, and the table is the state after the last outcome."
    )
    return Section("Coefficients", [text, figure, revision.reviser.coefficients.reset_index()])


def _priors(revision: RevisedRisks, bank: pd.DataFrame) -> Section:
    figure, (ax,) = new_figure(height=2.3)
    plots.plot_locked_weight(revision, ax)
    names = np.select([bank["scale"] == 0, bank["alpha"] == 0], ["locked", "BLR"], "MarBLR")
    table = bank.assign(weight=bank["weight"].map("{:.1%}".format), gain=bank["gain"].round(1))
    table["log Bayes factor"] = table.pop("log_bayes_factor").round(1)
    table.insert(0, "model", names)
    text = (
        "The revised risk is a weighted average over these priors. Scale is the prior variance of "
        "the revised logit at a typical score; a shift comes with chance alpha at each step, with "
        "delta2 times the prior's variance. Gain is the total log loss saved against the locked "
        "model. The data favour the prior with the largest Bayes factor over it. Run marblr "
        "compare on the same file and columns to check the filters against the exact posterior."
    )
    return Section("Which prior the data favour", [text, table, figure])


def _cells(metrics: pd.DataFrame, loss_digits: int) -> pd.Series:
    def cell(metric: str, value: float, low: float, high: float) -> str | None:
        if np.isnan(value):
            return None
        digits = {"log loss": loss_digits, "Brier score": loss_digits, "AUC": 3}.get(metric, 2)
        interval = "" if np.isnan(low) else f" ({low:z.{digits}f},\xa0{high:z.{digits}f})"
        return f"{value:z.{digits}f}{interval}"

    return pd.Series([cell(*row) for row in metrics[["metric", "value", "low", "high"]].to_numpy()])


def _wide(metrics: pd.DataFrame, heading: str) -> pd.DataFrame:
    cells = metrics.assign(cell=_cells(metrics, 3))
    table = cells.pivot(index=["group", "rows", "model"], columns="metric", values="cell")
    table = table[list(METRICS)].reset_index()
    return table.assign(group=table["group"].map(label_text)).rename(columns={"group": heading})
