"""A series cut into segments, each of which follows one of several competing models.

A segment ends before each time step with probability H, and the next draws its model uniformly:
(4) and (5) on the poster. Each of two powers β replaces the log density log f(y), its (2), by (3):

    (f(y)^β − 1) / β − ∫ f^(1+β) / (1 + β)

which is bounded below, and tends to log f(y) − 1 as β → 0 (Knoblauch, Jewson and Damoulas 2018).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from marblr.models.segments import Design, SegmentModel
from marblr.support.arrays import Floats, Ints, Seed, count_at_least, number_within
from marblr.support.frozen import Frozen

# The filters square the product of a lagged value and its coefficient.
LARGEST_VALUE = 1e50


class SimulatedSeries(NamedTuple):
    """A series (time, site), each new segment's first index, and each segment's model."""

    series: Floats
    changepoints: Ints
    models: Ints


class ChangepointModel(Frozen):
    """Bayesian online changepoint detection: standard, or robust if either β is positive.

    Args:
        segments: a segment model, or several that compete.
        hazard: the prior probability of a change at each time step.
        beta_run: β of the score that weighs run lengths and models.
        beta_param: β of the posterior on each segment's parameters.

    Neither the priors nor β are free of units, so standardise the series or choose them to suit it.
    """

    def __init__(
        self,
        segments: SegmentModel | Sequence[SegmentModel],
        hazard: float = 0.01,
        *,
        beta_run: float = 0.0,
        beta_param: float = 0.0,
    ) -> None:
        self.segments = tuple(segments) if isinstance(segments, Sequence) else (segments,)
        if not self.segments or not all(isinstance(one, SegmentModel) for one in self.segments):
            raise ValueError("segments must be one or more segment models, such as Constant()")
        self.hazard = number_within("hazard", hazard, 0, 1)
        if self.hazard in (0, 1):
            raise ValueError(f"hazard must lie strictly between 0 and 1, but is {hazard}")
        self.beta_run = number_within("beta_run", beta_run, 0, 5)
        self.beta_param = number_within("beta_param", beta_param, 0)

    @property
    def labels(self) -> list[str]:
        """A distinct name for each segment model."""
        names = [segment.label for segment in self.segments]
        return [f"{n} {i + 1}" if names.count(n) > 1 else n for i, n in enumerate(names)]

    def with_betas(self, beta_run: float, beta_param: float) -> "ChangepointModel":
        return ChangepointModel(
            self.segments, self.hazard, beta_run=beta_run, beta_param=beta_param
        )

    def designs(self, d: int) -> list[Design]:
        """The segment models laid out for d sites, once it is clear that they suit so many."""
        refuse_improper(self.beta_param, count_at_least("sites", d, 1))
        return [segment.design(d) for segment in self.segments]

    def simulate(self, length: int, sites: int = 1, *, seed: Seed = None) -> SimulatedSeries:
        """Draw segments, their parameters and a series from the prior. Lags start at zero."""
        rng = np.random.default_rng(seed)
        designs = self.designs(sites)
        changes = np.flatnonzero(rng.random(count_at_least("length", length, 1) - 1) < self.hazard)
        starts = np.r_[0, changes + 1]
        models = rng.integers(len(designs), size=len(starts))
        lags = deepest_lag(designs)
        values = np.zeros((lags + length, sites))
        for start, stop, index in zip(starts, [*starts[1:], length], models, strict=True):
            design = designs[index]
            sd = np.sqrt(design.b0 / rng.gamma(design.a0))
            coefs = rng.normal(design.prior_mean, sd * np.sqrt(design.prior_variance))
            for t in range(start, stop):
                recent = values[t : t + lags][::-1]
                mean = design.offset(recent) + design.matrix(recent, t - start) @ coefs
                values[lags + t] = rng.normal(mean, sd)
        return SimulatedSeries(values[lags:], starts[1:], models)

    def __repr__(self) -> str:
        return (
            f"ChangepointModel({' + '.join(self.labels)}, hazard={self.hazard:.4g}, "
            f"beta_run={self.beta_run:.4g}, beta_param={self.beta_param:.4g})"
        )


def refuse_improper(beta_param: float, d: int) -> None:
    """As s → 0, a point that is fitted exactly gains s^(−dβ/2) and the prior loses only b₀/s."""
    if d * beta_param >= 2:
        raise ValueError(
            f"beta_param must be below 2 / {d} = {2 / d:.4g} for {d} site(s), "
            f"or the β-posterior can be improper, but is {beta_param:g}"
        )


def deepest_lag(designs: Sequence[Design]) -> int:
    return int(max(design.lagged.shape[2] for design in designs))


def as_series(series: ArrayLike) -> Floats:
    """`series` as (time, site) floats, with NaN for a missing value."""
    try:
        given = np.asanyarray(series)
        if given.dtype.kind in "cmM":
            raise TypeError(f"it holds {given.dtype}")
        if given.dtype.kind == "O":
            given = np.where(pd.isna(given), np.nan, given)
        floats = np.ma.filled(given.astype(np.float64, order="C"), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the series must be an array of real numbers: {error}") from None
    if floats.ndim not in (1, 2) or floats.size == 0:
        raise ValueError(
            f"the series must have shape (time,) or (time, site) and hold a value, "
            f"but has shape {floats.shape}"
        )
    values: Floats = np.asarray(floats).reshape(len(floats), -1)
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise ValueError(
            f"the series has {values[row, column]} at row {row}, column {column}; "
            "a missing value is NaN"
        )
    return values


def lagged_values(series: Floats, lags: int) -> tuple[Floats, Floats]:
    """What is scored (time, site), and what it is regressed on (time, lag, site).

    A missing value is carried forward as a regressor. A site is not scored until it has lags.
    """
    carried = np.vstack([np.full((lags, series.shape[1]), np.nan), pd.DataFrame(series).ffill()])
    recent = carried[np.arange(len(series))[:, None] + np.arange(lags)[::-1]]
    return np.where(np.isnan(recent).any(axis=1), np.nan, series), recent
