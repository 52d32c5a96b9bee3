"""The posterior of a short stream, by listing every pattern of shifts and passing effects.

Each pattern's evidence is an integral over the prior, taken by randomised quasi-Monte Carlo. No
recursion is involved, and nothing but the model is shared with the references that are held to it.
"""

from itertools import product

import numpy as np
import xarray as xr
from scipy.special import ndtri
from scipy.stats import qmc

from marblr.models.likelihood import row_log_likelihoods
from marblr.models.logistic import DynamicLogistic
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Ints, Rng, Seed
from marblr.validation.checks.outcomes import Estimate, Estimates, chain_mean, mean_of_runs

MAX_PATTERNS = 256
_SCRAMBLES = 12
_EFFECTS = "shift", "passing"
_AVERAGED = "theta", "effect", *_EFFECTS


def enumerate_shifts(
    model: DynamicLogistic, stream: Stream, *, points: int = 4096, seed: Seed = 0
) -> Estimates:
    """Each pattern's probability, each batch's means and probabilities, and the evidence."""
    n, shifts, passing = stream.n_batches, len(model.shifts.chance), len(model.passing.chance)
    if shifts ** (n - 1) * passing**n > MAX_PATTERNS:
        raise ValueError(f"enumeration takes at most {MAX_PATTERNS} patterns: use fewer batches")
    kinds = [[0], *[range(shifts)] * (n - 1), *[range(passing)] * n]
    patterns, rng = np.array(list(product(*kinds))).reshape(-1, 2, n), np.random.default_rng(seed)
    runs = [_integrate(model, stream, patterns, points, rng) for _ in range(_SCRAMBLES)]
    return {name: mean_of_runs(np.array([run[name] for run in runs])) for name in runs[0]}


def estimates_from_draws(draws: xr.DataTree) -> Estimates:
    """The same quantities from `sample`, but for the evidence."""
    posterior = draws["posterior"].to_dataset()
    never = xr.zeros_like(posterior["theta"].isel(coef=0, drop=True), np.int8)
    kinds = [
        posterior.get(name, never) * (1 + posterior.get(f"{name}_kind", 0)) for name in _EFFECTS
    ]
    patterns = np.stack(kinds, axis=2)
    moved = posterior.transpose(..., "chain", "draw")
    series = _by_batch({name: moved[name].values for name in _AVERAGED if name in moved})
    listed, counts = np.unique(
        patterns.reshape(-1, *patterns.shape[2:]), axis=0, return_counts=True
    )
    # A pattern that is seldom drawn has no Monte Carlo error to speak of.
    for pattern in listed[counts >= 100]:
        series[_pattern_name(pattern)] = (patterns == pattern).all(axis=(2, 3))
    return {name: chain_mean(values) for name, values in series.items()}


def estimates_from_smoother(smoothed: xr.Dataset) -> Estimates:
    names = {"theta": "theta_mean", "shift": "shift_prob", "passing": "passing_prob"}
    values = _by_batch({k: smoothed[name].values for k, name in names.items() if name in smoothed})
    return {name: Estimate(float(value)) for name, value in values.items()}


def _integrate(
    model: DynamicLogistic, stream: Stream, patterns: Ints, points: int, rng: Rng
) -> dict[str, Floats]:
    shape = 1 + bool(model.passing), stream.n_batches, model.d
    normal = ndtri(qmc.Sobol(int(np.prod(shape)), rng=rng).random(points).clip(1e-12)).reshape(
        -1, *shape
    )
    masses, totals = [], []
    for shift, passing in patterns:
        roots = np.concatenate([[model.scale], model.shifts.root[shift[1:]]])
        theta = model.theta_init + np.einsum("tij,ntj->nti", roots, normal[:, 0]).cumsum(axis=1)
        effect = np.einsum("tij,ntj->nti", model.passing.root[passing], normal[:, -1])
        prior = model.shifts.chance[shift[1:]].prod() * model.passing.chance[passing].prod()
        fit = row_log_likelihoods(stream, theta + effect, model.beta).sum(axis=1)
        weight = prior * np.exp(fit) / points
        masses.append(weight.sum())
        totals.append([np.tensordot(weight, each, 1) for each in (theta, effect)])
    evidence = np.sum(masses)
    chances = np.array(masses) / evidence
    means = *(np.sum(totals, axis=0) / evidence), *np.tensordot(chances, patterns > 0, 1)
    return (
        _by_batch(dict(zip(_AVERAGED, means, strict=True)))
        | dict(zip(map(_pattern_name, patterns), chances, strict=True))
        | {"log evidence": np.log(evidence)}
    )


def _by_batch(arrays: dict[str, Floats]) -> dict[str, Floats]:
    """A quantity for each batch, and each coefficient. Any further axes stay as they are."""
    return {
        f"{name}{list(index)}": values[index]
        for name, values in arrays.items()
        for index in np.ndindex(values.shape[: 1 if name in _EFFECTS else 2])
    }


def _pattern_name(pattern: Ints) -> str:
    return "pattern " + "/".join("".join(map(str, kinds)) for kinds in pattern)
