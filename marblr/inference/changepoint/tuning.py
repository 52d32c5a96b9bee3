"""Choosing β: from the point of greatest influence, and online from forecast error.

A point x standard deviations from a normal's mean pulls on that mean in proportion to
x exp(−βx²/2). The pull is greatest at x = 1/√β, and falls to nothing beyond it.
"""

import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from marblr.inference.changepoint.exact.filter import prior_score, student_log_integral
from marblr.inference.changepoint.filtering import FilteredSeries
from marblr.inference.changepoint.online import KEEP, ChangepointFilter, Step
from marblr.models.changepoint import ChangepointModel
from marblr.models.series import as_series
from marblr.support.arrays import Floats, count_at_least, number_within
from marblr.support.progress import progress_bar

# In log β: the step of the finite differences, and the largest move after one block.
_NUDGE, _LARGEST_MOVE = 0.2, 0.5


def influence(distance: ArrayLike, beta: float) -> Floats:
    """The pull of a point at this many standard deviations, relative to the slope at zero."""
    x = np.asarray(distance, dtype=np.float64)
    return x * np.exp(-number_within("beta", beta, 0) * x**2 / 2)


def beta_from_influence(distance: float, sites: int = 1) -> float:
    """The β at which a point has most influence when each site is `distance` deviations out."""
    return 1 / (count_at_least("sites", sites, 1) * number_within("distance", distance, 1e-3) ** 2)


def outlier_bound(model: ChangepointModel, least_variance: float, sites: int = 1) -> float:
    """Theorem 1: a floor under the odds that a run grows rather than ends, whatever comes next.

        odds ≥ (1 − H)/H × exp(−I_run/(1 + β)) / mean over models of exp(c₀^β/β − I₀/(1 + β))

    c₀ is the peak of a model's prior predictive, and each I is ∫ f^(1+β). It holds for every run
    whose predictive scale is at least `least_variance` at each site. At 1 or more, no single point
    can make a change the likelier. The standard filter has no floor above 0.
    """
    least_variance = number_within("least_variance", least_variance, 1e-300)
    beta, designs = model.beta_run, model.designs(sites)
    if model.counts:
        raise ValueError("the bound is for normal segments")
    if beta == 0:
        return 0.0
    best_new = []
    for design in designs:
        # The prior predictive is at its narrowest when the lagged values are zero.
        x = design.matrix(np.zeros(design.lagged.shape[2:]), 0)
        best_new.append(prior_score(design, x, x @ design.prior_mean, beta))
    any_degrees = np.geomspace(1e-2, 1e8, 500)
    log_integral = student_log_integral(any_degrees, sites, sites * np.log(least_variance), beta)
    worst_old = -1 / beta - np.exp(log_integral.max()) / (1 + beta) + 1
    odds = np.exp(worst_old - logsumexp(best_new, b=1 / len(designs)))
    return float((1 - model.hazard) / model.hazard * odds)


class BetaTuner:
    """Descends a filter's absolute forecast error L by (10): log β ← log β − γ ∂ log L / ∂ log β.

    At the start of each block of points the filter is copied, with each positive β nudged up and
    down. The copies' errors over the block give a gradient, so the cost is up to five filters.

    Args:
        online: the filter, whose β are changed as it runs.
        block: the number of points between moves.
        rate: the move in log β for a unit slope of log error, which decays as 1/√moves.
    """

    def __init__(self, online: ChangepointFilter, *, block: int = 50, rate: float = 20.0) -> None:
        self.online = online
        self.block = count_at_least("block", block, 2)
        self.rate = number_within("rate", rate, 0)
        if not self.betas.any():
            raise ValueError("there is nothing to tune: beta_run or beta_param must be positive")
        self._moves = 0
        self._begin_block()

    @property
    def betas(self) -> Floats:
        """`beta_run` and `beta_param` as they now stand."""
        return np.array([self.online.model.beta_run, self.online.model.beta_param])

    def update(self, y: ArrayLike) -> Step:
        """As `ChangepointFilter.update`."""
        step = self.online.update(y)
        self._follow(np.array(y, dtype=np.float64).reshape(1, -1))
        return step

    def _follow(self, values: Floats) -> None:
        """Show the copies what the filter has just seen, which must not run past the block."""
        for place, twin in self._twins.items():
            self._errors[place] += np.nansum(np.abs(values - twin.extend(values).forecast))
        self._left -= len(values)
        if self._left == 0:
            self._move()
            self._begin_block()

    def _begin_block(self) -> None:
        self._left, self._errors, self._twins = self.block, np.zeros((2, 2)), {}
        for which in np.flatnonzero(self.betas):
            for side, nudge in enumerate((-_NUDGE, _NUDGE)):
                twin = self._twins[which, side] = copy.deepcopy(self.online)
                twin.set_betas(*self._allowed(self.betas * np.exp(nudge * np.eye(2)[which])))

    def _move(self) -> None:
        self._moves += 1
        down, up = np.log(self._errors.T + 1e-300)
        move = -self.rate / np.sqrt(self._moves) * (up - down) / (2 * _NUDGE)
        betas = self.betas * np.exp(np.clip(move, -_LARGEST_MOVE, _LARGEST_MOVE))
        self.online.set_betas(*self._allowed(betas))

    def _allowed(self, betas: Floats) -> list[float]:
        """Far inside the range in which the β-posterior is proper. A β of 0 stays 0."""
        return [float(b) and float(np.clip(b, 1e-6, 1 / self.online.sites)) for b in betas]


class Tuned(NamedTuple):
    """The filter's findings, and the (time, 2) `beta_run` and `beta_param` that each point met."""

    filtered: FilteredSeries
    betas: Floats


def tune_betas(
    model: ChangepointModel, series: ArrayLike, *, keep: int = KEEP, block: int = 50
) -> Tuned:
    """Filter a whole series under a `BetaTuner`, starting from the model's β."""
    values = as_series(series)
    tuner = BetaTuner(ChangepointFilter(model, values.shape[1], keep=keep), block=block)
    record = tuner.online.new_record(len(values), history=True)
    betas = np.empty((len(values), 2))
    with progress_bar(len(values), "tuning") as bar:
        for first in range(0, len(values), block):
            part = values[first : first + block]
            betas[first : first + block] = tuner.betas
            tuner.online.extend(part, record.rows(first, first + block))
            tuner._follow(part)
            bar.update(len(part))
    return Tuned(FilteredSeries.of(tuner.online.model, record), betas)
