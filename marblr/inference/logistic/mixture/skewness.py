"""Third cumulants κ, which let a component remember its skew from one batch to the next.

A component stands for the Edgeworth density (1 − κ[∇, ∇, ∇]/6) N(θ; m, C). Suppose that a
factor takes the Gaussian N(m, C) to N(m', C'). With P = C⁻¹, s = P(m' − m), G = C'P and
E = P(C' − C)P, the skew adds, to first order,

    to the log evidence   κ[s, s, s]/6 + κ[s, E]/2
    to the mean           G (κ[·, s, s] + κ[·, E])/2
    to the covariance     G κ[·, ·, s] G'

and κ itself becomes κ[G, G, G]. A likelihood with third log derivative T adds T[C', C', C'] to it.
"""

import math
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.mixture.state import Mixture, skew_d
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, kernel
from marblr.support.smallmatrix import copy_numbers, dot, factorise, invert, multiply

# The series holds for mild skew and short moves, so both are reined in.
_MAX_SKEWNESS = 1.0
_DAMPING = 1.5


class SkewSpace(NamedTuple):
    """Scratch space."""

    third: Floats
    turned: Floats
    factor: Floats
    precision: Floats
    gain: Floats
    cov_term: Floats
    slope: Floats
    push: Floats
    direction: Floats


@kernel
def new_skew_space(d: int) -> SkewSpace:
    tensors, matrices, vectors = np.empty((3, d, d, d)), np.empty((4, d, d)), np.empty((3, d))
    return SkewSpace(
        tensors[0],
        tensors[1:],
        matrices[0],
        matrices[1],
        matrices[2],
        matrices[3],
        vectors[0],
        vectors[1],
        vectors[2],
    )


@inner_kernel
def carry_skew(before: Mixture, i: int, after: Mixture, k: int, space: SkewSpace) -> None:
    """Correct component k, which was fitted as a Gaussian, for the skew of its prior, i."""
    d, skew = skew_d(before.axes), before.skew[i]
    mean, cov = after.mean[k], after.cov[k]
    precision, gain, cov_term = space.precision, space.gain, space.cov_term
    slope, push, product = space.slope, space.push, space.factor
    _write_precision(before.cov[i], d, space)
    for a in range(d):
        push[a] = mean[a] - before.mean[i, a]
    multiply(precision, push, slope, d)
    _product(cov, precision, d, gain)
    _product(precision, gain, d, product)

    log_evidence = 0.0
    for a in range(d):
        along, across = 0.0, 0.0
        for b in range(d):
            cov_term[a, b] = dot(slope, skew[a, b], d)
            along += cov_term[a, b] * slope[b]
            for c in range(d):
                across += skew[a, b, c] * (product[b, c] - precision[b, c])
        push[a] = (along + across) / 2
        log_evidence += slope[a] * (along / 6 + across / 2)

    # The size of the covariance term, in prior SDs. Damping by it keeps the covariance positive.
    _product(precision, cov_term, d, product)
    size = 0.0
    for a in range(d):
        for b in range(d):
            size += product[a, b] * product[b, a]
    damping = 1 / math.sqrt(1 + _DAMPING * abs(size))

    after.log_weight[k] += damping * log_evidence
    _product(gain, cov_term, d, product)
    for a in range(d):
        mean[a] += damping * dot(push, gain[a], d)
        for b in range(a + 1):
            entry = cov[a, b]
            for c in range(d):
                entry += damping * product[a, c] * gain[b, c]
            cov[a, b] = cov[b, a] = entry
    transform(skew, gain, d, damping, after.skew[k], space)


@inner_kernel
def add_likelihood_skew(mixture: Mixture, k: int, space: SkewSpace) -> float:
    """Add `space.third`, the third cumulant that the likelihood brings, to component k.

    Returns the component's skewness, and writes the direction of it to `space.direction`.
    """
    d, skew, third = skew_d(mixture.axes), mixture.skew[k], space.third
    _write_precision(mixture.cov[k], d, space)
    for a in range(d):
        space.push[a] = 0.0
        for b in range(d):
            for c in range(d):
                skew[a, b, c] += third[a, b, c]
                space.push[a] += skew[a, b, c] * space.precision[b, c]
    skewness = math.sqrt(abs(multiply(space.precision, space.push, space.direction, d)))
    if skewness > _MAX_SKEWNESS:
        for a in range(d):
            for b in range(d):
                for c in range(d):
                    skew[a, b, c] *= _MAX_SKEWNESS / skewness
    return min(skewness, _MAX_SKEWNESS)


@inner_kernel
def blend_skews(mixture: Mixture, keep: int, drop: int, share: float, between: float) -> None:
    """The third cumulant of two components together. `between` is share × (1 − share)."""
    d, mean, cov, skew = skew_d(mixture.axes), mixture.mean, mixture.cov, mixture.skew
    for a in range(d):
        for b in range(d):
            for c in range(d):
                x, y = mean[drop, a] - mean[keep, a], mean[drop, b] - mean[keep, b]
                z = mean[drop, c] - mean[keep, c]
                apart = (1 - 2 * share) * x * y * z + x * (cov[drop, b, c] - cov[keep, b, c])
                apart += y * (cov[drop, a, c] - cov[keep, a, c])
                apart += z * (cov[drop, a, b] - cov[keep, a, b])
                within = (1 - share) * skew[keep, a, b, c] + share * skew[drop, a, b, c]
                skew[keep, a, b, c] = within + between * apart


@inner_kernel
def transform(
    tensor: Floats, matrix: Floats, d: int, scale: float, out: Floats, space: SkewSpace
) -> None:
    """Write scale × tensor[M, M, M] to `out`, which may be `tensor`."""
    _turn(tensor, matrix, d, 1.0, space.turned[0])
    _turn(space.turned[0], matrix, d, 1.0, space.turned[1])
    _turn(space.turned[1], matrix, d, scale, out)


@inner_kernel
def _turn(tensor: Floats, matrix: Floats, d: int, scale: float, out: Floats) -> None:
    """Apply the matrix to the last axis, and move that axis to the front."""
    for b in range(d):
        for c in range(d):
            for a in range(d):
                out[a, b, c] = scale * dot(matrix[a], tensor[b, c], d)


@inner_kernel
def _product(left: Floats, right: Floats, d: int, out: Floats) -> None:
    for a in range(d):
        for b in range(d):
            entry = 0.0
            for i in range(d):
                entry += left[a, i] * right[i, b]
            out[a, b] = entry


@inner_kernel
def _write_precision(cov: Floats, d: int, space: SkewSpace) -> None:
    copy_numbers(cov, space.factor, d * d)
    factorise(space.factor, d)
    invert(space.factor, space.precision, d)
