"""The marginal quantiles of a Gaussian mixture."""

import numpy as np
from scipy.special import ndtr, ndtri

from marblr.inference.logistic.results import NORMAL_SCORES, standard_deviations
from marblr.support.arrays import Floats

_PLACES = np.linspace(-6, 6, 73)


def mixture_quantiles(log_weight: Floats, means: Floats, cov: Floats, skew: Floats) -> Floats:
    """(coef, level) quantiles, with each component's skew."""
    weight, sds = np.exp(log_weight), standard_deviations(cov)
    mean = weight @ means
    sd = np.sqrt(weight @ (sds**2 + (means - mean) ** 2))
    values = mean[:, None] + sd[:, None] * _PLACES
    z = (values - means[..., None]) / sds[..., None]
    cdf = ndtr(z)
    if skew.size:
        skewness = (np.einsum("kabc,kia,kib,kic->ki", skew, cov, cov, cov) / sds**3).clip(-1, 1)
        cdf -= skewness[..., None] / 6 * (z**2 - 1) * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    # An Edgeworth density can dip below zero far out in a tail.
    cdf = np.maximum.accumulate(np.tensordot(weight, cdf, 1).clip(1e-12, 1 - 1e-12), axis=1)
    return np.array(
        [np.interp(NORMAL_SCORES, *row) for row in zip(ndtri(cdf), values, strict=True)]
    )
