"""The models that a series may be searched with. Their constants were set on simulated series
(benchmarks/changepoint_cases.py) and on the well-log."""

import numpy as np

from marblr.models.changepoint import ChangepointModel
from marblr.models.counts import Proportion, Rate
from marblr.models.segments import Constant, Trend, Walk
from marblr.support.arrays import count_at_least

# A point has most influence at this many standard deviations.
PEAK_INFLUENCE = 2.5
BETA = PEAK_INFLUENCE**-2
STEP_NOISE = 0.25


def default_model(
    length: int, sites: int = 1, *, copies: float = 1.0, robust: bool = True, spread: float = 1.0
) -> ChangepointModel:
    """A level, a line, and a line with correlated noise, for a series with a mean of 0.

    Each b₀ is a floor under the noise, so that wiggles far smaller than 1 are no changes. The
    persistence is fixed. If it were learnt, it would go to 1 on a series of many steps, and the
    robust score would explain each step away as one outlier in a random walk.

    Args:
        length: the number of times in the series, or in a stream about five changes' worth.
        copies: how many times over the sites repeat the same noise, from 1 up to `sites`.
        spread: the series' standard deviation.
    """
    sites, wide = count_at_least("sites", sites, 1), spread**2
    # Over the whole series, a line may rise by about √150 ≈ 12 noise SDs.
    slope = wide * 150 / count_at_least("length", length, 1) ** 2
    # a₀ = 0.5 is worth one point. The rougher a model, the higher the floor under its noise.
    segments = (
        Constant(a0=0.5, b0=0.2, variance=7 * wide),
        Trend(a0=0.5, b0=0.5, variance=(7 * wide, slope)),
        Trend(a0=0.5, b0=2, variance=(2 * wide, slope), persistence=0.5, name="rough trend"),
    )
    hazard = hazard_of(np.log(2 + length / 5) * width_factor(sites, copies))
    beta = robust * BETA / sites
    return ChangepointModel(segments, hazard, beta_run=beta, beta_param=beta)


def width_factor(sites: int, copies: float) -> float:
    """Whatever the models miss adds up over sites, and so must the evidence asked of a change."""
    return float(max(np.cbrt(sites), copies))


def hazard_of(evidence: float) -> float:
    return float(np.exp(-np.clip(evidence, 1, 700)))  # past 700 nats, it would underflow


def step_model(spread: float, sites: int, *, robust: bool) -> ChangepointModel:
    """Levels with this SD, under noise that has about the same SD of ¼ throughout. That is the
    usual size of noise in the units of `default_model`, so β means the same."""
    level = Constant(a0=5, b0=5 * STEP_NOISE**2, variance=(2 * spread / STEP_NOISE) ** 2)
    return ChangepointModel(level, beta_run=robust * BETA / sites, beta_param=robust * BETA / sites)


def walk_model() -> ChangepointModel:
    """For a walk's steps, which are known to have an SD of 1. It is never robust: to a robust
    score, a jump is just one outlier."""
    return ChangepointModel(Walk(a0=1000, b0=1000, variance=(1, 100), persistence=0, name="walk"))


def count_model(dispersion: float, unit: float, *, rate: bool, robust: bool) -> ChangepointModel:
    """A rate of about 1, or a proportion. Each prior is worth half an event."""
    segment = (Rate if rate else Proportion)(a0=0.5, b0=0.5, dispersion=dispersion, unit=unit)
    return ChangepointModel(segment, beta_run=robust * BETA, beta_param=robust * BETA)
