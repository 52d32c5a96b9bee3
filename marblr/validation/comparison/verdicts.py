"""The verdicts of both families, which allow for the reference's own error."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from marblr.support.arrays import number_within

type Status = Literal["agrees", "differs", "inconclusive", "failed"]


@dataclass(frozen=True)
class Tolerance:
    """The errors that still count as agreement. Only `total_variation` bears on changepoints.

    Attributes:
        average_mean: the error of a coefficient's mean in exact posterior SDs, on average.
        mean: the error of the mean at any batch, in any direction.
        sd_ratio: the factor by which an SD may be too large or too small, likewise.
        risk: the mean absolute error of any batch's risks.
        shift_prob: the absolute error of any probability of a shift or a passing effect.
        total_variation: between posteriors over run length and model, on average over time.
        kl: the KL divergence at any batch, in nats for each coefficient.
        relative_risk: the error of the risks as a share of the rarer outcome's chance, on
            average. One batch may have five times as much.
        log_evidence: the error of any batch's log evidence. That of the running total may be
            √(t / 25) times as large after t > 25 batches.
    """

    average_mean: float = 0.1
    mean: float = 0.3
    sd_ratio: float = 1.25
    risk: float = 0.02
    shift_prob: float = 0.15
    total_variation: float = 0.02
    kl: float = 0.05
    relative_risk: float = 0.1
    log_evidence: float = 1.0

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
