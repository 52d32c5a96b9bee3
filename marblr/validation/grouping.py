"""Rows in groups: bins of like risk, and clusters whose rows share their accidents.

An estimate's error is about the sum of its rows' influences. With u the sum over a cluster, and h
the cluster's share of the information, leaving the cluster out moves the estimate by u / (1 − h):

    variance             Σ u² / (1 − h)²                       the jackknife's
    degrees of freedom   1 / (Σ h² + Σ_{g≠k} a_g a_k)          a = h² / (1 − h)

The second is Bell and McCaffrey's, for a mean. It is one less than the number of clusters if they
are of one size, and falls towards 1 as a few come to hold most of the rows.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from marblr.support.arrays import Floats, Ints


def cluster_codes(clusters: ArrayLike | None, rows: int) -> Ints | None:
    """A number from 0 for each row's label."""
    if clusters is None:
        return None
    if (shape := np.shape(clusters)) != (rows,):
        raise ValueError(f"clusters must hold {rows} labels, one a row, but has shape {shape}")
    labels: Any = clusters
    codes: Ints = pd.Series(labels).factorize()[0]
    if (codes < 0).any():
        raise ValueError(f"clusters has no label at row {codes.argmin()}: give every row one")
    return codes


def cluster_margin(influence: Floats, information: Floats, clusters: Ints | None) -> float:
    """Half the width of a 95% interval, or 0 if there are no two clusters to compare.

    Args:
        influence: what each row, with its weight, adds to the estimate's error.
        information: in proportion to what each row would add to its variance, if independent.
    """
    if clusters is None or not information.any():
        return 0.0
    share = np.bincount(clusters, information) / information.sum()
    if share.max() > 1 - 1e-9:
        return 0.0
    moves, a = np.bincount(clusters, influence) / (1 - share), share**2 / (1 - share)
    freedom = 1 / (share @ share + 2 * a[1:] @ np.cumsum(a)[:-1])
    return float(stdtrit(freedom, 0.975) * np.sqrt(moves @ moves))


def risk_bins(risks: Floats, weights: Floats, bins: int) -> Ints:
    """Each row's bin, from 0 in order of risk. There are at most `bins`, and none is empty.

    Ties stay together. One that would fill a bin has a bin to itself, and the other rows share
    the other bins about equally.
    """
    values, place = np.unique(risks, return_inverse=True)
    starts = _bin_starts(values, np.bincount(place, weights), bins)
    return (np.searchsorted(starts, np.arange(len(values)), side="right") - 1)[place]


def quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    """The least values with more than these shares of the weight at or below them."""
    order = np.argsort(values)
    reached = np.cumsum(weights[order])
    places: Ints = np.searchsorted(reached, levels * reached[-1] * (1 + 1e-12), side="right")
    return values[order[places]]


def _bin_starts(values: Floats, mass: Floats, bins: int) -> Ints:
    """Where each bin begins among these distinct, sorted values."""
    if len(values) <= bins:
        return np.arange(len(values))
    heavy = _fills_a_bin(mass, bins)
    if not heavy.any():
        cuts = quantiles(values, mass, np.arange(1, bins) / bins)
        return np.union1d(0, np.searchsorted(values, cuts))
    # A part is a heavy value, or a stretch of others.
    starts = np.flatnonzero(np.append(True, heavy[1:] | heavy[:-1]))
    if len(starts) >= bins:
        return _merge_nearest(values, mass, starts, bins)
    reached = np.cumsum(np.add.reduceat(mass * ~heavy, starts))
    spare = np.diff(np.round((bins - len(starts)) * reached / reached[-1]), prepend=0)
    parts = zip(starts, [*starts[1:], len(values)], spare, strict=True)
    return np.concatenate(
        [a + _bin_starts(values[a:b], mass[a:b], 1 + int(more)) for a, b, more in parts]
    )


def _fills_a_bin(mass: Floats, bins: int) -> NDArray[np.bool_]:
    """Whether each has a bin's share of what is left, once heavier ones have had their bins."""
    order = np.argsort(-mass, kind="stable")
    top, left = order[: bins - 1], np.cumsum(mass[order[::-1]])[::-1][: bins - 1]
    heavy = np.zeros(len(mass), dtype=np.bool_)
    heavy[top] = mass[top] * np.arange(bins, 1, -1) >= left
    return heavy


def _merge_nearest(values: Floats, mass: Floats, starts: Ints, bins: int) -> Ints:
    """Join the neighbours that lose the least spread of risk (Ward's rule), until `bins` remain."""
    sums = np.add.reduceat(np.column_stack([mass, mass * values]), starts)
    while len(starts) > bins:
        size, total = sums.T
        first = np.argmin(np.diff(total / size) ** 2 / (1 / size[1:] + 1 / size[:-1]))
        sums[first] += sums[first + 1]
        starts, sums = np.delete(starts, first + 1), np.delete(sums, first + 1, axis=0)
    return starts
