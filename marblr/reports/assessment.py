"""The section of a report that asks whether the model itself fits."""

import pandas as pd
from matplotlib.figure import Figure

from marblr.plots.assessment import plot_event_counts, plot_setting
from marblr.plots.style import new_figure
from marblr.reports.page import Section
from marblr.validation.assessment import DECISIVE, Assessment


def assessment_section(assessment: Assessment) -> Section:
    figure, axes = new_figure(2, 2, height=1.9)
    for name, ax in zip(assessment.posterior, axes, strict=True):
        plot_setting(assessment, name, ax)
    factors = assessment.bayes_factors.map("{:,.1f}".format).reset_index()
    blocks: list[str | Figure | pd.DataFrame] = [
        assessment.conclusion,
        *(
            [f"Try {assessment.suggestion}"]
            if assessment.suggestion and not assessment.fits
            else []
        ),
        "Each family starts from the model's own prior, and its evidence is averaged over its "
        "settings by a fast filter. Bayes factors are over the first row, and one above "
        f"{DECISIVE:,} counts as a fault.",
        factors.set_axis(["", "log evidence", "log10 Bayes factor"], axis=1),
        "If there are shifts or passing effects, these are their likely chances in a batch, and "
        "their sizes as multiples of the prior's covariance.",
        figure,
    ]
    if not assessment.counts.empty:
        figure, (ax,) = new_figure()
        plot_event_counts(assessment, ax)
        about = (
            "Each batch's number of events, against the model's forecast from the batches before "
            "it. If the model is right, about one in twenty lies outside, with no pattern. The "
            "tests look for bias, for too much or too little spread, and for runs."
        )
        blocks += [about, figure, assessment.tests.reset_index()]
    return Section("Is the model right?", [*blocks, *assessment.notes])
