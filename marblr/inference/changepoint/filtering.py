"""The changepoint filter over a whole series, and what can be read from its record."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marblr.inference.changepoint.forecast import Forecast, StudentMixture
from marblr.inference.changepoint.online import KEEP, WINDOW, ChangepointFilter
from marblr.inference.changepoint.recursion.state import Record
from marblr.models.changepoint import ChangepointModel, as_series
from marblr.support.arrays import Floats, Ints, count_at_least
from marblr.support.compiled import kernel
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
        begins = np.zeros(len(self.log_score))
        _smooth(*self.runs, begins)
        begins[np.argmax(begins > 0)] = 0
        return np.minimum(begins, 1)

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
def _smooth(start: NDArray[np.int32], prob: NDArray[np.float32], begins: Floats) -> None:
    """With a constant hazard, a segment that ends at t began where the filter at t says it did."""
    for t in range(len(start) - 1, -1, -1):
        ends = 1.0 if t == len(start) - 1 else begins[t + 1]
        for m in range(start.shape[1]):
            for slot in range(start.shape[2]):
                begins[start[t, m, slot]] += ends * prob[t, m, slot]


def filter_changepoints(
    model: ChangepointModel,
    series: ArrayLike,
    *,
    keep: int | None = KEEP,
    window: int = WINDOW,
    sweeps: int = 1,
    history: bool = True,
    progress: bool = True,
) -> FilteredSeries:
    """Filter a series (time,) or (time, site), in its own units and with NaN where it is missing.

    Args:
        keep: how many run lengths of each model are kept. None keeps all, in quadratic time,
            and is exact if the model's `beta_param` is 0.
        window, sweeps: as for `ChangepointFilter`.
        history: whether to record the runs at each time, which smoothing and plots need.
    """
    values = as_series(series)
    length, sites = values.shape
    slots = length if keep is None else min(count_at_least("keep", keep, 1), length)
    online = ChangepointFilter(model, sites, keep=slots, window=window, sweeps=sweeps)
    record = online.extend(values, online.new_record(length, history=history), progress=progress)
    if not np.isfinite(record.log_score).all():
        raise ValueError(
            f"the filter overflowed at row {np.argmin(np.isfinite(record.log_score))}: "
            "the series is too far from the scale of the prior"
        )
    return FilteredSeries.of(model, record)


def forecast_intervals(
    model: ChangepointModel, series: ArrayLike, level: float = 0.9, *, keep: int = KEEP
) -> Forecast:
    """Each value's forecast from earlier ones, as (time, site), with an equal-tailed interval."""
    values = as_series(series)
    online = ChangepointFilter(model, values.shape[1], keep=keep)
    forecasts = []
    with progress_bar(len(values), "forecasting") as bar:
        for block in np.array_split(values, 1 + values.size // 500):
            mixtures = []
            for point in block:
                mixtures.append(online.predictive())
                online.update(point)
            forecasts.append(StudentMixture.stack(mixtures).summary(level))
            bar.update(len(block))
    return Forecast(*np.concatenate(forecasts, axis=1))
