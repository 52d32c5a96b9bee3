"""One Markov chain over shifts and coefficients.

`method="gibbs"` makes the sweeps of `gibbs` alone. The default puts the much cheaper `moves`
between such sweeps, and settles during warm-up how many of each to make.
"""

import math
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.exact.likelihood import whiten
from marblr.inference.logistic.exact.samplers.gibbs import gibbs_sweep
from marblr.inference.logistic.exact.samplers.moves import Plan, sweep_paths
from marblr.inference.logistic.exact.samplers.paths import (
    Paths,
    empty_paths,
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
from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Ints, Rng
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

    def __init__(self, model: MarBLR, stream: Stream, gibbs_only: bool, rng: Rng) -> None:
        self.model, self.rng, self.gibbs_only = model, rng, gibbs_only
        self.rows = whiten(model, stream, model.scale)
        # Where nothing shifts, all rows are one batch.
        self.offsets = stream.batches.offsets[[0, -1] if model.is_static else slice(None)].copy()
        self.n_batches = len(self.offsets) - 1
        self.place(*model.draw_path(self.n_batches, rng))

        size = self.n_batches
        # A redraw considers four times as many batches as will shift, and at least a hundred.
        density = min(1.0, max(4 * model.alpha, 100 / size))
        self.plan = Plan(0, size - 1, size, density, slices=True)
        self.sweeps, self.draws_per_gibbs = 1, 25 if model.is_static else 1
        self.terms = np.empty((0, 0, 0))
        if not gibbs_only:
            self.aim_at_mode()

    def aim_at_mode(self) -> None:
        """Fit the proposals at the mode that the posterior would have with no shifts."""
        prior = np.eye(self.model.d + 1, self.model.d)
        self.terms = self._terms(*sites_at_mode(self.rows, prior))

    def place(self, theta: Floats, shift: Ints) -> None:
        """Put the chain at θ (batch, coef) with these shifts."""
        start = np.concatenate([[0], np.flatnonzero(shift[: self.n_batches])])
        level = np.linalg.solve(self.model.scale, (theta[start] - self.model.theta_init).T).T
        self.path = Paths(np.array([len(start)]), start[None], np.ascontiguousarray(level)[None])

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
        block = self.gibbs_sweep()
        if self.gibbs_only:
            return block
        affordable = items_per_call(2 * self.sweeps * self.rows.columns.size)
        return self.fitted_sweeps(min(most, self.draws_per_gibbs, affordable))

    def gibbs_sweep(self) -> Block:
        self.path, log_likelihood = gibbs_sweep(self._target, self.path, self.rng)
        return Block(self.path, np.array([log_likelihood]), 1.0)

    def fitted_sweeps(self, draws: int) -> Block:
        return self._sweep(self.plan, draws, self.sweeps)

    def _sweep(self, plan: Plan, draws: int, sweeps: int) -> Block:
        paths, log_likelihood = empty_paths(draws, self.n_batches, self.model.d), np.empty(draws)
        paths.n_segments[0] = count = self.path.n_segments[0]
        paths.start[0, :count] = self.path.start[0, :count]
        paths.level[0, :count] = self.path.level[0, :count]
        acceptance = sweep_paths(self._target, plan, paths, sweeps, True, log_likelihood, self.rng)
        self.path = Paths(paths.n_segments[-1:], paths.start[-1:], paths.level[-1:])
        return Block(paths, log_likelihood, acceptance)

    def _retune(self, blocks: list[Block]) -> None:
        per_block = math.ceil(DRAWS_FOR_SITES / len(blocks))
        recent = [
            take_paths(b.paths, np.arange(len(b.paths.n_segments))[-per_block:]) for b in blocks
        ]
        logits = np.concatenate([path_logits(self.rows, self.offsets, p) for p in recent])
        self.terms = self._terms(*fit_sites(logits, self.rows.sign))

        trial = self._sweep(self.plan._replace(slices=False), _WARMUP_ROUND // 2, 1)
        acceptance, window = trial.acceptance, self.plan.window
        if acceptance < 0.5:
            # Shorter stretches are accepted more often, as long as each still holds some shifts.
            window = min(
                window, max(window // 3, 3 * self.n_batches // int(self.path.n_segments[0]))
            )
        tuning = _STATIC_TUNING if self.model.is_static else _SHIFTING_TUNING
        slices, self.sweeps, self.draws_per_gibbs = next(
            moves for least, moves in tuning.items() if acceptance >= least
        )
        self.plan = self.plan._replace(window=window, slices=slices)

    @property
    def _target(self) -> Target:
        return Target(self.rows, self.offsets, self.terms, self.model.alpha, self.model.delta2, 1.0)

    def _terms(self, omega: Floats, kappa: Floats) -> Floats:
        return cumulative_terms(self.rows, self.offsets, omega, kappa)


def warmup_rounds(iterations: int) -> list[int]:
    whole, rest = divmod(iterations, _WARMUP_ROUND)
    return [_WARMUP_ROUND] * whole + [rest] * (rest > 0)
