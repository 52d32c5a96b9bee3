"""A revision in plain words, and as JSON."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any, Literal

import numpy as np

from marblr.files.streams import describe_clipping
from marblr.revision.result import RevisedRisks
from marblr.support.text import label_text
from marblr.validation.metrics import mean_estimate

type Advice = Literal["revise", "review", "keep", "harm", "wait"]

_MOST_LISTED = 12
_ADVICE: dict[Advice, str] = {
    "revise": "Use the revised risks: they were clearly more accurate than the locked ones.",
    "review": "Review the locked model: it has drifted. The revised risks are not yet clearly "
    "more accurate, so look again when more outcomes are in.",
    "keep": "Keep the locked model for now: no lasting drift has been shown, and the revised "
    "risks were not clearly more accurate.",
    "harm": "Do not use the revised risks: they were clearly less accurate than the locked ones.",
    "wait": "Nothing can be concluded yet: that takes scored outcomes from at least two batches.",
}


def advise(revision: RevisedRisks) -> Advice:
    saving, low, high = revision.saving
    if len(revision.batch_savings) < 2:
        return "wait"
    if high < 0:
        return "harm"
    if low > 0 or (saving > 0 and _better_batch_by_batch(revision)):
        return "revise"
    return "review" if revision.alarm_is_ringing else "keep"


def conclude(revision: RevisedRisks) -> str:
    """What to do, and what the latest rows show."""
    advice = advise(revision)
    if not len(revision.outcomes):
        return _ADVICE[advice]
    times, words = revision.times, [_ADVICE[advice]]
    if advice != "harm" and round(revision.saving.value, 4) < 0:
        words.append("So far they have done a little worse, by an amount that could be chance.")
    if advice == "revise" and not revision.saving.low > 0:
        won, lost = (revision.batch_savings > 1e-12).sum(), (revision.batch_savings < -1e-12).sum()
        words.append(
            f"They did better in {won:,} batches and worse in {lost:,}, though the size of the "
            "saving is uncertain."
        )
    labels, batch = np.unique(times, return_inverse=True)
    reached = np.cumsum(np.bincount(batch, revision.weights))
    since = labels[np.argmax(reached > 0.75 * reached[-1])]
    weights = revision.weights * (times >= since)
    events, locked, revised = (weights @ x for x in (revision.outcomes, *revision.risks.values()))
    words.append(
        f"From {label_text(since)} on, {events:,.0f} of {weights.sum():,.0f} rows had the event; "
        f"the locked model expected {locked:,.0f} and the revised risks {revised:,.0f}."
    )
    return " ".join(words)


def describe_rows(revision: RevisedRisks) -> str:
    rows, batches = len(revision.records.times), len(revision.schedule.labels)
    parts = [f"{rows:,} row{'s' * (rows > 1)} in {batches:,} batch{'es' * (batches > 1)}"]
    if len(revision.place) < rows:
        parts[0] += f", of which {len(revision.place):,} are in this extract"
    if revision.pending:
        parts.append(f"{revision.pending:,} with no outcome were predicted but not scored")
    if len(unripe := revision.unripe):
        span = " to ".join(dict.fromkeys(map(label_text, (unripe.min(), unripe.max()))))
        parts.append(
            f"{len(unripe):,} outcomes ({span}) were neither learnt from nor scored, since one "
            "kind is still pending there and they are not yet a fair sample"
        )
    if revision.records.design.clipped:
        parts.append(describe_clipping(revision.records.design.clipped))
    if revision.schedule.held:
        parts.append(
            f"{revision.schedule.held:,} outcomes were held back for a time, "
            "in case one kind of outcome was arriving sooner than the other"
        )
    return "; ".join(parts) + "."


def describe_loss(revision: RevisedRisks) -> str:
    value, low, high = revision.saving
    loss = "Mean log loss: {locked:.4f} locked, {revised:.4f} revised".format(**revision.losses)
    if np.isnan(low):
        return f"{loss}."
    return f"{loss}, a saving of {value:z.4f} (95% interval {low:z.4f} to {high:z.4f})."


def describe_drift(revision: RevisedRisks) -> str:
    alarm, shifts = "The alarm for lasting drift has not rung.", revision.shifts
    if revision.alarm is not None:
        since = "and is still ringing" if revision.alarm_is_ringing else "but has since stopped"
        alarm = f"The alarm for lasting drift rang at {label_text(revision.alarm)}, {since}."
    if shifts.empty:
        return f"{alarm} No clear shift was found."
    clearest = shifts.nlargest(_MOST_LISTED, "log10_bayes_factor").sort_index()["time"]
    return f"{alarm} Calibration likely shifted at: {_listed(clearest, len(shifts))}."


def describe_suspects(revision: RevisedRisks) -> list[str]:
    batches, rows, found = revision.suspect_batches["time"], revision.suspect_rows.index, []
    if len(batches):
        listed = _listed(batches.head(_MOST_LISTED), len(batches))
        found.append(
            f"Check the data of these batches, which are unlike their neighbours: {listed}."
        )
    if len(rows):
        found.append(
            "Check these rows, which have a score of 0 or 1 or a wild covariate that was not "
            f"believed: {_listed(rows[:_MOST_LISTED], len(rows))}."
        )
    return found


def describe_formula(revision: RevisedRisks) -> str:
    formula, offset = revision.formula, revision.options["offset"]
    return (
        f"The current formula is {formula}{f' + {offset}' if offset else ''}, which is within "
        f"{max(formula.largest_gap, 1e-4):.2g} of the revised risks"
        f"{', suspect rows aside' * (0 < len(revision.suspect_rows) < len(revision.place))}."
    )


def describe(revision: RevisedRisks) -> str:
    lines = [describe_rows(revision), conclude(revision)]
    if len(revision.outcomes):
        lines += [describe_loss(revision), describe_drift(revision), *describe_suspects(revision)]
        lines.append(describe_formula(revision))
    return "\n".join(lines)


def status(revision: RevisedRisks) -> dict[str, Any]:
    """In plain types, with times as text and None for what is undefined."""

    def defined(figures: dict[str, float]) -> dict[str, float | None]:
        return {name: None if np.isnan(x) else float(x) for name, x in figures.items()}

    return {
        "version": version("marblr"),
        "options": revision.options,
        "advice": advise(revision),
        "conclusion": conclude(revision),
        "alarm": None if revision.alarm is None else label_text(revision.alarm),
        "alarm_is_ringing": revision.alarm_is_ringing,
        "rows": len(revision.records.times),
        "batches": len(revision.schedule.labels),
        "pending": revision.pending,
        "unripe": len(revision.unripe),
        "log_loss": defined(revision.losses),
        "saving": defined(revision.saving._asdict()),
        "shifts": list(map(label_text, revision.shifts["time"])),
        "suspect_batches": list(map(label_text, revision.suspect_batches["time"])),
        "suspect_rows": list(map(label_text, revision.suspect_rows.index)),
        "formula": revision.formula.to_dict(),
    }


def _better_batch_by_batch(revision: RevisedRisks) -> bool:
    """Where a few batches hold most of the rows, the headline interval rests on those few."""
    savings = revision.batch_savings
    return mean_estimate(savings, np.ones(len(savings)), clusters=np.arange(len(savings))).low > 0


def _listed(labels: Iterable[Any], count: int) -> str:
    rest = f", and {count - _MOST_LISTED:,} more" if count > _MOST_LISTED else ""
    return ", ".join(map(label_text, labels)) + rest
