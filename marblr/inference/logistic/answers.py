"""A filter's answers, checked and labelled: from a user's class, or from arrays made elsewhere."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from marblr.inference.logistic import quantiles
from marblr.inference.logistic.protocol import Filter, step_through
from marblr.inference.logistic.results import (
    ANSWERS,
    LEVELS,
    NORMAL_SCORES,
    label_results,
    standard_deviations,
)
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, finite_array


@dataclass(frozen=True)
class Moments:
    """A filter's answers, computed elsewhere, in the shapes that `run_filter` returns.

    The posterior is taken as Gaussian unless `theta_quantile`, `draws` or `mixtures` is given.

    Attributes:
        theta_quantile: (batch, coef, level), at `levels`. The default levels are `run_filter`'s.
        draws: (batch, draw, coef).
        mixtures: for each batch, the weights, means and covariances of a Gaussian mixture.
    """

    theta_mean: ArrayLike
    theta_cov: ArrayLike
    shift_prob: ArrayLike | None = None
    log_evidence: ArrayLike | None = None
    risk: ArrayLike | None = None
    levels: ArrayLike | None = None
    theta_quantile: ArrayLike | None = None
    draws: ArrayLike | None = None
    mixtures: Sequence[Sequence[ArrayLike]] | None = None
    passing_prob: ArrayLike | None = None


def record(online: Filter, stream: Stream) -> xr.Dataset:
    """Take a filter through the stream. `attrs["seconds"]` is the time that its own steps took."""
    found: dict[str, list[Any]] = defaultdict(list)
    seconds, start = 0.0, time.perf_counter()
    for risk, log_evidence in step_through(online, stream):
        seconds += time.perf_counter() - start
        found["risk"].extend(risk)
        found["log_evidence"].append(log_evidence)
        for name in ("shift_prob", "passing_prob"):
            found[name].append(getattr(online, name, None))
        found["theta_mean"].append(np.array(online.mean))
        found["theta_cov"].append(np.array(online.cov))
        if (mixture := getattr(online, "mixture", None)) is not None:
            found["mixtures"].append([np.array(part, float) for part in mixture])
        elif (draws := getattr(online, "draws", None)) is not None:
            found["theta_quantile"].append(quantiles.from_draws([draws])[0])
        elif hasattr(online, "quantiles"):
            found["theta_quantile"].append(np.array(online.quantiles(LEVELS.copy())))
        start = time.perf_counter()
    given: dict[str, Any] = {
        k: each for k, each in found.items() if any(x is not None for x in each)
    }
    given["risk"] = stream.to_input_order(np.array(found["risk"]))
    return label_answers(Moments(**given), stream).assign_attrs(seconds=seconds)


def label_answers(answers: Moments | xr.Dataset, stream: Stream) -> xr.Dataset:
    """With `theta_quantile`. `attrs["gaussian"]` is 1 if that had to be taken from the moments."""
    if isinstance(answers, xr.Dataset):
        if answers.attrs.get("smoothed"):
            raise ValueError("the result of smooth uses later batches, so it is not a filter's")
        known: dict[str, Any] = {name: answers[name].values for name in ANSWERS if name in answers}
        if not {"theta_mean", "theta_cov"} <= known.keys():
            raise ValueError("a Dataset of answers must hold theta_mean and theta_cov")
        if answers.attrs.get("gaussian"):
            known.pop("theta_quantile", None)
        answers = Moments(**known, levels=answers.coords.get("level"))
    t, d = stream.n_batches, stream.d
    shapes = {"theta_mean": (t, d), "theta_cov": (t, d, d), "risk": (stream.n_rows,)}
    arrays = {
        name: _checked(name, given, shapes.get(name, (t,)))
        for name in ANSWERS
        if name != "theta_quantile" and (given := getattr(answers, name)) is not None
    }
    sd, shape = _proper_sd(arrays["theta_cov"], stream), _shape_of(answers)
    gaussian = arrays["theta_mean"][..., None] + sd[..., None] * NORMAL_SCORES
    arrays["theta_quantile"] = (
        gaussian if shape is None else _checked("the quantiles", shape, gaussian.shape)
    )
    return label_results(stream, arrays, gaussian=int(shape is None))


def _shape_of(answers: Moments) -> Floats | None:
    if answers.theta_quantile is not None:
        levels = LEVELS if answers.levels is None else answers.levels
        return quantiles.from_other_levels(answers.theta_quantile, levels)
    if answers.draws is not None:
        return quantiles.from_draws(answers.draws)
    return None if answers.mixtures is None else quantiles.from_mixtures(answers.mixtures)


def _checked(name: str, given: ArrayLike, shape: tuple[int, ...]) -> Floats:
    values = finite_array(name, given, len(shape))
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, but has {values.shape}")
    if name in ("risk", "shift_prob", "passing_prob") and (abs(values - 0.5) > 0.5 + 1e-9).any():
        raise ValueError(f"{name} must lie in [0, 1]")
    return values


def _proper_sd(cov: Floats, stream: Stream) -> Floats:
    """The standard deviations, once every matrix has proved to be a covariance."""
    sd = standard_deviations(abs(cov))
    scaled = cov / np.maximum(sd[:, :, None] * sd[:, None, :], 1e-300)
    # Single precision leaves an asymmetry of about 1e-6.
    proper = (abs(scaled - scaled.mT) < 1e-4).all(axis=(1, 2)) & (
        np.linalg.eigvalsh(scaled)[:, 0] > 0
    )
    if not proper.all():
        label = stream.labels[np.argmin(proper)]
        raise ValueError(f"theta_cov is not symmetric and positive definite at batch {label}")
    return sd
