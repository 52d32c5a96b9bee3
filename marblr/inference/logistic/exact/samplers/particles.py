"""One run of sequential Monte Carlo over whole paths.

Each particle meets a batch in several ways: unchanged, and for each pair of a kind of shift and of
passing effect, by a jump from the prior and by one that is steered towards the batch. It keeps one
of them, and their total weight. If that would
leave too few particles with weight, the batch is tempered in instead. Particles are
rejuvenated by the moves that MCMC uses, since θ gets no noise of its own between shifts.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from marblr.inference.logistic.exact.likelihood import score_rows, whiten
from marblr.inference.logistic.exact.samplers.moves import Plan, sweep_paths
from marblr.inference.logistic.exact.samplers.paths import (
    Paths,
    empty_paths,
    extend_paths,
    gather_paths,
    last_levels,
    path_logits,
    take_paths,
)
from marblr.inference.logistic.exact.samplers.target import Target, aim, jumps_of
from marblr.inference.logistic.exact.samplers.terms import (
    DRAWS_FOR_SITES,
    cumulative_terms,
    fit_sites,
    sites_at_mode,
)
from marblr.models.logistic import DynamicLogistic
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Ints, Rng, choose_rows
from marblr.support.progress import short_calls
from marblr.support.threads import Tick

# Effective shares of the particles: rejuvenate below the first, temper a batch that would cost
# more than the second, and keep the third at each stage of tempering.
_REJUVENATE_BELOW, _TEMPER_BELOW, _STAGE_SHARE = 0.6, 0.35, 0.5
# Rejuvenation goes on until θ keeps no more than this correlation with where it began.
_MIXED_BELOW = 0.25
_MAX_ROUNDS = 15
# Only θ need mix, so few earlier batches get a new passing effect in each sweep.
_RENEWED = 0.3
# A pair of kinds is not tempered if its log evidence is this far below that of a wider one.
_NEGLIGIBLE = -18.0


class _Way(NamedTuple):
    """One way for each particle to meet a batch."""

    kinds: tuple[int, int]  # of shift, and of passing effect
    step: Floats  # (particle, coef)
    effect: Floats
    log_prior: Floats  # (particle,)
    share: float  # in a forecast, for which the steered ways are of no use


class PathParticles:
    """Weighted paths, in whitened coordinates, that follow the posterior batch by batch."""

    def __init__(
        self, model: DynamicLogistic, stream: Stream, particles: int, rng: Rng, tick: Tick
    ) -> None:
        self.rows, self.bounds = whiten(model, stream, model.scale), stream.batches.bounds.copy()
        self.jumps, self.alpha = jumps_of(model), 0.0 if model.is_static else model.alpha
        self.n, self.d, self.rng, self.tick = particles, model.d, rng, tick
        self.everyone = np.arange(particles)
        self.room = 24 if self.alpha else 0
        with_effects = stream.n_batches if model.passing else 0
        self.paths = empty_paths(particles, 1 + self.room, self.d, with_effects)
        self.paths.level[:, 0] = rng.standard_normal((particles, self.d))
        self.log_weight = np.full(particles, -math.log(particles))

    def step(self, t: int) -> tuple[Floats, float, Floats]:
        """Take in batch t. Returns its risks, its log evidence, and the probabilities of a shift
        and of a passing effect."""
        if self.alpha and self.paths.n_segments.max() == self.paths.start.shape[1]:
            self.paths = take_paths(self.paths, self.everyone, self.room)
        level = last_levels(self.paths)
        ways = [way for pair in self._pairs(t) for way in self._ways(t, level, *pair)]
        kinds, steps, effects, log_prior, share = map(np.array, zip(*ways, strict=True))
        weight = np.outer(share, np.exp(self.log_weight)).ravel()
        log_likelihood, risk = self._score(t, level + steps + effects, weight)
        log_joint = log_prior + log_likelihood.reshape(log_prior.shape)

        if _share_kept(self.log_weight, gain := _log_sum(log_joint)) >= _TEMPER_BELOW:
            chosen = choose_rows(np.exp(log_joint - gain), self.rng), self.everyone
            extend_paths(self.paths, t, kinds[chosen[0]], steps[chosen], effects[chosen])
            log_joint += self.log_weight
        else:
            kinds, log_joint = self._temper_each(t, ways, log_joint)
        log_weight = _log_sum(log_joint)
        log_evidence = float(_log_sum(log_weight))
        self.log_weight = log_weight - log_evidence
        chances = np.exp(log_joint - log_evidence).sum(axis=1) @ (kinds > 0)

        if 1 / np.exp(2 * self.log_weight).sum() < _REJUVENATE_BELOW * self.n:
            self.paths = self._rejuvenate(self.paths, self.log_weight, t, 1.0)
            self.log_weight = np.full(self.n, -math.log(self.n))
        return risk, log_evidence, chances.clip(max=1)

    def _pairs(self, t: int) -> list[tuple[tuple[int, int], float]]:
        """The kinds that can come about at batch t, with their log chance."""
        shifts, passing = self.jumps[0].log_chance if t else [0.0], self.jumps[1].log_chance
        pairs = product(enumerate(shifts), enumerate(passing))
        return [((s, p), one + other) for (s, one), (p, other) in pairs if one + other > -math.inf]

    def _ways(self, t: int, level: Floats, kinds: tuple[int, int], log_chance: float) -> list[_Way]:
        if not any(kinds):
            nothing = np.zeros_like(level)
            return [
                _Way(kinds, nothing, nothing, np.full(self.n, log_chance), math.exp(log_chance))
            ]
        # The jumps are Rξ for ξ ~ N(0, I). The steered ξ is that times the batch's Gaussian term.
        roots = [jumps.root[kind] for jumps, kind in zip(self.jumps, kinds, strict=True)]
        both = np.hstack([root for root, kind in zip(roots, kinds, strict=True) if kind])
        term = self._batch_term(t, level, both @ both.T)
        factor = np.linalg.cholesky(np.eye(len(both.T)) + both.T @ term[:-1] @ both)
        unwhiten = np.linalg.inv(factor)
        centre = (term[-1] - level @ term[:-1]) @ (both @ unwhiten.T)
        normal = self.rng.standard_normal((2, *centre.shape))
        normal[1] = (centre + normal[1]) @ unwhiten
        # Each of the two is weighted as a draw from their even mixture.
        log_ratio = (_squares(normal) - _squares(normal @ factor - centre)) / 2
        log_prior = log_chance - np.logaddexp(0, log_ratio + np.log(np.diag(factor)).sum())
        steps, effects = normal[..., : self.d] @ roots[0].T, normal[..., -self.d :] @ roots[1].T
        parts = zip(steps, effects, log_prior, (math.exp(log_chance), 0.0), strict=True)
        return [_Way(kinds, *part) for part in parts]

    def _batch_term(self, t: int, level: Floats, jump: Floats) -> Floats:
        rows = self.rows.take(np.arange(*self.bounds[t : t + 2]))
        precision = np.linalg.inv(np.diag(level.var(axis=0) + 1e-12) + jump)
        sites = sites_at_mode(rows, np.vstack([precision, precision @ level.mean(axis=0)]))
        term: Floats = cumulative_terms(rows, np.array([0, len(rows.base)]), *sites)[1]
        return term

    def _temper_each(self, t: int, ways: list[_Way], log_joint: Floats) -> tuple[Ints, Floats]:
        """Temper each pair of kinds apart, as one population would lose the rarer; then give each
        particle one of its versions. Returns the pairs, and their log weights (pair, particle)."""
        from_prior = [way for way in ways if way.share]
        from_prior.sort(key=lambda way: -_squares(way.step + way.effect).sum())
        kinds, populations, log_weights, best = [], [], [], -math.inf
        for way in from_prior:
            alike = [other.kinds == way.kinds for other in ways]
            if _log_sum((self.log_weight + log_joint[alike]).ravel()) < best + _NEGLIGIBLE:
                continue
            paths = take_paths(self.paths, self.everyone, self.room)
            extend_paths(paths, t, np.tile(way.kinds, (self.n, 1)), way.step, way.effect)
            paths, log_weight = self._temper(paths, t)
            kinds.append(way.kinds)
            populations.append(paths)
            log_weights.append(log_weight + math.log(way.share))
            best = max(best, float(_log_sum(log_weights[-1])))
        log_joint = np.array(log_weights)
        chosen = choose_rows(np.exp(log_joint - _log_sum(log_joint)), self.rng)
        places = [np.flatnonzero(chosen == k) for k in range(len(populations))]
        self.paths = gather_paths(
            list(zip(populations, places, places, strict=True)), self.n, self.room
        )
        return np.array(kinds), log_joint

    def _temper(self, paths: Paths, t: int) -> tuple[Paths, Floats]:
        """Raise batch t's likelihood from power 0 to 1. The weights sum to its evidence."""
        log_weight, power, log_evidence = self.log_weight, 0.0, 0.0
        while True:
            effect = paths.effect[:, t] if paths.effect.size else 0.0
            gain, _ = self._score(t, last_levels(paths) + effect, np.zeros(self.n))
            step = _largest_step(log_weight, gain, 1 - power)
            log_weight = log_weight + step * gain
            if step == 1 - power:
                return paths, log_weight + log_evidence
            power, log_evidence = power + step, log_evidence + float(_log_sum(log_weight))
            paths = self._rejuvenate(paths, log_weight, t, power)
            log_weight = np.full(self.n, -math.log(self.n))

    def _rejuvenate(self, paths: Paths, log_weight: Floats, t: int, power: float) -> Paths:
        """Resample systematically, then move the recent part of each path until it has mixed."""
        cumulative = np.cumsum(np.exp(log_weight - log_weight.max()))
        marks = (self.rng.random() + self.everyone) / self.n * cumulative[-1]
        paths = take_paths(paths, np.searchsorted(cumulative, marks), self.room)
        before = last_levels(paths)

        bounds, plan = self._plan(t, power, before)
        calls = short_calls(self.n, 2 * (bounds[-1] - bounds[plan.first]) * self.d)
        for _ in range(_MAX_ROUNDS):
            target = self._target(paths, bounds, power)
            accepted = []
            for some in calls:
                part = Paths._make(array[some] for array in paths)
                accepted.append(sweep_paths(target, plan, part, 2, False, np.empty(0), self.rng))
                self.tick(0)
            if _correlation(before, last_levels(paths)) < _MIXED_BELOW:
                break
            plan = plan._replace(slices=bool(np.mean(accepted) < 0.5))
        return paths

    def _plan(self, t: int, power: float, level: Floats) -> tuple[Ints, Plan]:
        if not (self.alpha or self.paths.effect.size):
            return self.bounds[[0, t, t + 1]], Plan(0, 0, 2, 1.0, slices=False)
        # Far enough back that what lies before has lost its hold on the present θ.
        shifts = self.jumps[0]
        drift = np.exp(shifts.log_chance) @ _squares(shifts.root)  # in a batch, along each axis
        memory = 4 / max(self.alpha, 1e-300) + 4 * (level.var(axis=0) / (drift + 1e-300)).max()
        first = int(max(0.0, t - memory))
        density = min(1.0, max(2 * self.alpha, 10 / (t + 1 - first)))
        last_free = t if power == 1 else t - 1
        return self.bounds[: t + 2], Plan(first, last_free, t + 1, density, False, _RENEWED)

    def _target(self, paths: Paths, bounds: Ints, power: float) -> Target:
        few = take_paths(paths, self.rng.integers(self.n, size=DRAWS_FOR_SITES))
        omega, kappa = fit_sites(path_logits(self.rows, bounds, few), self.rows)
        omega[bounds[-2] :] *= power
        kappa[bounds[-2] :] *= power
        return aim(self.rows, bounds, self.jumps, (omega, kappa), power)

    def _score(self, t: int, points: Floats, weight: Floats) -> tuple[Floats, Floats]:
        columns = np.ascontiguousarray(points.reshape(-1, self.d).T)
        return score_rows(self.rows, self.bounds[t], self.bounds[t + 1], columns, weight)


def _log_sum(log_values: Floats) -> Floats:
    """Along the first axis. SciPy's logsumexp takes several times as long at this size."""
    peak = np.maximum(log_values.max(axis=0), -1e300)
    total: Floats = peak + np.log(np.exp(log_values - peak).sum(axis=0) + 1e-300)
    return total


def _squares(vectors: Floats) -> Floats:
    total: Floats = np.einsum("...j,...j->...", vectors, vectors)
    return total


def _share_kept(log_weight: Floats, gain: Floats) -> float:
    """The effective share of particles that reweighting by e^gain keeps (Zhou et al. 2016)."""
    return math.exp(2 * _log_sum(log_weight + gain) - _log_sum(log_weight + 2 * gain))


def _largest_step(log_weight: Floats, gain: Floats, most: float) -> float:
    if _share_kept(log_weight, most * gain) >= _STAGE_SHARE:
        return most

    def surplus(log_step: float) -> float:
        return _share_kept(log_weight, math.exp(log_step) * gain) - _STAGE_SHARE

    return math.exp(brentq(surplus, -100, math.log(most), xtol=0.01)) * 0.99


def _correlation(before: Floats, after: Floats) -> float:
    """The mean over the principal axes of `after` of how much of `before` remains."""
    before, after = before - before.mean(axis=0), after - after.mean(axis=0)
    return float(np.trace(np.linalg.lstsq(after, before)[0]) / before.shape[1])
