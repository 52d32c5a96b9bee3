"""The model under revision: boosted trees of depth 2, with log loss and a learning rate of 0.04."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy.special import logit

from marblr.support.arrays import Floats

type Library = Literal["lightgbm", "scikit-learn"]
type Scorer = Callable[[Floats], Floats]

_DEPTH, _RATE = 2, 0.04
_LARGEST_LOGIT = float(-logit(1e-10))

# As near to scikit-learn's trees as LightGBM comes. It still splits between bins, not between
# any two values, and ranks splits by their Newton gain, not by squared error.
_LIGHTGBM = {
    "objective": "binary",
    "metric": "None",
    "max_depth": _DEPTH,
    "num_leaves": 2**_DEPTH,
    "learning_rate": _RATE,
    "max_bin": 63,
    "min_data_in_bin": 1,
    "min_data_in_leaf": 1,
    "force_col_wise": True,  # otherwise it times both layouts, and the winner can vary
    "num_threads": 1,
    "verbose": -1,
}


def fit_trees(x: Floats, outcomes: Floats, trees: int, library: Library = "lightgbm") -> Scorer:
    """The fitted model, as a function from rows to logits of risks in [1e-10, 1 − 1e-10]."""
    raw = {"lightgbm": _lightgbm, "scikit-learn": _scikit_learn}[library](x, outcomes, trees)
    return lambda rows: np.clip(raw(rows), -_LARGEST_LOGIT, _LARGEST_LOGIT)


def _lightgbm(x: Floats, outcomes: Floats, trees: int) -> Scorer:
    import lightgbm

    booster = lightgbm.Booster(_LIGHTGBM, lightgbm.Dataset(x, outcomes, params=_LIGHTGBM))
    # lightgbm.train would also write the model out as text and read it back.
    for _ in range(trees):
        if booster.update():
            break

    return lambda rows: np.asarray(booster.predict(rows, raw_score=True, num_threads=1))


def _scikit_learn(x: Floats, outcomes: Floats, trees: int) -> Scorer:
    from sklearn.ensemble import GradientBoostingClassifier

    model = GradientBoostingClassifier(
        n_estimators=trees, max_depth=_DEPTH, learning_rate=_RATE, random_state=0
    )
    scorer: Scorer = model.fit(x, outcomes).decision_function
    return scorer
