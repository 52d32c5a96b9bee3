"""The filters under test: marblr's own, a user's class, or moments computed elsewhere."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from marblr.inference.logistic.mixture.online import OnlineFilter
from marblr.inference.logistic.mixture.quantiles import mixture_quantiles
from marblr.inference.logistic.mixture.settings import NAMED, FilterSettings
from marblr.inference.logistic.protocol import Filter, step_through
from marblr.inference.logistic.results import NORMAL_SCORES, label_results, standard_deviations
from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import finite_array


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
        if isinstance(contender, xr.Dataset):
            names = Moments.__dataclass_fields__.keys() & contender.keys()
            contender = Moments(**{name: contender[name].values for name in names})
        if isinstance(contender, Moments):
            return Run(_labelled(vars(contender), stream))
        if isinstance(contender, str | FilterSettings):
            contender = partial(OnlineFilter, method=contender)
            _record(contender(model), stream.prefix(1))  # so that compiling is not timed
        return _record(contender(model.lend()), stream)
    except Exception as error:
        return Run(None, failure=": ".join([type(error).__name__, *str(error).splitlines()[:1]]))


def _record(online: Filter, stream: Stream) -> Run:
    found: dict[str, list[Any]] = defaultdict(list)
    seconds, start = 0.0, time.perf_counter()
    for risk, log_evidence in step_through(online, stream):
        seconds += time.perf_counter() - start
        found["risk"].extend(risk)
        found["log_evidence"].append(log_evidence)
        found["shift_prob"].append(getattr(online, "shift_prob", None))
        found["theta_mean"].append(np.array(online.mean))
        found["theta_cov"].append(np.array(online.cov))
        found["theta_quantile"].append(
            mixture_quantiles(*online.components) if type(online) is OnlineFilter else None
        )
        start = time.perf_counter()
    given = {name: each for name, each in found.items() if any(x is not None for x in each)}
    return Run(
        _labelled(given | {"risk": stream.to_input_order(np.array(found["risk"]))}, stream), seconds
    )


def _labelled(answers: Mapping[str, ArrayLike | None], stream: Stream) -> xr.Dataset:
    """Checked answers, with the quantiles of a Gaussian if they have none."""
    t, d = stream.n_batches, stream.d
    shapes = {"theta_mean": (t, d), "theta_cov": (t, d, d), "risk": (stream.n_rows,)}
    shapes["theta_quantile"], arrays = (t, d, len(NORMAL_SCORES)), {}
    for name, given in answers.items():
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
    arrays.setdefault(
        "theta_quantile", arrays["theta_mean"][..., None] + sd[..., None] * NORMAL_SCORES
    )
    return label_results(stream, arrays)
