"""The forward and backward recursions on one lattice.

predicted_t = (1 − α) filtered_{t−1} + α shift(filtered_{t−1})
filtered_t  ∝ predicted_t × likelihood_t
smoothed_t  = filtered_t × [(1 − α) r + α shift(r)],   r = smoothed_{t+1} / predicted_{t+1}
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.exact.grid.lattice import FLOOR, Lattice, to_mass
from marblr.inference.logistic.exact.likelihood import Rows, score_rows
from marblr.support.arrays import Floats, Ints

_CELLS_KEPT = 10_000_000


class Belief(NamedTuple):
    """One batch's distributions on the lattice, and what they imply."""

    log_filtered: Floats
    filtered: Floats
    log_predicted: Floats
    predicted: Floats
    shift_prob: float
    log_evidence: float
    risk: Floats  # of the distinct rows


class PooledRows(NamedTuple):
    """A stream's distinct rows, grouped by their batch and their number of copies."""

    rows: Rows
    groups: list[list[tuple[int, int, int]]]  # for each batch: first row, last row + 1, and copies
    place: Ints  # of each of the stream's rows, in time order

    @classmethod
    def of(cls, rows: Rows, offsets: Ints) -> "PooledRows":
        batch = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        table = np.column_stack([batch, rows.sign, rows.base, *rows.columns])
        _, kept, place, copies = np.unique(table, True, True, True, axis=0)
        order = np.lexsort([copies, batch[kept]])
        kept, keys = kept[order], np.column_stack([batch[kept], copies])[order]
        groups: list[list[tuple[int, int, int]]] = [[] for _ in offsets[1:]]
        for first, stop in pairwise([*np.sort(np.unique(keys, True, axis=0)[1]), len(kept)]):
            groups[keys[first, 0]].append((first, stop, keys[first, 1]))
        pooled = Rows(np.ascontiguousarray(rows.columns[:, kept]), rows.base[kept], rows.sign[kept])
        return cls(pooled, groups, np.argsort(order)[place])


class GridRecursion:
    def __init__(self, lattice: Lattice, pooled: PooledRows, alpha: float) -> None:
        self.lattice, self.pooled, self.alpha = lattice, pooled, alpha
        self.n_batches = len(pooled.groups)

    def forward(self) -> Iterator[Belief]:
        belief = None
        for t in range(self.n_batches):
            yield (belief := self._advance(t, belief))

    def backward(self) -> Iterator[tuple[Floats, float]]:
        """The smoothed masses and shift probability of each batch, from the last to the first."""
        beliefs = self._forward_reversed()
        later = next(beliefs)
        smoothed = later.filtered
        for belief in beliefs:
            if self.alpha == 0:
                yield smoothed, 0.0
                continue
            ratio = smoothed * np.exp(-np.maximum(later.log_predicted, FLOOR))
            ratio[ratio < math.exp(FLOOR)] = 0
            by_shift = self.alpha * belief.filtered * self.lattice.shift(ratio)
            yield smoothed, float(by_shift.sum())
            smoothed, later = by_shift + (1 - self.alpha) * belief.filtered * ratio, belief
        yield smoothed, 0.0

    def _forward_reversed(self) -> Iterator[Belief]:
        """Memory grows as √T: only some beliefs are kept, and the rest are worked out again."""
        stride = max(math.isqrt(self.n_batches), _CELLS_KEPT // (4 * self.lattice.points.shape[1]))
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
        elif self.alpha == 0:
            log_predicted, predicted = before.log_filtered, before.filtered
        else:
            shifted = self.alpha * self.lattice.shift(before.filtered)
            predicted = (1 - self.alpha) * before.filtered + shifted + math.exp(2 * FLOOR)
            log_predicted = np.log(predicted)

        log_joint, risks = log_predicted, []
        for first, stop, copies in self.pooled.groups[t]:
            fit, risk = score_rows(
                self.pooled.rows, first, stop, self.lattice.points, predicted.ravel()
            )
            log_joint = log_joint + copies * fit.reshape(predicted.shape)
            risks.append(risk)
        peak = log_joint.max()
        filtered = to_mass(log_joint - peak)
        total = filtered.sum()
        filtered /= total
        log_evidence = peak + math.log(total)
        shift_prob = 0.0 if shifted is None else float(np.vdot(filtered, shifted / predicted))
        return Belief(
            log_joint - log_evidence,
            filtered,
            log_predicted,
            predicted,
            min(shift_prob, 1.0),
            log_evidence,
            np.concatenate(risks),
        )
