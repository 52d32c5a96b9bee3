"""The default that needs no tuning: a bank of filters, averaged with the locked model.

Features are [1, x, ...] with x the score's logit. Each member starts at the locked model,
θ = (0, 1, 0, ...), with independent priors of variance `scale` times:

    1      for the level: the revised logit where x = c, the first batch's typical score
    1/4    for the slope on x − c
    1      for another score, on its logit minus x
    1/4    for a numeric covariate, per SD of the rows learned from so far
    1      for a category's level, and 1/4 for its own slope on x − c

A level joins the members when it is first learned from, so later levels change nothing earlier.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import expit, logit

from marblr.inference.logistic.mixture.online import Components, OnlineFilter
from marblr.inference.logistic.mixture.settings import FilterSettings
from marblr.inference.logistic.mixture.state import typed_axes
from marblr.models.logistic import BLR, MarBLR
from marblr.models.stream import Stream
from marblr.revision import averaging as at
from marblr.revision.averaging import Memory, forecast_rows, learn_rows
from marblr.support.arrays import Floats, Ints
from marblr.support.progress import progress_bar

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

_VARIANCE = {"intercept": 1, "score": 1, "number": 0.25, "level": 1, "slope": 0.25}


class Bank:
    """The members' filters and weights. Rows are taken as valid: `Reviser` checks them.

    Attributes:
        centre: c, which is set by the first update.
        memory: replaced, never altered, by an update.
    """

    def __init__(self, kinds: Sequence["Kind"], members: Sequence[Member] = MEMBERS) -> None:
        self.kinds, self.members, self.centre = tuple(kinds), tuple(members), 0.0
        by_member = np.zeros((3, len(members)))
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

    def forecast(self, features: Floats, steps: int) -> Floats:
        """The averaged, locked and members' risks, laid out as `averaging` says."""
        if not len(self.memory.columns):
            # Until it has learned from a row, every member is the locked model.
            return np.tile(expit(features[:, 1:2]), at.MEMBERS_AT + len(self.members))
        if (key := (steps, features.tobytes())) not in self._latest:
            self._latest = {key: forecast_rows(self.memory, features, steps, self._axes)}
        return self._latest[key].copy()

    def update(self, features: Floats, outcomes: Floats, forecast: Floats, steps: int) -> None:
        memory, axes, centre = self.memory, self._axes, self.centre
        grown = len(self._waiting) > 0 and features[:, self._waiting].any()
        if grown:
            memory = self._grow(features)
            axes = typed_axes(len(memory.columns))
        memory = Memory._make(part.copy() for part in memory)
        try:
            learn_rows(memory, features, outcomes, forecast, steps, axes)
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
        """The prior of the member that has predicted best, in the features' own units."""
        scale, alpha, delta2 = self.members[np.argmax(self.gains)]
        root = self._unscaling() @ self._prior_root()
        theta, sigma = np.eye(len(root))[1], scale * root @ root.T
        return MarBLR(theta, sigma, alpha, delta2) if alpha else BLR(theta, sigma)

    def fresh_filters(self, columns: Ints) -> list[OnlineFilter]:
        """The members before any data, on these standardised features."""
        root = self._prior_root()[columns]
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

    def _grow(self, features: Floats) -> Memory:
        """The memory with room for the columns that these rows are the first to use."""
        old, kinds = self.memory, np.array(self.kinds)
        if not len(old.columns):
            typical = expit(features[:, 1]).mean()
            self.centre = float(logit(typical.clip(0.02, 0.98)))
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

    def _prior_root(self) -> Floats:
        """R with RR' the prior covariance at a scale of 1. Column j is the j-th term above."""
        root, variance = np.eye(self.d), [_VARIANCE[kind] for kind in self.kinds]
        root[0, 1], variance[1] = -self.centre, _VARIANCE["slope"]
        for j, kind in enumerate(self.kinds[2:], start=2):
            if kind == "score":
                root[1, j] = -1
            elif kind == "slope":
                root[j - 1, j] = -self.centre
        scaled: Floats = root * np.sqrt(variance)
        return scaled

    def _unscaling(self) -> Floats:
        """The matrix that takes coefficients per SD to the features' own units."""
        matrix, scaling = np.eye(self.d), self.memory.scaling
        for j, (is_number, mean, squares, _) in zip(self.memory.columns, scaling.T, strict=True):
            if is_number:
                sd = np.sqrt(squares / self.memory.totals[at.ROWS]) or abs(mean) or 1
                matrix[0, j], matrix[j, j] = -mean / sd, 1 / sd
        return matrix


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


def usual_kinds(d: int) -> tuple["Kind", ...]:
    """An intercept, a score and numeric covariates."""
    number: Kind = "number"
    return ("intercept", "score", *[number] * (d - 2))


def check_kinds(kinds: Sequence["Kind"]) -> Sequence["Kind"]:
    orphans = any(kind == "slope" and before != "level" for before, kind in pairwise(kinds))
    if tuple(kinds[:2]) != usual_kinds(2) or not set(kinds) <= set(_VARIANCE) or orphans:
        raise ValueError(f"kinds must be those of a stream from read_stream, but is {kinds!r}")
    return kinds


def check_layout(features: Floats) -> None:
    if features.shape[1] < 2 or (features[:, 0] != 1).any():
        raise ValueError(
            "with no model, features must be [1, logit(score), covariates...], "
            "with a first column of ones"
        )


def favoured_prior(stream: Stream, *, progress: bool = True) -> MarBLR:
    """The bank's prior that predicts this stream best, in the stream's own features.

    It is chosen with hindsight, so it is for checking with `compare`, not for scoring risks.
    """
    check_layout(stream.features)
    bank = Bank(getattr(stream, "kinds", None) or usual_kinds(stream.d))
    with progress_bar(stream.n_batches, "choosing a prior", show=progress) as bar:
        for rows, outcomes in stream.batches.each():
            bank.update(rows, outcomes, bank.forecast(rows, 1), 1)
            bar.update()
    return bank.favoured()
