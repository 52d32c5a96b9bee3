"""The page for a reproduction of the robust changepoint experiments."""

import pandas as pd
from matplotlib.figure import Figure

from marblr.plots import changepoints as plots
from marblr.plots.style import new_figure
from marblr.reports.page import Finding, Section, render_page
from marblr.validation.experiments.knoblauch2018.fits import ChangepointReproduction, Panel


def findings(found: ChangepointReproduction) -> list[Finding]:
    return [
        Finding(
            f"{'Reproduced' if holds else 'Not reproduced'}: {claim[0].lower()}{claim[1:]}. "
            f"Here, {result}.",
            "good" if holds else "bad",
        )
        for claim, holds, result in found.claims
    ]


def score_table(found: ChangepointReproduction) -> pd.DataFrame:
    """A row for each method, with means and, over several replicates, their standard errors."""
    summary = found.summary
    summary["cell"] = [
        f"{mean:.3g}" if pd.isna(se) else f"{mean:.3g} ± {se:.2g}"
        for mean, se in zip(summary["mean"], summary["se"], strict=True)
    ]
    table = summary.pivot_table("cell", ["setting", "method"], "metric", "first", sort=False)
    return table.fillna("none found").rename_axis(columns=None).reset_index()


def reproduction_page(found: ChangepointReproduction) -> str:
    sections = [Section("Scores", [found.design, score_table(found)])]
    for panel in found.panels:
        blocks: list[str | Figure] = []
        for method in panel.fits:
            blocks += [f"{method}: {panel.fits[method].model}", _figure(panel, method)]
        sections.append(Section(panel.title, blocks))
    if len(found.failures):
        sections.append(Section("Replicates that failed", [found.failures[["replicate", "error"]]]))
    subtitle = "Knoblauch, Jewson and Damoulas (2018), standard beside robust"
    return render_page(found.title, subtitle, findings(found), sections)


def _figure(panel: Panel, method: str) -> Figure:
    fit, times = panel.fits[method], panel.times
    competing = len(fit.model.segments) > 1
    figure, axes = new_figure(2 + competing, height=1.75, sharex=True)
    labels = (f"found by {method}", "known or annotated")
    plots.plot_series(
        panel.series, fit.changepoints, axes[0], others=panel.events, labels=labels, times=times
    )
    plots.plot_run_lengths(fit, axes[1], times=times)
    if competing:
        plots.plot_model_posterior(fit, axes[2], times=times)
    for ax in axes[:-1]:
        ax.set_xlabel("")
    return figure
