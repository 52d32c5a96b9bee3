"""Pólya-Gamma Gibbs sampling (Polson, Scott and Windle 2013), which `method="gibbs"` runs.

The coordinates are those of `likelihood`: u_1 ~ N(0, I), and row i of batch t has the logit
x_i = b_i + a_i'(u_t + e_t), where e_t is any passing effect. With a weight n_i, which is usually 1,
and κ_i = n_i (y_i − ½), its likelihood is

    [exp(y_i x_i) / (1 + exp x_i)]^n_i = 2^(−n_i) E exp(κ_i x_i − ω_i x_i² / 2),    ω_i ~ PG(n_i, 0)

so given ω, batch t is the Gaussian term exp(h_t'v − v'J_t v / 2) in v = u_t + e_t, with

    J_t = Σ_i ω_i a_i a_i',    h_t = Σ_i (κ_i − ω_i b_i) a_i

Let W_t be the kinds of batch t's shift and passing effect. A sweep draws from three conditionals:

    1. ω_i | u, e             ~ PG(n_i, x_i)
    2. W_t | ω, the other W     in proportion to its chance times p(y | ω, W)
    3. u, e | ω, W            ~ the Gaussian of a Kalman smoother with a state for each segment

In 2, u and e are integrated out (Gerlach, Carter and Kohn 2000): given them, W could never move.
For BLR there is one segment, and 3 is N(Vh, V) with V = (I + ΣJ_t)⁻¹ and h = Σh_t. Last, each shift
is offered a Metropolis move to a nearby batch, which 2 could make only by two shifts or none.
"""

import numpy as np

from marblr.inference.logistic.exact.samplers.chainmodel import (
    Freedom,
    draw_kinds,
    draw_levels,
    gather_terms,
    new_chain,
)
from marblr.inference.logistic.exact.samplers.moves import slide_shifts
from marblr.inference.logistic.exact.samplers.paths import (
    Paths,
    one_path,
    path_logits,
    segment_starts,
)
from marblr.inference.logistic.exact.samplers.polyagamma import draw_polya_gamma
from marblr.inference.logistic.exact.samplers.target import Target, aim
from marblr.inference.logistic.exact.samplers.terms import draw_jump
from marblr.support.arrays import Floats, Ints, Rng
from marblr.support.compiled import kernel


def gibbs_sweep(target: Target, path: Paths, rng: Rng) -> tuple[Paths, float]:
    """The next state of one path, and its log likelihood."""
    rows, bounds, count = target.rows, target.bounds, path.n_segments[0]
    omega = draw_polya_gamma(rows.weight, path_logits(rows, bounds, path)[0], rng)
    sites = omega, rows.weight * rows.sign / 2
    given = aim(rows, bounds, (target.shifts, target.passing), sites, 1.0)

    shift, passing = np.zeros(len(bounds) - 1, np.int64), path.passing[0].copy()
    shift[path.start[0, :count]] = path.kind[0, :count]
    draw_indicators(given, shift, passing, rng)

    start = segment_starts(shift)
    level, effect = draw_coefficients(
        given, np.append(start, len(shift)), shift[start], passing, rng
    )
    path = one_path(shift, level, passing, effect)
    return path, slide_shifts(target, path, rng)


@kernel
def draw_indicators(given: Target, shift: Ints, passing: Ints, rng: Rng) -> None:
    """Conditional 2: redraw each batch's kinds in turn, in place."""
    n = len(shift)
    chain = new_chain(np.arange(n + 1), shift, passing, given.terms.shape[2])
    gather_terms(given, chain, n)
    draw_kinds(given, chain, n, Freedom(0, n, 1.0, 1.0), rng)


@kernel
def draw_coefficients(
    given: Target, edges: Ints, shift: Ints, passing: Ints, rng: Rng
) -> tuple[Floats, Floats]:
    """Conditional 3: filter forwards through the segments between `edges`, sample their levels
    backwards, and then each batch's passing effect."""
    n, d = len(shift), given.terms.shape[2]
    chain = new_chain(edges, shift, passing, d)
    level, effect = np.empty((n, d)), np.empty((len(passing), d))
    gather_terms(given, chain, n)
    draw_levels(chain, n, given.shifts.root, 1.0, level, rng)
    for k in range(n if len(passing) else 0):
        for t in range(edges[k], edges[k + 1]):
            root = given.passing.root[passing[t]]
            draw_jump(given.blurred[0, t], root, level[k], 1.0, effect[t], chain.scratch[2:], rng)
    return level, effect
