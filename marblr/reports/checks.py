"""The report of `marblr check`."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from marblr.plots.checks import plot_ranks
from marblr.plots.style import new_figure
from marblr.reports.page import Finding, Section, render_page
from marblr.validation.checks.calibration import Calibration
from marblr.validation.checks.outcomes import FALSE_ALARM, Outcome

_ABOUT = {
    "calibration": "Parameters are drawn from the prior, and ranked among the method's draws. "
    "The curves of a right method stay in the band.",
    "Geweke": "Alternating a kernel with new outcomes must leave the prior as it is.",
    "enumeration": "Every pattern of shifts in a short stream is listed and integrated directly.",
    "agreement": "References that share no method must agree within their Monte Carlo errors.",
}


def checks_page(outcomes: Sequence[Outcome], calibrations: Sequence[Calibration]) -> str:
    findings = [
        Finding(f"Failed: {each.check} of {each.subject} ({each.detail}).", "bad")
        for each in outcomes
        if not each.passed
    ]
    table = pd.DataFrame(outcomes).rename(columns={"p_value": "p-value"})
    table.insert(2, "result", ["passed" if each.passed else "FAILED" for each in outcomes])
    sections = []
    for check, rows in table.groupby("check", sort=False):
        plots = map(_rank_figure, calibrations if check == "calibration" else ())
        about, listed = _ABOUT[str(check)], rows.drop(columns="check")
        sections.append(Section(str(check).capitalize(), [about, listed, *plots]))
    return render_page(
        "Are the exact references right?",
        f"A right method fails any one check by chance about once in {1 / FALSE_ALARM:,.0f} seeds.",
        findings or [Finding(f"All {len(outcomes)} checks passed.", "good")],
        sections,
    )


def _rank_figure(calibration: Calibration) -> Figure:
    figure, (ax,) = new_figure(height=2.6)
    plot_ranks(calibration, ax)
    return figure
