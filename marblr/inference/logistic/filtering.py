"""`run_filter`: the posterior after each batch, by a fast filter or an exact reference."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from marblr.inference.logistic.answers import record
from marblr.inference.logistic.averaging import average_filters
from marblr.inference.logistic.mixture.engine import (
    LOG_EVIDENCE,
    MOMENTS,
    PASSING_PROB,
    SHIFT_PROB,
    advance,
    space_for,
)
from marblr.inference.logistic.mixture.online import PLAIN
from marblr.inference.logistic.mixture.settings import NAMED, FilterSettings, settings_for
from marblr.inference.logistic.mixture.state import initial_state, typed_axes
from marblr.inference.logistic.protocol import Filter
from marblr.inference.logistic.results import label_results
from marblr.models.average import Model, ModelAverage, check_problem
from marblr.models.logistic import DynamicLogistic
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Seed, options_for
from marblr.support.memory import require_memory
from marblr.support.progress import progress_bar

_OPTIONS = {"grid": ("max_work",), "smc": ("particles", "runs", "cores")}
_QUICK_GRID = 2e10


def run_filter(
    model: Model,
    stream: Stream,
    method: str | FilterSettings | Callable[[Any], Filter] = "mixture",
    *,
    seed: Seed = 0,
    progress: bool = True,
    particles: int | None = None,
    runs: int | None = None,
    cores: int | None = None,
    max_work: float | None = None,
) -> xr.Dataset:
    """The posterior of θ_t given batches 1 to t, for every t.

    Args:
        method: a fast filter ("mixture", "paper" or `FilterSettings`), an exact reference
            ("grid" for d ≤ 2, "smc" for any d), or a class that follows `Filter`.
        seed: for "smc"; the other methods draw nothing.
        particles, runs, cores: for "smc". By default 8 runs of 2,048, on all cores.
        max_work: for "grid", the most likelihood terms in one pass. By default 2e11.

    Returns:
        `theta_mean` (batch, coef), `theta_cov` (batch, coef, coef2), `shift_prob` (batch),
        `log_evidence` (batch) and `risk` (row). A row's risk uses earlier batches only.
        The references add `theta_quantile`, and "smc" adds standard errors named `*_se`.
        Passing effects add `passing_prob` (batch), and an average `model_prob` (batch, model).
    """
    if not (
        callable(method) or isinstance(method, FilterSettings) or method in (*NAMED, *_OPTIONS)
    ):
        raise ValueError(
            f"method must be 'mixture', 'paper', 'grid', 'smc' or a class, not {method!r}"
        )
    given = {"particles": particles, "runs": runs, "cores": cores, "max_work": max_work}
    options = options_for(f"method {method!r}", _OPTIONS.get(str(method), ()), **given)
    check_problem(model, stream)
    if callable(method):
        return record(method(model.lend()), stream)
    if isinstance(model, ModelAverage):
        seeds = np.random.default_rng(seed).spawn(len(model.models))
        results = [
            run_filter(member, stream, method, seed=rng, progress=progress, **options)
            for member, rng in zip(model.models, seeds, strict=True)
        ]
        return average_filters(model, stream, results)
    if method == "grid":
        from marblr.inference.logistic.exact.grid.solve import Grid

        return Grid(model, stream, progress, **options).solve()
    if method == "smc":
        from marblr.inference.logistic.exact.samplers.smc import filter_by_smc

        return filter_by_smc(model, stream, seed=seed, progress=progress, **options)
    arrays = run_engine(model, stream, settings_for(method), progress)
    return label_results(stream, arrays, method=str(method))


def exact_model_probabilities(
    average: ModelAverage, stream: Stream, seed: Seed, progress: bool
) -> Floats:
    """Given all the batches: by the grid where that is quick, and otherwise by SMC."""
    from marblr.inference.logistic.exact.grid.solve import GridRefusal

    try:
        found = run_filter(average, stream, "grid", progress=progress, max_work=_QUICK_GRID)
    except GridRefusal:
        found = run_filter(average, stream, "smc", seed=seed, progress=progress)
    return np.asarray(found["model_prob"][-1])


def run_engine(
    model: DynamicLogistic, stream: Stream, settings: FilterSettings, progress: bool
) -> dict[str, Floats]:
    """A fast filter's answers, unlabelled, for a model that fits the stream."""
    batches, n_batches, d = stream.batches, stream.n_batches, model.d
    require_memory(
        8 * n_batches * d * d, "a covariance for each batch", "use fewer batches, or OnlineFilter"
    )
    risk, summary = np.zeros(len(batches.outcomes)), np.empty((n_batches, MOMENTS + d * d + d))
    state, axes, first = initial_state(model, settings), typed_axes(d), 0
    space = space_for(d, np.diff(batches.bounds).max())
    extras = np.column_stack([batches.weights, batches.offset]) if batches.extras else PLAIN
    # The engine is compiled for writable arrays.
    rows = batches.features.copy(), batches.outcomes.copy(), extras
    bounds = batches.bounds.copy()
    with progress_bar(n_batches, "filtering", show=progress) as bar:
        while first < n_batches:
            done = advance(
                state, *rows, bounds[first:], model.alpha, 1.0, risk, summary[first:], space, axes
            )
            if done == 0:
                raise ValueError(
                    f"the filter overflowed at batch {stream.labels[first]}: rescale the features"
                )
            bar.update(done)
            first += done
    return {
        "theta_mean": summary[:, -d:],
        "theta_cov": summary[:, MOMENTS:-d].reshape(n_batches, d, d),
        "shift_prob": summary[:, SHIFT_PROB],
        **({"passing_prob": summary[:, PASSING_PROB]} if model.passing else {}),
        "log_evidence": summary[:, LOG_EVIDENCE],
        "risk": stream.to_input_order(risk),
    }
