"""The posterior of a short stream, by listing every pattern of shifts.

Each pattern's evidence is an integral over the prior, taken by randomised quasi-Monte Carlo. No
recursion is involved, and nothing is shared with the references that are held to it.
"""

from itertools import product

import numpy as np
import xarray as xr
from scipy.special import ndtri
from scipy.stats import qmc

from marblr.models.logistic import MarBLR, log_likelihood
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Rng, Seed
from marblr.validation.checks.outcomes import Estimate, Estimates, chain_mean, mean_of_runs

MAX_BATCHES = 8
_SCRAMBLES = 12


def enumerate_shifts(
    model: MarBLR, stream: Stream, *, points: int = 4096, seed: Seed = 0
) -> Estimates:
    """Each pattern's probability, each batch's mean and shift probability, and the evidence."""
    if stream.n_batches > MAX_BATCHES:
        raise ValueError(f"enumeration takes at most {MAX_BATCHES} batches")
    rng = np.random.default_rng(seed)
    runs = [_integrate(model, stream, points, rng) for _ in range(_SCRAMBLES)]
    return {name: mean_of_runs(np.array([run[name] for run in runs])) for name in runs[0]}


def estimates_from_draws(draws: xr.DataTree) -> Estimates:
    """The same quantities from `sample`, but for the evidence."""
    posterior = draws["posterior"].to_dataset()
    theta, shift = posterior["theta"].values, posterior["shift"].values
    series = _by_batch(np.moveaxis(theta, (2, 3), (0, 1)), np.moveaxis(shift, 2, 0))
    for pattern in _patterns(shift.shape[2]):
        # A pattern that is seldom drawn has no Monte Carlo error to speak of.
        if (drawn := (shift == pattern).all(axis=2)).sum() >= 100:
            series[_pattern_name(pattern)] = drawn
    return {name: chain_mean(values) for name, values in series.items()}


def estimates_from_smoother(smoothed: xr.Dataset) -> Estimates:
    values = _by_batch(smoothed["theta_mean"].values, smoothed["shift_prob"].values)
    return {name: Estimate(float(value)) for name, value in values.items()}


def _integrate(model: MarBLR, stream: Stream, points: int, rng: Rng) -> dict[str, Floats]:
    n_batches, patterns = stream.n_batches, _patterns(stream.n_batches)
    uniform = qmc.Sobol(n_batches * model.d, rng=rng).random(points).clip(1e-12)
    steps = ndtri(uniform).reshape(points, n_batches, model.d) @ model.scale.T
    masses, totals = [], []
    for pattern in patterns:
        size = np.sqrt(model.delta2) * pattern
        size[0] = 1
        theta = model.theta_init + np.cumsum(size[:, None] * steps, axis=1)
        logits = np.einsum("ij,nij->ni", stream.features, theta[:, stream.batch_index])
        prior = np.where(pattern[1:], model.alpha, 1 - model.alpha).prod()
        weight = prior * np.exp(log_likelihood(stream.outcomes, logits).sum(axis=1)) / points
        masses.append(weight.sum())
        totals.append(np.tensordot(weight, theta, 1))
    evidence = np.sum(masses)
    chances = np.array(masses) / evidence
    return (
        _by_batch(np.sum(totals, axis=0) / evidence, chances @ patterns)
        | dict(zip(map(_pattern_name, patterns), chances, strict=True))
        | {"log evidence": np.log(evidence)}
    )


def _by_batch(theta: Floats, shift: Floats) -> dict[str, Floats]:
    means = {f"theta[{t}, {j}]": theta[t, j] for t, j in np.ndindex(theta.shape[:2])}
    return means | {f"shift[{t}]": shift[t] for t in range(1, len(shift))}


def _patterns(n_batches: int) -> Floats:
    return np.array([(0, *rest) for rest in product((0, 1), repeat=n_batches - 1)], dtype=float)


def _pattern_name(pattern: Floats) -> str:
    return "pattern " + "".join(f"{fired:.0f}" for fired in pattern)
