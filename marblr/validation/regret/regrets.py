"""How much more log loss a filter suffers than a fixed or a clairvoyant rival, in nats.

    L        = −Σ_t log p(batch t | earlier batches)       the joint probability, equation (7)
    Type I   = L − (the loss of θ_init, locked)
    Type II  = L − (the loss of the best fit in hindsight on each segment), equation (10)

The bounds hold for exact inference on any data. A filter that exceeds one is provably not exact.
A fast filter's log evidence is its own estimate, and so is the regret that is worked out from it.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marblr.models.likelihood import log_likelihood
from marblr.models.logistic import DynamicLogistic, as_marblr, batches_of
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Ints, finite_array
from marblr.validation.fitting import maximum_likelihood
from marblr.validation.regret.bounds import (
    Exposure,
    Segments,
    gram_matrices,
    theorem_5,
    theorem_7,
    theorem_10,
)

# An excess below this many nats is put down to quadrature and rounding.
_TOLERANCE = 1e-4


@dataclass(frozen=True, repr=False)
class TypeIRegret:
    """Cumulative regret against the locked model, with its bounds. Each array is (batch,).

    Attributes:
        labels: the batches' labels.
        regret: negative where the filter has done better than the locked model.
        bound: the log-determinant bound, which is never above `theorem_5`.
        theorem_5: the paper's bound, with c = 1/4 and the R² in `r2`.
        r2: an R² that is valid for the rows so far.
        rows: the number of rows so far, counted with their trials and weights.
    """

    labels: NDArray[Any]
    regret: Floats
    bound: Floats
    theorem_5: Floats
    r2: Floats
    rows: Floats

    @property
    def average(self) -> float:
        """The regret of the paper's Table 1: for each row, and floored at zero."""
        return max(0.0, float(self.regret[-1] / self.rows[-1]))

    @property
    def breaches(self) -> Ints:
        """The positions of the batches after which the regret exceeds `bound`."""
        return np.flatnonzero(self.regret > self.bound + _TOLERANCE)

    def to_dict(self) -> dict[str, float | bool | str | None]:
        """The figures at the last batch, and the label of the first breach."""
        return {
            "regret": float(self.regret[-1]),
            "average_regret": self.average,
            "bound": float(self.bound[-1]),
            "theorem_5": float(self.theorem_5[-1]),
            "breaks_bound": bool(self.breaches.size),
            "breaks_theorem_5": bool((self.regret > self.theorem_5 + _TOLERANCE).any()),
            "first_breach": str(self.labels[self.breaches[0]]) if self.breaches.size else None,
        }

    def __repr__(self) -> str:
        summary = (
            f"By this estimate of the evidence, Type I regret is {self.regret[-1]:.2f} nats, "
            f"against a bound of {self.bound[-1]:.2f} (Theorem 5: {self.theorem_5[-1]:.2f})."
        )
        if not self.breaches.size:
            return f"{summary} It keeps within the bound at every batch."
        return (
            f"{summary} It breaks the bound at {self.breaches.size:,} of {len(self.labels):,} "
            f"batches, first at {self.labels[self.breaches[0]]}, which exact inference cannot do."
        )


@dataclass(frozen=True, repr=False)
class TypeIIRegret:
    """Regret against the dynamic oracle, over the whole stream.

    If the oracle does not exist, `undefined` says why and the figures are None.

    Attributes:
        regret: in nats; `average` is for each row, and floored at zero.
        bound: the log-determinant bound, which is never above `theorem`.
        theorem: Theorem 7 for BLR. For MarBLR, Theorem 10 corrected, at its best subsequence.
        followed: the oracle's shifts that this subsequence keeps.
        oracle: (segment, coef), the fit on each segment.
    """

    regret: float | None = None
    average: float | None = None
    bound: float | None = None
    theorem: float | None = None
    followed: tuple[int, ...] = ()
    oracle: Floats | None = None
    undefined: str | None = None

    def __repr__(self) -> str:
        if self.undefined:
            return f"No Type II regret and no bound: {self.undefined}."
        return (
            f"By this estimate of the evidence, Type II regret is {self.regret:.2f} nats, "
            f"against a bound of {self.bound:.2f} (in the theorem's form: {self.theorem:.2f})."
        )


def type_i_regret(model: DynamicLogistic, stream: Stream, log_evidence: ArrayLike) -> TypeIRegret:
    """Regret against θ_init after every batch, given the `log_evidence` of `run_filter`."""
    model = as_marblr(model, "the regret bound")
    features, outcomes, weights, offset, bounds = batches_of(model, stream)
    by_row = weights * log_likelihood(outcomes, offset + features @ model.theta_init)
    locked = np.add.reduceat(by_row, bounds[:-1])
    exposure = Exposure.after_each_batch(stream)
    r2 = exposure.valid_r2(model)
    return TypeIRegret(
        labels=stream.labels,
        regret=np.cumsum(locked - _per_batch(log_evidence, stream)),
        bound=exposure.bound(model),
        theorem_5=theorem_5(model, r2, exposure.rows, exposure.batches),
        r2=r2,
        rows=exposure.rows,
    )


def type_ii_regret(
    model: DynamicLogistic, stream: Stream, log_evidence: ArrayLike, shifts: ArrayLike = ()
) -> TypeIIRegret:
    """Regret against an oracle that refits at `shifts`, the positions of batches from 0."""
    model = as_marblr(model, "the regret bound")
    features, outcomes, weights, offset, bounds = batches_of(model, stream)
    loss = -_per_batch(log_evidence, stream).sum()
    edges = _segment_edges(shifts, stream.n_batches)
    fits = []
    for first, end in pairwise(edges):
        rows = slice(bounds[first], bounds[end])
        fit = maximum_likelihood(
            features[rows], outcomes[rows], model.theta_init, weights[rows], offset[rows]
        )
        if fit is None:
            cause = "separated by the features" if np.ptp(outcomes[rows]) else "all alike"
            span = " to ".join(dict.fromkeys(map(str, stream.labels[[first, end - 1]])))
            return TypeIIRegret(
                undefined=f"the oracle has no finite fit on batch {span}, "
                f"whose outcomes are {cause}"
            )
        fits.append(fit)
        logits = offset[rows] + features[rows] @ fit
        loss += (weights[rows] * log_likelihood(outcomes[rows], logits)).sum()

    grams = gram_matrices(features, weights, bounds[edges])
    segments = Segments(
        np.array(fits), grams, np.add.reduceat(weights, bounds[edges[:-1]]), np.diff(edges)
    )
    if model.is_static:
        pooled = maximum_likelihood(features, outcomes, model.theta_init, weights, offset)
        if pooled is None:
            return TypeIIRegret(undefined="there is no finite fit on the whole stream")
        bound, path = theorem_7(model, segments, pooled, "log-det"), [0]
        theorem = theorem_7(model, segments, pooled, "theorem")
    else:
        bound, _ = theorem_10(model, segments, "log-det")
        theorem, path = theorem_10(model, segments, "theorem")
    average = max(0.0, float(loss / weights.sum()))
    followed = tuple(edges[path][1:].tolist())
    return TypeIIRegret(float(loss), average, bound, theorem, followed, segments.fits)


def _per_batch(log_evidence: ArrayLike, stream: Stream) -> Floats:
    values = finite_array("log_evidence", log_evidence, ndim=1)
    if len(values) != stream.n_batches:
        raise ValueError(
            f"log_evidence has {len(values)} values, but the stream has {stream.n_batches} batches"
        )
    return values


def _segment_edges(shifts: ArrayLike, n_batches: int) -> Ints:
    positions = finite_array("shifts", shifts, ndim=1)
    if (np.diff(positions) <= 0).any() or not np.isin(positions, np.arange(n_batches)).all():
        raise ValueError(f"shifts must be increasing positions of batches, 0 to {n_batches - 1}")
    return np.union1d([0, n_batches], positions).astype(np.int64)
