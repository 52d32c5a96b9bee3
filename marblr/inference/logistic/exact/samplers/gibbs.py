"""Pólya-Gamma Gibbs sampling (Polson, Scott and Windle 2013), which `method="gibbs"` runs.

The coordinates are those of `likelihood`: u_1 ~ N(0, I), a shift W_t = 1 adds N(0, δ²I), and row i
of batch t has the logit x_i = b_i + a_i'u_t. With κ_i = y_i − ½, its likelihood is

    exp(y_i x_i) / (1 + exp x_i) = ½ E exp(κ_i x_i − ω_i x_i² / 2),    ω_i ~ PG(1, 0)

so given ω, batch t is the Gaussian term exp(h_t'u_t − u_t'J_t u_t / 2), with

    J_t = Σ_i ω_i a_i a_i',    h_t = Σ_i (κ_i − ω_i b_i) a_i

A sweep draws from three conditionals:

    1. ω_i | u                ~ PG(1, x_i)
    2. W_t | ω, the other W     with odds α p(y | ω, W_t = 1) / (1 − α) p(y | ω, W_t = 0)
    3. u | ω, W               ~ the Gaussian of a Kalman smoother with a state for each segment

In 2, u is integrated out (Gerlach, Carter and Kohn 2000): given u, W could never move. For BLR
there is one segment, and 3 is N(Vh, V) with V = (I + ΣJ_t)⁻¹ and h = Σh_t. Last, each shift is
offered a Metropolis move to a nearby batch, which 2 could make only by way of two shifts or none.
"""

import numpy as np
from polyagamma import random_polyagamma

from marblr.inference.logistic.exact.samplers.chainmodel import draw_levels, draw_shifts, new_chain
from marblr.inference.logistic.exact.samplers.moves import slide_shifts
from marblr.inference.logistic.exact.samplers.paths import Paths, path_logits
from marblr.inference.logistic.exact.samplers.target import Target
from marblr.inference.logistic.exact.samplers.terms import cumulative_terms
from marblr.support.arrays import Floats, Ints, Rng
from marblr.support.compiled import kernel

# polyagamma's default method is wrong from |z| = 177.5, and its other exact method is slower.
_DEVROYE_LIMIT = 100.0
# Past this, PG(1, z) is its mean 1/(2|z|) to a millionth, and polyagamma may never return.
_CONSTANT_FROM = 1e12


def gibbs_sweep(target: Target, path: Paths, rng: Rng) -> tuple[Paths, float]:
    """The next state of one path, and its log likelihood."""
    rows, offsets = target.rows, target.offsets
    omega = draw_polya_gamma(path_logits(rows, offsets, path)[0], rng)

    terms = np.diff(cumulative_terms(rows, offsets, omega, rows.sign / 2), axis=0)
    terms[0, :-1] += np.eye(len(rows.columns))  # the prior of u_1
    shift = np.zeros(len(terms), np.int64)
    shift[path.start[0, : path.n_segments[0]]] = 1
    start = draw_segments(terms, shift, target.alpha, target.delta2, rng)

    level = draw_segment_levels(np.add.reduceat(terms, start), target.delta2, rng)
    log_likelihood = slide_shifts(target, start, level, rng)
    return Paths(np.array([len(start)]), start[None], level[None]), log_likelihood


def draw_polya_gamma(logits: Floats, rng: Rng) -> Floats:
    """Conditional 1: a PG(1, z) draw for each logit z."""
    size = np.abs(logits)
    if not np.isfinite(size).all():
        raise ValueError("a logit is not finite: rescale the features or narrow the prior")
    moderate = np.minimum(size, _DEVROYE_LIMIT)
    omega: Floats = random_polyagamma(1, moderate, method="devroye", random_state=rng)
    if (large := size > _DEVROYE_LIMIT).any():
        capped = np.minimum(size[large], _CONSTANT_FROM)
        drawn = random_polyagamma(1, capped, method="alternate", random_state=rng)
        omega[large] = drawn * capped / size[large]
    return omega


@kernel
def draw_segments(terms: Floats, shift: Ints, alpha: float, delta2: float, rng: Rng) -> Ints:
    """Conditional 2: redraw each W_t of `shift` in turn; return each segment's first batch."""
    n = len(terms)
    if n > 1:
        draw_shifts(new_chain(terms, shift), n, n, np.log(alpha) - np.log(1 - alpha), delta2, rng)
    return np.flatnonzero(shift)


@kernel
def draw_segment_levels(terms: Floats, delta2: float, rng: Rng) -> Floats:
    """Conditional 3: filter forwards through the segments' terms, and sample backwards."""
    n, level = len(terms), np.empty((len(terms), terms.shape[2]))
    draw_levels(new_chain(terms, np.ones(n, np.int64)), n, delta2, 1.0, level, rng)
    return level
