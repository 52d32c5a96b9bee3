"""Reduces a Gaussian mixture to fewer components, by moment matching.

What a merge loses is measured by Runnalls' (2007) bound, (a + b) log|C| − a log|C_i| − b log|C_j|,
where C is the merged covariance. In it, a and b are the square roots of the weights: a light
component is a tail of the posterior, and the tail is all that counts once the data surprise.

How much may be lost depends on the *surprise*: the squared distance that the mean has gone within
about one expected interval between shifts, over twice what one shift would explain. It is below 1
on most data from the model. Above that, more components are kept, until it has faded again.
"""

import math

from marblr.inference.logistic.mixture import state as at
from marblr.inference.logistic.mixture.skew import add_cumulant, take_cumulant
from marblr.inference.logistic.mixture.state import Mixture, move_component
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, spliced, subroutine
from marblr.support.fastmath import exp, log
from marblr.support.smallmatrix import copy_numbers, dot, factorise, forward_substitute

# A merge that loses less than this is always made. It falls as the fourth power of the surprise,
# and is lower while the stream is short.
_FREE = 0.03
_USUAL_LIMIT = 16  # components, for each unit of surprise
_FADING = 0.1  # of the surprise, in one expected interval between shifts
# The lanes that pricing uses.
_WEIGHT, _LOG_DET, _LEAST, _PARTNER = range(4)


@inner_kernel
def note_surprise(mixture: Mixture, count: int, alpha: float) -> None:
    """Update the surprise, once the candidates' weights are in the first lanes."""
    header = mixture.header
    d = len(mixture.axes)
    gap = mixture.vectors[0]
    spread = mixture.matrices[0]
    for a in range(d):
        gap[a] = dot(mixture.lanes[0], mixture.mean[:, a], count) - mixture.trail[a]
        mixture.trail[a] += alpha * gap[a]
        for b in range(d):
            spread[a, b] = mixture.moments[a, b] + mixture.usual_shift[a, b]
    factorise(spread, d)
    faded = header[at.SURPRISE] * (1 - alpha * _FADING)
    header[at.SURPRISE] = max(forward_substitute(spread, gap, d) / (2 * d), faded)


@inner_kernel
def collapse(mixture: Mixture, count: int, stayed: int, originals: int, due: bool) -> int:
    """Merge candidates, and return how many are left. The first `stayed` did not shift, and those
    after the `originals` are copies of them with passing effects."""
    header, care = mixture.header, at.care(mixture)
    count = _merge_copies(mixture, count, originals, _FREE / care**4)
    if header[at.LIMIT]:
        limit = int(min(header[at.LIMIT], _USUAL_LIMIT * care))
        free = _FREE / care**4 * min(header[at.BATCHES_SEEN] / at.SHORT_STREAM, 1.0)
        if due or count > header[at.LIMIT]:
            count = _merge_cheapest(mixture, count, limit, free)
        return count
    # The printed (5) and (6): one component for all that stayed, and one for all that shifted.
    kept = 0
    for k in range(count):
        if k in (0, stayed):
            move_component(mixture, k, kept)
            kept += 1
        else:
            _merge(mixture, kept - 1, k)
    return kept


@spliced
def _merge_copies(mixture: Mixture, count: int, originals: int, free: float) -> int:
    """Merge each copy into its original if that is `free`, which spares pricing all its pairs."""
    kept = originals
    for k in range(originals, count):
        original = k % originals
        _price(mixture, original, 0, 0)
        _price(mixture, k, original, original + 1)
        if mixture.pairs[k, original] < free:
            _merge(mixture, original, k)
        else:
            move_component(mixture, k, kept)
            kept += 1
    return kept


@spliced
def _merge_cheapest(mixture: Mixture, count: int, limit: int, free: float) -> int:
    """Merge the pair that loses least, until `limit` or fewer are left and none is `free`."""
    cost, lanes = mixture.pairs, mixture.lanes
    for i in range(count):
        _price(mixture, i, 0, i)
    for i in range(count):
        _find_partner(mixture, i, count)
    while count > 1:
        keep = 0
        for i in range(count):
            keep = i if lanes[_LEAST, i] < lanes[_LEAST, keep] else keep
        if count <= limit and lanes[_LEAST, keep] > free:
            break
        keep, drop = min(keep, int(lanes[_PARTNER, keep])), max(keep, int(lanes[_PARTNER, keep]))
        _merge(mixture, keep, drop)
        # The last component fills the gap.
        count -= 1
        move_component(mixture, count, drop)
        for part in range(4):
            lanes[part, drop] = lanes[part, count]
        for k in range(count):
            cost[drop, k] = cost[k, drop] = cost[count, k]
        _price(mixture, keep, 0, count)
        for k in range(count):
            if k == keep or lanes[_PARTNER, k] in (keep, drop):
                _find_partner(mixture, k, count)
            elif lanes[_PARTNER, k] == count:
                lanes[_PARTNER, k] = drop
    return count


@inner_kernel
def _find_partner(mixture: Mixture, i: int, count: int) -> None:
    partner, least = int(i == 0), math.inf
    for j in range(count):
        if mixture.pairs[i, j] < least and j != i:
            partner, least = j, mixture.pairs[i, j]
    mixture.lanes[_PARTNER, i], mixture.lanes[_LEAST, i] = partner, least


@subroutine
def _price(mixture: Mixture, i: int, first: int, stop: int) -> None:
    """Work out the cost of merging component i with each from `first` to `stop`."""
    d, merged = len(mixture.axes), mixture.matrices[0]
    weight, log_det = mixture.lanes[_WEIGHT], mixture.lanes[_LOG_DET]
    weight[i] = exp(mixture.log_weight[i] / 2) + 1e-300
    copy_numbers(mixture.cov[i], merged, d * d)
    log_det[i] = factorise(merged, d)
    for j in range(first, stop):
        total = weight[i] + weight[j]
        _blend_covs(mixture, i, j, weight[j] / total, True, merged)
        cost = total * factorise(merged, d) - weight[i] * log_det[i] - weight[j] * log_det[j]
        mixture.pairs[i, j] = mixture.pairs[j, i] = cost


@subroutine
def _merge(mixture: Mixture, keep: int, drop: int) -> None:
    log_weight, mean, stretch = mixture.log_weight, mixture.mean, mixture.stretch
    gap = log_weight[drop] - log_weight[keep] if log_weight[drop] > -math.inf else -math.inf
    odds = exp(-abs(gap))
    share = (1 if gap > 0 else odds) / (1 + odds)
    log_weight[keep] = max(log_weight[keep], log_weight[drop]) + log(1 + odds)
    d, spread = len(mixture.axes), mixture.header[at.KEEP_SPREAD] > 0
    centre, skewed = mixture.vectors[1], mixture.header[at.SKEW_D] > 0
    copy_numbers(mean[keep], centre, d)
    _blend(centre, mean[drop], share, 0, d)
    for k, weight in ((keep, 1 - share), (drop, share)):
        if skewed:
            add_cumulant(mixture, k, weight, centre if spread else mean[k], k == keep)
    _blend_covs(mixture, keep, drop, share, spread, mixture.cov[keep])
    copy_numbers(centre, mean[keep], d)
    if skewed:
        # The heavier one's open part is kept.
        copy_numbers(mixture.third[drop], mixture.third[keep], d**3 if gap > 0 else 0)
        take_cumulant(mixture, keep)
    if mixture.header[at.WINDOW]:
        # The heavier one's stretch is kept. Where both have sites, they are blended too.
        first = int(stretch[drop if gap > 0 else keep, at.FIRST_ROW])
        stop = int(mixture.header[at.ROWS_KEPT])
        shared = int(max(stretch[keep, at.FIRST_ROW], stretch[drop, at.FIRST_ROW]))
        for part in range(3):
            kept, dropped = mixture.sites[keep, part], mixture.sites[drop, part]
            copy_numbers(dropped[first:], kept[first:], shared - first if gap > 0 else 0)
            _blend(kept, dropped, share, shared, stop)
        _blend(stretch[keep], stretch[drop], share, 0, stretch.shape[1])
        stretch[keep, at.FIRST_ROW] = first


@inner_kernel
def _blend(kept: Floats, dropped: Floats, share: float, first: int, stop: int) -> None:
    kept, dropped = kept[first:], dropped[first:]
    for i in range(stop - first):
        kept[i] += share * (dropped[i] - kept[i])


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
