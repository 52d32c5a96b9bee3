"""The filters under test: marblr's own, a user's class, the default under another model,
or moments computed elsewhere."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import xarray as xr

from marblr.inference.logistic.answers import Moments, label_answers, record
from marblr.inference.logistic.averaging import online_filter
from marblr.inference.logistic.mixture.settings import NAMED, FilterSettings, settings_for
from marblr.inference.logistic.protocol import Filter
from marblr.models.average import Model, members_of
from marblr.models.logistic import Prior, beyond_marblr
from marblr.models.program import Program
from marblr.models.stream import Stream

type Contender = str | FilterSettings | Callable[[Any], Filter] | Model | Moments | xr.Dataset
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
        if not (known or isinstance(each, FilterSettings | Prior | Moments | xr.Dataset)):
            raise ValueError(
                f"filter {name!r} must be 'mixture', 'paper', FilterSettings, Moments, a model, "
                "or a class (not an instance) that is called with the model"
            )
    return named


def why_not(contender: Contender, model: Model | Program) -> str:
    """Why one of marblr's own filters does not apply to this model; empty if it does."""
    if not isinstance(contender, str | FilterSettings):
        return ""
    if isinstance(model, Program):
        return (
            "marblr's filters do not apply to a Program; give a model whose filter is to be judged"
        )
    beyond = next(filter(None, map(beyond_marblr, members_of(model))), "")
    printed = beyond and settings_for(contender).is_printed
    return f"the printed filter does not apply to {beyond}" if printed else ""


def contender_name(contender: object) -> str:
    if isinstance(contender, str):
        return contender
    contender = getattr(contender, "func", contender)  # a partial goes by what it wraps
    return str(getattr(contender, "__name__", type(contender).__name__))


def maker_of(contender: Contender) -> Callable[[Any], Filter]:
    """What to call with a model, for a contender that is a filter and not its answers."""
    if isinstance(contender, str | FilterSettings):
        return cast(Callable[[Any], Filter], partial(online_filter, method=contender))
    return cast(Callable[[Any], Filter], contender)


def run_contender(contender: Contender, model: Model | Program, stream: Stream) -> Run:
    """Run a filter. Whatever goes wrong inside it is recorded, so that others can go on."""
    try:
        if isinstance(contender, Moments | xr.Dataset):
            return Run(label_answers(contender, stream))
        if isinstance(contender, Prior):
            model, contender = contender, "mixture"
        if isinstance(contender, str | FilterSettings):
            record(maker_of(contender)(model), stream.prefix(1))  # so that compiling is not timed
        result = record(maker_of(contender)(model.lend()), stream)
        return Run(result, result.attrs["seconds"])
    except Exception as error:
        return Run(None, failure=": ".join([type(error).__name__, *str(error).splitlines()[:1]]))
