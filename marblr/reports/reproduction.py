"""The report of a reproduction of either paper."""

from collections.abc import Iterator
from itertools import chain

import pandas as pd
from matplotlib.figure import Figure

from marblr.plots import changepoints as plots
from marblr.plots.reproduction import plot_coefficients, plot_over_time, plot_scores, plot_spread
from marblr.plots.style import new_figure, one_legend
from marblr.reports.page import Finding, Section, Tone, render_page
from marblr.validation.experiments.feng2022.methods import METHODS
from marblr.validation.experiments.results import METRICS, Panel, Reproduction

_TITLES = {
    "scenario-1": "Scenario 1: recalibration with subgroups",
    "scenario-2": "Scenario 2: logistic revision",
    "scenario-3": "Scenario 3: ensembling with a refitted model",
    "copd": "The COPD analyses, on a simulated cohort",
    "own-cohort": "The COPD analyses, on your cohort",
    "contamination": "Influence, and predictives for contaminated data",
    "well-log": "The well-log",
    "ar-outliers": "Autoregressions with outliers",
    "london": "London's congestion charge",
}
_REGRETS = ("type-i-regret", "type-i-bound", "type-ii-regret", "type-ii-bound")
_TONES: dict[bool | None, Tone] = {True: "good", False: "bad", None: "unsure"}


def reproduction_page(found: Reproduction) -> str:
    return render_page(_TITLES[found.name], found.design, _findings(found), list(_sections(found)))


def _findings(found: Reproduction) -> list[Finding]:
    listed = []
    if len(found.failures):
        first = found.failures.iloc[0]
        text = (
            f"{len(found.failures)} replicate(s) failed and are missing from the means. "
            f"The first was {first['setting']} number {first['replicate']}: {first['error']}"
        )
        listed.append(Finding(text, "bad"))
    listed += [Finding(str(claim), _TONES[claim.holds]) for claim in found.claims]
    listed += [_gain(found, setting) for setting in found.paths["setting"].unique()]
    return listed


def _gain(found: Reproduction, setting: str) -> Finding:
    rows = found.summary[(found.summary["setting"] == setting) & (found.summary["metric"] == "nll")]
    loss = rows.set_index("method")["mean"]
    each = ", ".join(f"{method} {loss[method]:.4f}" for method in ("locked", "blr", "marblr"))
    return Finding(f"aNLL, {setting}: {each}.")


def _sections(found: Reproduction) -> Iterator[Section]:
    if len(found.failures):
        yield Section("Failed replicates", [found.failures.drop(columns="traceback")])
    if len(found.beside_published):
        yield _published_section(found)
    for setting in found.summary["setting"].unique():
        yield Section(setting, list(_setting_blocks(found, setting)))
    for panel in found.panels:
        pairs = (
            (f"{method}: {fit.model}", _panel(panel, method)) for method, fit in panel.fits.items()
        )
        yield Section(panel.title, list(chain.from_iterable(pairs)))
    if found.densities:
        figure, (left, right) = new_figure(1, 2, height=3.4)
        plots.plot_influence(ax=left)
        plots.plot_predictives(*found.densities, right).set_xlim(-6, 14)
        yield Section("Figure 2", [figure])
    if len(found.paths):
        yield from _revision_sections(found)


def _revision_sections(found: Reproduction) -> Iterator[Section]:
    if len(found.beside_exact):
        text = "Means over just the replicates that ran exact inference, by sequential Monte Carlo."
        if "risk-error" in found.beside_exact:
            text += (
                " risk-error is the mean distance of a predicted risk from the exact one. In the "
                "exact rows it is the reference's own Monte Carlo error."
            )
        table = found.beside_exact.rename(columns=METRICS).astype(object).fillna("")
        yield Section("The filters beside exact inference", [text, table])
    yield _regret_section(found)
    ran = [(name, text) for name, text in METHODS.items() if name in set(found.scores["method"])]
    text = (
        "Each row is learnt once, and predicted before its outcome is seen; only the oracles look "
        "ahead. An oracle is left out of a replicate in which its fit does not exist, and the "
        "dynamic one overfits short segments, so it can score badly on test rows. Lower aECI "
        "and aNLL are better, as is higher aAUC. Intervals are 95%; those of the aNLL saved are "
        "paired, and so far narrower."
    )
    yield Section("Methods", [text, pd.DataFrame(ran, columns=["method", "what it is"])])


def _published_section(found: Reproduction) -> Section:
    names = {"mean": "ours", "sd": "our SD", "below": "share of ours below"}
    table = found.beside_published.rename(columns=names)
    if found.name == "copd":
        text = "The published figures are for the real records; ours are for a simulated cohort."
        return Section("Published figures", [text, table.iloc[:, :6]])
    figure, (ax,) = new_figure(height=2.4)
    plot_spread(found, ax)
    text = (
        "Each published figure is a mean over streams that share one training set, so its "
        "interval leaves out the luck of that set. Each of our replicates has one stream, so their "
        "spread is somewhat wider than that of such means."
    )
    if found.name == "scenario-1":
        text += " The abstract does not name the drift; the authors' code is closest with Decay."
    return Section("Published figures", [text, figure, table])


def _setting_blocks(found: Reproduction, setting: str) -> Iterator[str | Figure | pd.DataFrame]:
    if len(found.paths):
        figure, axes = new_figure(1, 3, sharey=True)
        figure.suptitle(setting, fontsize="medium")
        for metric, ax in zip(METRICS, axes, strict=True):
            plot_scores(found, setting, metric, ax).label_outer()
        yield figure
    yield found.table(setting)
    if setting not in set(found.paths["setting"]):
        return
    if "nll" in found.paths:
        figure, axes = new_figure(1, 3, height=2.5)
        for metric, ax in zip(METRICS, axes, strict=True):
            plot_over_time(found, setting, metric, ax=ax)
        yield one_legend(figure, setting)
    figure, axes = new_figure(1, 3, height=3.3, sharey=True)
    for method, ax in zip(("blr", "marblr", "marblr-mixture"), axes, strict=True):
        plot_coefficients(found, setting, method, ax)
    yield one_legend(figure, setting)


def _panel(panel: Panel, method: str) -> Figure:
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


def _regret_section(found: Reproduction) -> Section:
    rows = found.scores[found.scores["metric"].isin(_REGRETS)]
    each = rows.pivot_table("value", ["setting", "method", "replicate"], "metric", sort=False)
    each = each.reindex(columns=_REGRETS)
    each["over a bound"] = (each.iloc[:, 0] > each.iloc[:, 1]) | (each.iloc[:, 2] > each.iloc[:, 3])
    groups = each.groupby(["setting", "method"], sort=False)
    table = groups[list(_REGRETS)].mean()
    table["with an oracle"] = groups["type-ii-regret"].count()
    table["over a bound"] = groups["over a bound"].sum()
    text = (
        "Mean regret over the whole stream, in nats, with the log-determinant bounds that hold for "
        "exact inference. A fast filter's is by its own estimate of the evidence. "
        "Type II is against a refit at each true shift (one fit for a cohort), "
        "and is undefined where a segment has no finite fit. The last two columns count replicates."
    )
    return Section("Regret", [text, table.reset_index()])
