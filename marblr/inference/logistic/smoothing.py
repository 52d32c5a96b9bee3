"""`smooth`: the posterior of every θ_t and shift given all the batches.

A fast filter is smoothed by backward simulation. θ_T is drawn from its last mixture. Given
θ_{t+1}, a path either stayed, with odds (1 − α) f_t(θ_{t+1}), or came by a shift from one of
the components of the filtered mixture f_t, in which case θ_t is Gaussian. Components enter as
Gaussians, without their skew.
"""

from typing import Any

import numpy as np
import xarray as xr

from marblr.inference.logistic.mixture.online import Components
from marblr.inference.logistic.mixture.quantiles import component_history
from marblr.inference.logistic.mixture.settings import FilterSettings, settings_for
from marblr.inference.logistic.results import label_results, stack_records, summarise_points
from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Ints, Seed, choose_rows, count_at_least
from marblr.support.progress import progress_bar


def smooth(
    model: MarBLR,
    stream: Stream,
    method: str | FilterSettings = "mixture",
    *,
    paths: int = 4000,
    seed: Seed = 0,
    progress: bool = True,
    **options: Any,
) -> xr.Dataset:
    """What `sample` estimates, from a fast filter or, with `method="grid"`, exactly.

    Returns:
        `theta_mean`, `theta_cov`, `theta_quantile` and `shift_prob`, given all the batches. From
        a fast filter they are averages over `paths` simulated paths, so a mean has a Monte Carlo
        error of 1/√paths posterior SDs.
    """
    if method == "grid":
        from marblr.inference.logistic.exact.grid.solve import smooth_on_grid

        return smooth_on_grid(model, stream, progress=progress, **options)
    if options:
        raise ValueError(f"the fast smoothers take no option {next(iter(options))!r}")
    settings, rng = settings_for(method), np.random.default_rng(seed)
    equal = np.full(count_at_least("paths", paths, 2), 1 / paths)
    records = []
    with progress_bar(2 * stream.n_batches, "smoothing", show=progress) as bar:
        history = []
        for mixture in component_history(model, stream, settings):
            history.append(mixture)
            bar.update()
        last = history.pop()
        chosen = choose_rows(np.exp(last.log_weight)[:, None] * np.ones(paths), rng)
        theta = last.mean[chosen] + _noise(last.cov, chosen, rng)
        for mixture in reversed(history):
            record = summarise_points(theta, equal)
            shift_prob = model.alpha
            if not model.is_static:
                shift_prob = _step_back(model, settings, mixture, theta, rng)
            records.append(record | {"shift_prob": shift_prob})
            bar.update()
    records.append(summarise_points(theta, equal) | {"shift_prob": 0.0})
    return label_results(stream, stack_records(records[::-1]), method=str(method), paths=paths)


def _step_back(
    model: MarBLR,
    settings: FilterSettings,
    mixture: Components,
    theta: Floats,
    rng: np.random.Generator,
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


def _noise(cov: Floats, chosen: Ints, rng: np.random.Generator) -> Floats:
    normal = rng.standard_normal((len(chosen), cov.shape[-1]))
    noise: Floats = np.einsum("pij,pj->pi", np.linalg.cholesky(cov)[chosen], normal)
    return noise
