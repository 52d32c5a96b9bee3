"""The full distributions that a fast filter holds, beyond their moments."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.special import ndtr, ndtri

from marblr.inference.logistic.mixture.online import Components, OnlineFilter
from marblr.inference.logistic.mixture.settings import FilterSettings
from marblr.inference.logistic.results import NORMAL_SCORES, standard_deviations
from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Floats

_PLACES = np.linspace(-6, 6, 73)


def component_history(
    model: MarBLR, stream: Stream, method: str | FilterSettings
) -> Iterator[Components]:
    """The filter's mixture after each batch."""
    features, outcomes, offsets = model.batches_of(stream)
    online = OnlineFilter(model, method)
    for first, stop in pairwise(offsets):
        online.update(features[first:stop], outcomes[first:stop])
        yield online.components


def mixture_quantiles(mixture: Components) -> Floats:
    """(coef, level) quantiles, with each component's skew."""
    weight, sds = np.exp(mixture.log_weight), standard_deviations(mixture.cov)
    mean = weight @ mixture.mean
    sd = np.sqrt(weight @ (sds**2 + (mixture.mean - mean) ** 2))
    values = mean[:, None] + sd[:, None] * _PLACES
    z = (values - mixture.mean[..., None]) / sds[..., None]
    cdf = ndtr(z)
    if mixture.skew.size:
        skewness = np.einsum("kiii->ki", mixture.skew) / sds**3
        cdf -= skewness[..., None] / 6 * (z**2 - 1) * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    # An Edgeworth density can dip below zero far out in a tail.
    cdf = np.maximum.accumulate(np.tensordot(weight, cdf, 1).clip(1e-12, 1 - 1e-12), axis=1)
    return np.array(
        [np.interp(NORMAL_SCORES, *row) for row in zip(ndtri(cdf), values, strict=True)]
    )
