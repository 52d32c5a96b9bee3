"""What a filter must offer, and the one loop that takes any filter through a stream."""

from collections.abc import Iterator
from typing import Protocol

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

    `mean` (d,) and `cov` (d, d) are read after each update, and so is `shift_prob` if it exists.
    The posterior is taken as Gaussian, unless there is a `mixture` (its weights, means and
    covariances), `draws` (draw, d), or a method `quantiles(levels)` that gives (d, level).
    """

    @property
    def cov(self) -> ArrayLike: ...


def step_through(
    learner: Learner, stream: Stream, *, predict: bool = True
) -> Iterator[tuple[Floats, float | None]]:
    """Predict each batch and then learn it, yielding its risks and its log evidence."""
    for features, outcomes in stream.batches.each():
        # Copies, in both directions: a learner may reuse its arrays or write to ours.
        risk = np.array(learner.predict(features.copy()) if predict else [], float, ndmin=1)
        if predict and risk.shape != outcomes.shape:
            raise ValueError("predict must return one risk for each row")
        yield risk, learner.update(features, outcomes)
