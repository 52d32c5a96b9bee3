"""`Reviser`: predict a batch, learn from its outcomes, repeat."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from marblr.inference.logistic.averaging import online_filter
from marblr.inference.logistic.mixture.settings import FilterSettings
from marblr.models.average import Model
from marblr.models.logistic import Prior
from marblr.models.stream import MAX_FEATURES, binary_rows, one_for_each_row
from marblr.revision import storage
from marblr.revision.bank import Bank
from marblr.revision.blending import BLEND, RISK, risk_interval
from marblr.revision.priors import check_kinds, check_layout, usual_kinds
from marblr.revision.rows import Lessons
from marblr.revision.single import Single
from marblr.support.arrays import Floats, count_at_least, finite_array
from marblr.support.saved import Json, write_json

if TYPE_CHECKING:
    from marblr.files.design import Kind

# So many different logits are not all from 0 to 1 by chance, unless they usually are.
_TELLING_VALUES = 20


class Reviser:
    """Revises risks one batch at a time, in constant memory.

    Args:
        model: a `DynamicLogistic` (BLR and MarBLR included) or a `ModelAverage`; the risks are then
            those of `run_filter`. With none, the features must be [1, logit(score), covariates...],
            and the risks are averaged over a bank of priors and the locked score.
        method: "mixture", "paper" or `FilterSettings`, for a given model.
        coef_names: a name for each feature. The default is the columns of the first DataFrame.
        kinds: for the bank, `stream.kinds` of a stream from `read_stream`. By default every
            feature after the first two is taken as a numeric covariate, and scores that look
            like risks and not logits are refused.
    """

    _learner: Single | Bank | None
    _names: tuple[str, ...] | None

    def __init__(
        self,
        model: Model | None = None,
        method: str | FilterSettings = "mixture",
        *,
        coef_names: Sequence[str] | None = None,
        kinds: Sequence["Kind"] | None = None,
    ) -> None:
        learner: Single | Bank | None = None
        if isinstance(model, Prior):
            learner = Single(online_filter(model, method))
        elif model is not None:
            raise ValueError(
                f"model must be a DynamicLogistic or an average, but is a {type(model).__name__}"
            )
        elif method != "mixture":
            raise ValueError("method applies to a given model; the bank's filters are 'mixture'")
        elif kinds is not None:
            learner = Bank(check_kinds(kinds))
        elif coef_names is not None:
            learner = Bank(usual_kinds(len(coef_names)))
        self._adopt(learner, coef_names)
        self._vouched_for = kinds is not None

    def predict(
        self, features: ArrayLike, steps: int = 1, *, offset: ArrayLike | None = None
    ) -> Floats:
        """Each row's risk, given the updates so far.

        Args:
            features: (rows, d), or (d,) for one row.
            steps: how many periods these rows come after those of the last update. Each is a
                chance for the coefficients to shift.
            offset: as for a `Stream`.
        """
        if steps == 1 and type(features) is np.ndarray and type(one := self._learner) is Single:
            return one.filter.predict(
                features if features.ndim == 2 else features[None], offset=offset
            )
        return self.forecast(features, steps, offset=offset)[:, RISK].copy()

    def interval(
        self, features: ArrayLike, steps: int = 1, *, offset: ArrayLike | None = None
    ) -> Floats:
        """(rows, 2): 95% limits for each row's true risk. The arguments are those of `predict`."""
        return risk_interval(self.forecast(features, steps, offset=offset))

    def update(
        self,
        features: ArrayLike,
        outcomes: ArrayLike,
        steps: int = 1,
        forecast: ArrayLike | None = None,
        *,
        trials: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> None:
        """Learn from one batch. If it is refused, with a ValueError, nothing changes.

        Args:
            features, steps: as for `predict`.
            outcomes, trials, weights, offset: as for a `Stream`.
            forecast: what `forecast` gave for these rows, if other updates have come between.
        """
        if (
            steps == 1
            and type(one := self._learner) is Single
            and type(features) is np.ndarray
            and type(outcomes) is np.ndarray
            and features.ndim == 2 * outcomes.ndim == 2
        ):
            # It checks them, and far sooner.
            one.filter.update(features, outcomes, trials=trials, weights=weights, offset=offset)
            return
        rows, learner = self._checked(features, steps)
        by_row = (None if x is None else np.atleast_1d(x) for x in (trials, weights, offset))
        kept, *parts = binary_rows(len(rows), np.atleast_1d(outcomes), *by_row)
        lessons = Lessons._make([rows[kept], *parts, np.array([0, len(kept)]), np.array([steps])])
        if isinstance(learner, Single):
            learner.update(lessons)
        elif forecast is not None:
            learner.update(lessons, _given(forecast, len(rows))[kept])
        else:
            learner.update(lessons, learner.forecast(lessons.features, steps, lessons.offset))
        if self._names is None:
            self._learner, self._names = learner, _column_names(features)

    def forecast(
        self, features: ArrayLike, steps: int = 1, *, offset: ArrayLike | None = None
    ) -> Floats:
        """`predict` in column 0, with what it was made from beside it.

        When outcomes come late, keep these rows and hand them to `update`. The bank is then judged
        on the risks that it gave at the time, and not on what it has learnt since.
        """
        rows, learner = self._checked(features, steps)
        given = np.zeros(len(rows)) if offset is None else np.atleast_1d(offset)
        return learner.forecast(rows, steps, one_for_each_row("offset", given, len(rows)))

    @property
    def has_features(self) -> bool:
        """Whether it has been given, or has seen, how many features there are."""
        return self._learner is not None

    @property
    def learner(self) -> Single | Bank:
        """The filter, or the bank of them."""
        return self._learner or Bank(usual_kinds(2))

    @property
    def coef_names(self) -> tuple[str, ...]:
        return self._names or tuple(f"theta{j}" for j in range(self.learner.d))

    @property
    def mean(self) -> Floats:
        """The posterior mean of θ, in the features' own units."""
        return self.learner.moments()[0]

    @property
    def cov(self) -> Floats:
        return self.learner.moments()[1]

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each coefficient's posterior `mean` and `sd`, by name."""
        mean, cov = self.learner.moments()
        names = pd.Index(self.coef_names, name="coefficient")
        return pd.DataFrame({"mean": mean, "sd": np.sqrt(np.diag(cov))}, index=names)

    @property
    def shift_prob(self) -> float:
        """The probability of a shift just before the last update."""
        return self.learner.shift_prob

    @property
    def passing_prob(self) -> float | None:
        """The probability that the last update had a passing effect, if the model has them."""
        return self._learner.filter.passing_prob if isinstance(self._learner, Single) else None

    @property
    def n_batches(self) -> int:
        return self.learner.n_batches

    @property
    def prior(self) -> Model:
        """The model that was given, or else the average of the bank's members."""
        learner = self.learner
        return learner.average if isinstance(learner, Bank) else learner.filter.model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state as JSON, whole or not at all. It holds no rows but the first few
        covariates, until there are enough to give them a scale."""
        write_json(path, self.describe())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The reviser that was saved, which carries on exactly as it would have."""
        with storage.opening(path) as saved:
            return cls.restore(saved)

    def describe(self) -> Json:
        """What `save` writes."""
        return storage.describe(self._learner, self._names)

    @classmethod
    def restore(cls, saved: Json) -> Self:
        reviser = cls()
        reviser._adopt(*storage.restore(saved))
        return reviser

    def __repr__(self) -> str:
        prior = repr(self.prior) if isinstance(self._learner, Single) else "self-tuning"
        return f"Reviser({prior}, after {self.n_batches:,} batches)"

    def _adopt(self, learner: Single | Bank | None, names: Sequence[str] | None) -> None:
        self._learner = learner
        self._names = None if names is None else tuple(map(str, names))
        if learner and names is not None and not len(names) == len(set(names)) == learner.d:
            raise ValueError(f"coef_names must be {learner.d} distinct names, but is {list(names)}")

    def _checked(self, features: ArrayLike, steps: int) -> tuple[Floats, Single | Bank]:
        if steps != 1:
            count_at_least("steps", steps, 0)
        names = _column_names(features)
        if names and self._names and names != self._names:
            raise ValueError(f"features must have the columns {self._names}, but has {names}")
        rows = finite_array("features", np.atleast_2d(features), ndim=2)
        if rows.size == 0 or rows.shape[1] > MAX_FEATURES:
            raise ValueError(
                f"features must have at least one row and 1 to {MAX_FEATURES} columns, "
                f"but has shape {rows.shape}"
            )
        if self._learner and rows.shape[1] != self._learner.d:
            raise ValueError(
                f"features must have {self._learner.d} columns, but has shape {rows.shape}"
            )
        if not isinstance(self._learner, Single):
            check_layout(rows)
            if not self._vouched_for:
                _check_logits(rows[:, 1], self._learner)
        return rows, self._learner or Bank(usual_kinds(rows.shape[1]))


def _column_names(features: object) -> tuple[str, ...] | None:
    return tuple(map(str, features.columns)) if isinstance(features, pd.DataFrame) else None


def _check_logits(scores: Floats, bank: Bank | None) -> None:
    usual = bank is not None and bank.n_batches > 0 and -0.5 < bank.centre < 1.5
    if len(scores) < _TELLING_VALUES or usual or scores.min() < 0 or scores.max() > 1:
        return
    if len(np.unique(scores)) >= _TELLING_VALUES:
        raise ValueError(
            "the second feature must be logit(score), but is from 0 to 1 in every row, as scores "
            "are: give log(score / (1 - score)) or, if these are logits, make the Reviser with "
            "kinds"
        )


def _given(forecast: Any, rows: int) -> Floats:
    given = finite_array("forecast", np.atleast_2d(forecast), ndim=2)[:, : BLEND + 1]
    if given.shape[1] <= BLEND or given.min() < 0 or given.max() > 1:
        raise ValueError("forecast must be rows that this reviser's `forecast` returned")
    if len(given) != rows:
        raise ValueError(f"forecast has {len(given)} rows, but features has {rows}")
    return given
