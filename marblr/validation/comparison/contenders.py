"""The filters under test: marblr's own, a user's class, or moments computed elsewhere."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol, cast

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from marblr.inference.logistic.filtering import run_filter
from marblr.inference.logistic.mixture.quantiles import component_history, mixture_quantiles
from marblr.inference.logistic.mixture.settings import NAMED, FilterSettings
from marblr.inference.logistic.results import NORMAL_SCORES, label_results, standard_deviations
from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, finite_array


class Filter(Protocol):
    """What a user's filter must offer. Its class is called with the model to make one.

    `mean` (d,) and `cov` (d, d) are read after each update, and so is `shift_prob` if it exists.
    """

    @property
    def mean(self) -> ArrayLike: ...

    @property
    def cov(self) -> ArrayLike: ...

    def predict(self, features: Floats) -> ArrayLike:
        """The risk of each row of the next batch."""

    def update(self, features: Floats, outcomes: Floats) -> float | None:
        """Learn from the next batch. Return its log evidence, or None."""


@dataclass(frozen=True)
class Moments:
    """A filter's answers, computed elsewhere, in the shapes that `run_filter` returns."""

    theta_mean: ArrayLike
    theta_cov: ArrayLike
    shift_prob: ArrayLike | None = None
    log_evidence: ArrayLike | None = None
    risk: ArrayLike | None = None


type Contender = str | FilterSettings | Callable[[MarBLR], Filter] | Moments | xr.Dataset
type Contenders = Mapping[str, Contender] | Iterable[Contender]


class Run(NamedTuple):
    """A filter's answers with `theta_quantile`, or why there are none."""

    result: xr.Dataset | None
    seconds: float = np.nan
    failure: str = ""


def name_contenders(filters: Contenders | Contender) -> dict[str, Contender]:
    named: dict[str, Contender]
    if isinstance(filters, str | xr.Dataset) or not isinstance(filters, Iterable):
        named = {contender_name(filters): filters}
    elif isinstance(filters, Mapping):
        named = {str(name): each for name, each in cast(Mapping[str, Contender], filters).items()}
    else:
        listed = list(filters)
        named = {contender_name(each): each for each in listed}
        if len(named) < len(listed):
            raise ValueError("filters has two of one name: give a dict from name to filter")
    if not named:
        raise ValueError("filters is empty")
    for name, each in named.items():
        known = each in NAMED if isinstance(each, str) else callable(each)
        if not (known or isinstance(each, FilterSettings | Moments | xr.Dataset)):
            raise ValueError(
                f"filter {name!r} must be 'mixture', 'paper', FilterSettings, Moments, "
                "or a class (not an instance) that is called with the model"
            )
    return named


def contender_name(contender: object) -> str:
    if isinstance(contender, str):
        return contender
    contender = getattr(contender, "func", contender)  # a partial goes by what it wraps
    return str(getattr(contender, "__name__", type(contender).__name__))


def run_contender(contender: Contender, model: MarBLR, stream: Stream) -> Run:
    """Run a filter. Whatever goes wrong inside it is recorded, so that others can go on."""
    try:
        if isinstance(contender, str | FilterSettings):
            return _run_own(contender, model, stream)
        start = time.perf_counter()
        if isinstance(contender, xr.Dataset):
            names = Moments.__dataclass_fields__.keys() & contender.keys()
            contender = Moments(**{name: contender[name].values for name in names})
        if isinstance(contender, Moments):
            return Run(_labelled(contender, stream))
        moments = _step_through(contender(model), stream)
        seconds = time.perf_counter() - start
        return Run(_labelled(moments, stream), seconds)
    except Exception as error:
        return Run(None, failure=": ".join([type(error).__name__, *str(error).splitlines()[:1]]))


def _run_own(method: str | FilterSettings, model: MarBLR, stream: Stream) -> Run:
    run_filter(model, stream.prefix(1), method)  # so that compiling is not timed
    start = time.perf_counter()
    result = run_filter(model, stream, method)
    seconds = time.perf_counter() - start
    quantiles = [mixture_quantiles(each) for each in component_history(model, stream, method)]
    return Run(
        result.merge(label_results(stream, {"theta_quantile": np.array(quantiles)})), seconds
    )


def _step_through(online: Filter, stream: Stream) -> Moments:
    features, outcomes, offsets = stream.batches
    means, covs, shift_probs, log_evidences, risks = [], [], [], [], []
    for first, stop in pairwise(offsets):
        # Copies, in both directions: a filter may reuse its arrays or write to ours.
        risks.append(np.array(online.predict(features[first:stop].copy()), ndmin=1))
        log_evidences.append(
            online.update(features[first:stop].copy(), outcomes[first:stop].copy())
        )
        means.append(np.array(online.mean))
        covs.append(np.array(online.cov))
        shift_probs.append(getattr(online, "shift_prob", None))

    def if_given(values: list[float | None]) -> Floats | None:
        return None if all(value is None for value in values) else np.array(values, dtype=float)

    risk = np.concatenate(risks)
    if risk.shape != (stream.n_rows,):
        raise ValueError("predict must return one risk for each row")
    optional = if_given(shift_probs), if_given(log_evidences), stream.to_input_order(risk)
    return Moments(means, covs, *optional)


def _labelled(moments: Moments, stream: Stream) -> xr.Dataset:
    """Checked moments, with the quantiles of a Gaussian."""
    t, d = stream.n_batches, stream.d
    shapes = {"theta_mean": (t, d), "theta_cov": (t, d, d), "risk": (stream.n_rows,)}
    arrays = {}
    for name, given in vars(moments).items():
        if given is None:
            continue
        shape = shapes.get(name, (t,))
        arrays[name] = values = finite_array(name, given, len(shape))
        if values.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, but has {values.shape}")
        if name in ("risk", "shift_prob") and (abs(values - 0.5) > 0.5 + 1e-9).any():
            raise ValueError(f"{name} must lie in [0, 1]")
    if (np.einsum("tii->ti", arrays["theta_cov"]) <= 0).any():
        raise ValueError("theta_cov must have positive variances")
    sd = standard_deviations(arrays["theta_cov"])
    arrays["theta_quantile"] = arrays["theta_mean"][..., None] + sd[..., None] * NORMAL_SCORES
    if "risk" in arrays:
        arrays["risk"] = arrays["risk"][stream.order]
    return label_results(stream, arrays)
