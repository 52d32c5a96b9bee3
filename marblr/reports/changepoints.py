"""The pages for a detection and for a changepoint comparison."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from marblr.models.changepoint import ChangepointModel
from marblr.plots import changepoints as plots
from marblr.plots.style import new_figure
from marblr.reports.page import Finding, Section, render_page, verdict_finding
from marblr.validation.comparison.changepoint import ChangepointFindings

_SUBJECTS = {"pruning": "The pruned filter", "variational": "The variational fit"}


def detection_page(
    name: str,
    model: ChangepointModel,
    lead: str,
    figure: Figure,
    segments: pd.DataFrame,
    comparison: ChangepointFindings | None,
    times: NDArray[Any],
) -> str:
    """The changepoints of the series called `name`, and their comparison if there is one."""
    findings = [Finding(lead)]
    sections = [
        Section(
            "The series and the posteriors",
            [
                figure,
                "The changepoints are those of the likeliest segmentation, given the whole series. "
                "The two lower panels are filtered: each time knows only the values up to it.",
            ],
        ),
        _segments(segments),
    ]
    if comparison is not None:
        findings += _findings(comparison)
        sections += _sections(comparison, times)
    return render_page(f"Changepoints of {name}", repr(model), findings, sections)


def groups_page(name: str, lead: str, figure: Figure, segments: pd.DataFrame) -> str:
    """The same for the groups of a table."""
    sections = [Section("The groups with the most changes", [figure]), _segments(segments)]
    return render_page(f"Changepoints of {name}", "", [Finding(lead)], sections)


def _segments(segments: pd.DataFrame) -> Section:
    table = segments.astype({"from": "str", "to": "str"})
    table["confidence"] = table["confidence"].map("{:.2f}".format, na_action="ignore").fillna("")
    about = "Confidence is the probability of a change within five rows, allowing for misfit."
    return Section("Segments", [table, about])


def comparison_page(result: ChangepointFindings) -> str:
    """How far a changepoint filter was from exact inference."""
    title = "A changepoint filter against exact inference"
    return render_page(
        title, result.heading, _findings(result), _sections(result, np.arange(len(result.series)))
    )


def _findings(result: ChangepointFindings) -> list[Finding]:
    verdicts = [
        verdict_finding(_SUBJECTS.get(name, name), each) for name, each in result.verdicts.items()
    ]
    return [*verdicts, *map(Finding, result.notes)]


def _sections(result: ChangepointFindings, times: NDArray[Any]) -> list[Section]:
    sections = [
        Section(
            "Distance from exact inference",
            [
                result.table,
                "TV is the total variation between two posteriors over run length and model: the "
                "most that they differ on the probability of any event. Its mean over time may be "
                f"{result.tolerance.total_variation:g} at most.",
            ],
        )
    ]
    for gap in result.gaps:
        figure, (top, bottom) = new_figure(2, height=2.2, sharex=True)
        rows = slice(gap.first, gap.first + len(gap.distance))
        plots.plot_series(
            result.series[rows],
            gap.fast.changepoints,
            top,
            others=gap.reference.changepoints,
            labels=("fast", "reference"),
            times=times[rows],
            ylabel="value, as filtered",
        )
        plots.plot_gap(gap, bottom, times=times[rows])
        sections.append(Section(f"{gap.source.capitalize()} error", [figure]))
    if len(result.parameters):
        about = (
            "The fit in each of the longest segments, against its exact β-posterior: "
            "KL(fit ‖ exact) in nats, and the largest error of a coefficient's mean, in units of "
            "its posterior scale."
        )
        sections.append(Section("Parameters", [about, result.parameters]))
    return sections
