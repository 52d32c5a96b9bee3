"""Pólya-Gamma draws of any shape, at a cost that does not grow with the shape."""

import numpy as np
from polyagamma import random_polyagamma

from marblr.support.arrays import Floats, Rng

# polyagamma's default method is wrong from |z| = 177.5, and its other exact method is slower.
_DEVROYE_LIMIT = 100.0
# Past this, PG(1, z) is its mean 1/(2|z|) to a millionth, and polyagamma may never return.
_CONSTANT_FROM = 1e12
_TERMS, _AT_ONCE = 40, 10_000


def draw_polya_gamma(shape: Floats, logits: Floats, rng: Rng) -> Floats:
    """A PG(h, z) draw for each shape h and logit z."""
    size = np.abs(logits)
    if not np.isfinite(size).all():
        raise ValueError("a logit is not finite: rescale the features or narrow the prior")
    capped, moderate = np.minimum(size, _CONSTANT_FROM), np.minimum(size, _DEVROYE_LIMIT)
    omega: Floats = random_polyagamma(1, moderate, method="devroye", random_state=rng)
    if (large := size > _DEVROYE_LIMIT).any():
        omega[large] = random_polyagamma(1, capped[large], method="alternate", random_state=rng)
    others = np.flatnonzero(shape != 1)
    for first in range(0, len(others), _AT_ONCE):
        some = others[first : first + _AT_ONCE]
        omega[some] = _by_series(shape[some], capped[some], rng)
    omega[large] *= capped[large] / size[large]
    return omega


def _by_series(shape: Floats, z: Floats, rng: Rng) -> Floats:
    """PG(h, z) = Σ_k Gamma(h) / (2π²(k − ½)² + z²/2), since polyagamma is biased at other shapes.

    The terms after the 40th are drawn as one gamma with their mean and variance. For |z| ≤ 20 they
    hold under 2e-4 of the variance, and the third cumulant is off by less than 1e-5 of itself.
    """
    half, wide = np.tanh(np.maximum(z, 1e-8) / 2), np.maximum(z, 1)
    mean = half / (2 * np.maximum(z, 1e-8))
    variance = (2 * half - z * (1 - half**2)) / (4 * wide**3)
    scale = 1 / (2 * (np.pi * np.arange(0.5, _TERMS)[:, None]) ** 2 + z**2 / 2)
    total = (scale * rng.standard_gamma(shape, scale.shape)).sum(axis=0)
    mean, variance = mean - scale.sum(axis=0), variance - (scale**2).sum(axis=0)
    # Near 0 the formula for the variance loses its digits, and the rest no longer depends on z.
    variance = np.where(z > 1, variance, 1 / (12 * np.pi**4 * _TERMS**3))
    return np.asarray(total + rng.gamma(shape * mean**2 / variance, variance / mean))
