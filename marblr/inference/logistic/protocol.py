"""What a filter must offer, and the one loop that takes any filter through a stream."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike

from marblr.models.stream import Stream
from marblr.support.arrays import Floats


class Learner(Protocol):
    """Anything that revises coefficients as batches arrive."""

    @property
    def mean(self) -> ArrayLike: ...

    def predict(self, features: Floats) -> ArrayLike:
        """The risk of each row of the next batch."""

    def update(self, features: Floats, outcomes: Floats) -> float | None:
        """Learn from the next batch. Return its log evidence, or None."""


class Filter(Learner, Protocol):
    """What a user's filter must offer. Its class is called with the model to make one.

    `mean` (d,) and `cov` (d, d) are read after each update, and so are `shift_prob` and
    `passing_prob` if they exist. The posterior is taken as Gaussian, unless there is a `mixture`
    (its weights, means and covariances), `draws` (draw, d), or a method `quantiles(levels)` that
    gives (d, level).

    A stream's `offset` is passed by that name to both methods, and its `weights` to `update`.
    Counts come as weights or, if `update` takes none, as repeated rows.
    """

    @property
    def cov(self) -> ArrayLike: ...


def step_through(
    learner: Learner, stream: Stream, *, predict: bool = True
) -> Iterator[tuple[Floats, float | None]]:
    """Predict each batch and then learn it, yielding its risks and its log evidence."""
    extras, learn, forecast = (
        stream.batches.extras,
        cast(Any, learner.update),
        cast(Any, learner.predict),
    )
    repeat = "weights" in extras and not _takes(learn, "weights")
    if repeat and (extras["weights"] % 1).any():
        raise ValueError("the stream has weights, so update must take an argument `weights`")
    if "offset" in extras and not (_takes(learn, "offset") and _takes(forecast, "offset")):
        raise ValueError("the stream has an offset, so predict and update must take `offset`")
    for features, outcomes, given in stream.batches.each():
        # Copies, in both directions: a learner may reuse its arrays or write to ours.
        offset = {"offset": given["offset"].copy()} if "offset" in given else {}
        risk = np.array(forecast(features.copy(), **offset) if predict else [], float, ndmin=1)
        if predict and risk.shape != outcomes.shape:
            raise ValueError("predict must return one risk for each row")
        if repeat:
            rows = np.repeat(np.arange(len(outcomes)), given.pop("weights").astype(np.int64))
            features, outcomes = features[rows], outcomes[rows]
            given = {name: values[rows] for name, values in given.items()}
        yield risk, learn(features, outcomes, **given)


def _takes(method: Callable[..., object], name: str) -> bool:
    parameters = inspect.signature(method).parameters.values()
    return any(each.name == name or each.kind is each.VAR_KEYWORD for each in parameters)
