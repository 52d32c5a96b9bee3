"""The forward and backward recursions on one lattice. With S and E the convolutions of the shifts
and of the passing effects, each with its chance of none:

predicted_t = S filtered_{t−1}
filtered_t  ∝ predicted_t × E likelihood_t
smoothed_t  = filtered_t × S (smoothed_{t+1} / predicted_{t+1})
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.exact.grid.convolution import Convolution
from marblr.inference.logistic.exact.grid.lattice import FLOOR, Lattice, to_mass
from marblr.inference.logistic.exact.likelihood import Rows, score_rows
from marblr.support.arrays import Floats, Ints

_CELLS_KEPT = 10_000_000


class Belief(NamedTuple):
    """One batch's distributions on the lattice, and what they imply."""

    log_filtered: Floats
    filtered: Floats
    log_predicted: Floats
    reached: Floats  # the sum of the distributions that the lattice must hold
    passing_share: Floats | float  # the probability of a passing effect, given θ
    shift_prob: float
    log_evidence: float
    depth: float  # the least log of a convolution, at the posterior's peak
    risk: Floats  # of the distinct rows


class PooledRows(NamedTuple):
    """A stream's distinct rows, each with the weight of all its copies."""

    rows: Rows
    bounds: Ints
    place: Ints  # of each of the stream's rows, in time order

    @classmethod
    def of(cls, rows: Rows, bounds: Ints) -> "PooledRows":
        batch = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        table = np.column_stack([batch, rows.sign, rows.base, *rows.columns])
        _, kept, place = np.unique(table, True, True, axis=0)
        weight = np.bincount(place, rows.weight)
        order = np.lexsort([weight, batch[kept]])  # like weights are scored faster together
        pooled = rows.take(kept[order])._replace(weight=weight[order], plain=False)
        edges = np.searchsorted(batch[kept], np.arange(len(bounds)))
        return cls(pooled, edges, np.argsort(order)[place])


class GridRecursion:
    def __init__(
        self, lattice: Lattice, pooled: PooledRows, shifts: Convolution, passing: Convolution
    ) -> None:
        self.lattice, self.pooled, self.shifts, self.passing = lattice, pooled, shifts, passing
        self.n_batches = len(pooled.bounds) - 1
        self.no_shift, self.no_passing = (max(1 - each.chance, 0) for each in (shifts, passing))

    def forward(self) -> Iterator[Belief]:
        belief = None
        for t in range(self.n_batches):
            yield (belief := self._advance(t, belief))

    def backward(self) -> Iterator[tuple[Floats, float, Floats | float]]:
        """Each batch's smoothed masses, shift probability and `passing_share`, from the last."""
        beliefs = self._forward_reversed()
        later = next(beliefs)
        smoothed = later.filtered
        for belief in beliefs:
            earlier, shift_prob = smoothed, 0.0
            if self.shifts.chance:
                ratio = smoothed * np.exp(-np.maximum(later.log_predicted, FLOOR))
                ratio[ratio < math.exp(FLOOR)] = 0
                by_shift = belief.filtered * self.shifts(ratio)
                earlier = by_shift + self.no_shift * belief.filtered * ratio
                shift_prob = float(by_shift.sum())
            yield smoothed, shift_prob, later.passing_share
            smoothed, later = earlier, belief
        yield smoothed, 0.0, later.passing_share

    def _forward_reversed(self) -> Iterator[Belief]:
        """Memory grows as √T: only some beliefs are kept, and the rest are worked out again."""
        stride = max(math.isqrt(self.n_batches), _CELLS_KEPT // (5 * self.lattice.points.shape[1]))
        starts = [belief for t, belief in enumerate(self.forward()) if t % stride == 0]
        while starts:
            first = (len(starts) - 1) * stride
            block = [starts.pop()]
            for t in range(first + 1, min(first + stride, self.n_batches)):
                block.append(self._advance(t, block[-1]))
            yield from reversed(block)

    def _advance(self, t: int, before: Belief | None) -> Belief:
        shifted = None
        if before is None:
            log_predicted = self.lattice.log_prior()
            predicted = to_mass(log_predicted)
        elif not self.shifts.chance:
            log_predicted, predicted = before.log_filtered, before.filtered
        else:
            shifted = self.shifts(before.filtered)
            predicted = self.no_shift * before.filtered + shifted + math.exp(2 * FLOOR)
            log_predicted = np.log(predicted)

        # The rows see φ, which is θ with any passing effect.
        seen = predicted
        if self.passing.chance:
            seen = self.no_passing * predicted + self.passing(predicted)
        rows, batch = self.pooled.rows, self.pooled.bounds[t : t + 2].tolist()
        log_fit, risk = score_rows(rows, batch[0], batch[1], self.lattice.points, seen.ravel())
        log_fit, best = log_fit.reshape(predicted.shape), 0.0
        passing_share: Floats | float = 0.0
        if self.passing.chance:
            fit = to_mass(log_fit - (best := log_fit.max()))
            passed = self.passing(fit)
            blurred = self.no_passing * fit + passed + math.exp(2 * FLOOR)
            log_fit, passing_share = np.log(blurred), passed / blurred
            seen = seen + seen * fit / (np.vdot(seen, fit) + 1e-300)

        log_joint = log_predicted + log_fit
        peak = log_joint.argmax()
        filtered = to_mass(log_joint - log_joint.flat[peak])
        total = filtered.sum()
        filtered /= total
        log_total = log_joint.flat[peak] + math.log(total)
        shift_prob = 0.0 if shifted is None else float(np.vdot(filtered, shifted / predicted))
        depth = min(
            log_predicted.flat[peak] if self.shifts.chance else 0.0,
            log_fit.flat[peak] if self.passing.chance else 0.0,
        )
        return Belief(
            log_joint - log_total,
            filtered,
            log_predicted,
            filtered + seen,
            passing_share,
            min(shift_prob, 1.0),
            log_total + best,
            depth,
            risk,
        )
