"""The rows that are kept, and when a component goes back over them.

A site is fitted where the belief was when its row came, and is wrong if the belief has gone
elsewhere since. So each component refits the rows since its last shift whenever it has moved or
narrowed enough to matter. When the window is full it is emptied, and its rows live on only as skew.
"""

import math

from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.sites import PRECISION, gather, propagate
from marblr.inference.logistic.mixture.skew import close, write_third
from marblr.inference.logistic.mixture.state import Mixture, write_precision
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel
from marblr.support.fastmath import exp
from marblr.support.smallmatrix import copy_numbers, factorise

# Roughly the error, in SDs, at which sites are stale. It doubles for a stretch of so many rows,
# which keeps the time for each row bounded.
_STALE, _LONG_STRETCH = 0.04, 3000
# In a mixture, a component whose logits have less variance than this leaves its rows to `skew`,
# which is as good there and far cheaper.
_NARROW = 0.1


@inner_kernel
def keep_rows(mixture: Mixture, count: int, rows: Floats, n: int) -> int:
    """Put a batch in the window and return its place there, or −1 if it is too large to keep."""
    header, d = mixture.header, len(mixture.axes)
    full = header[at.ROWS_KEPT] + n > header[at.WINDOW]
    header[at.ROWS_KEPT] *= not full
    for k in range(count):
        narrow = mixture.stretch[k, at.FITTED_VARIANCE] * at.care(mixture) ** 2 < _NARROW
        if full or (narrow and count > 1):
            close(mixture, k)
    if n > header[at.WINDOW]:
        return -1
    place = int(header[at.ROWS_KEPT])
    for i in range(n):
        weight = rows[d + at.WEIGHT, i]
        header[at.WEIGHT_SEEN] += weight
        for a in range(d + at.ROW_EXTRAS):
            mixture.rows[a, place + i] = rows[a, i]
        for a in range(d):
            for b in range(d):
                mixture.gram[a, b] += weight * rows[a, i] * rows[b, i]
    header[at.ROWS_KEPT] += n
    return place


@inner_kernel
def revisit(mixture: Mixture, count: int, newest: int, due: bool) -> int:
    """Refit the components whose sites have gone stale; return how many rows that took.

    A site's error grows with the square of its logit's move and with the change in its variance,
    and tells against the component's SD. Light components are held to a looser standard.
    """
    d, care, work = len(mixture.axes), at.care(mixture), 0
    stop, top = int(mixture.header[at.ROWS_KEPT]), at.heaviest(mixture, count)
    for k in range(count):
        stretch, sites = mixture.stretch[k], mixture.sites[k]
        first = int(stretch[at.FIRST_ROW])
        if first < newest and not due:
            continue
        moved, variance = _moved_and_variance(mixture, k)
        if first < newest:
            error = care * (moved + abs(variance - stretch[at.FITTED_VARIANCE]))
            stale = _STALE * (math.sqrt(variance) + variance) * (1 + (stop - first) / _LONG_STRETCH)
            if not (error > stale and error * exp((mixture.log_weight[k] - top) / care) > stale):
                continue
            sound = _rests_on_sites(mixture, k, first, stop)
            if not (sound and propagate(mixture, k, mixture.rows, sites, first, stop, variance)):
                stretch[at.FIRST_ROW] = stop  # it is closed once its skew has been carried
            elif mixture.header[at.SKEW_D]:
                write_third(mixture, k, mixture.rows, sites, first, stop, mixture.third[k, at.OPEN])
            variance, work = _moved_and_variance(mixture, k)[1], work + stop - first
        stretch[at.FITTED_VARIANCE] = variance
        copy_numbers(mixture.mean[k], stretch[at.FITTED_MEAN :], d)
    return work


@inner_kernel
def _rests_on_sites(mixture: Mixture, k: int, first: int, stop: int) -> bool:
    """Whether component k, give or take a tenth, is a Gaussian times its sites.

    Merging can leave it wider than they allow, and refitting them would then run away.
    """
    d, tau = len(mixture.axes), mixture.sites[k, PRECISION][first:]
    own, rest = mixture.matrices[1], mixture.matrices[2]
    write_precision(mixture, k)
    for entry in range(d * d):
        rest.flat[entry] = 0.0
    gather(mixture.rows, first, stop - first, tau, tau, mixture.vectors[0], rest, d)
    for entry in range(d * d):
        rest.flat[entry] = 1.1 * own.flat[entry] - rest.flat[entry]
    factorise(rest, d)
    positive = True
    for a in range(d):
        positive &= rest[a, a] > 1e-12 * own[a, a]
    return positive


@inner_kernel
def _moved_and_variance(mixture: Mixture, k: int) -> tuple[float, float]:
    """Over all rows: the mean squared move of the logit since the last fit, and its variance."""
    mean, fitted, moved, variance = mixture.mean[k], mixture.stretch[k][at.FITTED_MEAN :], 0.0, 0.0
    for a in range(len(mixture.axes)):
        for b in range(len(mixture.axes)):
            moved += mixture.gram[a, b] * (mean[a] - fitted[a]) * (mean[b] - fitted[b])
            variance += mixture.gram[a, b] * mixture.cov[k, a, b]
    seen = mixture.header[at.WEIGHT_SEEN] or 1.0
    return moved / seen, abs(variance) / seen
