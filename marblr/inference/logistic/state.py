"""A filter's whole state as one flat array, which is cheap to copy and to pass to a kernel."""

from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.settings import FilterSettings
from marblr.models.logistic import MarBLR
from marblr.support.arrays import Floats
from marblr.support.compiled import kernel

# The header. A LIMIT of 0 stands for the printed filter's two components.
D, CAPACITY, ALPHA, DELTA2, ADDITIVE_SHIFT, CONVERGE, CORRECT_SKEW, KEEP_SPREAD = range(8)
LIMIT, COUNT, BATCHES_SEEN, SHIFT_PROB, HEADER_SIZE = range(8, 13)


class Mixture(NamedTuple):
    """Views of a state. The first `header[COUNT]` components are in use."""

    header: Floats
    sigma_init: Floats
    log_weight: Floats
    mean: Floats
    cov: Floats


def initial_state(model: MarBLR, settings: FilterSettings) -> Floats:
    """The state before any data: one Gaussian, the prior."""
    # Room for every component to branch in two.
    capacity = 2 if model.delta2 == 0 else 2 * (settings.components or 2)
    header = [
        *(model.d, capacity, model.alpha, model.delta2),
        *(settings.additive_shift, settings.converge, settings.correct_skew, settings.keep_spread),
        *(settings.components or 0, 1, 0, 0),
    ]
    parts = [
        np.array(header, dtype=np.float64),
        model.sigma_init.ravel(),
        np.zeros(capacity),
        np.tile(model.theta_init, capacity),
        np.tile(model.sigma_init.ravel(), capacity),
    ]
    return np.concatenate(parts)


@kernel
def unpack(state: Floats, d: int) -> Mixture:
    capacity = int(state[CAPACITY])
    weights_at = HEADER_SIZE + d * d
    means_at = weights_at + capacity
    covs_at = means_at + capacity * d
    return Mixture(
        state[:HEADER_SIZE],
        state[HEADER_SIZE:weights_at].reshape(d, d),
        state[weights_at:means_at],
        state[means_at:covs_at].reshape(capacity, d),
        state[covs_at:].reshape(capacity, d, d),
    )
