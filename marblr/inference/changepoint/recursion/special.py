"""Differences of special functions, free of cancellation and in arithmetic that vectorises.

Both gamma functions step their argument up by eight and then use Stirling's series.
"""

from marblr.support.compiled import inner_kernel
from marblr.support.fastmath import exp, log


@inner_kernel
def log_tail(v: float, log_z: float) -> float:
    """(log z − v) / v², where v = 1 − 1/z. It tends to ½ as v → 0."""
    series = 1 / 2 + v * (1 / 3 + v * (1 / 4 + v * (1 / 5 + v * (1 / 6 + v * (1 / 7 + v / 8)))))
    return series if v < 0.01 else (log_z - v) / (v * v)


@inner_kernel
def box_cox(log_f: float, beta: float) -> float:
    """(f^β − 1) / β."""
    x = beta * log_f
    series = log_f * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x / 720)))))
    return series if abs(x) < 0.01 else (exp(x) - 1) / beta


@inner_kernel
def log_gamma_ratio(a: float, k: float) -> float:
    """log Γ(a + k) − log Γ(a)."""
    x = a + 8
    stirling = (x - 0.5) * log(1 + k / x) + k * log(x + k) - k
    return stirling + _stirling_rest(x + k) - _stirling_rest(x) + log(_rising(a) / _rising(a + k))


@inner_kernel
def _rising(a: float) -> float:
    """a (a + 1) ... (a + 7), with the factors paired from both ends."""
    pair = a * (a + 7)
    return pair * (pair + 6) * (pair + 10) * (pair + 12)


@inner_kernel
def _stirling_rest(x: float) -> float:
    u = 1 / x
    t = u * u
    return u * (1 / 12 - t * (1 / 360 - t * (1 / 1260 - t * (1 / 1680 - t / 1188))))


@inner_kernel
def digamma_excess(a: float, k: float) -> float:
    """(ψ(a + k) − ψ(a)) / k − 1/a. At k = 0 it is ψ′(a) − 1/a."""
    steps = 0.0
    for j in range(8):
        steps += 1 / ((a + j) * (a + j + k) * (a + j + 1))
    u, w = 1 / (a + 8), 1 / (a + 8 + k)
    uu, ww = u * u, w * w
    high = (uu * uu + uu * ww + ww * ww) / 252 - (uu + ww) * (uu * uu + ww * ww) / 240
    series = u * w * (1 / 2 - k + (u + w) * (1 / 12 - (uu + ww) / 120 + high))
    return (1 - k) * steps + k * ww * log_tail(k * w, log(1 + k * u)) + series
