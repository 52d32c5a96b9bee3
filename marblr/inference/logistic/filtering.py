"""`run_filter`: the posterior after each batch, by a fast filter or an exact reference."""

import numpy as np
import xarray as xr

from marblr.inference.logistic.mixture.engine import Outputs, advance
from marblr.inference.logistic.mixture.settings import NAMED, FilterSettings, settings_for
from marblr.inference.logistic.mixture.state import CAPACITY, initial_state, typed_axes
from marblr.inference.logistic.results import label_results
from marblr.models.logistic import MarBLR, batches_of
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Seed, options_for
from marblr.support.memory import require_memory
from marblr.support.progress import WORK_PER_CALL, progress_bar

_OPTIONS = {"grid": ("max_work",), "smc": ("particles", "runs", "cores")}


def run_filter(
    model: MarBLR,
    stream: Stream,
    method: str | FilterSettings = "mixture",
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
        method: a fast filter ("mixture", "paper" or `FilterSettings`) or an exact reference
            ("grid" for d ≤ 2, "smc" for any d).
        seed: for "smc"; the other methods draw nothing.
        particles, runs, cores: for "smc". By default 8 runs of 2,048, on all cores.
        max_work: for "grid", the most likelihood terms in one pass. By default 2e11.

    Returns:
        `theta_mean` (batch, coef), `theta_cov` (batch, coef, coef2), `shift_prob` (batch),
        `log_evidence` (batch) and `risk` (row). A row's risk uses earlier batches only.
        The references add `theta_quantile`, and "smc" adds standard errors named `*_se`.
    """
    if not isinstance(method, FilterSettings) and method not in (*NAMED, *_OPTIONS):
        raise ValueError(f"method must be 'mixture', 'paper', 'grid' or 'smc', but is {method!r}")
    given = {"particles": particles, "runs": runs, "cores": cores, "max_work": max_work}
    options = options_for(f"method {method!r}", _OPTIONS.get(str(method), ()), **given)
    if method == "grid":
        from marblr.inference.logistic.exact.grid.solve import Grid

        return Grid(model, stream, progress, **options).solve()
    if method == "smc":
        from marblr.inference.logistic.exact.samplers.smc import filter_by_smc

        return filter_by_smc(model, stream, seed=seed, progress=progress, **options)
    arrays = _run_engine(model, stream, settings_for(method), progress)
    return label_results(stream, arrays, method=str(method))


def _run_engine(
    model: MarBLR, stream: Stream, settings: FilterSettings, progress: bool
) -> dict[str, Floats]:
    features, outcomes, offsets = batches_of(model, stream)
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
            # The stream is read-only, and the engine is compiled for writable arrays.
            rows, marks = (
                slice(offsets[first], offsets[stop]),
                offsets[first : stop + 1] - offsets[first],
            )
            outputs = Outputs(risk[rows], summary[first:stop], mean[first:stop], cov[first:stop])
            advance(
                state,
                features[rows].copy(),
                outcomes[rows].copy(),
                marks,
                model.alpha,
                outputs,
                axes,
            )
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
        "risk": stream.to_input_order(risk),
    }
