"""A prior over models, whose probabilities are learnt from their evidence."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from marblr.models.logistic import Course, DynamicLogistic, Prior, check_fit, check_model
from marblr.models.stream import Stream
from marblr.support.arrays import Seed, finite_array

type Model = DynamicLogistic | ModelAverage


class ModelAverage(Prior):
    """One of these models holds for the whole stream, and it is not known which. It is immutable.

    Args:
        models: each a `DynamicLogistic`, `MarBLR` or `BLR`, with the same coefficients and β.
        weights: their prior probabilities, up to a factor. By default they are equal.
    """

    def __init__(self, models: Iterable[DynamicLogistic], weights: ArrayLike | None = None) -> None:
        self.models = tuple(models) if isinstance(models, Iterable) else ()
        if not self.models:
            raise ValueError(f"models must be a list of at least one model, but is {models!r}")
        for model in self.models:
            check_model(model)
        if len({model.d for model in self.models}) > 1:
            raise ValueError("the models must all have the same number of coefficients")
        if len({model.beta for model in self.models}) > 1:
            raise ValueError("the models must share one beta, or their evidence cannot be compared")
        self.beta, count = self.models[0].beta, len(self.models)
        given = finite_array("weights", np.ones(count) if weights is None else weights, ndim=1)
        if len(given) != count or given.min() < 0 or not given.any():
            raise ValueError(f"weights must be {count} numbers, none negative and not all 0")
        self.weights = given / given.sum()

    @property
    def d(self) -> int:
        return self.models[0].d

    @property
    def is_static(self) -> bool:
        return all(model.is_static for model in self.models)

    def draw_course(self, n_batches: int, seed: Seed = None) -> Course:
        rng = np.random.default_rng(seed)
        return self.models[rng.choice(len(self.models), p=self.weights)].draw_course(n_batches, rng)

    def to_dict(self) -> dict[str, object]:
        return {
            "models": [each.to_dict() for each in self.models],
            "weights": self.weights.tolist(),
        }

    def __repr__(self) -> str:
        weights = [float(f"{weight:.4g}") for weight in self.weights]
        return f"ModelAverage({list(self.models)}, weights={weights})"


def members_of(model: Model) -> tuple[DynamicLogistic, ...]:
    """The models in an average, or the model itself."""
    return model.models if isinstance(model, ModelAverage) else (model,)


def has_passing(model: Model) -> bool:
    return any(member.passing for member in members_of(model))


def check_problem(model: Model, stream: Stream) -> None:
    for member in members_of(model):
        check_model(member)
    check_fit(model, stream)
