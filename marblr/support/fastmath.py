"""exp and log in plain arithmetic. Unlike calls to libm, loops over them vectorise."""

import math

import numpy as np

from marblr.support.compiled import inner_kernel

_LN2 = math.log(2)
_TAYLOR = tuple(1 / math.factorial(k) for k in range(13))
_MANTISSA = (1 << 52) - 1
_BITS_OF_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))


@inner_kernel
def _as_float(bits: np.int64) -> float:
    return np.int64(bits).view(np.float64)


@inner_kernel
def exp(x: float) -> float:
    """e^x to a relative 1e-13. It is 0 below −708 and infinite above 709."""
    x = -709.1 if x < -708 else x  # where 2ⁿ below has no bits set
    n = np.floor(x / _LN2 + 0.5)
    r = x - n * _LN2
    c, r2 = _TAYLOR, r * r
    r4 = r2 * r2
    # Estrin's grouping shortens the chain of operations that wait for each other.
    low = c[0] + c[1] * r + (c[2] + c[3] * r) * r2
    middle = c[4] + c[5] * r + (c[6] + c[7] * r) * r2
    high = c[8] + c[9] * r + (c[10] + c[11] * r) * r2 + c[12] * r4
    two_to_n = _as_float(np.float64(n + (2.0**52 + 1023)).view(np.int64) << 52)
    value: float = (low + (middle + high * r4) * r4) * two_to_n
    return math.inf if x > 709 else value


@inner_kernel
def log(x: float) -> float:
    """ln x to a relative 1e-15. It is −inf from 0 up to 2.3e-308, and NaN below 0."""
    bits = np.float64(x).view(np.int64) - _BITS_OF_ROOT_HALF
    mantissa = _as_float((bits & _MANTISSA) + _BITS_OF_ROOT_HALF)
    # ln m = 2 artanh s, and |s| < 0.172 for m between √½ and √2.
    s = (mantissa - 1) / (mantissa + 1)
    t = s * s
    t2 = t * t
    low = 1 + t / 3 + (1 / 5 + t / 7) * t2
    high = 1 / 9 + t / 11 + (1 / 13 + t / 15) * t2 + (1 / 17 + t / 19) * t2 * t2
    value: float = np.int32(bits >> 52) * _LN2 + 2 * s * (low + high * t2 * t2)
    value = -math.inf if x < 2.3e-308 else value
    value = value if x < math.inf else x
    return math.nan if x < 0 else value
