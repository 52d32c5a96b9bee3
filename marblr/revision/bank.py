"""The default that needs no tuning: a bank of filters, averaged with the locked model.

`priors` gives the members' shape. Its typical score is that of the first batch, and covariates are
standardised by the rows learned from so far.

A level joins the members when it is first learned from, so later levels change nothing earlier.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import expit

from marblr.inference.logistic.mixture.online import Components, OnlineFilter
from marblr.inference.logistic.mixture.settings import FilterSettings
from marblr.inference.logistic.mixture.state import typed_axes
from marblr.models.logistic import BLR, MarBLR
from marblr.revision import averaging as at
from marblr.revision.averaging import Memory, forecast_rows, learn_rows
from marblr.revision.priors import prior_root, typical_score, unscaling
from marblr.support.arrays import Floats, Ints

if TYPE_CHECKING:
    from marblr.files.design import Kind


class Member(NamedTuple):
    """A prior: its width, and the chance and relative variance of a shift."""

    scale: float
    alpha: float
    delta2: float


MEMBERS = (
    # Wrong from the start: slightly, clearly or badly.
    Member(0.01, 0, 0),
    Member(0.1, 0, 0),
    Member(1, 0, 0),
    # Right for a long time, then suddenly wrong.
    Member(0.01, 0.001, 30),
    # Shifts now and then: small, middling or large.
    Member(0.1, 0.03, 0.1),
    Member(1, 0.03, 0.1),
    Member(1, 0.03, 1),
    # Always on the move.
    Member(1, 0.3, 0.01),
)
SETTINGS = FilterSettings(components=4, max_skew_d=3, keep_rows=False)


class Bank:
    """The members' filters and weights. Rows are taken as valid: `Reviser` checks them.

    Attributes:
        centre: c, which is set by the first update.
        memory: replaced, never altered, by an update.
    """

    def __init__(self, kinds: Sequence["Kind"], members: Sequence[Member] = MEMBERS) -> None:
        self.kinds, self.members, self.centre = tuple(kinds), tuple(members), 0.0
        by_member = np.zeros((4, len(members)))
        by_member[at.ALPHA] = [member.alpha for member in members]
        totals, nothing = np.array([at.FIRST_TRUST, 0]), np.empty(0, np.int64)
        self.keep(Memory(np.empty((len(members), 0)), by_member, np.empty((4, 0)), totals, nothing))

    def keep(self, memory: Memory) -> None:
        """Take up a memory whose columns may differ from the last one's."""
        self.memory = memory
        self._latest: dict[tuple[int, bytes], Floats] = {}  # an update asks for it again
        self._filters = self.fresh_filters(memory.columns if len(memory.columns) else np.arange(2))
        self._axes = typed_axes(self._filters[0].model.d)
        self._waiting = np.setdiff1d(np.arange(self.d), memory.columns)

    def forecast(self, features: Floats, steps: int, extras: Floats) -> Floats:
        """The averaged, locked and members' risks, laid out as `averaging` says. `extras` is
        (row, 2), of weights and offsets."""
        if not len(self.memory.columns):
            # Until it has learned from a row, every member is the locked model.
            return np.tile(
                expit(features[:, 1:2] + extras[:, 1:]), at.MEMBERS_AT + len(self.members)
            )
        if (key := (steps, features.tobytes() + extras[:, 1].tobytes())) not in self._latest:
            self._latest = {key: forecast_rows(self.memory, features, extras, steps, self._axes)}
        return self._latest[key].copy()

    def update(
        self, features: Floats, outcomes: Floats, forecast: Floats, steps: int, extras: Floats
    ) -> None:
        if not (len(self.memory.columns) or extras[:, 0].any()):
            return  # nothing has been seen yet, so there is no scale to start from
        memory, axes, centre = self.memory, self._axes, self.centre
        grown = len(self._waiting) > 0 and features[:, self._waiting].any()
        if grown:
            memory = self._grow(features, extras[:, 0])
            axes = typed_axes(len(memory.columns))
        memory = Memory._make(part.copy() for part in memory)
        try:
            learn_rows(memory, features, outcomes, extras, forecast, steps, axes)
        except ValueError:
            self.centre = centre
            raise
        self.memory, self._latest = memory, {}
        if grown:
            self.keep(memory)

    @property
    def d(self) -> int:
        return len(self.kinds)

    @property
    def n_batches(self) -> int:
        return self.filters()[0].n_batches

    @property
    def weights(self) -> Floats:
        """The locked model's weight, then each member's."""
        trust, shares = self.memory.totals[at.TRUST], np.exp(self.memory.by_member[at.LOG_WEIGHT])
        return np.concatenate([[1 - trust], trust * shares / shares.sum()])

    @property
    def gains(self) -> Floats:
        """Each member's total log likelihood, less the locked model's."""
        gains: Floats = self.memory.by_member[at.GAIN].copy()
        return gains

    @property
    def log_bayes_factors(self) -> Floats:
        """Each member's over the locked model. Unlike the gain, it takes a batch's rows jointly."""
        factors: Floats = self.memory.by_member[at.EVIDENCE].copy()
        return factors

    @property
    def shift_prob(self) -> float:
        return float(self.weights[1:] @ [each.shift_prob for each in self.filters()])

    def moments(self) -> tuple[Floats, Floats]:
        """The mean and covariance of θ over all of the bank, in the features' own units."""
        d, columns = self.d, self.memory.columns
        weights, filters, to_features = self.weights, self.filters(), self._unscaling()[:, columns]
        locked = np.eye(d)[1]
        if not len(columns):
            return locked, np.zeros((d, d))
        means = np.array([locked, *(to_features @ each.mean for each in filters)])
        within = np.tensordot(weights[1:], [each.cov for each in filters], 1)
        between = np.cov(means.T, aweights=weights, ddof=0)
        return weights @ means, to_features @ within @ to_features.T + between

    def favoured(self) -> MarBLR:
        """The prior of the member with the most evidence, in the features' own units."""
        scale, alpha, delta2 = self.members[np.argmax(self.log_bayes_factors)]
        root = self._unscaling() @ prior_root(self.kinds, self.centre)
        theta, sigma = np.eye(len(root))[1], scale * root @ root.T
        return MarBLR(theta, sigma, alpha, delta2) if alpha else BLR(theta, sigma)

    def fresh_filters(self, columns: Ints) -> list[OnlineFilter]:
        """The members before any data, on these standardised features."""
        root = prior_root(self.kinds, self.centre)[columns]
        theta, unit = np.eye(len(columns))[1], root @ root.T
        # With alpha = 0 any delta2 will do, and one above 0 gives all states the same size.
        return [
            OnlineFilter(MarBLR(theta, scale * unit, alpha, delta2 or 1), SETTINGS)
            for scale, alpha, delta2 in self.members
        ]

    def filters(self) -> list[OnlineFilter]:
        """The members as they stand."""
        if len(self.memory.columns):
            for each, state in zip(self._filters, self.memory.states, strict=True):
                each.state = state
        return self._filters

    def _grow(self, features: Floats, weights: Floats) -> Memory:
        """The memory with room for the columns that these rows are the first to use."""
        old, kinds = self.memory, np.array(self.kinds)
        if not len(old.columns):
            self.centre = typical_score(features, weights)
        needed = features.any(axis=0) | ~np.isin(kinds, ("level", "slope"))
        needed[kinds == "slope"] = needed[np.flatnonzero(kinds == "slope") - 1]
        added, held = self._waiting[needed[self._waiting]], len(old.columns)
        columns = np.concatenate([old.columns, added])

        filters = self.fresh_filters(columns)
        for new, before in zip(filters, self.filters(), strict=True) if held else ():
            carry_over(
                before.components, new, before.n_batches, before.shift_prob, before.vigilance
            )
        scaling = np.zeros((4, len(added)))
        scaling[at.IS_NUMBER], scaling[at.REACH] = kinds[added] == "number", at.LEAST_REACH
        states = np.array([each.state for each in filters])
        return Memory(states, old.by_member, np.hstack([old.scaling, scaling]), old.totals, columns)

    def _unscaling(self) -> Floats:
        (mean, squares), memory = np.zeros((2, self.d)), self.memory
        mean[memory.columns], squares[memory.columns] = memory.scaling[[at.MEAN, at.SQUARES]]
        return unscaling(self.kinds, mean, squares / (memory.totals[at.ROWS] or 1))


def carry_over(
    old: Components,
    fresh: OnlineFilter,
    n_batches: int,
    shift_prob: float,
    vigilance: Floats | None,
) -> None:
    """Give a fresh filter this belief. Any further coefficients that it has keep their prior."""
    parts = [np.repeat(part, len(old.log_weight), axis=0) for part in fresh.components]
    for part, known in zip(parts, old, strict=True):
        # A filter with many coefficients keeps no skew.
        shared = tuple(map(slice, np.minimum(part.shape, known.shape)))
        part[shared] = known[shared]
    if vigilance is not None:
        vigilance = np.append(vigilance, fresh.vigilance[len(vigilance) :])
    fresh.restore(Components(*parts), n_batches, shift_prob, vigilance)
