"""A user's own changepoint filter, as something that can be compared."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from marblr.inference.changepoint.filtering import FilteredSeries
from marblr.inference.changepoint.recursion.weights import new_record
from marblr.models.changepoint import ChangepointModel
from marblr.models.series import Series
from marblr.support.arrays import Floats

type OwnFilter = Callable[[ChangepointModel], Any]
type OwnFilters = OwnFilter | Mapping[str, OwnFilter] | Iterable[OwnFilter]


def run_own(make: OwnFilter, model: ChangepointModel, series: Series) -> FilteredSeries:
    """Its posteriors over run length, as those of one model. Its changepoints are found by
    following the likeliest run back from the end."""
    (length, sites), online = series.values.shape, make(model.lend())
    record = new_record(length, 1, sites, length, history=True)
    record.run_start[:], record.model_prob[:], record.forecast[:] = np.arange(length), 1, np.nan
    extras = {"time": series.times} if (np.diff(series.times) != 1).any() else {}
    if (series.sizes != 1).any():
        extras["size"] = series.sizes[:, 0] if sites == 1 else series.sizes
    first = np.argmax(series.filled)
    for t, y in enumerate(series.values):
        given = {name: each[t].copy() for name, each in extras.items()}
        online.update(y.item() if sites == 1 else y.copy(), **given)
        prob = record.run_prob[t, 0]
        if t >= first:
            prob[: t + 1] = _by_length(online.run_lengths, t)[::-1]
        record.change_prob[t], record.map_start[t] = prob[t], prob.argmax()
    return FilteredSeries.of(model, record)


def _by_length(answer: Any, t: int) -> Floats:
    lengths, prob = answer if isinstance(answer, tuple) else (np.arange(len(answer)), answer)
    lengths, prob = np.ravel(lengths).astype(np.int64), np.ravel(prob).astype(np.float64)
    # An array may have room for runs that cannot exist yet.
    lengths, prob = lengths[prob != 0], prob[prob != 0]
    if not (prob >= 0).all() or abs(prob.sum() - 1) > 1e-4:
        raise ValueError(f"at row {t}, run_lengths are not probabilities that add up to 1")
    if lengths.min() < 0 or lengths.max() > t:
        raise ValueError(f"at row {t}, a run length is outside 0 to {t}; a new run has length 0")
    return np.bincount(lengths, prob, t + 1).astype(np.float64)
