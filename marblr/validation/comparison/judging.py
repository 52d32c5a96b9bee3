"""Turns a logistic filter's errors into a verdict, which says what it covers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from marblr.support.arrays import Floats
from marblr.support.text import label_text, with_error
from marblr.validation.comparison.verdicts import Tolerance, Verdict, status_of

# How many Monte Carlo errors a figure must lie beyond its tolerance, on either side.
_MARGIN = 3
_OPTIONAL = {
    "risk": "risks",
    "shift_prob": "shift probabilities",
    "passing_prob": "probabilities of passing effects",
    "log_evidence": "log evidence",
}


class Limit(NamedTuple):
    """Of the limits on one subject, a verdict names only the first that is passed."""

    subject: str
    measure: str
    most: float | Floats
    wording: str


def limits(tolerance: Tolerance, errors: xr.Dataset) -> Iterator[Limit]:
    """Those that apply to these errors."""
    of, d, seen = tolerance, errors.sizes["coef"], np.arange(1, errors.sizes["batch"] + 1)
    running = of.log_evidence * np.sqrt(np.maximum(seen / 25, 1))
    relative = "its risks are off by {} of their size"
    worst = "in the worst direction its "
    passing = "its probability of a passing effect is off by {}"
    for limit in (
        ("average", "mean_error_overall", of.average_mean, "its means are {} SDs off on average"),
        ("mean", "mean_error", of.mean, "its mean is {} SDs off"),
        ("mean", "joint_mean_error", of.mean, worst + "mean is {} SDs off"),
        ("spread", "sd_ratio", of.sd_ratio, "its SD is {} times the exact one"),
        ("spread", "joint_sd_ratio", of.sd_ratio, worst + "SD is off by a factor of {}"),
        ("spread", "kl", of.kl * d, "its KL divergence is {} nats"),
        ("risk", "risk_error", of.risk, "its risks are off by {}"),
        ("risk", "relative_risk_error_overall", of.relative_risk, relative),
        ("risk", "relative_risk_error", 5 * of.relative_risk, relative),
        ("shift", "shift_prob_error", of.shift_prob, "its shift probability is off by {}"),
        ("passing", "passing_prob_error", of.shift_prob, passing),
        ("evidence", "log_evidence_error", of.log_evidence, "its log evidence is off by {} nats"),
        ("evidence", "running_evidence_error", running, "its total log evidence is off by {} nats"),
    ):
        if limit[1] in errors:
            yield Limit(*limit)


def judge(errors: xr.Dataset, tolerance: Tolerance, converged: bool) -> Verdict:
    if not converged:
        return Verdict("inconclusive", "the reference has not converged; raise the effort")
    beyond: dict[str, str] = {}
    unsure = []
    for subject, name, most, wording in limits(tolerance, errors):
        value, se = abs(errors[name]), errors[f"{name}_se"].values
        # The reference's noise may have added anything up to its floor.
        floor = np.asarray(errors.get(f"{name}_floor", 0.0))
        excess, noise = value.values - most - floor / 2, _MARGIN * se + floor / 2
        if name == "sd_ratio":
            excess, noise = abs(np.log(value.values)) - np.log(most), noise / value.values
        if (status := status_of(excess, noise)) == "differs":
            beyond.setdefault(subject, _describe(wording, value, se, np.argmax(excess - noise)))
        elif status == "inconclusive":
            unsure.append(_describe(wording, value, se, np.argmax(excess + noise)))
    if beyond:
        return Verdict("differs", "; ".join(beyond.values()))
    if unsure:
        return Verdict("inconclusive", f"{unsure[0]}, too near the tolerance to call")
    average = with_error(*(errors[f"mean_error_overall{part}"].item() for part in ("", "_se")))
    size, se = errors["joint_mean_error"], errors["joint_mean_error_se"].values
    worst = _describe("{} at worst, in any direction,", size, se, size.values.argmax())
    return Verdict("agrees", f"its means are {average} SDs off on average, and {worst}")


def doubt_evidence(from_default: xr.Dataset, tolerance: Tolerance) -> Verdict | None:
    """Where the reference gives no evidence, one that is far from the default filter's is open."""
    for subject, name, most, _ in limits(tolerance, from_default):
        if subject == "evidence" and ((apart := abs(from_default[name].values)) > most).any():
            found = f"its log evidence is up to {apart.max():,.1f} nats from the default filter's"
            return Verdict("inconclusive", f"{found}, and this reference cannot say which is right")
    return None


def describe_scope(fast: xr.Dataset, exact: xr.Dataset, errors: xr.Dataset) -> str:
    """What a verdict from these errors covers, and what it does not."""
    batches, total = errors.sizes["batch"], fast.sizes["batch"]
    covered = [words for name, words in _OPTIONAL.items() if f"{name}_error" in errors]
    where = f"all {total:,} batches" if batches == total else f"{batches} of {total:,} batches"
    left = [
        f"its {words} (which {'the reference' if name in fast else 'it'} does not give)"
        for name, words in _OPTIONAL.items()
        if words not in covered and (name != "passing_prob" or name in exact)
    ]
    left += ["the other batches"] * (batches < total)
    checked = ", ".join(["means", "covariances", *covered])
    return f"Checked at {where}: {checked}. Not checked: {', '.join([*left, 'the model itself'])}"


def _describe(wording: str, value: xr.DataArray, se: Floats, flat_index: np.intp) -> str:
    index = np.unravel_index(flat_index, value.shape)
    place = [value[dim].values[i] for dim, i in zip(value.dims, index, strict=True)]
    text = wording.format(with_error(value.values[index], se[index]))
    text += f" for {place[1]}" if len(place) > 1 else ""
    return f"{text} at batch {label_text(place[0])}" if place else text
