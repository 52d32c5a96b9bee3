"""The changepoint filter over a whole series, and what can be read from its record."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logit

from marblr.inference.changepoint.forecast import Forecast, stack
from marblr.inference.changepoint.online import KEEP, WINDOW, ChangepointFilter
from marblr.inference.changepoint.recursion.weights import Record
from marblr.models.changepoint import ChangepointModel
from marblr.models.series import Series, as_series
from marblr.support.arrays import Floats, Ints, count_at_least
from marblr.support.compiled import inner_kernel, kernel
from marblr.support.fastmath import exp, log
from marblr.support.progress import progress_bar


@dataclass(frozen=True, repr=False)
class FilteredSeries:
    """A changepoint filter's findings at each time, and the MAP segmentation.

    Attributes:
        log_score: (time,) log p(y_t | earlier values) if β is 0, and its robust analogue if not.
        discarded: (time,) the posterior mass that pruning dropped just before this point.
        filtered_change_prob: (time,) Pr(a segment begins at t | values up to t).
        model_prob: (time, model), given the values up to t.
        forecast: (time, site) the mean of y_t, given earlier values.
        changepoints: each new segment's first index, in the MAP segmentation given all values.
        segment_models: the index of the model in each of those segments, the first included.
    """

    model: ChangepointModel
    log_score: Floats
    discarded: Floats
    filtered_change_prob: Floats
    model_prob: Floats
    forecast: Floats
    changepoints: Ints
    segment_models: Ints
    _run_start: NDArray[np.int32]
    _run_prob: NDArray[np.float32]

    @classmethod
    def of(cls, model: ChangepointModel, record: Record) -> "FilteredSeries":
        # Each time points back to where the best segmentation's last segment began.
        starts, models, t = [], [], len(record.map_start) - 1
        while t >= 0 and record.map_start[t] >= 0:
            starts.append(record.map_start[t])
            models.append(record.map_model[t])
            t = starts[-1] - 1
        segments = np.array(starts[-2::-1], dtype=np.int64), np.array(models[::-1], dtype=np.int64)
        return cls(model, *record[:5], *segments, record.run_start, record.run_prob)

    @property
    def runs(self) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """The first index and the filtered probability of each kept run, as (time, model, slot)."""
        if len(self._run_prob) == 0:
            raise ValueError("the runs were not recorded: filter with history=True")
        return self._run_start, self._run_prob

    @cached_property
    def smoothed_change_prob(self) -> Floats:
        """(time,) Pr(a segment begins at t | all values). It is 0 for the first segment."""
        return self.tempered_change_prob(1.0, self.model.hazard)

    def tempered_change_prob(self, power: float, hazard: float) -> Floats:
        """The same over the runs that were kept, if every score were multiplied by `power` and the
        hazard were this."""
        begins, log_total = np.zeros((2, len(self.log_score) + 1))
        old, new = logit([self.model.hazard, hazard]) - np.log(len(self.model.segments))
        log_factor = new - power * old
        _smooth(*self.runs, power, log_factor, log_total, begins)
        begins[np.argmax(begins > 0)] = 0
        return np.minimum(begins[:-1], 1)

    def run_length_posterior(self, t: int) -> Floats:
        """(model, run length) given the values up to t. A run of length 0 begins at t."""
        start, prob = self.runs
        t = range(len(start))[t]
        return np.array(
            [np.bincount(t - s, p, minlength=t + 1) for s, p in zip(start[t], prob[t], strict=True)]
        )

    def __repr__(self) -> str:
        return (
            f"FilteredSeries({len(self.log_score)} times, "
            f"changepoints={self.changepoints.tolist()}, "
            f"largest discarded mass={self.discarded.max():.2g})"
        )


@kernel
def _smooth(
    start: NDArray[np.int32],
    prob: NDArray[np.float32],
    power: float,
    log_factor: float,
    log_total: Floats,
    begins: Floats,
) -> None:
    """A segmentation's probability is the product, over its segments, of the filtered probability
    of each at its end. `log_total[t]` sums their new weights over the rows before t."""
    length, terms = len(start), np.empty(start[0].size)
    for t in range(length if power != 1 or log_factor else 0):
        top, total = _log_weights(start[t], prob[t], power, log_factor, log_total, terms), 0.0
        for term in terms:
            total += exp(term - top)
        log_total[t + 1] = top + math.log(total) if top > -math.inf else 0.0
    begins[length] = 1.0
    for t in range(length - 1, -1, -1):
        if begins[t + 1] > 1e-30:
            _log_weights(start[t], prob[t], power, log_factor, log_total, terms)
            for k, first in enumerate(start[t].flat):
                begins[first] += begins[t + 1] * exp(terms[k] - log_total[t + 1])


@inner_kernel
def _log_weights(
    start: NDArray[np.int32],
    prob: NDArray[np.float32],
    power: float,
    log_factor: float,
    log_total: Floats,
    terms: Floats,
) -> float:
    """Fill `terms`, and return the largest."""
    top = -math.inf
    for k in range(len(terms)):
        terms[k] = power * log(np.float64(prob.flat[k])) + log_factor + log_total[start.flat[k]]
        top = max(top, terms[k])
    return top


def filter_changepoints(
    model: ChangepointModel,
    series: ArrayLike,
    *,
    times: ArrayLike | None = None,
    sizes: ArrayLike | None = None,
    keep: int | None = KEEP,
    window: int = WINDOW,
    sweeps: int = 1,
    history: bool = True,
    progress: bool = True,
) -> FilteredSeries:
    """Filter a series (time,) or (time, site), in its own units and with NaN where it is missing.

    Args:
        times: increasing numbers, in steps. By default the rows are one step apart.
        sizes: for counts, the exposures or trials: one number, (time,) or (time, site).
        keep: how many run lengths of each model are kept. None keeps all, in quadratic time,
            and is exact if the model's `beta_param` is 0.
        window, sweeps: as for `ChangepointFilter`.
        history: whether to record the runs at each time, which smoothing and plots need.
    """
    values = as_series(series)
    length, sites = values.shape
    slots = length if keep is None else min(count_at_least("keep", keep, 1), length)
    online = ChangepointFilter(model, sites, keep=slots, window=window, sweeps=sweeps)
    record = online.new_record(length, history=history)
    online.extend(values, record, times=times, sizes=sizes, progress=progress)
    if not np.isfinite(record.log_score).all():
        raise ValueError(
            f"the filter overflowed at row {np.argmin(np.isfinite(record.log_score))}: "
            "the series is too far from the scale of the prior"
        )
    return FilteredSeries.of(model, record)


def forecast_intervals(
    model: ChangepointModel,
    series: ArrayLike,
    level: float = 0.9,
    *,
    times: ArrayLike | None = None,
    sizes: ArrayLike | None = None,
    keep: int = KEEP,
    window: int = WINDOW,
) -> Forecast:
    """Each value's forecast from earlier ones, as (time, site), with an equal-tailed interval."""
    rows = Series.of(series, times, sizes)
    online = ChangepointFilter(model, rows.values.shape[1], keep=keep, window=window)
    forecasts = []
    with progress_bar(len(rows.times), "forecasting") as bar:
        for block in np.array_split(np.arange(len(rows.times)), 1 + rows.values.size // 500):
            mixtures = []
            for point, time, size in zip(*(part[block] for part in rows), strict=True):
                mixtures.append(online.predictive(time=time, size=size))
                online.update(point, time=time, size=size)
            forecasts += [stack(mixtures).summary(level)] if mixtures else []
            bar.update(len(block))
    return Forecast(*np.concatenate(forecasts, axis=1))
