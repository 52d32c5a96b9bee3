"""A changepoint filter as JSON. docs/changepoint-models.md describes the format."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marblr.models.changepoint import ChangepointModel
from marblr.models.counts import Proportion, Rate
from marblr.models.segments import Autoregressive, Constant, Spatial, Trend, Walk
from marblr.support.saved import Json, check_version, read_json, write_json

FORMAT, VERSION = "marblr changepoint filter", 1

_SEGMENTS = (Autoregressive, Constant, Proportion, Rate, Spatial, Trend, Walk)
_MAY_BE_MISSING = ("recent", "window_y")

type Opened = tuple[ChangepointModel, Json, Callable[[Any], None]]


def arrays_of(state: Any, prefix: str = "") -> dict[str, NDArray[Any]]:
    """Of nested named tuples, by names such as "fit.mean"."""
    if isinstance(state, np.ndarray):
        return {prefix[1:]: state}
    parts = (arrays_of(part, f"{prefix}.{name}") for name, part in state._asdict().items())
    return {name: array for part in parts for name, array in part.items()}


def save(path: str | os.PathLike[str], model: ChangepointModel, options: Json, state: Any) -> None:
    settings = ("hazard", "hazard_per", "beta_run", "beta_param")
    saved = {
        "format": FORMAT,
        "version": VERSION,
        "segments": [{"class": type(one).__name__} | asdict(one) for one in model.segments],
        "model": {name: getattr(model, name) for name in settings},
        "options": options,
        "state": {
            name: np.where(np.isnan(array), None, array).tolist()  # type: ignore[call-overload]
            for name, array in arrays_of(state).items()
        },
    }
    write_json(path, saved)


@contextmanager
def opening(path: str | os.PathLike[str], own: Sequence[type]) -> Iterator[Opened]:
    """The model, the filter's options, and a function that fills a new state with the saved one."""
    with read_json(path, "a saved changepoint filter") as saved:
        check_version(saved, FORMAT, VERSION)
        classes, segments = {kind.__name__: kind for kind in (*_SEGMENTS, *own)}, []
        for fields in saved["segments"]:
            if (name := fields.pop("class")) not in classes:
                raise ValueError(f"it has a segment model {name}; give that class to load")
            segments.append(classes[name](**fields))
        model = ChangepointModel(segments, **saved["model"])
        yield model, saved["options"], lambda state: _fill(state, saved["state"])


def _fill(state: Any, saved: Json) -> None:
    for name, array in arrays_of(state).items():
        values = np.array(saved[name], np.float64)
        if values.size != array.size:
            raise ValueError(f"{name} must have shape {array.shape}, but has {values.shape}")
        if np.isinf(values).any() or (np.isnan(values).any() and name not in _MAY_BE_MISSING):
            raise ValueError(f"{name} must be finite")
        array[...] = values.reshape(array.shape)
    (taken, scored), prob = state.weights.rows, state.weights.prob
    if not 0 <= scored <= taken or prob.min() < 0 or abs(prob.sum() - (scored > 0)) > 1e-6:
        raise ValueError("its counts of rows or its probabilities are impossible")
