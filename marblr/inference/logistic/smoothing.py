"""`smooth`: the posterior of every θ_t and shift given all the batches.

A fast filter is smoothed by backward simulation. θ_T is drawn from its last mixture. Given
θ_{t+1}, a path either stayed, with odds (1 − α) f_t(θ_{t+1}), or came by a shift from one of
the components of the filtered mixture f_t, in which case θ_t is Gaussian. Components enter as
Gaussians, without their skew.
"""

import numpy as np
import xarray as xr

from marblr.inference.logistic.mixture.online import Components, OnlineFilter
from marblr.inference.logistic.mixture.settings import FilterSettings
from marblr.inference.logistic.results import label_results, stack_records, summarise_points
from marblr.models.logistic import MarBLR, batches_of
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Ints, Rng, Seed, choose_rows, count_at_least, options_for
from marblr.support.progress import progress_bar


def smooth(
    model: MarBLR,
    stream: Stream,
    method: str | FilterSettings = "mixture",
    *,
    paths: int | None = None,
    seed: Seed = 0,
    progress: bool = True,
    max_work: float | None = None,
) -> xr.Dataset:
    """What `sample` estimates, from a fast filter or, with `method="grid"`, exactly.

    Args:
        paths: for a fast filter, 4,000 by default.
        max_work: for "grid", as in `run_filter`.

    Returns:
        `theta_mean`, `theta_cov`, `theta_quantile` and `shift_prob`, given all the batches. From
        a fast filter they are averages over `paths` simulated paths, so a mean has a Monte Carlo
        error of 1/√paths posterior SDs.
    """
    allowed = ["max_work" if method == "grid" else "paths"]
    options = options_for(f"method {method!r}", allowed, paths=paths, max_work=max_work)
    if method == "grid":
        from marblr.inference.logistic.exact.grid.solve import Grid

        return Grid(model, stream, progress, **options).solve(smooth=True).assign_attrs(smoothed=1)
    batches, online = batches_of(model, stream), OnlineFilter(model, method)
    rng, paths = np.random.default_rng(seed), count_at_least("paths", options.get("paths", 4000), 2)
    equal = np.full(paths, 1 / paths)
    records = []
    with progress_bar(2 * stream.n_batches, "smoothing", show=progress) as bar:
        history = []
        for batch in batches.each():
            online.update(*batch)
            history.append(online.components)
            bar.update()
        last = history.pop()
        chosen = choose_rows(np.exp(last.log_weight)[:, None] * np.ones(paths), rng)
        theta = last.mean[chosen] + _noise(last.cov, chosen, rng)
        for mixture in reversed(history):
            record = summarise_points(theta, equal)
            shift_prob = model.alpha
            if not model.is_static:
                shift_prob = _step_back(model, online.settings, mixture, theta, rng)
            records.append(record | {"shift_prob": shift_prob})
            bar.update()
    records.append(summarise_points(theta, equal) | {"shift_prob": 0.0})
    return label_results(
        stream, stack_records(records[::-1]), method=str(method), paths=paths, smoothed=1
    )


def _step_back(
    model: MarBLR,
    settings: FilterSettings,
    mixture: Components,
    theta: Floats,
    rng: Rng,
) -> float:
    """Take each path back one batch in place; return the probability that it had shifted."""
    cov = mixture.cov
    widened = cov + model.delta2 * (model.sigma_init if settings.additive_shift else cov)
    gaps = theta - mixture.mean[:, None]
    log_joint = mixture.log_weight[:, None] + [_log_normal(gaps, cov), _log_normal(gaps, widened)]
    odds = np.exp(log_joint - log_joint[int(model.alpha == 1) :].max(axis=(0, 1)))
    stay = (1 - model.alpha) * odds[0].sum(axis=0) if model.alpha < 1 else np.zeros(len(theta))
    ways = np.vstack([model.alpha * odds[1], stay])
    ways /= ways.sum(axis=0)

    chosen = choose_rows(ways, rng)
    shifted = np.flatnonzero(chosen < len(cov))
    k = chosen[shifted]
    gain = np.linalg.solve(widened, cov).mT
    centre = mixture.mean[k] + np.einsum("pij,pj->pi", gain[k], gaps[k, shifted])
    theta[shifted] = centre + _noise(gain @ (widened - cov), k, rng)
    return float(1 - ways[-1].mean())


def _log_normal(gaps: Floats, cov: Floats) -> Floats:
    """(component, path) log densities, up to a constant."""
    whiten = np.linalg.inv(np.linalg.cholesky(cov))
    white = gaps @ whiten.mT
    log_scale = np.log(np.einsum("kii->ki", whiten)).sum(axis=1)
    density: Floats = log_scale[:, None] - np.einsum("kpi,kpi->kp", white, white) / 2
    return density


def _noise(cov: Floats, chosen: Ints, rng: Rng) -> Floats:
    normal = rng.standard_normal((len(chosen), cov.shape[-1]))
    noise: Floats = np.einsum("pij,pj->pi", np.linalg.cholesky(cov)[chosen], normal)
    return noise
