"""Bounds on the cumulative regret of exact inference, in nats (Feng et al. 2022, Appendix C).

With S = Σ_init, ‖v‖²_S = v'S⁻¹v, G_t = Σ_i z_ti z_ti', and c = 1/4 bounding p(1 − p) in (12):

Type I      ½ log det(I + cS ΣG_t) + ½ α(T−1) log det(I + cδ²S Σ(t−1)G_t / (T−1))

Type II     ½‖μ_1 − θ_init‖²_S + ½ log det((1 + 1[s>1]/δ²) I + cS G'_1)
            + Σ_{k=2..s} [ ‖μ_k − μ_{k−1}‖²_S / 2δ² + ½ log det((1 + 1[k<s]) I + cδ²S G'_k) ]
            − log p(τ') + (c/2) Σ_{j=1..m} (μ_k(j) − θ̃_j)' G_j (μ_k(j) − θ̃_j)

θ̃_j is the fit on segment j of the oracle's m. τ' keeps s of its shifts; the k-th stretch between
them has the sum G'_k and starts with the fit μ_k. For BLR, s = 1 and μ_1 is the fit on all rows.

These are the log-determinant forms. Theorems 5, 7 and 10 follow from them by replacing each G with
R²·rows·I, and then S's eigenvalues with their mean. The printed Theorem 10 stops its last sum at s,
which makes it false.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlog1py

from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Ints

type Form = Literal["log-det", "theorem"]

CURVATURE = 0.25


def theorem_5(
    model: MarBLR, r2: ArrayLike, rows: ArrayLike, batches: ArrayLike, c: float = CURVATURE
) -> Floats:
    """Theorem 5 as printed, where `rows` is nT. It holds if `r2` is at least `valid_r2`."""
    load = c * np.multiply(r2, rows) * np.trace(model.sigma_init) / model.d
    shifts = model.alpha * (np.asarray(batches) - 1)
    bound: Floats = model.d / 2 * (np.log1p(load) + shifts * np.log1p(model.delta2 * load / 2))
    return bound


class Exposure(NamedTuple):
    """All that the Type I bounds need to know of the features, for each of several horizons."""

    rows: Floats
    batches: Ints
    total: Floats  # ΣG_t
    late: Floats  # Σ(t−1)G_t / (T−1), which weights a batch by the shifts that may precede it

    @classmethod
    def after_each_batch(cls, stream: Stream) -> "Exposure":
        features, _, weights, _, bounds = stream.batches
        grams = gram_matrices(features, weights, bounds)
        earlier = np.arange(stream.n_batches)[:, None, None]
        late = np.cumsum(earlier * grams, axis=0) / np.maximum(earlier, 1)
        rows = np.cumsum(weights)[bounds[1:] - 1]
        return cls(rows, earlier.ravel() + 1, np.cumsum(grams, axis=0), late)

    @classmethod
    def at_the_end(cls, stream: Stream) -> "Exposure":
        z, lateness = stream.features, stream.batch_index / max(stream.n_batches - 1, 1)
        weights = stream.trials * stream.weights
        total, late = (((z.T * weights * each) @ z)[None] for each in (1, lateness))
        return cls(weights.sum(keepdims=True), np.array([stream.n_batches]), total, late)

    def valid_r2(self, model: MarBLR) -> Floats:
        """An R² for which Theorem 5 holds. With shifts, the mean of zz' alone is too small."""
        largest = _largest_eigenvalue(self.total)
        if not model.is_static:
            largest = np.maximum(largest, 2 * _largest_eigenvalue(self.late))
        return largest / np.maximum(self.rows, 1e-300)

    def bound(self, model: MarBLR, form: Form = "log-det") -> Floats:
        """The Type I bound at each horizon."""
        if _checked(form) == "theorem":
            return theorem_5(model, self.valid_r2(model), self.rows, self.batches)
        bound = _half_log_det(1, _whiten(model, self.total))
        if not model.is_static:
            each_shift = _half_log_det(1, model.delta2 * _whiten(model, self.late))
            bound += model.alpha * (self.batches - 1) * each_shift
        return bound


class Segments(NamedTuple):
    """The oracle's m segments: their fits (m, d), sums of zz' (m, d, d) and sizes."""

    fits: Floats
    grams: Floats
    rows: Floats
    batches: Ints

    def valid_r2(self) -> float:
        """The least R² that Theorems 7 and 10 allow for these segments."""
        return float((_largest_eigenvalue(self.grams) / self.rows).max())


def theorem_7(model: MarBLR, segments: Segments, pooled_fit: Floats, form: Form) -> float:
    """The Type II bound for BLR."""
    grams, loads = _curvatures(model, segments, form)
    return float(
        _half_squared_norm(model, pooled_fit - model.theta_init)
        + _half_log_det(1, loads.sum(axis=0))
        + _misfit(grams, segments.fits - pooled_fit).sum()
    )


def theorem_10(model: MarBLR, segments: Segments, form: Form) -> tuple[float, list[int]]:
    """The least Type II bound for MarBLR, and the segments at which its subsequence τ' shifts.

    The bound is a sum over consecutive entries of τ', so its minimum over the 2^(m−1)
    subsequences is a shortest path, found in m² steps.
    """
    grams, loads = _curvatures(model, segments, form)
    fits, m = segments.fits, len(segments.fits)
    # least[j] covers the segments before j and the jump to j. Index m is the end of the stream.
    least = np.full(m + 1, np.inf)
    least[0] = _half_squared_norm(model, fits[0] - model.theta_init)
    previous = np.zeros(m + 1, dtype=np.int64)
    for i in range(m):
        followed = np.arange(i + 1, m + 1) < m
        load = np.cumsum(loads[i:], axis=0)
        if i == 0:
            cost = _half_log_det(1 + followed / model.delta2, load)
        else:
            cost = _half_log_det(1 + followed, model.delta2 * load)
        cost += least[i] + np.cumsum(_misfit(grams[i:], fits[i:] - fits[i]))
        cost -= xlog1py(np.cumsum(segments.batches[i:]) - 1, -model.alpha)
        jumps = _half_squared_norm(model, fits[i + 1 :] - fits[i]) / model.delta2
        cost[:-1] += jumps - np.log(model.alpha)
        previous[i + 1 :][cost < least[i + 1 :]] = i
        least[i + 1 :] = np.minimum(least[i + 1 :], cost)
    path = [int(previous[m])]
    while path[-1] > 0:
        path.append(int(previous[path[-1]]))
    return float(least[m]), path[::-1]


def gram_matrices(features: Floats, weights: Floats, bounds: Ints) -> Floats:
    """Σ weight zz' over the rows between each pair of bounds, as (len(bounds) − 1, d, d)."""
    sums = [
        np.add.reduceat(features * (weights * column)[:, None], bounds[:-1])
        for column in features.T
    ]
    return np.stack(sums, axis=1)


def _curvatures(model: MarBLR, segments: Segments, form: Form) -> tuple[Floats, Floats]:
    """Each segment's G and cSG, or what the theorems put in their place."""
    if _checked(form) == "log-det":
        return segments.grams, _whiten(model, segments.grams)
    grams = segments.valid_r2() * segments.rows[:, None, None] * np.eye(model.d)
    return grams, CURVATURE * np.trace(model.sigma_init) / model.d * grams


def _whiten(model: MarBLR, grams: Floats) -> Floats:
    return CURVATURE * model.scale.T @ grams @ model.scale


def _half_log_det(ridge: ArrayLike, matrices: Floats) -> Floats:
    shifted = matrices + np.multiply.outer(ridge, np.eye(matrices.shape[-1]))
    half: Floats = np.linalg.slogdet(shifted).logabsdet / 2
    return half


def _half_squared_norm(model: MarBLR, vectors: Floats) -> Floats:
    half: Floats = (np.linalg.solve(model.scale, vectors.T) ** 2).sum(axis=0) / 2
    return half


def _misfit(grams: Floats, gaps: Floats) -> Floats:
    cost: Floats = CURVATURE / 2 * np.einsum("ji,jik,jk->j", gaps, grams, gaps)
    return cost


def _largest_eigenvalue(matrices: Floats) -> Floats:
    return np.linalg.eigvalsh(matrices)[..., -1].astype(np.float64)


def _checked(form: Form) -> Form:
    if form not in ("log-det", "theorem"):
        raise ValueError(f"form must be 'log-det' or 'theorem', but is {form!r}")
    return form
