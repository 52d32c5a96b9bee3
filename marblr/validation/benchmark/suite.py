"""The benchmark's problems. Any change to a stream that they draw needs a new version."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from marblr.models.effects import Kinds
from marblr.models.examples import simulate_scores
from marblr.models.logistic import DynamicLogistic
from marblr.models.stream import Stream
from marblr.support.arrays import Rng

type Case = tuple[DynamicLogistic, Stream]
type Problem = Case | Callable[[Rng], Case]

SUITE_NAME = "online-logistic-1"
_JUNK = 11.5  # about the logit of a score that is clipped at 0 or 1


@dataclass(frozen=True)
class Recipe:
    """Draws a stream. The prior is centred on no revision, with these `variances`.

    Attributes:
        truth: the true coefficients are drawn from the prior, with its variances times this.
        junk: the share of scores that are then replaced by 0 or 1.
        no_events: how many of the first rows are then given an outcome of 0.
    """

    about: str
    batches: int
    rows: int
    variances: tuple[float, ...] = (0.25, 0.1)
    shifts: Kinds = ()
    passing: Kinds = ()
    event_rate: float = 0.25
    truth: float = 1.0
    beta: float = 0.0
    junk: float = 0.0
    no_events: int = 0

    def __call__(self, rng: Rng) -> Case:
        d, sigma = len(self.variances), np.diag(self.variances)
        model, source = (
            DynamicLogistic(np.eye(d)[1], scale * sigma, self.shifts, self.passing, self.beta)
            for scale in (1, self.truth)
        )
        design = simulate_scores(self.batches, self.rows, event_rate=self.event_rate, d=d, seed=rng)
        outcomes, features = (
            source.simulate(design, seed=rng).stream.outcomes,
            design.features.copy(),
        )
        spoilt = rng.random(design.n_rows) < self.junk
        features[spoilt, 1] = rng.choice([-_JUNK, _JUNK], spoilt.sum())
        outcomes = outcomes * (np.arange(design.n_rows) >= self.no_events)
        return model, Stream(features, outcomes, design.batch_index, coef_names=design.coef_names)


_NOW_AND_THEN = [(0.05, 1.0)]
SUITE = {
    "steady": Recipe("Coefficients that never change", 30, 30),
    "abrupt": Recipe("A large shift in 5% of batches", 40, 30, shifts=_NOW_AND_THEN),
    "gradual": Recipe("A Gaussian random walk", 40, 30, shifts=[(1.0, 0.02)]),
    "rare": Recipe("Shifts, with 2% events", 30, 50, (1, 0.1), [(0.05, 0.5)], event_rate=0.02),
    "single-rows": Recipe("Shifts, one row at a time", 250, 1, (0.5, 0.25), [(0.01, 1.0)]),
    "wide-prior": Recipe("Prior SDs of 5", 30, 15, (25, 25), event_rate=0.1, truth=0.01),
    "odd-start": Recipe("No event in the first 150 rows", 45, 10, (1, 1), truth=0.1, no_events=150),
    "many-coefficients": Recipe("Twenty coefficients", 25, 16, (1,) * 20, truth=0.1),
    "passing": Recipe(
        "Shifts, and a bad batch in ten", 30, 25, shifts=_NOW_AND_THEN, passing=[(0.1, 4.0)]
    ),
    "junk": Recipe(
        "Shifts, 2% junk scores, and β = 0.5", 30, 30, shifts=_NOW_AND_THEN, beta=0.5, junk=0.02
    ),
}
