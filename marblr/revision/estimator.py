"""`Reviser` in scikit-learn's clothes."""

from collections.abc import Callable
from copy import deepcopy
from functools import wraps
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pandas.api.types import infer_dtype
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from marblr.files.design import score_logits
from marblr.models.average import Model
from marblr.models.stream import Stream, one_for_each_row
from marblr.revision.priors import usual_kinds
from marblr.revision.reviser import Reviser
from marblr.support.arrays import Floats

type Labels = NDArray[Any]

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


def _refusing_batches_by_position[**P, T](fit: Callable[P, T]) -> Callable[P, T]:
    """`batch` was once the third argument. Only a wrapper can tell a position from a keyword."""

    @wraps(fit)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        if len(args) > 3 and "batch" not in kwargs and _like_batches(np.asarray(args[3])):
            raise ValueError(
                "the third argument of fit is sample_weight, but these look like batch labels: "
                "write batch=, or sample_weight= if they are weights"
            )
        return fit(*args, **kwargs)

    return checked


class RevisedClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Revises the scores in the first column of X, with any other columns as covariates.

    It can predict before it is fitted, as a stream's first batch needs, with labels 0 and 1.

    Args:
        model: a prior on the coefficients of [1, logit(risk), X[:, 1], ...]. With none,
            it tunes itself as `Reviser()` does.
        score_scale: "risk" for scores from 0 to 1, or "logit" for log odds, as from a logistic
            model's `decision_function`.

    Attributes:
        classes_: the two labels, sorted. The second is the event whose risk the score gives.
        reviser_: the `Reviser` inside, which has the coefficients and can be saved.
    """

    classes_: Labels
    reviser_: Reviser
    # Once a second column has differed from 1 − score, any later match is a coincidence.
    _has_covariate = False

    def __init__(
        self, model: Model | None = None, *, score_scale: Literal["risk", "logit"] = "risk"
    ) -> None:
        self.model = model
        self.score_scale = score_scale

    @_refusing_batches_by_position
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        batch: ArrayLike | None = None,
    ) -> Self:
        """Start afresh, and learn from each `batch` in time order (by default, one a row)."""
        columns, labels = self._columns(X, afresh=True), _labels(y)
        classes, weights = _two_classes(labels), _weights(sample_weight, len(columns))
        if weights is not None and not weights.any():
            raise ValueError("sample_weight is zero in every row: give some row a weight above 0")
        stream = Stream(self._features(columns), _events(labels, classes), batch, weights=weights)
        reviser = self._reviser(columns, afresh=True)
        for features, outcomes, extras in stream.batches.each():
            reviser.update(features, outcomes, weights=extras.get("weights"))
        return self._keep(reviser, classes, X, columns, afresh=True)

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn from one batch. The first needs `classes` if it has one label, not 0 or 1."""
        afresh = not hasattr(self, "reviser_")
        columns, labels = self._columns(X, afresh), _labels(y)
        given = None if classes is None else _two_classes(_labels(classes))
        known = getattr(self, "classes_", given)
        if known is None:
            known = _two_classes(labels)
        if given is not None and given.tolist() != known.tolist():
            raise ValueError(
                f"classes is {given.tolist()}, but was {known.tolist()}: call fit to start afresh"
            )
        reviser, weights = self._reviser(columns, afresh), _weights(sample_weight, len(columns))
        reviser.update(self._features(columns), _events(labels, known), weights=weights)
        return self._keep(reviser, known, X, columns, afresh)

    def predict_proba(self, X: ArrayLike) -> Floats:
        """(rows, 2): the probability of each of `classes_`."""
        columns = self._columns(X, afresh := not hasattr(self, "reviser_"))
        risk = self._reviser(columns, afresh).predict(self._features(columns))
        return np.column_stack([1 - risk, risk])

    def predict(self, X: ArrayLike) -> Labels:
        """The likelier label of each row."""
        classes: Labels = getattr(self, "classes_", np.array([0, 1]))
        return classes[(self.predict_proba(X)[:, 1] > 0.5).astype(np.int64)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.classifier_tags.multi_class = False
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        # joblib may load arrays read-only, and the filters write to theirs even to predict.
        super().__setstate__(deepcopy(state))

    def _reviser(self, columns: Floats, afresh: bool) -> Reviser:
        return (
            Reviser(self.model, kinds=usual_kinds(1 + columns.shape[1]))
            if afresh
            else self.reviser_
        )

    def _columns(self, X: ArrayLike, afresh: bool) -> Floats:
        columns: Floats = (
            check_array(X, dtype=np.float64, estimator=self, input_name="X")
            if afresh
            else validate_data(self, X, reset=False, dtype=np.float64)
        )
        if len(columns) > 1 and (afresh or not self._has_covariate) and _add_up_to_1(columns):
            raise ValueError(
                "the first two columns of X add up to 1, as both columns of predict_proba do: "
                "pass only the event's, as in predict_proba(...)[:, [1]]"
            )
        return columns

    def _features(self, columns: Floats) -> Floats:
        if self.score_scale not in ("risk", "logit"):
            raise ValueError(f"score_scale must be 'risk' or 'logit', but is {self.score_scale!r}")
        risks = expit(columns[:, 0]) if self.score_scale == "logit" else columns[:, 0]
        if risks.min() < 0 or risks.max() > 1:
            raise ValueError(
                "the first column of X must hold the locked model's risks, 0 to 1: "
                "for log odds, set score_scale='logit'"
            )
        return np.column_stack([np.ones(len(risks)), score_logits(risks), columns[:, 1:]])

    def _keep(
        self, reviser: Reviser, classes: Labels, X: ArrayLike, columns: Floats, afresh: bool
    ) -> Self:
        """All that fitting sets is set here, last, so that a refused call changes nothing."""
        if afresh:
            validate_data(self, X, skip_check_array=True)
        self._has_covariate = (self._has_covariate and not afresh) or not _add_up_to_1(columns)
        self.reviser_, self.classes_ = reviser, classes
        return self


def _add_up_to_1(columns: Floats) -> bool:
    """Whether the first two do in every row, to within single precision."""
    return columns.shape[1] > 1 and bool(np.abs(columns[:, :2].sum(axis=1) - 1).max() < 1e-6)


def _like_batches(values: NDArray[Any]) -> bool:
    if values.ndim != 1 or not values.size:
        return False
    if infer_dtype(values) not in _NUMBERS:
        return True
    numbers = values.astype(np.float64)
    if not np.isfinite(numbers).all() or (numbers % 1).any():
        return False
    low, high, steps = numbers.min(), numbers.max(), np.diff(numbers)
    # Years, 202401 and the like are large and close together, in whatever order they come.
    dated = low >= 1900 and high < 1.1 * low
    return bool(dated or (low < high and (steps.min() >= 0 or steps.max() <= 0)))


def _weights(sample_weight: ArrayLike | None, rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    values = np.asarray(sample_weight)
    if infer_dtype(values.ravel()) not in _NUMBERS:
        raise ValueError("sample_weight must be numbers: for batch labels, write batch= in fit")
    return one_for_each_row("sample_weight", values, rows)


def _labels(y: ArrayLike) -> Labels:
    labels: Labels = column_or_1d(y, warn=True)
    kind = infer_dtype(labels, skipna=False)
    if kind in _NUMBERS and labels.dtype == object:
        labels = np.array(labels.tolist())
    if kind not in (*_NUMBERS, "string") or (kind != "string" and not np.isfinite(labels).all()):
        raise ValueError(
            "y has labels that are NaN, infinite or of mixed kinds: "
            "drop those rows, and give all numbers, all booleans or all text"
        )
    return labels


def _two_classes(labels: Labels) -> Labels:
    classes = np.unique(labels)
    if set(classes.tolist()) <= {0, 1}:
        return np.array([0, 1], dtype=classes.dtype)
    if len(classes) == 1:
        raise ValueError(
            f"there is only one class, {classes.tolist()[0]!r}, which may or may not be the event: "
            "use 0 and 1, or give partial_fit both labels as classes="
        )
    if len(classes) > 2:
        # scikit-learn's checks ask for the first sentence, and for the kind of target.
        raise ValueError(
            f"Only binary classification is supported. The target is {type_of_target(classes)}, "
            f"with {len(classes)} labels: recode it as the event and all else"
        )
    return classes


def _events(labels: Labels, classes: Labels) -> Floats:
    events = labels == classes[1]
    if (unknown := ~events & (labels != classes[0])).any():
        raise ValueError(
            f"y has {labels[unknown].tolist()[0]!r}, but the classes are {classes.tolist()}: "
            "give both labels as classes= in the first call of partial_fit"
        )
    outcomes: Floats = events.astype(np.float64)
    return outcomes
