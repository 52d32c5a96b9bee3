"""One run of sequential Monte Carlo over whole paths.

Each particle meets a batch in three ways: by staying, by a shift from the prior, and by a shift
that is steered towards the batch. It keeps one of them, and their total weight. If that would
leave too few particles with weight, the batch is tempered in instead. Particles are
rejuvenated by the moves that MCMC uses, since θ gets no noise of its own between shifts.
"""

import math

import numpy as np
from scipy.optimize import brentq

from marblr.inference.logistic.exact.likelihood import Rows, score_rows
from marblr.inference.logistic.exact.samplers.moves import Plan, sweep_paths
from marblr.inference.logistic.exact.samplers.paths import (
    Paths,
    append_segments,
    empty_paths,
    last_levels,
    path_logits,
    take_paths,
)
from marblr.inference.logistic.exact.samplers.target import Target
from marblr.inference.logistic.exact.samplers.terms import (
    DRAWS_FOR_SITES,
    cumulative_terms,
    fit_sites,
    sites_at_mode,
)
from marblr.support.arrays import Floats, Ints, Rng, choose_rows
from marblr.support.progress import short_calls
from marblr.support.threads import Tick

# Effective shares of the particles: rejuvenate below the first, temper a batch that would cost
# more than the second, and keep the third at each stage of tempering.
_REJUVENATE_BELOW, _TEMPER_BELOW, _STAGE_SHARE = 0.6, 0.35, 0.5
# Rejuvenation goes on until θ keeps no more than this correlation with where it began.
_MIXED_BELOW = 0.25
_MAX_ROUNDS = 15
# Staying is not tempered if its log evidence is this far below that of shifting.
_NEGLIGIBLE = -18.0


class ParticleFilter:
    """Weighted paths, in whitened coordinates, that follow the posterior batch by batch."""

    def __init__(
        self,
        rows: Rows,
        offsets: Ints,
        alpha: float,
        delta2: float,
        particles: int,
        rng: Rng,
        tick: Tick,
    ) -> None:
        self.rows, self.offsets, self.alpha, self.delta2 = rows, offsets.copy(), alpha, delta2
        self.n, self.d, self.rng, self.tick = particles, len(rows.columns), rng, tick
        self.everyone = np.arange(particles)
        self.room = 24 if alpha else 0
        self.paths = empty_paths(particles, 1 + self.room, self.d)
        self.paths.level[:, 0] = rng.standard_normal((particles, self.d))
        self.log_weight = np.full(particles, -math.log(particles))

    def step(self, t: int) -> tuple[Floats, float, float]:
        """Take in batch t; return its risks, its log evidence and the probability of a shift."""
        if self.alpha and self.paths.n_segments.max() == self.paths.start.shape[1]:
            self.paths = take_paths(self.paths, self.everyone, self.room)
        alpha = self.alpha if t else 0.0
        points, log_prior, share = self._candidates(t, alpha)
        weight = np.exp(self.log_weight)
        log_likelihood, risk = self._score(t, points, np.outer(share, weight).ravel())
        log_joint = log_prior + log_likelihood.reshape(log_prior.shape)
        gain = _log_sum(log_joint)

        if _share_kept(self.log_weight, gain) >= _TEMPER_BELOW:
            chances = np.exp(log_joint - gain)
            way = choose_rows(chances, self.rng)
            shifted = np.flatnonzero(way)
            append_segments(self.paths, shifted, t, points[way[shifted], shifted])
            log_weight, shift_chance = self.log_weight + gain, chances[1:].sum(axis=0)
        else:
            log_weight, shift_chance = self._temper_both(t, alpha, log_joint)
        log_evidence = float(_log_sum(log_weight))
        self.log_weight = log_weight - log_evidence
        weight = np.exp(self.log_weight)
        shift_prob = min(float((weight * shift_chance).sum()), 1.0)

        if 1 / (weight**2).sum() < _REJUVENATE_BELOW * self.n:
            self.paths = self._rejuvenate(self.paths, self.log_weight, t, 1.0)
            self.log_weight = np.full(self.n, -math.log(self.n))
        return risk, log_evidence, shift_prob

    def _candidates(self, t: int, alpha: float) -> tuple[Floats, Floats, Floats]:
        """Points (way, particle, coef), their log weights, and each way's share of a forecast."""
        level = last_levels(self.paths)
        if alpha == 0:
            return level[None], np.zeros((1, self.n)), np.ones(1)
        # The steered shift is the prior's, times the batch's Gaussian term.
        term = self._batch_term(t, level)
        root = np.linalg.cholesky(term[:-1] + np.eye(self.d) / self.delta2)
        unwhiten = np.linalg.inv(root)
        centre = (term[-1] + level / self.delta2) @ unwhiten.T
        noise = self.rng.standard_normal((2, self.n, self.d))
        shifts = np.stack(
            [level + math.sqrt(self.delta2) * noise[0], (centre + noise[1]) @ unwhiten]
        )
        # Each of the two is weighted as a draw from their even mixture.
        log_ratio = _squares(shifts - level) / self.delta2 - _squares(shifts @ root - centre)
        log_ratio = log_ratio / 2 + np.log(np.diag(root) * math.sqrt(self.delta2)).sum()
        stay = np.full((1, self.n), math.log(1 - alpha) if alpha < 1 else -math.inf)
        log_prior = np.concatenate([stay, math.log(alpha) - np.logaddexp(0, log_ratio)])
        return np.concatenate([level[None], shifts]), log_prior, np.array([1 - alpha, alpha, 0])

    def _batch_term(self, t: int, level: Floats) -> Floats:
        batch = slice(*self.offsets[t : t + 2])
        rows = Rows(
            self.rows.columns[:, batch].copy(), self.rows.base[batch], self.rows.sign[batch]
        )
        precision = np.diag(1 / (level.var(axis=0) + self.delta2))
        sites = sites_at_mode(rows, np.vstack([precision, precision @ level.mean(axis=0)]))
        term: Floats = cumulative_terms(rows, np.array([0, len(rows.base)]), *sites)[1]
        return term

    def _temper_both(self, t: int, alpha: float, log_joint: Floats) -> tuple[Floats, Floats]:
        """Temper staying and shifting apart, as one population would lose the rarer; then pair
        them off. Returns the log weights and each particle's chance of having shifted."""
        if alpha == 0:
            self.paths, log_weight = self._temper(self.paths, t)
            return log_weight, np.zeros(self.n)
        stayed, shifted = (take_paths(self.paths, self.everyone, self.room) for _ in range(2))
        jumps = math.sqrt(self.delta2) * self.rng.standard_normal((self.n, self.d))
        append_segments(shifted, self.everyone, t, last_levels(shifted) + jumps)
        shifted, log_shift = self._temper(shifted, t)
        log_shift += math.log(alpha)
        log_stay = self.log_weight + log_joint[0]
        if _log_sum(log_stay) > _log_sum(log_shift) + _NEGLIGIBLE:
            stayed, log_stay = self._temper(stayed, t)
            log_stay += math.log(1 - alpha)

        log_weight = np.logaddexp(log_stay, log_shift)
        chance = np.exp(log_shift - log_weight)
        chosen = np.flatnonzero(self.rng.random(self.n) < chance)
        width = shifted.start.shape[1]
        self.paths = take_paths(stayed, self.everyone, width)
        self.paths.n_segments[chosen] = shifted.n_segments[chosen]
        self.paths.start[chosen, :width] = shifted.start[chosen]
        self.paths.level[chosen, :width] = shifted.level[chosen]
        return log_weight, chance

    def _temper(self, paths: Paths, t: int) -> tuple[Paths, Floats]:
        """Raise batch t's likelihood from power 0 to 1. The weights sum to its evidence."""
        log_weight, power, log_evidence = self.log_weight, 0.0, 0.0
        while True:
            gain, _ = self._score(t, last_levels(paths), np.zeros(self.n))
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

        offsets, plan = self._plan(t, power, before)
        calls = short_calls(self.n, 2 * (offsets[-1] - offsets[plan.first]) * self.d)
        for _ in range(_MAX_ROUNDS):
            target = self._target(paths, offsets, power)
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
        if self.alpha == 0:
            return self.offsets[[0, t, t + 1]], Plan(0, 0, 2, 1.0, slices=False)
        # Far enough back that what lies before has lost its hold on the present θ.
        shifts = 4 + 4 * level.var(axis=0).max() / self.delta2
        first = int(max(0.0, t - shifts / self.alpha))
        density = min(1.0, max(2 * self.alpha, 10 / (t + 1 - first)))
        last_free = t if power == 1 else t - 1
        return self.offsets[: t + 2], Plan(first, last_free, t + 1, density, slices=False)

    def _target(self, paths: Paths, offsets: Ints, power: float) -> Target:
        few = take_paths(paths, self.rng.integers(self.n, size=DRAWS_FOR_SITES))
        omega, kappa = fit_sites(path_logits(self.rows, offsets, few), self.rows.sign)
        omega[offsets[-2] :] *= power
        kappa[offsets[-2] :] *= power
        terms = cumulative_terms(self.rows, offsets, omega, kappa)
        return Target(self.rows, offsets, terms, self.alpha, self.delta2, power)

    def _score(self, t: int, points: Floats, weight: Floats) -> tuple[Floats, Floats]:
        columns = np.ascontiguousarray(points.reshape(-1, self.d).T)
        return score_rows(self.rows, self.offsets[t], self.offsets[t + 1], columns, weight)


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
