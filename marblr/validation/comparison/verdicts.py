"""The verdicts of both families, which allow for the reference's own error."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from marblr.support.arrays import number_within
from marblr.support.text import label_text, with_error

type Status = Literal["agrees", "differs", "inconclusive", "failed"]

# How many Monte Carlo errors a figure must lie beyond its tolerance, on either side.
_MARGIN = 3


@dataclass(frozen=True)
class Tolerance:
    """The errors that still count as agreement. Only `total_variation` bears on changepoints.

    Attributes:
        average_mean, mean: the error of a coefficient's mean in exact posterior SDs, on average
            and at every batch. The next three hold at every batch too.
        sd_ratio: the factor by which an SD may be too large or too small.
        risk: the mean absolute error of a batch's risks.
        shift_prob: the absolute error of a shift probability.
        total_variation: between posteriors over run length and model, on average over time.
    """

    average_mean: float = 0.1
    mean: float = 0.3
    sd_ratio: float = 1.25
    risk: float = 0.02
    shift_prob: float = 0.15
    total_variation: float = 0.02

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            number_within(f"the tolerance for {name}", value, 1 if name == "sd_ratio" else 0)


class Verdict(NamedTuple):
    status: Status
    reason: str

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}"


def status_of(excess: ArrayLike, noise: ArrayLike) -> Status:
    """For figures that lie `excess` above their tolerance, give or take `noise`."""
    if np.greater(excess, noise).any():
        return "differs"
    return "agrees" if (np.add(excess, noise) <= 0).all() else "inconclusive"


def judge(errors: xr.Dataset, tolerance: Tolerance, converged: bool) -> Verdict:
    if not converged:
        return Verdict("inconclusive", "the reference has not converged; raise the effort")
    beyond, unsure = [], []
    for name, limit, wording in (
        ("mean_error_overall", tolerance.average_mean, "its means are {} SDs off on average"),
        ("mean_error", tolerance.mean, "its mean is {} SDs off"),
        ("sd_ratio", tolerance.sd_ratio, "its SD is {} times the exact one"),
        ("risk_error", tolerance.risk, "its risks are off by {}"),
        ("shift_prob_error", tolerance.shift_prob, "its shift probability is off by {}"),
    ):
        if name not in errors:
            continue
        value, se = abs(errors[name]), errors[f"{name}_se"].values
        excess, noise = value.values - limit, _MARGIN * se
        if name == "sd_ratio":
            excess, noise = abs(np.log(value.values)) - np.log(limit), noise / value.values
        if (status := status_of(excess, noise)) == "differs":
            beyond.append(_describe(wording, value, se, int(np.argmax(excess - noise))))
        elif status == "inconclusive":
            unsure.append(_describe(wording, value, se, int(np.argmax(excess + noise))))
    if beyond:
        return Verdict("differs", "; ".join(beyond))
    if unsure:
        return Verdict("inconclusive", f"{unsure[0]}, too near the tolerance to call")
    average = with_error(
        errors["mean_error_overall"].item(), errors["mean_error_overall_se"].item()
    )
    size = abs(errors["mean_error"])
    worst = _describe(
        "{} at worst", size, errors["mean_error_se"].values, int(size.values.argmax())
    )
    return Verdict("agrees", f"its means are {average} SDs off on average, and {worst}")


def _describe(wording: str, value: xr.DataArray, se: np.ndarray, flat_index: int) -> str:
    index = np.unravel_index(flat_index, value.shape)
    place = {dim: value[dim].values[i] for dim, i in zip(value.dims, index, strict=True)}
    text = wording.format(with_error(value.values[index], se[index]))
    if "coef" in place:
        text += f" for {place['coef']}"
    return f"{text} at batch {label_text(place['batch'])}" if place else text
