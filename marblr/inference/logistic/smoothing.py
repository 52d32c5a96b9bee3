"""`smooth`: the posterior of every θ_t and shift given all the batches.

A fast filter is smoothed by backward simulation. θ_T is drawn from its last mixture. Given
θ_{t+1}, a path either stayed, with odds (1 − α) f_t(θ_{t+1}), or came by a shift from one of
the components of the filtered mixture f_t, in which case θ_t is Gaussian. Components enter as
Gaussians, without their skew. A passing effect's probability is averaged over those paths.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from marblr.inference.logistic.averaging import average_smoothers
from marblr.inference.logistic.filtering import run_filter
from marblr.inference.logistic.mixture.online import Components, OnlineFilter
from marblr.inference.logistic.mixture.settings import FilterSettings
from marblr.inference.logistic.results import label_results, stack_records, summarise_points
from marblr.models.average import Model, ModelAverage, check_problem
from marblr.models.logistic import DynamicLogistic
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Ints, Rng, Seed, choose_rows, count_at_least, options_for
from marblr.support.progress import progress_bar


def smooth(
    model: Model,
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
        `theta_mean`, `theta_cov`, `theta_quantile` and `shift_prob`, given all the batches, with
        `passing_prob` and `model_prob` as in `run_filter`. From
        a fast filter they are averages over `paths` simulated paths, so a mean has a Monte Carlo
        error of 1/√paths posterior SDs.
    """
    allowed = ["max_work" if method == "grid" else "paths"]
    options = options_for(f"method {method!r}", allowed, paths=paths, max_work=max_work)
    check_problem(model, stream)
    rng = np.random.default_rng(seed)
    if isinstance(model, ModelAverage):
        filtered = run_filter(model, stream, method, progress=progress, max_work=max_work)
        results = [
            smooth(member, stream, method, seed=rng, progress=progress, **options)
            for member in model.models
        ]
        return average_smoothers(stream, results, filtered["model_prob"].values[-1])
    if method == "grid":
        from marblr.inference.logistic.exact.grid.solve import Grid

        return Grid(model, stream, progress, **options).solve(smooth=True).assign_attrs(smoothed=1)
    online, paths = (
        OnlineFilter(model, method),
        count_at_least("paths", options.get("paths", 4000), 2),
    )
    equal, batches = np.full(paths, 1 / paths), list(stream.batches.each())
    records = []
    with progress_bar(2 * stream.n_batches, "smoothing", show=progress) as bar:
        history = []
        for features, outcomes, extras in batches:
            online.update(features, outcomes, None, **extras)
            history.append(online.components)
            bar.update()
        last = history.pop()
        chosen = choose_rows(np.exp(last.log_weight)[:, None] * np.ones(paths), rng)
        theta = last.mean[chosen] + _noise(np.linalg.cholesky(last.cov), chosen, rng)
        for batch in reversed(batches):
            record = summarise_points(theta, equal) | {"shift_prob": model.alpha * bool(history)}
            if model.passing:
                record["passing_prob"] = _passing_prob(model, online.settings, batch, theta)
            if history and not model.is_static:
                record["shift_prob"] = _step_back(model, online.settings, history[-1], theta, rng)
            del history[-1:]
            records.append(record)
            bar.update()
    return label_results(
        stream, stack_records(records[::-1]), method=str(method), paths=paths, smoothed=1
    )


def _step_back(
    model: DynamicLogistic, settings: FilterSettings, mixture: Components, theta: Floats, rng: Rng
) -> float:
    """Take each path back one batch in place; return the probability that it had shifted."""
    cov, kinds = mixture.cov, np.flatnonzero(model.shifts.chance)
    own_root, jump = np.linalg.cholesky(cov), model.shifts.root[kinds, None]
    if not settings.additive_shift:
        jump = np.sqrt(np.array([0, *model.shifts.sizes])[kinds, None, None, None]) * own_root
    jump = np.broadcast_to(jump, (len(kinds), *cov.shape))
    widened, gaps = cov + jump @ jump.mT, theta - mixture.mean[:, None]
    log_joint = mixture.log_weight[:, None] + [_log_normal(gaps, each) for each in widened]
    log_joint += np.log(model.shifts.chance[kinds, None, None])
    ways = softmax(log_joint, axis=(0, 1))

    way, k = np.divmod(choose_rows(ways.reshape(-1, len(theta)), rng), len(cov))
    shifted = np.flatnonzero(kinds[way])
    way, k = way[shifted], k[shifted]
    # A draw from the component and its jump, corrected by where the path really went.
    before = _noise(own_root, k, rng)
    missed = gaps[k, shifted] - before - _noise(jump[way, k], np.arange(len(k)), rng)
    gain = np.linalg.solve(widened, np.broadcast_to(cov, widened.shape)).mT
    theta[shifted] = mixture.mean[k] + before + np.einsum("pij,pj->pi", gain[way, k], missed)
    return min(float(ways[kinds > 0].sum() / len(theta)), 1.0)


def _passing_prob(
    model: DynamicLogistic,
    settings: FilterSettings,
    batch: tuple[Floats, Floats, dict[str, Any]],
    theta: Floats,
) -> float:
    """Under each kind of effect, the batch's likelihood at θ is its evidence times a posterior over
    a prior. The prior here is a Gaussian about the paths, where that ratio is most exact."""
    start = theta.mean(axis=0), np.cov(theta.T) + 1e-9 * model.sigma_init
    kinds, log_joint = np.flatnonzero(model.passing.chance), []
    for kind in kinds:
        one = DynamicLogistic(*start, [], [(1, model.passing.cov[kind])], model.beta)
        online = OnlineFilter(one, replace(settings, keep_rows=False, components=1))
        log_weight = online.update(*batch[:2], **batch[2]) + np.log(model.passing.chance[kind])
        log_joint.append(log_weight + _log_normal((theta - online.mean)[None], online.cov[None])[0])
    return min(float(softmax(log_joint, axis=0)[kinds > 0].sum() / len(theta)), 1.0)


def _log_normal(gaps: Floats, cov: Floats) -> Floats:
    """(component, path) log densities, up to a constant."""
    whiten = np.linalg.inv(np.linalg.cholesky(cov))
    white = gaps @ whiten.mT
    log_scale = np.log(np.einsum("kii->ki", whiten)).sum(axis=1)
    density: Floats = log_scale[:, None] - np.einsum("kpi,kpi->kp", white, white) / 2
    return density


def _noise(root: Floats, chosen: Ints, rng: Rng) -> Floats:
    normal = rng.standard_normal((len(chosen), root.shape[-1]))
    noise: Floats = np.einsum("pij,pj->pi", root[chosen], normal)
    return noise
