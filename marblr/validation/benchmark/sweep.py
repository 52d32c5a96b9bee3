"""When can a filter be trusted? Its error over a grid of simulated regimes."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from marblr.models.examples import simulate_scores
from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Rng, count_at_least, number_within
from marblr.validation.benchmark.scoring import MEASURES, exact_answer, score
from marblr.validation.comparison.contenders import Contender, Contenders, name_contenders
from marblr.validation.runner.runner import Runner

_ALPHA = 0.05
_EFFORT, _PATIENCE = 0.25, 0.1  # a map needs many references, and none very fine
# The truth starts no further from the prior's mean than this, or a wide prior would decide the
# event rate.
_TRUE_SD = 0.3


class Regime(NamedTuple):
    batch_size: int
    event_rate: float
    d: int
    prior_sd: float
    shift_size: float


def sweep(
    filters: Contenders = ("mixture", "paper"),
    *,
    batch_size: Sequence[int] = (1, 10, 100),
    event_rate: Sequence[float] = (0.03, 0.3),
    d: Sequence[int] = (2, 5),
    prior_sd: Sequence[float] = (0.3, 1, 3),
    shift_size: Sequence[float] = (0, 0.3, 1),
    n_batches: int = 40,
    replicates: int = 2,
    seed: int = 0,
    runner: Runner | None = None,
) -> xr.Dataset:
    """Each filter's error against an exact reference, for every combination of the five axes.

    The prior is N(no revision, prior_sd² I). Halfway through each stream every coefficient
    shifts with SD `shift_size`, and the model expects such shifts in 5% of batches. A size of 0
    gives BLR.

    Returns:
        Over (filter, the five axes, replicate): the benchmark's measures but for time, and
        `failure`, which says why they are NaN. `noise` is the mean error that an exact filter
        would show, through the reference's Monte Carlo error.
    """
    contenders = name_contenders(filters)
    axes: dict[str, list[Any]] = {
        "batch_size": [count_at_least("batch_size", n, 1) for n in np.ravel(batch_size)],
        "event_rate": [
            number_within("event_rate", p, 1e-6, 1 - 1e-6) for p in np.ravel(event_rate)
        ],
        "d": [count_at_least("d", n, 2) for n in np.ravel(d)],
        "prior_sd": [number_within("prior_sd", sd, 1e-6) for sd in np.ravel(prior_sd)],
        "shift_size": [number_within("shift_size", size, 0) for size in np.ravel(shift_size)],
    }
    regimes = {str(cell): Regime(*cell) for cell in product(*axes.values())}
    task = partial(_measure, contenders, count_at_least("n_batches", n_batches, 2))
    study = (runner or Runner()).run(task, regimes, replicates=replicates, seed=seed, label="sweep")

    lost = [
        {**regimes[setting]._asdict(), "replicate": replicate, "filter": name, "failure": error}
        for setting, replicate, error, _ in study.failures.itertuples(index=False)
        for name in contenders
    ]
    table = pd.DataFrame([*study.results.to_dict("records"), *lost])
    figures = [*MEASURES, "failure"]
    result = table.set_index(["filter", *axes, "replicate"]).reindex(columns=figures).to_xarray()
    return result.sel(filter=list(contenders)).assign_attrs(n_batches=n_batches)


def simulate_regime(regime: Regime, n_batches: int, rng: Rng) -> tuple[MarBLR, Stream]:
    start, sd = np.eye(regime.d)[1], regime.prior_sd
    theta = np.tile(start + min(sd, _TRUE_SD) * rng.standard_normal(regime.d), (n_batches, 1))
    theta[n_batches // 2 :] += regime.shift_size * rng.standard_normal(regime.d)
    stream = simulate_scores(
        n_batches,
        regime.batch_size,
        event_rate=regime.event_rate,
        d=regime.d,
        theta=theta,
        seed=rng,
    )
    alpha = _ALPHA if regime.shift_size else 0.0
    return MarBLR(start, sd**2 * np.eye(regime.d), alpha, (regime.shift_size / sd) ** 2), stream


def _measure(
    contenders: dict[str, Contender], n_batches: int, regime: Regime, seed: np.random.SeedSequence
) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    model, stream = simulate_regime(regime, n_batches, rng)
    reference = exact_answer(model, stream, rng, _EFFORT, _PATIENCE)
    return pd.DataFrame(
        regime._asdict() | {"filter": name} | score(contender, model, stream, reference)
        for name, contender in contenders.items()
    )
