"""The skew that a component remembers of rows that it can no longer go back over.

A component stands for a density whose log is a Gaussian's plus T[δ, δ, δ]/6, with δ = θ − m, and
whose mean and covariance are m and C. If new data take the Gaussian alone to m + Δ and C', then
to first order T adds

    to the log evidence   T[Δ, Δ, Δ]/6 + T[Δ, C' − C]/2
    to the mean           C' (T[·, Δ, Δ] + T[·, C' − C])/2
    to the covariance     C' T[·, ·, Δ] C'

A row adds −p(1 − p)(1 − 2p) z z z to T, and shifting and merging are worked out on the third
cumulant T[C, C, C]. Rows that can still be revisited need none of this, so their part of T is set
aside as *open*, and counts only once it has been *closed*. It is all skipped where d is too large.
"""

import math

from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.sites import PRECISION, SHIFT, project_mean
from marblr.inference.logistic.mixture.state import CLOSED, LANES, OPEN, Mixture, write_precision
from marblr.models.row_terms import row_terms
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, subroutine
from marblr.support.smallmatrix import dot, multiply


@inner_kernel
def row_third(precision: float, slope: float, sign: float) -> float:
    """−p(1 − p)(1 − 2p), from a site's precision and its slope y − p."""
    return precision * sign * min(max(1 - 2 * sign * slope, -1.0), 1.0)


@inner_kernel
def robust_third(logit: float, sign: float, beta: float) -> float:
    """The same under the β-divergence, as a second difference of its slope."""
    third = 0.0
    for step, factor in ((-0.5, 4.0), (0.0, -8.0), (0.5, 4.0)):
        third += factor * row_terms(sign * logit + step, beta)[1]
    return sign * third


@inner_kernel
def add_row(third: Floats, row: Floats, size: float, d: int) -> None:
    for a in range(d):
        for b in range(d):
            for c in range(d):
                third[(a * d + b) * d + c] += size * row[a] * row[b] * row[c]


@subroutine
def write_third(
    mixture: Mixture, k: int, rows: Floats, sites: Floats, first: int, stop: int, third: Floats
) -> None:
    """Write the third derivatives of these rows, as component k has fitted them."""
    d, each, beta = len(mixture.axes), mixture.lanes[0], mixture.header[at.BETA]
    for start in range(first, stop, LANES):
        n, shift, tau = min(LANES, stop - start), sites[SHIFT][start:], sites[PRECISION][start:]
        project_mean(mixture.mean[k], rows, start, n, each, d)
        sign, weight = rows[d + at.SIGN][start:], rows[d + at.WEIGHT][start:]
        for i in range(n if beta else 0):
            each[i] = weight[i] * robust_third(each[i], sign[i], beta)
        for i in range(0 if beta else n):
            each[i] = weight[i] * row_third(tau[i], shift[i] - tau[i] * each[i], sign[i])
        for entry in range(d**3):
            a = rows[entry // d**2][start:]
            b = rows[entry // d % d][start:]
            c = rows[entry % d][start:]
            total = third[entry] if start > first else 0.0
            for i in range(n):
                total += each[i] * a[i] * b[i] * c[i]
            third[entry] = total


@inner_kernel
def close(mixture: Mixture, k: int) -> None:
    """End component k's stretch: its rows will not be revisited."""
    third = mixture.third[k]
    for entry in range(third.shape[1]):
        third[CLOSED, entry], third[OPEN, entry] = third[CLOSED, entry] + third[OPEN, entry], 0.0
    mixture.stretch[k, at.FIRST_ROW] = mixture.header[at.ROWS_KEPT]


@inner_kernel
def carry(mixture: Mixture, k: int, third: Floats, before: Floats) -> None:
    """Correct component k, which has been refitted as a Gaussian since it had the moments
    `before`, for these third derivatives. It damps them, and spoils `before`."""
    d, mean, cov = len(mixture.axes), mixture.mean[k], mixture.cov[k]
    move = mixture.vectors[0]
    push = mixture.vectors[1]
    lean = mixture.vectors[2]
    curved, product, log_evidence, size = mixture.matrices[0], mixture.matrices[1], 0.0, 0.0
    for a in range(d):
        move[a] = mean[a] - before[d, a]
    for a in range(d):
        along = across = lean[a] = 0.0
        for b in range(d):
            curved[a, b] = 0.0
            for c in range(d):
                entry = third[(a * d + b) * d + c]
                curved[a, b] += entry * move[c]
                across += entry * (cov[b, c] - before[b, c])
                lean[a] += entry * before[b, c]
            along += curved[a, b] * move[b]
        push[a] = (along + across) / 2
        log_evidence += move[a] * (along / 6 + across / 2)
    for a in range(d):
        for b in range(d):
            product[a, b] = dot(before[a], curved[b], d) + dot(cov[a], curved[b], d)
    for a in range(d):
        for b in range(d):
            size += product[a, b] * product[b, a]
    # The series holds for mild skew and short moves. This damping caps the skewness at 1, and
    # keeps the covariance term small enough to leave the covariance positive.
    skewness = abs(multiply(before, lean, move, d))
    damping = 1 / math.sqrt(max(skewness, 1.0) + abs(size))

    mixture.log_weight[k] += damping * log_evidence
    for a in range(d):
        mean[a] += damping * dot(cov[a], push, d)
        for b in range(d):
            product[a, b], before[a, b] = dot(cov[a], curved[b], d), cov[a, b]
    for a in range(d):
        for b in range(a + 1):
            cov[a, b] = cov[b, a] = cov[a, b] + damping * dot(product[a], before[b], d)
    for entry in range(d**3):
        third[entry] *= damping


@inner_kernel
def add_cumulant(mixture: Mixture, k: int, weight: float, centre: Floats, first: bool) -> None:
    """Add component k's part of the third cumulant of a mixture whose mean is `centre`."""
    d, third, cov, gap = len(mixture.axes), mixture.third[k], mixture.cov[k], mixture.vectors[0]
    total, own, turned = mixture.tensors[0], mixture.tensors[1], mixture.tensors[2]
    for entry in range(d**3):
        own[entry] = third[OPEN, entry] + third[CLOSED, entry]
    transform(own, cov, turned, d)
    for a in range(d):
        gap[a] = mixture.mean[k, a] - centre[a]
    for a in range(d):
        for b in range(d):
            for c in range(d):
                entry = (a * d + b) * d + c
                part = turned[entry] + gap[a] * (gap[b] * gap[c] + cov[b, c])
                part += gap[b] * cov[a, c] + gap[c] * cov[a, b]
                total[entry] = (0.0 if first else total[entry]) + weight * part


@subroutine
def take_cumulant(mixture: Mixture, k: int) -> None:
    """Give component k the third cumulant that has been added up. Its open part stays as it is."""
    d, third = len(mixture.axes), mixture.third[k]
    write_precision(mixture, k)
    transform(mixture.tensors[0], mixture.matrices[1], third[CLOSED], d)
    for entry in range(d**3):
        third[CLOSED, entry] -= third[OPEN, entry]


@inner_kernel
def transform(tensor: Floats, matrix: Floats, out: Floats, d: int) -> None:
    """Write tensor[M, M, M], spoiling `tensor`."""
    _turn(tensor, matrix, out, d)
    _turn(out, matrix, tensor, d)
    _turn(tensor, matrix, out, d)


@inner_kernel
def _turn(tensor: Floats, matrix: Floats, out: Floats, d: int) -> None:
    """Apply the matrix to the last axis, and move that axis to the front."""
    for a in range(d):
        for rest in range(d * d):
            entry = 0.0
            for c in range(d):
                entry += matrix[a, c] * tensor[rest * d + c]
            out[a * d * d + rest] = entry
