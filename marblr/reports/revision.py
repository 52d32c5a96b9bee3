"""The report of `marblr revise`."""

from collections.abc import Iterator
from importlib.metadata import version

import numpy as np
import pandas as pd

from marblr.plots import revision as plots
from marblr.plots.style import new_figure
from marblr.reports.page import Block, Finding, Section, Tone, render_page
from marblr.revision import summary
from marblr.revision.members import BAD_BATCH
from marblr.revision.result import RevisedRisks
from marblr.revision.shifts import LEAST_BAYES_FACTOR
from marblr.support.text import label_text
from marblr.validation.metrics import METRICS

_MOST_PLOTTED_COEFFICIENTS, _MOST_PLOTTED_LEVELS, _MOST_SUSPECT_ROWS = 6, 20, 200
_TONES: dict[summary.Advice, Tone] = {"revise": "good", "harm": "bad", "review": "unsure"}


def revision_page(revision: RevisedRisks) -> str:
    """A conclusion, then locked against revised: overall, over time and by subgroup."""
    tone = _TONES.get(summary.advise(revision), "neutral")
    findings, sections = [Finding(summary.conclude(revision), tone)], list[Section]()
    if len(revision.outcomes):
        drift = summary.describe_drift(revision)
        findings.append(Finding(drift, "unsure" if revision.alarm_is_ringing else "neutral"))
        findings += [Finding(text, "unsure") for text in summary.describe_suspects(revision)]
        sections += _sections(revision)
    title, subtitle = f"Revised risks for {revision.extract.name}", summary.describe_rows(revision)
    return render_page(title, subtitle, findings, [*sections, _record(revision)])


def _sections(revision: RevisedRisks) -> Iterator[Section]:
    yield _overall(revision)
    yield _decisions(revision)
    yield _drift(revision)
    if len(revision.suspect_batches) or len(revision.suspect_rows):
        yield _suspects(revision)
    yield _formula(revision)
    yield _over_time(revision)
    for column in revision.records.design.groups:
        yield _by_level(revision, column)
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
        "95% intervals, which allow for what the rows of a batch share. O/E is observed over "
        "expected events; intercept and slope are those of logistic calibration; ECI is 100 times "
        "the mean squared gap between the risks and a smooth calibration curve."
    )
    blocks: list[Block] = [summary.describe_loss(revision), text, table.reset_index(), figure]
    return Section("Locked against revised", blocks)


def _decisions(revision: RevisedRisks) -> Section:
    figure, (ax,) = new_figure(height=3.2)
    plots.plot_net_benefit(revision, ax)
    text = (
        "Suppose that a row is acted on when its risk reaches a threshold. The net benefit is the "
        "events caught, less the false alarms at the price that the threshold implies, for each "
        "row. At the threshold that you use, the higher curve gives the better decisions."
    )
    return Section("Decision curves", [text, figure])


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


def _drift(revision: RevisedRisks) -> Section:
    figure, (ax,) = new_figure(height=2.6)
    plots.plot_drift_evidence(revision, ax)
    alarm = (
        "The alarm rings when the evidence that the locked model is lastingly off reaches the "
        "dashed line. For a model that is right, that happens in at most one run in twenty, "
        "however long the run and however often it is looked at."
    )
    text = (
        "Likely shifts are found with hindsight: they are the batches from which the locked "
        f"model's calibration changed, with a Bayes factor of at least {LEAST_BAYES_FACTOR}. A "
        "gradual drift shows as several shifts. A model that was wrong from the start, and stayed "
        "so, shows none."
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
    return Section("Drift", [alarm, figure, text, table if len(table) else "None was found."])


def _suspects(revision: RevisedRisks) -> Section:
    batches, rows, blocks = revision.suspect_batches, revision.suspect_rows, list[Block]()
    if len(batches):
        counts = batches[["rows", "events", "expected"]].map("{:,.0f}".format)
        counts.insert(0, "batch", batches["time"].map(label_text))
        text = (
            "These batches are far from those before and after them, as when outcomes are coded "
            "the wrong way round. The last batch of all may instead be the start of a real change."
        )
        blocks += [text, counts]
    if len(rows):
        names = [name for name in revision.records.design.numbers if revision.extract.has(name)]
        values = rows.iloc[:_MOST_SUSPECT_ROWS, [revision.extract.position(x) for x in names]]
        text = (
            "Scores of 0 or 1 were kept from moving other rows' risks, and a covariate far from "
            "the others was taken as unknown. The rows are numbered as in the input"
            + f", and these are the first {_MOST_SUSPECT_ROWS}"
            * (len(rows) > _MOST_SUSPECT_ROWS)
        )
        blocks += [f"{text}.", values.astype("str").reset_index(names="row", allow_duplicates=True)]
    return Section("Suspect data", blocks)


def _by_level(revision: RevisedRisks, column: str) -> Section:
    metrics = revision.metrics(column)
    sizes = metrics.groupby("group")["rows"].first()
    largest = metrics[metrics["group"].isin(sizes.nlargest(_MOST_PLOTTED_LEVELS).index)]
    figure, axes = new_figure(1, 2, height=1.3 + 0.28 * min(len(sizes), _MOST_PLOTTED_LEVELS))
    for metric, ax in zip(("O/E", "log loss"), axes, strict=True):
        plots.plot_metric_by_group(largest, metric, ax)
    blocks: list[Block] = [figure, _wide(metrics, "level")]
    if len(sizes) > _MOST_PLOTTED_LEVELS:
        blocks.insert(0, f"The plot shows the {_MOST_PLOTTED_LEVELS} largest levels.")
    return Section(f"By {column}", blocks)


def _formula(revision: RevisedRisks) -> Section:
    names = revision.reviser.coef_names[:_MOST_PLOTTED_COEFFICIENTS]
    figure, axes = new_figure((len(names) + 1) // 2, 2, height=2.3)
    for name, ax in zip(names, axes, strict=False):
        plots.plot_coefficient(revision, name, ax)
    if len(names) % 2:
        axes[-1].remove()
    formula = revision.formula
    table = pd.DataFrame({"value": formula.coefficients, "sd": np.sqrt(np.diag(formula.cov))})
    covariance = formula.cov.rename_axis("covariance").reset_index(allow_duplicates=True)
    text = (
        "It is for the next batch, with each term in its column's own units. A level's terms are "
        "differences from the level that has none. The plots show each coefficient's posterior "
        "mean ± 2 SD as the outcomes came in, and the dotted lines are the locked model. The "
        "formula is a little flatter than those means, because the risks allow for what is not "
        "known."
    )
    blocks: list[Block] = [summary.describe_formula(revision), text, table.reset_index(), figure]
    return Section("The formula", [*blocks, covariance])


def _priors(revision: RevisedRisks, bank: pd.DataFrame) -> Section:
    figure, (ax,) = new_figure(height=2.3)
    plots.plot_locked_weight(revision, ax)
    table = bank.sort_values("weight", ascending=False).query("weight > 0.001")
    table[["prior", "weight"]] = table[["prior", "weight"]].map("{:.1%}".format)
    table["log Bayes factor"] = table.pop("log_bayes_factor").map("{:,.1f}".format)
    text = (
        f"The revised risk comes from an average of {len(bank)} models, of which these still have "
        "weight. Scale is the variance of the logit's error at the start. At each step a lasting "
        "shift, of that variance, has chance alpha. Noise is the variance of each batch's own "
        f"accidents, and bad the chance of a batch with {BAD_BATCH:g} more."
    )
    return Section("Which models the data favour", [text, table, figure])


def _record(revision: RevisedRisks) -> Section:
    given = {"marblr version": version("marblr"), "input": revision.extract.name}
    for name, value in revision.options.items():
        if value is not None and value is not False and value != []:
            given[name] = ", ".join(value) if isinstance(value, list) else str(value)
    return Section("How this was run", [pd.DataFrame(given.items(), columns=["option", "value"])])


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
