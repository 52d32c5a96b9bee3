"""The default that needs no tuning: a filter for each member, weighted by its evidence.

`priors` gives the members' shape. Its typical score is that of the first batch, and a level joins
them when it is first learnt from, so later rows change nothing earlier.

A score of 0 or 1 is often a code for "none", and with its logit of ±11.5 a few would flatten the
slope for every other row. Such *certain* rows are kept from the members. Each of the two kinds is
given the rate of errors that it has shown.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from marblr.files.design import SCORE_BOUND
from marblr.inference.logistic.mixture.engine import (
    LOG_EVIDENCE,
    MOMENTS,
    SHIFT_PROB,
    advance,
    space_for,
)
from marblr.inference.logistic.mixture.online import Components, OnlineFilter, refusal
from marblr.inference.logistic.mixture.state import typed_axes
from marblr.models.average import ModelAverage
from marblr.models.likelihood import log_likelihood
from marblr.models.stream import Stream
from marblr.revision import blending as at
from marblr.revision import scaling
from marblr.revision.members import MEMBERS, SETTINGS, Member, by_field
from marblr.revision.priors import (
    change_shares,
    check_layout,
    kinds_of,
    prior_root,
    typical_score,
    unscaling,
)
from marblr.revision.rows import Lessons
from marblr.support.arrays import Floats, Ints
from marblr.support.threads import usable_cores

if TYPE_CHECKING:
    from marblr.files.design import Kind

_CERTAIN = -logit(SCORE_BOUND) - 1e-6
# One call of `learn` takes no more batches than have summaries of so many numbers, which is 16 MB.
_NUMBERS_AT_ONCE = 2**21
# With fewer, starting threads costs more than it saves.
_ROWS_FOR_THREADS = 2_000


class Course(NamedTuple):
    """All that a forecast needs, after each of some batches."""

    evidence: Floats  # (batch, member): log Bayes factors over the locked model
    scales: Floats  # (batch, part, column in use)
    certain: Floats  # (batch, 2, 2): for scores of 0 and of 1, Σ (y − score) and the rows
    summaries: Floats  # (member, batch, ...), as the engine writes them

    def last(self) -> "Course":
        parts = (part[-1:].copy() for part in self[:-1])
        return Course._make([*parts, self.summaries[:, -1:].copy()])


class Bank:
    """The members' filters and weights. Rows are taken as valid: `Reviser` checks them.

    Attributes:
        columns: the features in use, in the order of the members' coefficients.
        centre: the typical score's logit.
        change_shares: see `priors`.
        opening: the weights and features of the first rows, until they give covariates a scale.
        now: the course's end.
        trust_sums: see `blending`.
    """

    def __init__(self, kinds: Sequence["Kind"], members: Sequence[Member] = MEMBERS) -> None:
        self.kinds, self.members, self.d = tuple(kinds), tuple(members), len(kinds)
        self._fields, count = by_field(members), len(members)
        self.columns: Ints = np.empty(0, np.int64)
        self.centre, self.trust_sums, self.opening = 0.0, at.FIRST_TRUST, np.empty((0, 1 + self.d))
        self.states: list[Floats] = []
        self.change_shares = change_shares(kinds)
        self.n_batches, self._change = 0, np.empty((0, 0))
        shapes = (1, count), (1, scaling.PARTS, 0), (1, 2, 2), (count, 1, MOMENTS)
        self.now = Course(*map(np.zeros, shapes))

    def forecast(self, features: Floats, steps: int, offset: Floats) -> Floats:
        """With the columns that `blending` names."""
        rows = np.zeros(len(features), np.int64)
        forecast = self.blend(features, offset, rows + steps, self.now, rows)
        forecast[:, at.RISK] += self.trust * (forecast[:, at.BLEND] - forecast[:, at.LOCKED])
        return forecast

    def update(self, lessons: Lessons, forecast: Floats) -> None:
        """Learn from one batch, which was given this forecast."""
        if len(self.columns) or lessons.weights.any():  # or there is no scale to start from
            self.learn(lessons)
            self.judge(lessons, forecast)

    def blend(
        self, features: Floats, offset: Floats, steps: Ints, course: Course, which: Ints
    ) -> Floats:
        """A forecast that has yet to trust its blend, for rows that come so many `steps` after
        these points of the latest course."""
        forecast = np.zeros((len(features), at.COLUMNS))
        forecast[:, at.LOGIT] = features[:, 1] + offset
        forecast[:, : at.LOGIT] = expit(forecast[:, [at.LOGIT]])
        weights = self.member_weights(course.evidence)
        if not len(self.columns):
            forecast[:, at.VARIANCE] = weights[0] @ [m.scale + m.noise for m in self.members]
            forecast[:, at.SUSPECT] = abs(features[:, 1]) >= _CERTAIN
            return forecast
        values, certain = self._believed(features)
        inputs, forecast[:, at.SUSPECT] = scaling.standardise(values, course.scales, which)
        beliefs = weights, course.summaries, self._fields, self._change
        at.write_blend(forecast, inputs, offset.copy(), steps.astype(np.float64), which, *beliefs)
        if len(certain):
            errors, rows = course.certain[which[certain], 1 * (features[certain, 1] > 0)].T
            risk = (forecast[certain, at.LOCKED] + errors / (rows + 1)).clip(1e-15, 1 - 1e-15)
            spread = 1 / (1 + rows * risk * (1 - risk))
            forecast[certain] = np.column_stack([risk, risk, risk, logit(risk), spread, risk > 0])
        return forecast

    def learn(self, lessons: Lessons) -> Course:
        """Take the members through one or more of the first batches. If they are refused, with a
        ValueError, nothing changes."""
        before = dict(vars(self))
        try:
            return self._follow(self._make_room(lessons))
        except ValueError:
            vars(self).update(before)
            raise

    def judge(self, lessons: Lessons, forecast: Floats) -> Floats:
        """Check the forecasts that these rows were given. Returns the trust after each batch."""
        terms = at.trust_terms(forecast, lessons.outcomes, lessons.weights, lessons.bounds)
        sums = _running(self.trust_sums[None], terms)
        self.trust_sums = sums[-1]
        return at.trust_from(sums)

    def strays(self, features: Floats) -> NDArray[np.bool_]:
        """Which rows have a covariate that is far from all those learnt from."""
        numbers, now = self.now.scales[0, scaling.IS_NUMBER] > 0, np.zeros(len(features), np.int64)
        values, scales = features.take(self.columns[numbers], axis=1), self.now.scales[..., numbers]
        return scaling.standardise(values, scales.copy(), now)[1] > 0

    @property
    def trust(self) -> float:
        return float(at.trust_from(self.trust_sums))

    def member_weights(self, evidence: Floats) -> Floats:
        """Bayes' rule, for each row of `Course.evidence`."""
        weights = self._fields[0] * np.exp(evidence - evidence.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    @property
    def weights(self) -> Floats:
        return np.asarray(self.member_weights(self.now.evidence)[0])

    @property
    def shift_prob(self) -> float:
        """Of a jump, as against the steady drift of a random walk."""
        jumps = [0 < member.alpha < 1 for member in self.members]
        return min(float(self.weights @ (jumps * self.now.summaries[:, 0, SHIFT_PROB])), 1.0)

    def moments(self) -> tuple[Floats, Floats]:
        return self.view(self.now, 0, self.trust)[:2]

    def view(self, course: Course, t: int, trust: float) -> tuple[Floats, Floats, float]:
        """The mean and covariance of θ in the features' own units, and the locked model's share
        in the risks, at a point of the latest course."""
        locked, used = np.eye(self.d)[1], len(self.columns)
        if not used:
            return locked, np.zeros((self.d, self.d)), 1.0
        weights = self.member_weights(course.evidence[t : t + 1])[0]
        moments = course.summaries[:, t, MOMENTS:].reshape(-1, used + 1, used)
        mean = weights @ moments[:, -1]
        apart = moments[:, -1] - mean
        cov = np.tensordot(weights, moments[:, :-1], 1) + (apart.T * weights) @ apart
        to_features = self._unscaling(course.scales[t])[:, self.columns]
        moving = weights @ [not member.is_locked for member in self.members]
        mean = locked + trust * (to_features @ mean - locked)
        return mean, to_features @ cov @ to_features.T, 1 - trust * moving

    @property
    def average(self) -> ModelAverage:
        """The members and their prior weights, in the features' own units."""
        shapes = self._shapes(self._unscaling(self.now.scales[0]))
        models = [member.model(np.eye(self.d)[1], *shapes) for member in self.members]
        return ModelAverage(models, self._fields[0])

    def filters(self, columns: Ints | None = None) -> list[OnlineFilter]:
        """The members as they stand or, before any data, on the given standardised features."""
        used = self.columns if columns is None else columns
        theta, shapes = np.eye(len(used))[1], self._shapes(np.eye(self.d)[used])
        filters = [OnlineFilter(member.model(theta, *shapes), SETTINGS) for member in self.members]
        for each, state in zip(filters, self.states if columns is None else (), strict=False):
            each.state = state
        return filters

    def adopt(self, columns: Ints, filters: Sequence[OnlineFilter], scale: Floats) -> None:
        """Take up members whose features may differ from the last ones'."""
        self.columns, (_, self._change) = columns, self._shapes(np.eye(self.d)[columns])
        self.states, self.n_batches = [each.state for each in filters], filters[0].n_batches
        summaries = np.zeros((len(filters), 1, MOMENTS + self._change.size + len(columns)))
        for (summary,), each in zip(summaries, filters, strict=True):
            summary[SHIFT_PROB], summary[MOMENTS:] = each.shift_prob, np.append(each.cov, each.mean)
        self.now = self.now._replace(scales=scale[None], summaries=summaries)

    def _make_room(self, lessons: Lessons) -> Lessons:
        """Add the columns that the first batch needs, and return as many batches as need none."""
        first = lessons.part(0, 1)
        if len(self.columns) < self.d:
            self._grow(first)
        scale = self.now.scales[0]
        if (scale[scaling.IS_NUMBER] > scale[scaling.WEIGHT]).any():
            self._open(first)
            return first
        lessons = lessons.part(0, max(_NUMBERS_AT_ONCE // self.now.summaries.size, 1))
        if len(self.columns) < self.d:
            new = np.flatnonzero(np.delete(lessons.features, self.columns, axis=1).any(axis=1))
            if len(new):
                return lessons.part(0, int(np.searchsorted(lessons.bounds, new[0], "right")) - 1)
        return lessons

    def _grow(self, first: Lessons) -> None:
        kinds, held = np.array(self.kinds), len(self.columns)
        needed = first.features.any(axis=0) | ~np.isin(kinds, ("level", "slope"))
        slopes = np.flatnonzero(kinds == "slope")
        needed[slopes] = needed[slopes - 1] = needed[slopes] | needed[slopes - 1]
        needed[self.columns] = False
        if not needed.any():
            return
        if not held:
            believed = abs(first.features[:, 1]) < _CERTAIN
            self.centre = typical_score(first.features, first.weights * believed)
        columns = np.append(self.columns, np.flatnonzero(needed))
        filters = self.filters(columns)
        for new, old in zip(filters, self.filters() if held else (), strict=False):
            carry_over(old.components, new, old.n_batches, old.shift_prob, old.vigilance)
        added = np.zeros((scaling.PARTS, needed.sum()))
        added[scaling.IS_NUMBER] = kinds[needed] == "number"
        added[scaling.REACH] = scaling.LEAST_REACH
        self.adopt(columns, filters, np.hstack([self.now.scales[0], added]))

    def _open(self, first: Lessons) -> None:
        numbers = first.features * (np.array(self.kinds) == "number")
        rows = np.vstack([self.opening, np.column_stack([first.weights, numbers])])
        self.opening = rows = rows[rows[:, 0] > 0]
        if max(rows[:, 0].sum(), len(rows) / 2) >= scaling.FEW_ROWS:
            scales = self.now.scales.copy()
            scaling.open_scale(scales[0], rows[:, 1 + self.columns], rows[:, 0])
            self.now, self.opening = self.now._replace(scales=scales), rows[:0].copy()

    def _follow(self, lessons: Lessons) -> Course:
        features, outcomes, weights, offset, bounds, steps = lessons
        (values, certain), starts = self._believed(features), bounds[:-1]
        scales = scaling.follow(self.now.scales[0], values, weights.copy(), bounds)
        if not np.isfinite(scales).all():
            raise refusal(features)
        batch = np.repeat(np.arange(len(starts)), bounds[1:] - starts)
        inputs, extras = scaling.standardise(values, scales, batch)[0], np.array([weights, offset])
        logits, seen = features[:, 1] + offset, np.zeros((len(starts), 2, 2))
        if len(certain):
            errors = outcomes[certain] - expit(logits[certain])
            terms = weights[certain, None] * np.column_stack([errors, np.ones(len(certain))])
            np.add.at(seen, (batch[certain], 1 * (features[certain, 1] > 0)), terms)
            extras[0, certain] = 0

        states = [state.copy() for state in self.states]
        summaries = _run(self.members, states, inputs, outcomes, extras.T.copy(), bounds, steps)
        locked = np.add.reduceat(extras[0] * log_likelihood(outcomes, logits), starts)
        evidence = _running(self.now.evidence, (summaries[..., LOG_EVIDENCE] - locked).T)
        course = Course(evidence, scales, _running(self.now.certain, seen), summaries)
        self.states, self.now, self.n_batches = states, course.last(), self.n_batches + len(starts)
        return course

    def _believed(self, features: Floats) -> tuple[Floats, Ints]:
        """The features in use, and the certain rows. A further score that is certain is given the
        first one's value, which is to say nothing."""
        if abs(features).max() > 1e100:
            raise refusal(features)
        values = features.take(self.columns, axis=1)
        for j in range(2, len(self.columns)):
            if self.kinds[self.columns[j]] == "score":
                values[:, j] = np.where(abs(values[:, j]) < _CERTAIN, values[:, j], values[:, 1])
        return values, np.flatnonzero(abs(values[:, 1]) >= _CERTAIN)

    def _shapes(self, mapping: Floats) -> tuple[Floats, Floats]:
        """The covariances of the start and of a change, for this mapping of the coefficients."""
        start = mapping @ prior_root(self.kinds, self.centre)
        change = start * np.sqrt(self.change_shares)
        return start @ start.T, change @ change.T

    def _unscaling(self, scale: Floats) -> Floats:
        mean, variance = np.zeros((2, self.d))
        mean[self.columns] = scale[scaling.MEAN]
        variance[self.columns] = scale[scaling.SQUARES] / np.maximum(scale[scaling.WEIGHT], 1e-300)
        return unscaling(self.kinds, mean, variance)


def average_for(stream: Stream) -> ModelAverage:
    """The bank's prior, with the typical score and covariates' scales that this stream gives it."""
    check_layout(stream.features)
    bank, steps = Bank(kinds_of(stream)), np.ones(stream.n_batches, np.int64)
    lessons = Lessons._make([*stream.batches[:4], stream.batches.bounds.copy(), steps])
    while bank.n_batches < stream.n_batches:
        bank.learn(lessons.part(bank.n_batches, stream.n_batches))
    return bank.average


def _run(
    members: Sequence[Member],
    states: list[Floats],
    inputs: Floats,
    outcomes: Floats,
    extras: Floats,
    bounds: Ints,
    steps: Ints,
) -> Floats:
    """Advance the states, and return their summaries."""
    d, rows, no_risks = inputs.shape[1], (inputs, outcomes.copy(), extras), np.empty(0)
    summaries = np.empty((len(members), len(steps), MOMENTS + d * d + d))
    widest, axes = int(np.diff(bounds).max()), typed_axes(d)
    # The engine takes a run of batches that are equally far apart.
    stops = [*(np.flatnonzero(steps[1:] != steps[:-1]) + 1).tolist(), len(steps)]

    def run(some: Iterable[int]) -> None:
        room = space_for(d, widest), axes
        for m in some:
            t, alpha, state, summary = 0, float(members[m].alpha), states[m], summaries[m]
            for stop in stops:
                while t < stop:
                    span = bounds[t : stop + 1], alpha, float(steps[t])
                    if not (done := advance(state, *rows, *span, no_risks, summary[t:], *room)):
                        raise refusal(inputs)
                    t += done

    if len(inputs) < _ROWS_FOR_THREADS:
        run(range(len(members)))
    else:
        with ThreadPoolExecutor(usable_cores()) as pool:
            list(pool.map(run, zip(range(len(members)))))
    return summaries


def _running(start: Floats, terms: Floats) -> Floats:
    """Totals that come out the same to the last bit however the terms are split into calls."""
    return np.concatenate([start, terms]).cumsum(axis=0)[1:]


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
