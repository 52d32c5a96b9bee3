"""Reduces a Gaussian mixture to fewer components by merging pairs."""

import math
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.mixture.skewness import blend_skews
from marblr.inference.logistic.mixture.state import CARRY_SKEW, KEEP_SPREAD, Mixture, copy_component
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, kernel
from marblr.support.fastmath import exp, log
from marblr.support.smallmatrix import copy_numbers, factorise


class Pairs(NamedTuple):
    """Scratch space for choosing which pair to merge."""

    cost: Floats
    weight: Floats
    log_det: Floats
    merged_cov: Floats


@kernel
def new_pairs(capacity: int, d: int) -> Pairs:
    return Pairs(
        np.empty((capacity, capacity)), np.empty(capacity), np.empty(capacity), np.empty((d, d))
    )


@inner_kernel
def collapse_by_last_shift(mixture: Mixture, count: int, stayed: int) -> int:
    """The printed (5) and (6): one component for all that stayed, one for all that shifted."""
    kept = 0
    for first, stop in ((0, stayed), (stayed, count)):
        if first < stop:
            copy_component(mixture, first, mixture, kept)
            for k in range(first + 1, stop):
                _merge(mixture, kept, k)
            kept += 1
    return kept


@inner_kernel
def collapse_cheapest(mixture: Mixture, count: int, limit: int, free: float, pairs: Pairs) -> int:
    """Merge the pair that loses least, by Runnalls' (2007) bound, until `limit` are left.

    Pairs that cost less than `free` are merged even below the limit.
    """
    floor = 1 if free else limit
    if count <= floor:
        return count
    for i in range(count):
        _price_component(mixture, i, i, pairs)
    while count > floor:
        keep, drop, least = 0, 1, math.inf
        for j in range(1, count):
            for i in range(j):
                if pairs.cost[j, i] < least:
                    keep, drop, least = i, j, pairs.cost[j, i]
        if count <= limit and least > free:
            break
        _merge(mixture, keep, drop)
        # The last component fills the gap.
        count -= 1
        copy_component(mixture, count, mixture, drop)
        pairs.weight[drop], pairs.log_det[drop] = pairs.weight[count], pairs.log_det[count]
        for k in range(count):
            pairs.cost[drop, k] = pairs.cost[k, drop] = pairs.cost[count, k]
        if count > floor:
            _price_component(mixture, keep, count, pairs)
    return count


@inner_kernel
def _price_component(mixture: Mixture, i: int, others: int, pairs: Pairs) -> None:
    """Work out the cost of merging component i with each of the first `others`."""
    d, weight, log_det = len(mixture.axes), pairs.weight, pairs.log_det
    weight[i] = exp(mixture.log_weight[i]) + 1e-300
    copy_numbers(mixture.cov[i], pairs.merged_cov, d * d)
    log_det[i] = factorise(pairs.merged_cov, d)
    for j in range(others):
        total = weight[i] + weight[j]
        _blend_covs(mixture, i, j, weight[j] / total, True, pairs.merged_cov)
        cost = (
            total * factorise(pairs.merged_cov, d) - weight[i] * log_det[i] - weight[j] * log_det[j]
        )
        pairs.cost[i, j] = pairs.cost[j, i] = cost


@inner_kernel
def _merge(mixture: Mixture, keep: int, drop: int) -> None:
    log_weight, mean = mixture.log_weight, mixture.mean
    gap = log_weight[drop] - log_weight[keep]
    odds = exp(-abs(gap))
    share = (1 if gap > 0 else odds) / (1 + odds)
    log_weight[keep] = max(log_weight[keep], log_weight[drop]) + log(1 + odds)
    spread = mixture.header[KEEP_SPREAD] > 0
    if mixture.header[CARRY_SKEW]:
        blend_skews(mixture, keep, drop, share, share * (1 - share) if spread else 0.0)
    _blend_covs(mixture, keep, drop, share, spread, mixture.cov[keep])
    for a in range(len(mixture.axes)):
        mean[keep, a] += share * (mean[drop, a] - mean[keep, a])


@inner_kernel
def _blend_covs(mixture: Mixture, i: int, j: int, share: float, spread: bool, out: Floats) -> None:
    """The covariance of components i and j together, where j holds `share` of their weight."""
    mean, cov = mixture.mean, mixture.cov
    between = share * (1 - share) if spread else 0.0
    for a in range(len(mixture.axes)):
        apart = between * (mean[i, a] - mean[j, a])
        for b in range(a + 1):
            within = (1 - share) * cov[i, a, b] + share * cov[j, a, b]
            out[a, b] = out[b, a] = within + apart * (mean[i, b] - mean[j, b])
