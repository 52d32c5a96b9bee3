"""A `ModelAverage`'s answers from those of its members, by Bayes' rule over the models.

    Pr(model k | batches 1 to t)  ∝  weight_k × exp Σ_{s ≤ t} log evidence_{k,s}

A batch's risks use the probabilities before it, and everything else those after it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import logsumexp, softmax

from marblr.inference.logistic import quantiles
from marblr.inference.logistic.mixture.online import OnlineFilter
from marblr.inference.logistic.mixture.settings import FilterSettings
from marblr.inference.logistic.results import DIMENSIONS, label_results, pool_runs
from marblr.models.average import Model, ModelAverage, has_passing
from marblr.models.stream import Stream
from marblr.support.arrays import Floats

type Arrays = dict[str, Floats]


def average_filters(
    average: ModelAverage, stream: Stream, results: Sequence[xr.Dataset]
) -> xr.Dataset:
    """From each member's result of `run_filter`. Independent runs are averaged run by run."""
    attrs = dict(results[0].attrs)
    if "error" in attrs:  # a grid's
        attrs |= max((each.attrs for each in results), key=lambda each: each["error"])
    if "run" not in results[0].dims:
        return label_results(stream, _filtered(average, stream, results, ""), **attrs)
    runs = [[each.isel(run=run) for each in results] for run in range(results[0].sizes["run"])]
    return pool_runs(stream, [_filtered(average, stream, run, "_runs") for run in runs], **attrs)


def average_smoothers(stream: Stream, results: Sequence[xr.Dataset], chances: Floats) -> xr.Dataset:
    """From each member's result of `smooth`, and its probability given all the batches."""
    by_batch = np.tile(chances, (stream.n_batches, 1))
    return label_results(stream, _mixed(_stacked(results, ""), by_batch), **results[0].attrs)


def _filtered(
    average: ModelAverage, stream: Stream, results: Sequence[xr.Dataset], suffix: str
) -> Arrays:
    members = _stacked(results, suffix)
    log_joint = np.cumsum(np.vstack([_log(average.weights), members.pop("log_evidence").T]), axis=0)
    chances = softmax(log_joint, axis=1)
    risk = np.einsum("ik,ki->i", chances[stream.batch_index], members.pop("risk")).clip(0, 1)
    log_evidence = np.diff(logsumexp(log_joint, axis=1))
    return _mixed(members, chances[1:]) | {"log_evidence": log_evidence, "risk": risk}


def _stacked(results: Sequence[xr.Dataset], suffix: str) -> Arrays:
    """With a member axis first. A member that has no `passing_prob` has no passing effects."""
    never = np.zeros(results[0].sizes["batch"])
    return {
        name: np.array([np.asarray(each.get(name + suffix, never)) for each in results])
        for name in DIMENSIONS
        if any(name in each for each in results)
    }


def _mixed(members: Arrays, chances: Floats) -> Arrays:
    """`chances` is (batch, member)."""
    mixed = {name: np.einsum("tk,kt...->t...", chances, each) for name, each in members.items()}
    apart = members["theta_mean"] - mixed["theta_mean"]
    mixed["theta_cov"] += np.einsum("tk,kti,ktj->tij", chances, apart, apart)
    if "theta_quantile" in members:
        mixed["theta_quantile"] = quantiles.of_average(members["theta_quantile"], chances)
    return mixed | {"model_prob": chances}


def _log(weights: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(weights)


class AveragedFilter:
    """`OnlineFilter` for a `ModelAverage`: a filter for each member, weighted by its evidence.

    Attributes:
        filters: the members'.
        log_prob: the log of `model_prob`.
    """

    def __init__(self, model: ModelAverage, method: str | FilterSettings = "mixture") -> None:
        if not isinstance(model, ModelAverage):
            raise ValueError(f"model must be a ModelAverage, but is a {type(model).__name__}")
        self.model, self.log_prob = model, _log(model.weights)
        self.filters = [OnlineFilter(member, method) for member in model.models]

    def predict(
        self, features: ArrayLike, *, steps: int = 1, offset: ArrayLike | None = None
    ) -> Floats:
        """Each row's risk in a batch that comes `steps` chances of a shift after the last."""
        risks = [each.predict(features, steps=steps, offset=offset) for each in self.filters]
        return np.asarray(self.model_prob @ risks).clip(0, 1)

    def update(self, features: ArrayLike, outcomes: Any, *, steps: int = 1, **extras: Any) -> float:
        """Learn from the next batch, and return its log evidence. `extras` are `trials`, `weights`
        and `offset`."""
        # So that all the members refuse a batch, or none does.
        self.predict(features, steps=steps, offset=extras.get("offset"))
        log_joint = self.log_prob + [
            each.update(features, outcomes, steps=steps, **extras) for each in self.filters
        ]
        log_evidence = float(np.logaddexp.reduce(log_joint))
        self.log_prob = log_joint - log_evidence
        return log_evidence

    @property
    def model_prob(self) -> Floats:
        return np.exp(self.log_prob)

    @property
    def mean(self) -> Floats:
        return np.asarray(self.model_prob @ [each.mean for each in self.filters])

    @property
    def cov(self) -> Floats:
        apart = np.array([each.mean for each in self.filters]) - self.mean
        within = np.tensordot(self.model_prob, [each.cov for each in self.filters], 1)
        return np.asarray(within + (apart.T * self.model_prob) @ apart)

    @property
    def shift_prob(self) -> float:
        return min(float(self.model_prob @ [each.shift_prob for each in self.filters]), 1.0)

    @property
    def passing_prob(self) -> float | None:
        passed = self.model_prob @ [each.passing_prob or 0.0 for each in self.filters]
        return min(float(passed), 1.0) if has_passing(self.model) else None

    @property
    def n_batches(self) -> int:
        return self.filters[0].n_batches

    @property
    def mixture(self) -> tuple[Floats, ...]:
        weights, *rest = zip(*(each.mixture for each in self.filters), strict=True)
        scaled = [chance * each for chance, each in zip(self.model_prob, weights, strict=True)]
        return tuple(np.concatenate(part) for part in (scaled, *rest))


def online_filter(
    model: Model, method: str | FilterSettings = "mixture"
) -> OnlineFilter | AveragedFilter:
    if isinstance(model, ModelAverage):
        return AveragedFilter(model, method)
    return OnlineFilter(model, method)
