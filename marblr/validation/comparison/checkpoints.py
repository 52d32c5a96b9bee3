"""MCMC as a filter: it is rerun on the stream up to each of a few checkpoints.

The filters only choose where to look. A checkpoint gives the posterior there, and the risks of the
batch after it.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import expit

from marblr.inference.logistic.results import pool_runs, stack_records, summarise_points
from marblr.inference.logistic.sampling import sample
from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Ints, Rng
from marblr.validation.comparison.errors import measure_errors
from marblr.validation.comparison.judging import limits
from marblr.validation.comparison.verdicts import Tolerance
from marblr.validation.diagnostics import Diagnosis, diagnose

# Shares of the stream that are always checked. Errors are often largest early on.
_ALWAYS = (0.02, 0.3, 1.0)
WARMUP = 250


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


def sample_at(
    checkpoints: Ints,
    model: MarBLR,
    stream: Stream,
    draws: int,
    chains: int,
    rng: Rng,
    done: Callable[[int], object],
) -> tuple[xr.Dataset, list[Diagnosis]]:
    """The answers, with NaN for the risks that no checkpoint gives. `done` hears of each."""
    records, diagnoses, risks = [], [], np.full((stream.n_rows, chains), np.nan)

    def predict(batch: int, theta: Floats) -> None:
        for row in np.flatnonzero(stream.batch_index == batch):
            risks[row] = expit(theta @ stream.features[row]).mean(axis=1)

    def jumps() -> Floats:
        return np.asarray(rng.standard_normal((chains, 10 * draws, model.d)) @ model.scale.T)

    predict(0, model.theta_init + jumps())
    options: dict[str, Any] = {"warmup": WARMUP, "last_only": True, "progress": False}
    for t in checkpoints:
        tree = sample(model, stream.prefix(t + 1), draws, chains, rng, **options)
        last = tree["posterior"].to_dataset().isel(batch=-1, missing_dims="ignore")
        diagnoses.append(diagnose(last))
        theta, equal = last["theta"].values, np.full(draws, 1 / draws)
        shift = last["shift"].values if "shift" in last else np.zeros((chains, draws))
        chain_by_chain = zip(theta, shift.mean(axis=1), strict=True)
        records.append(
            [summarise_points(each, equal) | {"shift_prob": p} for each, p in chain_by_chain]
        )
        shifts = rng.random((chains, 10 * draws, 1)) < model.alpha
        predict(t + 1, np.tile(theta, (10, 1)) + np.sqrt(model.delta2) * shifts * jumps())
        done(t + 1)
    runs = [
        stack_records(chain) | {"risk": risk}
        for *chain, risk in zip(*records, risks.T, strict=True)
    ]
    return pool_runs(stream, runs, at=checkpoints, method="mcmc", draws=draws), diagnoses
