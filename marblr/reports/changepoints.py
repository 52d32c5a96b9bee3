"""The pages for a detection and for a changepoint comparison."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from marblr.plots import changepoints as plots
from marblr.plots.style import new_figure
from marblr.reports.page import Finding, Section, render_page

if TYPE_CHECKING:
    from marblr.tools.detect import Detection
    from marblr.validation.comparison.changepoint import ChangepointComparison, Gap

_TONES: dict[str, Literal["good", "bad", "unsure"]] = {
    "close": "good",
    "noticeable": "unsure",
    "unresolved": "unsure",
    "far": "bad",
}
_REMEDIES = {
    "pruning": " Keeping more run lengths shrinks it.",
    "variational": " One normal-inverse-gamma cannot follow a β-posterior with several modes.",
}


def detection_page(
    found: "Detection", name: str, comparison: "ChangepointComparison | None" = None
) -> str:
    """The changepoints of the series called `name`, and their comparison if there is one."""
    segments = found.segments
    table = segments.astype({"from": "str", "to": "str", "confidence": object})
    table.loc[0, "confidence"] = ""
    findings = [Finding(f"{found.headline}. {' '.join(found.notes)}")]
    sections = [
        Section(
            "The series and the posteriors",
            [
                plots.detection_figure(found),
                "The changepoints are those of the likeliest segmentation, given the whole series. "
                "The two lower panels are filtered: each time knows only the values up to it.",
            ],
        ),
        Section(
            "Segments",
            [table, "Confidence is the smoothed probability of a change within five steps."],
        ),
    ]
    if comparison is not None:
        findings += _findings(comparison)
        sections += _sections(comparison, found.series.times[: len(comparison.series)])
    return render_page(f"Changepoints of {name}", repr(found.model), findings, sections)


def comparison_page(result: "ChangepointComparison") -> str:
    """How far a changepoint filter was from exact inference."""
    subtitle = f"{result.model}, keeping {result.keep} run lengths"
    title = "A changepoint filter against exact inference"
    return render_page(title, subtitle, _findings(result), _sections(result, None))


def _findings(result: "ChangepointComparison") -> list[Finding]:
    return [*map(_finding, result.gaps), *map(Finding, result.notes)]


def _finding(gap: "Gap") -> Finding:
    facts = gap.to_dict()
    same = facts["changepoints"] == facts["reference_changepoints"]
    text = (
        f"{gap.source.capitalize()} error: {gap.verdict}. Over {facts['points']:,} points, the "
        f"total variation from the reference ({gap.reference_name}) averages "
        f"{facts['mean_total_variation']:.2g} and peaks at {facts['max_total_variation']:.2g}. "
        f"The changepoints {'are the same' if same else 'differ'}."
    )
    if gap.verdict == "unresolved":
        text += f" The reference's own error, {gap.reference_error:.2g}, leaves the verdict open."
    elif gap.verdict != "close":
        text += _REMEDIES[gap.source]
    return Finding(text, _TONES[gap.verdict])


def _sections(result: "ChangepointComparison", times: ArrayLike | None) -> list[Section]:
    sections = [
        Section(
            "Distance from exact inference",
            [
                result.table,
                "TV is the total variation between two posteriors over run length and model: the "
                "most that they differ on the probability of any event.",
            ],
        )
    ]
    for gap in result.gaps:
        figure, (top, bottom) = new_figure(2, height=2.2, sharex=True)
        rows = slice(gap.first, gap.first + len(gap.distance))
        labels = np.arange(len(result.series)) if times is None else np.asarray(times)
        plots.plot_series(
            result.series[rows],
            gap.fast.changepoints,
            top,
            others=gap.reference.changepoints,
            labels=("fast", "reference"),
            times=labels[rows],
            ylabel="value, as filtered",
        )
        plots.plot_gap(gap, bottom, times=labels[rows])
        sections.append(Section(f"{gap.source.capitalize()} error", [figure]))
    if len(result.parameters):
        about = (
            "The fit in each of the longest segments, against its exact β-posterior: "
            "KL(fit ‖ exact) in nats, and the largest error of a coefficient's mean, in units of "
            "its posterior scale."
        )
        sections.append(Section("Parameters", [about, result.parameters]))
    return sections
