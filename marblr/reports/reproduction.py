"""The report of a reproduction of Feng et al. (2022)."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marblr.plots.reproduction import plot_coefficients, plot_over_time, plot_scores, plot_spread
from marblr.plots.style import new_figure
from marblr.reports.page import Finding, Section, render_page
from marblr.validation.experiments.feng2022.methods import METHODS
from marblr.validation.experiments.results import GAIN, METRICS, Reproduction

_TITLES = {
    "scenario-1": "Scenario 1: recalibration with subgroups",
    "scenario-2": "Scenario 2: logistic revision",
    "scenario-3": "Scenario 3: ensembling with a refitted model",
    "copd": "The COPD analyses, on a simulated cohort",
    "own-cohort": "The COPD analyses, on your cohort",
}
_REGRETS = ("type-i-regret", "type-i-bound", "type-ii-regret", "type-ii-bound")
_ENOUGH_FOR_A_SPREAD = 10


def reproduction_page(found: Reproduction) -> str:
    return render_page(_TITLES[found.name], found.design, findings(found), list(_sections(found)))


def findings(found: Reproduction) -> list[Finding]:
    """The conclusions, for the top of the page and for the terminal."""
    listed = []
    if len(found.failures):
        first = found.failures.iloc[0]
        text = (
            f"{len(found.failures)} replicate(s) failed and are missing from the means. "
            f"The first was {first['setting']} number {first['replicate']}: {first['error']}"
        )
        listed.append(Finding(text, "bad"))
    if found.name == "copd":
        text = (
            "The COPD records are private, so every figure here is from a simulated cohort with "
            "invented effects and drift. It can neither confirm nor refute the published figures."
        )
        listed.append(Finding(text, "unsure"))
    else:
        listed += [_verdict(row) for _, row in found.beside_published.iterrows()]
    listed += [_gain(found, setting) for setting in found.paths["setting"].unique()]
    if "risk-error" in found.beside_exact:
        error = found.beside_exact.groupby("method")["risk-error"].mean().dropna()
        each = ", ".join(f"{method} {value:.4f}" for method, value in error.items())
        text = "Mean distance of a risk from the exact one (for that, its Monte Carlo error)"
        listed.append(Finding(f"{text}: {each}."))
    return listed


def score_table(found: Reproduction, setting: str) -> pd.DataFrame:
    """A row for each method, with each metric as its mean and 95% interval."""
    headings = METRICS | {GAIN: "aNLL saved on locked"}
    rows: pd.DataFrame = found.summary[found.summary["setting"] == setting]
    rows = rows[rows["metric"].isin(headings)]
    # Exact inference on a few replicates would look better or worse by luck; it has its own table.
    partial = rows["method"].str.endswith("-exact") & (
        rows["replicates"] < rows["replicates"].max()
    )
    rows = rows[~partial]
    cells = [
        f"{mean:.4f}" + ("" if pd.isna(high) else f" ± {high - mean:.4f}")
        for mean, high in zip(rows["mean"], rows["high"], strict=True)
    ]
    table: pd.DataFrame = rows.assign(cell=cells).pivot_table(
        "cell", "method", "metric", "first", sort=False
    )
    table = table[list(headings)]
    table["replicates"] = rows.groupby("method")["replicates"].max()
    table = table.reindex([method for method in METHODS if method in table.index])
    return table.rename(columns=headings).rename_axis(columns=None).reset_index()


def _gain(found: Reproduction, setting: str) -> Finding:
    rows = found.summary[(found.summary["setting"] == setting) & (found.summary["metric"] == "nll")]
    loss = rows.set_index("method")["mean"]
    each = ", ".join(f"{method} {loss[method]:.4f}" for method in ("locked", "blr", "marblr"))
    return Finding(f"aNLL, {setting}: {each}.")


def _verdict(row: pd.Series) -> Finding:
    text = (
        f"{METRICS[row['metric']]} of {row['method']}, {row['setting']}: "
        f"published {row['published']:.3f}, ours {row['mean']:.3f}"
    )
    if row["replicates"] < _ENOUGH_FOR_A_SPREAD:
        return Finding(f"{text}. Too few replicates to place it in a spread.", "unsure")
    inside = 0.025 <= row["below"] <= 0.975
    text += (
        f" (SD {row['sd']:.3f}). The published value is above {row['below']:.0%} of our "
        f"replicates, {'inside' if inside else 'outside'} their central 95%."
    )
    return Finding(text, "good" if inside else "bad")


def _sections(found: Reproduction) -> Iterator[Section]:
    if len(found.failures):
        yield Section("Failed replicates", [found.failures.drop(columns="traceback")])
    if len(found.beside_published):
        yield _published_section(found)
    for setting in found.summary["setting"].unique():
        yield Section(setting, list(_setting_blocks(found, setting)))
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
    figure, axes = new_figure(1, 3, sharey=True)
    figure.suptitle(setting, fontsize="medium")
    for metric, ax in zip(METRICS, axes, strict=True):
        plot_scores(found, setting, metric, ax).label_outer()
    yield figure
    yield score_table(found, setting)
    if setting not in set(found.paths["setting"]):
        return
    if "nll" in found.paths:
        figure, axes = new_figure(1, 3, height=2.5)
        for metric, ax in zip(METRICS, axes, strict=True):
            plot_over_time(found, setting, metric, ax=ax)
        yield _with_one_legend(figure, axes, setting)
    figure, axes = new_figure(1, 3, height=3.3, sharey=True)
    for method, ax in zip(("blr", "marblr", "marblr-mixture"), axes, strict=True):
        plot_coefficients(found, setting, method, ax)
    yield _with_one_legend(figure, axes, setting)


def _with_one_legend(figure: Figure, axes: list[Axes], setting: str) -> Figure:
    for ax in axes:
        if legend := ax.get_legend():
            legend.remove()
    entries = axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper right", ncols=6, frameon=False, title=setting)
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
        "exact inference. Type II is against a refit at each true shift (one fit for a cohort), "
        "and is undefined where a segment has no finite fit. The last two columns count replicates."
    )
    return Section("Regret", [text, table.reset_index()])
