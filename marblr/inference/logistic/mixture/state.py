"""A filter's whole state as one flat array, which is cheap to copy and to pass to a kernel."""

from collections.abc import Sized
from typing import Any, NamedTuple

import numpy as np

from marblr.inference.logistic.mixture.settings import MAX_SKEW_D, FilterSettings
from marblr.models.logistic import MarBLR
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, kernel
from marblr.support.smallmatrix import copy_numbers

MAX_UNROLLED_D = 3
MAX_SPLITS = 4

# The header. A LIMIT of 0 stands for the printed filter's two components.
CAPACITY, CARRY_SKEW, LIMIT, DELTA2, ADDITIVE_SHIFT, CONVERGE, CORRECT_SKEW, KEEP_SPREAD = range(8)
COUNT, BATCHES_SEEN, SHIFT_PROB, HEADER_SIZE = range(8, 12)


class Mixture(NamedTuple):
    """Views of a state. The first `header[COUNT]` components are in use."""

    axes: Sized
    header: Floats
    sigma_init: Floats
    log_weight: Floats
    shifted: Floats  # 1 for a candidate that has just shifted
    mean: Floats
    cov: Floats
    skew: Floats  # third cumulants; of size 0 in a compilation without them


def initial_state(model: MarBLR, settings: FilterSettings) -> Floats:
    """The state before any data: one Gaussian, the prior."""
    carry_skew = settings.carries_skew(model.d)
    skew_size = model.d if carry_skew or model.d <= MAX_UNROLLED_D else 0
    # Room for every component to branch in two, and for splits.
    capacity = (settings.components or 2) * (2 if model.delta2 else 1)
    capacity += 2 * MAX_SPLITS if carry_skew else 0
    header = [
        *(capacity, carry_skew, settings.components or 0, model.delta2),
        *(settings.additive_shift, settings.converge, settings.correct_skew, settings.keep_spread),
        *(1, 0, 0),
    ]
    parts = [
        np.array(header, dtype=np.float64),
        model.sigma_init.ravel(),
        np.zeros(2 * capacity),
        np.tile(model.theta_init, capacity),
        np.tile(model.sigma_init.ravel(), capacity),
        np.zeros(capacity * skew_size**3),
    ]
    return np.concatenate(parts)


def typed_axes(d: int, settings: FilterSettings) -> Sized:
    """Something of length d, whose type selects the compilation of the engine.

    A tuple's length is part of its type, so each small d gets its loops unrolled. Larger ones
    share two compilations: for integers, with skew, and for floats, a much lighter one without.
    """
    if d <= MAX_UNROLLED_D:
        return (0,) * d
    return np.zeros(d, dtype=np.int64 if settings.carries_skew(d) else np.float64)


@inner_kernel
def skew_d(axes: Any) -> int:
    """The side of a third cumulant, which is a constant 0 in a compilation without them."""
    # The bound never binds, but it stops LLVM from vectorising these short loops, at great cost.
    return 0 if isinstance(axes[0], float) else min(len(axes), MAX_SKEW_D)


@kernel
def unpack(space: Floats, axes: Sized) -> Mixture:
    d, capacity, skew_size = len(axes), int(space[CAPACITY]), skew_d(axes)
    weights_at = HEADER_SIZE + d * d
    means_at = weights_at + 2 * capacity
    covs_at = means_at + capacity * d
    skews_at = covs_at + capacity * d * d
    return Mixture(
        axes,
        space[:HEADER_SIZE],
        space[HEADER_SIZE:weights_at].reshape(d, d),
        space[weights_at : weights_at + capacity],
        space[weights_at + capacity : means_at],
        space[means_at:covs_at].reshape(capacity, d),
        space[covs_at:skews_at].reshape(capacity, d, d),
        space[skews_at:].reshape(capacity, skew_size, skew_size, skew_size),
    )


@inner_kernel
def copy_component(source: Mixture, i: int, target: Mixture, j: int) -> None:
    d = len(source.axes)
    target.log_weight[j], target.shifted[j] = source.log_weight[i], source.shifted[i]
    copy_numbers(source.mean[i], target.mean[j], d)
    copy_numbers(source.cov[i], target.cov[j], d * d)
    copy_numbers(source.skew[i], target.skew[j], skew_d(source.axes) ** 3)
