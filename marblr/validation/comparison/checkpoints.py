"""MCMC as a filter: it is rerun on the stream up to each of a few checkpoints.

The filters only choose where to look. A checkpoint gives the posterior there, and the risks of the
batch after it unless the model is a `Program`, whose likelihood is not known.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import expit

from marblr.inference.logistic.results import pool_runs, stack_records, summarise_points
from marblr.inference.logistic.sampling import sample
from marblr.models.average import Model, ModelAverage, members_of
from marblr.models.program import Program
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Ints, Rng
from marblr.support.threads import usable_cores
from marblr.validation.comparison.errors import measure_errors
from marblr.validation.comparison.judging import limits
from marblr.validation.comparison.verdicts import Tolerance
from marblr.validation.diagnostics import Diagnosis, diagnose

# Shares of the stream that are always checked. Errors are often largest early on.
_ALWAYS = (0.02, 0.3, 1.0)
WARMUP = 250
_FORECASTS = 10  # from each draw


def choose_checkpoints(
    results: Iterable[xr.Dataset], default: xr.Dataset, stream: Stream, tolerance: Tolerance
) -> Ints:
    """For each filter, the batches where it is furthest from the default filter, as a share of the
    tolerance: one for its posterior and one for its risks."""
    chosen = [round(share * (stream.n_batches - 1)) for share in _ALWAYS]
    for result in results:
        apart, shares = measure_errors(result, default, stream), np.zeros((2, stream.n_batches))
        for subject, name, most, _ in limits(tolerance, apart):
            if apart[name].dims == ("batch",) and subject != "evidence":
                size, allowed = abs(apart[name].values), most + 1e-9
                size = np.log(size) / np.log(allowed) if "ratio" in name else size / allowed
                shares[int(subject == "risk")] = np.maximum(shares[int(subject == "risk")], size)
        # The first batch's risks are always checked, and any other's from the checkpoint before.
        chosen += [int(each.argmax()) for each in (shares[0], shares[1, 1:]) if (each > 0.2).any()]
    return np.unique(chosen)


class Sampled(NamedTuple):
    """The answers, with NaN for the risks that no checkpoint gives."""

    result: xr.Dataset
    diagnoses: list[Diagnosis]
    divergences: int


def sample_at(
    checkpoints: Ints,
    model: Model | Program,
    stream: Stream,
    draws: int,
    chains: int,
    rng: Rng,
    done: Callable[[int], object],
) -> Sampled:
    """`done` hears of each checkpoint."""
    records, diagnoses, divergences = [], [], 0
    risks, equal = np.full((stream.n_rows, chains), np.nan), np.full(draws, 1 / draws)

    def predict(batch: int, last: xr.Dataset | None) -> None:
        if not isinstance(model, Program):
            phi = _next_coefficients(model, last, (chains, _FORECASTS * draws), rng)
            for row in np.flatnonzero(stream.batch_index == batch):
                risks[row] = expit(stream.offset[row] + phi @ stream.features[row]).mean(axis=1)

    predict(0, None)
    for t in checkpoints:
        last, diverged = _sample_last(model, stream.prefix(t + 1), draws, chains, rng)
        diagnoses.append(diagnose(last))
        divergences += diverged
        by_chain = [summarise_points(theta, equal) for theta in last["theta"].values]
        for name in {"shift", "passing"} & last.keys():
            for record, fired in zip(by_chain, last[name].values, strict=True):
                record[f"{name}_prob"] = (fired != 0).mean()
        records.append(by_chain)
        predict(t + 1, last)
        done(t + 1)
    runs = [stack_records(chain) for chain in zip(*records, strict=True)]
    if not isinstance(model, Program):
        never = {"shift_prob": np.zeros(len(checkpoints))}
        runs = [never | run | {"risk": risk} for run, risk in zip(runs, risks.T, strict=True)]
    result = pool_runs(stream, runs, at=checkpoints, method="mcmc", draws=draws)
    return Sampled(result, diagnoses, divergences)


def _sample_last(
    model: Model | Program, stream: Stream, draws: int, chains: int, rng: Rng
) -> tuple[xr.Dataset, int]:
    """Draws at the last batch, and how many of them diverged."""
    if not isinstance(model, Program):
        options: dict[str, Any] = {"warmup": WARMUP, "last_only": True, "progress": False}
        posterior = sample(model, stream, draws, chains, rng, **options)["posterior"].to_dataset()
        return posterior.isel(batch=-1, missing_dims="ignore"), 0
    from marblr.inference.logistic.exact.pymc import sample_with_pymc

    sizes = draws, chains, 2 * WARMUP, usable_cores()
    tree = sample_with_pymc(model.to_pymc(stream), *sizes, False, rng)
    posterior, each_draw = tree["posterior"].to_dataset(), ("chain", "draw")
    theta = posterior["theta"].values.reshape(chains, draws, -1, stream.d)[:, :, -1]
    last = xr.Dataset({"theta": ((*each_draw, "coef"), theta)})
    for name in {"shift", "passing"} & posterior.keys():
        if posterior[name].shape[2:] == (stream.n_batches,) and posterior[name].dtype.kind in "bi":
            last[name] = each_draw, posterior[name].values[:, :, -1]
    return last, int(np.sum(tree["sample_stats"].to_dataset().get("diverging", 0)))


def _next_coefficients(
    model: Model, last: xr.Dataset | None, shape: tuple[int, int], rng: Rng
) -> Floats:
    """Draws of φ in the batch after `last`, or in the first."""
    members, phi = members_of(model), np.empty((*shape, model.d))
    picked: Ints = np.zeros(shape, np.int64)
    if last is not None:
        phi[:] = np.tile(last["theta"].values, (_FORECASTS, 1))
        picked = np.tile(last["model"].values, _FORECASTS) if "model" in last else picked
    elif isinstance(model, ModelAverage):
        picked = rng.choice(len(members), shape, p=model.weights)
    for k, member in enumerate(members):
        count = (int((own := picked == k).sum()),)
        if last is None:
            phi[own] = member.theta_init + rng.standard_normal((*count, model.d)) @ member.scale.T
        else:
            phi[own] += member.shifts.draw(count, rng)
        phi[own] += member.passing.draw(count, rng)
    return phi
