"""When the locked model's calibration changed, judged with hindsight.

A filter's shift probability speaks only of the batch just seen, so it misses a shift that takes
several batches to show. Here one intercept and slope are fitted to a stretch of batches. If they
jump by β ~ N(0, S) before batch t, the log Bayes factor is about

    ½ U'(V + S⁻¹)⁻¹U − ½ log det(I + SV)

with U the score of the rows from t on, and V its variance given the fit. If the mean over t of
the Bayes factor passes 20, the stretch is cut at the likeliest t and each side is searched again.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logsumexp, softmax

from marblr.support.arrays import Floats, Ints
from marblr.validation.fitting import fit_logistic

LEAST_BAYES_FACTOR = 20

_JUMP_VARIANCE = np.array([0.5, 0.25]) ** 2
_FIT_PRECISION = np.array([0.1, 0.4])


def find_shifts(times: NDArray[Any], x: Floats, y: Floats, w: Floats) -> pd.DataFrame:
    """The shifts among rows that are in time order, with logits x, outcomes y and weights w.

    Returns:
        `time`, the first batch after the shift, with a 95% range from `earliest` to `latest`;
        `log10_bayes_factor`; and the locked model's O/E `before` and `after`, up to the
        neighbouring shifts.
    """
    labels, starts = np.unique(times, return_index=True)
    offsets = np.append(starts, len(y))

    def search(first: int, stop: int) -> list[tuple[float, int, int, int, int, int]]:
        if stop - first < 2:
            return []
        rows = slice(offsets[first], offsets[stop])
        by_cut = _log_bayes_factors(x[rows], y[rows], w[rows], starts[first:stop] - starts[first])
        evidence = logsumexp(by_cut) - np.log(len(by_cut))
        if evidence < np.log(LEAST_BAYES_FACTOR):
            return []
        best = first + 1 + int(by_cut.argmax())
        low, high = first + 1 + np.searchsorted(np.cumsum(softmax(by_cut)), [0.025, 0.975])
        return [(evidence, best, min(low, best), max(high, best), first, stop)]

    candidates = search(0, len(labels))
    found: list[tuple[int, int, int, float]] = []
    while candidates:
        evidence, cut, low, high, first, stop = candidates.pop()
        found.append((cut, low, high, evidence / np.log(10)))
        candidates += search(first, cut) + search(cut, stop)

    found.sort()
    edges = [0, *(offsets[cut] for cut, *_ in found), len(y)]
    ratios = (
        [w[a:b] @ y[a:b] / (w[a:b] @ expit(x[a:b])) for a, b in pairwise(edges)] if found else []
    )
    table = [
        (*labels[[cut, low, high]], strength, *around)
        for (cut, low, high, strength), around in zip(found, pairwise(ratios), strict=True)
    ]
    names = ["time", "earliest", "latest", "log10_bayes_factor", "before", "after"]
    return pd.DataFrame(table, columns=names)


def _log_bayes_factors(x: Floats, y: Floats, w: Floats, starts: Ints) -> Floats:
    """For a jump before each batch but the first."""
    z = np.column_stack([np.ones(len(x)), x - np.average(x, weights=w)])
    theta, cov, _ = fit_logistic(z, w * y, x, w, precision=_FIT_PRECISION)
    p = expit(x + z @ theta)

    def from_each_cut_on(terms: Floats) -> Floats:
        return np.cumsum(np.add.reduceat(terms, starts)[:0:-1], axis=0)[::-1]

    u, v = (from_each_cut_on(each * w * (y - p)) for each in z.T)
    i, j, k = (from_each_cut_on(z[:, 1] ** power * w * p * (1 - p)) for power in range(3))

    def explained(left: tuple[Floats, Floats], right: tuple[Floats, Floats]) -> Floats:
        return np.asarray(sum(left[r] * cov[r, s] * right[s] for r in (0, 1) for s in (0, 1)))

    # V + S⁻¹ is [[a, b], [b, c]]. Matrices for a million cuts would take far more time and memory.
    a = i - explained((i, j), (i, j)) + 1 / _JUMP_VARIANCE[0]
    b = j - explained((i, j), (j, k))
    c = k - explained((j, k), (j, k)) + 1 / _JUMP_VARIANCE[1]
    determinant = a * c - b * b
    fit = (c * u * u - 2 * b * u * v + a * v * v) / determinant
    return np.asarray(fit - np.log(determinant * _JUMP_VARIANCE.prod())) / 2
