"""A series cut into segments, each of which follows one of several competing models.

A segment ends before each time step with probability H, and the next draws its model uniformly:
(4) and (5) on the poster. Each of two powers β replaces the log density log f(y), its (2), by (3):

    (f(y)^β − 1) / β − ∫ f^(1+β) / (1 + β)

which is bounded below, and tends to log f(y) − 1 as β → 0 (Knoblauch, Jewson and Damoulas 2018).
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from marblr.models.counts import CountModel
from marblr.models.segments import Design, SegmentModel
from marblr.models.series import LARGEST_VALUE, Series, not_counts
from marblr.support.arrays import Floats, Ints, Seed, count_at_least, number_within
from marblr.support.frozen import Frozen


class SimulatedSeries(NamedTuple):
    """A series (time, site), each new segment's first index, and each segment's model."""

    series: Floats
    changepoints: Ints
    models: Ints


class ChangepointModel(Frozen):
    """Bayesian online changepoint detection: standard, or robust if either β is positive.

    Args:
        segments: a segment model, or several that compete. All or none are for counts.
        hazard: the prior probability of a change at each time step.
        hazard_per: "step", so that it builds up over missing values and skipped times, or "value".
        beta_run: β of the score that weighs run lengths and models.
        beta_param: β of the posterior on each segment's parameters.

    Neither the priors nor β are free of units, so standardise the series or choose them to suit it.
    """

    def __init__(
        self,
        segments: SegmentModel | CountModel | Sequence[SegmentModel | CountModel],
        hazard: float = 0.01,
        *,
        beta_run: float = 0.0,
        beta_param: float = 0.0,
        hazard_per: Literal["step", "value"] = "step",
    ) -> None:
        self.segments = tuple(segments) if isinstance(segments, Sequence) else (segments,)
        self.counts = tuple(one for one in self.segments if isinstance(one, CountModel))
        self._normal = tuple(one for one in self.segments if isinstance(one, SegmentModel))
        if not self.segments or len(self.counts) + len(self._normal) < len(self.segments):
            raise ValueError("segments must be one or more segment models, such as Constant()")
        if self.counts and self._normal:
            raise ValueError(
                "models of counts cannot compete with normal ones, which have densities"
            )
        if hazard_per not in ("step", "value"):
            raise ValueError(f"hazard_per must be 'step' or 'value', but is {hazard_per!r}")
        self.hazard_per = hazard_per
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
        betas = {"beta_run": beta_run, "beta_param": beta_param}
        return ChangepointModel(self.segments, self.hazard, hazard_per=self.hazard_per, **betas)

    def designs(self, d: int) -> list[Design]:
        """The normal segment models laid out for d sites, if they suit so many."""
        refuse_improper(self.beta_param if self._normal else 0, count_at_least("sites", d, 1))
        return [segment.design(d) for segment in self._normal]

    def check(self, series: Series) -> Series:
        """Refuse values that these segments cannot have."""
        values, _, sizes = series
        if (np.abs(values) > LARGEST_VALUE).any():
            raise ValueError(f"values must be below {LARGEST_VALUE:g} in size")
        if not self.counts:
            if (sizes != 1).any():
                raise ValueError("sizes are for the models of counts, Rate and Proportion")
            return series
        faults = {"is not a whole number from 0": not_counts(values)}
        if any(one.is_binomial for one in self.counts):
            faults["has more events than trials"] = values > sizes
            faults["has a number of trials that is not whole"] = sizes % 1 > 0
        for fault, where in faults.items():
            if where.any():
                raise ValueError(f"the count at row {np.argwhere(where)[0, 0]} {fault}")
        return series

    def simulate(
        self, length: int, sites: int = 1, *, sizes: ArrayLike | None = None, seed: Seed = None
    ) -> SimulatedSeries:
        """Draw segments, their parameters and a series from the prior. Lags start at zero."""
        rng, designs = np.random.default_rng(seed), self.designs(sites)
        blank = np.zeros((count_at_least("length", length, 1), sites))
        sizes = self.check(Series.of(blank, sizes=sizes)).sizes
        starts = np.r_[0, np.flatnonzero(rng.random(length - 1) < self.hazard) + 1]
        models = rng.integers(len(self.segments), size=len(starts))
        lags = deepest_lag(designs)
        values = np.zeros((lags + length, sites))
        for start, stop, index in zip(starts, [*starts[1:], length], models, strict=True):
            if self.counts:
                values[start:stop] = self.counts[index].simulate(sizes[start:stop], rng)
                continue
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
    return int(max((design.lagged.shape[2] for design in designs), default=0))
