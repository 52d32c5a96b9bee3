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


def find_shifts(
    times: NDArray[Any], logits: Floats, outcomes: Floats, weights: Floats
) -> pd.DataFrame:
    """The shifts in time order.

    Returns:
        `time`, the first batch after the shift, with a 95% range from `earliest` to `latest`;
        `log10_bayes_factor`; and the locked model's O/E `before` and `after`, up to the
        neighbouring shifts.
    """
    order = np.argsort(times, kind="stable")
    x, y, w = logits[order], outcomes[order], weights[order]
    labels, starts = np.unique(times[order], return_index=True)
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

    score = from_each_cut_on(z * (w * (y - p))[:, None])
    information = from_each_cut_on(np.einsum("i,ij,ik->ijk", w * p * (1 - p), z, z))
    precision = information - information @ cov @ information + np.diag(1 / _JUMP_VARIANCE)
    fit = (score * np.linalg.solve(precision, score[..., None])[..., 0]).sum(axis=1)
    log_factors: Floats = (fit - np.log(np.linalg.det(precision) * _JUMP_VARIANCE.prod())) / 2
    return log_factors
