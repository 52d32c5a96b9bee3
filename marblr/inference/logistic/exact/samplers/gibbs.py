"""The one place where Pólya-Gamma variables are drawn."""

import numpy as np
from polyagamma import random_polyagamma

from marblr.support.arrays import Floats

# polyagamma's default method is wrong from |z| = 177.5, and its other exact method is slower.
_DEVROYE_LIMIT = 100.0
# Past this, PG(1, z) is its mean 1/(2|z|) to a millionth, and polyagamma may never return.
_CONSTANT_FROM = 1e12


def draw_polya_gamma(logits: Floats, rng: np.random.Generator) -> Floats:
    """One PG(1, z) draw for each logit z."""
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
