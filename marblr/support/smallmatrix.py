"""Linear algebra for matrices so small that a call to LAPACK costs more than the work.

The size d is an argument so that a caller who knows it at compile time gets unrolled code.
"""

from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel
from marblr.support.fastmath import log


@inner_kernel
def factorise(matrix: Floats, d: int) -> float:
    """Overwrite a positive definite matrix's lower triangle with LDL'; return log det.

    L has a unit diagonal, so D is stored there. The upper triangle is used as scratch.
    """
    log_det, det = 0.0, 1.0
    for j in range(d):
        pivot = matrix[j, j]
        for k in range(j):
            matrix[k, j] = matrix[j, k] * matrix[k, k]
            pivot -= matrix[j, k] * matrix[k, j]
        # A pivot below this is rounding error, and could have either sign.
        pivot = max(pivot, 1e-15 * abs(matrix[j, j]))
        matrix[j, j] = pivot
        for i in range(j + 1, d):
            entry = matrix[i, j]
            for k in range(j):
                entry -= matrix[i, k] * matrix[k, j]
            matrix[i, j] = entry / pivot
        det *= pivot
        if not 1e-150 < det < 1e150:
            log_det, det = log_det + log(det), 1.0
    return log_det + log(det)


@inner_kernel
def forward_substitute(factor: Floats, vector: Floats, d: int) -> float:
    """Overwrite v with L⁻¹v, given A from `factorise`; return v'A⁻¹v."""
    quadratic = 0.0
    for i in range(d):
        for k in range(i):
            vector[i] -= factor[i, k] * vector[k]
        quadratic += vector[i] * vector[i] / factor[i, i]
    return quadratic


@inner_kernel
def back_substitute(factor: Floats, vector: Floats, d: int) -> None:
    """Overwrite v with (DL')⁻¹v, given A from `factorise`."""
    for i in range(d - 1, -1, -1):
        vector[i] /= factor[i, i]
        for k in range(i + 1, d):
            vector[i] -= factor[k, i] * vector[k]


@inner_kernel
def solve(factor: Floats, vector: Floats, d: int) -> float:
    """Overwrite v with A⁻¹v, given A from `factorise`; return v'A⁻¹v."""
    quadratic = forward_substitute(factor, vector, d)
    back_substitute(factor, vector, d)
    return quadratic


@inner_kernel
def invert(factor: Floats, inverse: Floats, d: int) -> None:
    """Write A⁻¹, given A from `factorise`."""
    for j in range(d - 1, -1, -1):
        for i in range(d - 1, j - 1, -1):
            entry = 1 / factor[j, j] if i == j else 0.0
            for k in range(j + 1, d):
                entry -= factor[k, j] * inverse[i, k]
            inverse[i, j] = inverse[j, i] = entry


@inner_kernel
def multiply(matrix: Floats, vector: Floats, product: Floats, d: int) -> float:
    """Write Av; return v'Av."""
    quadratic = 0.0
    for i in range(d):
        entry = 0.0
        for j in range(d):
            entry += matrix[i, j] * vector[j]
        product[i] = entry
        quadratic += entry * vector[i]
    return quadratic


@inner_kernel
def dot(left: Floats, right: Floats, d: int) -> float:
    total = 0.0
    for i in range(d):
        total += left[i] * right[i]
    return total


@inner_kernel
def trace_of_product(left: Floats, right: Floats, d: int) -> float:
    """Of two symmetric matrices."""
    total = 0.0
    for i in range(d * d):
        total += left.flat[i] * right.flat[i]
    return total


@inner_kernel
def copy_numbers(source: Floats, target: Floats, count: int) -> None:
    """Copy the first `count` numbers between contiguous arrays of any shape."""
    for i in range(count):
        target.flat[i] = source.flat[i]
