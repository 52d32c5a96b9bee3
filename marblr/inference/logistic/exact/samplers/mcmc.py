"""One Markov chain over shifts and coefficients.

`method="gibbs"` makes the sweeps of `gibbs` alone. The default puts the much cheaper `moves`
between such sweeps, and settles during warm-up how many of each to make. Under the
β-divergence there is no Gibbs sweep, and slices do its work.
"""

import math
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.exact.likelihood import whiten
from marblr.inference.logistic.exact.samplers.gibbs import gibbs_sweep
from marblr.inference.logistic.exact.samplers.moves import Plan, sweep_paths
from marblr.inference.logistic.exact.samplers.paths import (
    Paths,
    gather_paths,
    one_path,
    path_logits,
    segment_starts,
    take_paths,
)
from marblr.inference.logistic.exact.samplers.target import Target, aim, jumps_of
from marblr.inference.logistic.exact.samplers.terms import (
    DRAWS_FOR_SITES,
    fit_sites,
    sites_at_mode,
)
from marblr.models.logistic import Course, DynamicLogistic
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Rng
from marblr.support.progress import items_per_call
from marblr.support.threads import Tick

_WARMUP_ROUND = 50  # iterations between retunings
# By the least acceptance rate: whether to slice, sweeps for each draw, draws for each Gibbs sweep.
# The worse the proposals fit, the more of the work goes to moves that cannot be rejected.
_STATIC_TUNING = {0.9: (False, 1, 200), 0.7: (True, 1, 50), 0.4: (True, 3, 10), 0: (True, 8, 2)}
_SHIFTING_TUNING = {0.9: (False, 3, 20), 0.75: (True, 4, 10), 0: (True, 8, 2)}


class Block(NamedTuple):
    """Consecutive draws."""

    paths: Paths
    log_likelihood: Floats
    acceptance: float


class Sampler:
    """A chain, started from a draw of the prior so that chains start far apart."""

    def __init__(self, model: DynamicLogistic, stream: Stream, gibbs_only: bool, rng: Rng) -> None:
        self.model, self.rng, self.gibbs_only = model, rng, gibbs_only
        self.rows, self.jumps = whiten(model, stream, model.scale), jumps_of(model)
        # Where nothing changes, all rows are one batch.
        self.pooled = model.is_static and not model.passing
        self.bounds = stream.batches.bounds[[0, -1] if self.pooled else slice(None)].copy()
        self.n_batches = len(self.bounds) - 1
        self.place(model.draw_course(self.n_batches, rng))

        size = self.n_batches
        # A redraw considers four times as many batches as will shift, and at least a hundred.
        density = min(1.0, max(4 * model.alpha, 100 / size))
        self.plan = Plan(0, size - 1, size, density, slices=True)
        self.sweeps, self.draws_per_gibbs = 1, 25 if self.pooled else 1
        self.aim_at_mode()

    def aim_at_mode(self) -> None:
        """Fit the proposals at the mode that the posterior would have with no shifts."""
        prior = np.eye(self.model.d + 1, self.model.d)
        self.target = self._aim(sites_at_mode(self.rows, prior))

    def place(self, course: Course) -> None:
        """Put the chain there."""
        model, held = self.model, slice(None if self.model.passing else 0)
        shift = course.shift_kind[: self.n_batches] * (not model.is_static)
        gaps = course.theta[segment_starts(shift)] - model.theta_init, course.effect[held]
        level, effect = (np.linalg.solve(model.scale, gap.T).T for gap in gaps)
        self.path = one_path(shift, level, course.passing_kind[held], effect)

    def warm_up(self, iterations: int, tick: Tick) -> None:
        """Take some steps towards the posterior, then retune the moves to where the chain is."""
        blocks, done = [], 0
        while done < iterations:
            blocks.append(self.advance(iterations - done))
            done += (size := len(blocks[-1].log_likelihood))
            tick(size)
        if not self.gibbs_only:
            self._retune(blocks[len(blocks) // 2 :])

    def advance(self, most: int) -> Block:
        """A Gibbs sweep, and the draws that follow it: at least one and at most `most`."""
        if self.gibbs_only:
            return self.gibbs_sweep()
        if not self.model.beta:
            self.gibbs_sweep()
        affordable = items_per_call(2 * self.sweeps * self.rows.columns.size)
        return self.fitted_sweeps(min(most, self.draws_per_gibbs, affordable))

    def gibbs_sweep(self) -> Block:
        self.path, log_likelihood = gibbs_sweep(self.target, self.path, self.rng)
        return Block(self.path, np.array([log_likelihood]), 1.0)

    def fitted_sweeps(self, draws: int) -> Block:
        return self._sweep(self.plan, draws, self.sweeps)

    def _sweep(self, plan: Plan, draws: int, sweeps: int) -> Block:
        first, log_likelihood = np.zeros(1, np.int64), np.empty(draws)
        room = self.n_batches - self.path.n_segments[0]
        paths = gather_paths([(self.path, first, first)], draws, room)
        acceptance = sweep_paths(self.target, plan, paths, sweeps, True, log_likelihood, self.rng)
        self.path = Paths._make(part[-1:] for part in paths)
        return Block(paths, log_likelihood, acceptance)

    def _retune(self, blocks: list[Block]) -> None:
        per_block = math.ceil(DRAWS_FOR_SITES / len(blocks))
        recent = [
            take_paths(b.paths, np.arange(len(b.paths.n_segments))[-per_block:]) for b in blocks
        ]
        logits = np.concatenate([path_logits(self.rows, self.bounds, p) for p in recent])
        self.target = self._aim(fit_sites(logits, self.rows))

        trial = self._sweep(self.plan._replace(slices=False), _WARMUP_ROUND // 2, 1)
        acceptance, window = trial.acceptance, self.plan.window
        if acceptance < 0.5:
            # Shorter stretches are accepted more often, as long as each still holds some shifts.
            ranks = self.target.shifts.rank[self.path.kind[0, : self.path.n_segments[0]]]
            stretches = 1 + int((ranks == self.model.d).sum())
            window = min(window, max(window // 3, 3 * self.n_batches // stretches))
        tuning = _STATIC_TUNING if self.pooled else _SHIFTING_TUNING
        slices, self.sweeps, self.draws_per_gibbs = next(
            moves for least, moves in tuning.items() if acceptance >= least
        )
        self.plan = self.plan._replace(window=window, slices=slices or self.model.beta > 0)

    def _aim(self, sites: tuple[Floats, Floats]) -> Target:
        return aim(self.rows, self.bounds, self.jumps, sites, 1.0)


def warmup_rounds(iterations: int) -> list[int]:
    whole, rest = divmod(iterations, _WARMUP_ROUND)
    return [_WARMUP_ROUND] * whole + [rest] * (rest > 0)
