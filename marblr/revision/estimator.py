"""`Reviser` in scikit-learn's clothes."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import validate_data

from marblr.files.design import score_logits
from marblr.models.average import Model
from marblr.models.stream import Stream
from marblr.revision.reviser import Reviser
from marblr.support.arrays import Floats, Ints


class RevisedClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Revises the risks in the first column of X, with any other columns as covariates.

    It can predict before it is fitted, as a stream's first batch needs.

    Args:
        model: a prior on the coefficients of [1, logit(X[:, 0]), X[:, 1], ...]. With none,
            it tunes itself as `Reviser()` does.

    Attributes:
        reviser_: the `Reviser` inside, which has the coefficients and can be saved.
    """

    def __init__(self, model: Model | None = None) -> None:
        self.model = model

    def fit(self, X: ArrayLike, y: ArrayLike, batch: ArrayLike | None = None) -> Self:
        """Start afresh, and learn from each `batch` in time order (by default, one a row)."""
        reviser = Reviser(self.model)
        for features, outcomes, _ in Stream(self._features(X, reset=True), y, batch).batches.each():
            reviser.update(features, outcomes)
        self.reviser_, self.classes_ = reviser, np.array([0, 1])
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Learn from one batch. `classes`, if given, must be 0 and 1."""
        if classes is not None and set(np.ravel(classes)) != {0, 1}:
            raise ValueError(f"classes must be 0 and 1, but is {classes!r}")
        reviser = self._reviser()
        reviser.update(self._features(X, reset=reviser.n_batches == 0), y)
        self.reviser_, self.classes_ = reviser, np.array([0, 1])
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """(rows, 2): the probabilities of 0 and of 1."""
        risk = self._reviser().predict(self._features(X, reset=not hasattr(self, "reviser_")))
        return np.column_stack([1 - risk, risk])

    def predict(self, X: ArrayLike) -> Ints:
        return (self.predict_proba(X)[:, 1] > 0.5).astype(np.int64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.classifier_tags.multi_class = False
        return tags

    def _reviser(self) -> Reviser:
        return getattr(self, "reviser_", None) or Reviser(self.model)

    def _features(self, X: ArrayLike, reset: bool) -> Floats:
        columns = validate_data(self, X, reset=reset, dtype=np.float64)
        scores = columns[:, 0]
        if scores.min() < 0 or scores.max() > 1:
            raise ValueError("the first column of X must hold the locked model's risks, 0 to 1")
        return np.column_stack([np.ones(len(scores)), score_logits(scores), columns[:, 1:]])
