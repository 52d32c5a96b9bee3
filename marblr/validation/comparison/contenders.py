"""The filters under test: marblr's own, a user's class, or moments computed elsewhere."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import xarray as xr

from marblr.inference.logistic.answers import Moments, label_answers, record
from marblr.inference.logistic.mixture.online import OnlineFilter
from marblr.inference.logistic.mixture.settings import NAMED, FilterSettings
from marblr.inference.logistic.protocol import Filter
from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream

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
        if isinstance(contender, Moments | xr.Dataset):
            return Run(label_answers(contender, stream))
        if isinstance(contender, str | FilterSettings):
            contender = partial(OnlineFilter, method=contender)
            record(contender(model), stream.prefix(1))  # so that compiling is not timed
        result = record(contender(model.lend()), stream)
        return Run(result, result.attrs["seconds"])
    except Exception as error:
        return Run(None, failure=": ".join([type(error).__name__, *str(error).splitlines()[:1]]))
