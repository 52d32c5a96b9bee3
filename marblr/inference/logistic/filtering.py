"""`run_filter`: the posterior after each batch, by a fast filter or an exact reference."""

from typing import Any

import numpy as np
import xarray as xr

from marblr.inference.logistic.mixture.engine import Outputs, advance
from marblr.inference.logistic.mixture.settings import NAMED, FilterSettings, settings_for
from marblr.inference.logistic.mixture.state import CAPACITY, initial_state, typed_axes
from marblr.inference.logistic.results import label_results
from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Seed
from marblr.support.memory import require_memory
from marblr.support.progress import WORK_PER_CALL, progress_bar


def run_filter(
    model: MarBLR,
    stream: Stream,
    method: str | FilterSettings = "mixture",
    *,
    seed: Seed = 0,
    progress: bool = True,
    **options: Any,
) -> xr.Dataset:
    """The posterior of θ_t given batches 1 to t, for every t.

    Args:
        method: a fast filter ("mixture", "paper" or `FilterSettings`) or an exact reference
            ("grid" for d ≤ 2, "smc" for any d).
        seed: for "smc"; the other methods draw nothing.
        options: `particles`, `runs` and `cores` for "smc", `max_work` for "grid".

    Returns:
        `theta_mean` (batch, coef), `theta_cov` (batch, coef, coef2), `shift_prob` (batch),
        `log_evidence` (batch) and `risk` (row). A row's risk uses earlier batches only.
        The references add `theta_quantile`, and "smc" adds standard errors named `*_se`.
    """
    if method == "grid":
        from marblr.inference.logistic.exact.grid.solve import filter_on_grid

        return filter_on_grid(model, stream, progress=progress, **options)
    if method == "smc":
        from marblr.inference.logistic.exact.samplers.smc import filter_by_smc

        return filter_by_smc(model, stream, seed=seed, progress=progress, **options)
    if not isinstance(method, FilterSettings) and method not in NAMED:
        raise ValueError(f"method must be 'mixture', 'paper', 'grid' or 'smc', but is {method!r}")
    if options:
        raise ValueError(f"the fast filters take no option {next(iter(options))!r}")
    arrays = _run_engine(model, stream, settings_for(method), progress)
    return label_results(stream, arrays, method=str(method))


def _run_engine(
    model: MarBLR, stream: Stream, settings: FilterSettings, progress: bool
) -> dict[str, Floats]:
    features, outcomes, offsets = model.batches_of(stream)
    n_batches, d = stream.n_batches, model.d
    require_memory(
        8 * n_batches * d * d, "a covariance for each batch", "use fewer batches, or OnlineFilter"
    )
    risk, summary = np.zeros(stream.n_rows), np.empty((n_batches, 2))
    mean, cov = np.empty((n_batches, d)), np.empty((n_batches, d, d))
    state, axes = initial_state(model, settings), typed_axes(d, settings)

    # The work so far, roughly: each candidate takes a d × d product and some exponentials for
    # each row, and for each batch is priced against the others and may turn its skew.
    work_per_row = state[CAPACITY] * (d + 6) ** 2
    work = work_per_row * (
        offsets
        + (state[CAPACITY] * d / 4 + d**3 * settings.carries_skew(d)) * np.arange(n_batches + 1)
    )
    with progress_bar(n_batches, "filtering", show=progress) as bar:
        first = 0
        while first < n_batches:
            stop = min(int(np.searchsorted(work, work[first] + WORK_PER_CALL)), n_batches)
            outputs = Outputs(risk, summary[first:stop], mean[first:stop], cov[first:stop])
            marks = offsets[first : stop + 1]
            advance(state, features, outcomes, marks, model.alpha, outputs, axes)
            bar.update(stop - first)
            first = stop

    if not (np.isfinite(state).all() and np.isfinite(summary).all()):
        label = stream.labels[np.argmin(np.isfinite(summary).all(axis=1))]
        raise ValueError(f"the filter overflowed at batch {label}: rescale the features")
    return {
        "theta_mean": mean,
        "theta_cov": cov,
        "shift_prob": summary[:, 1],
        "log_evidence": summary[:, 0],
        "risk": risk,
    }
