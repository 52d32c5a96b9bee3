"""The model under revision: boosted trees of depth 2, with log loss and a learning rate of 0.04."""

import re
from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy.special import logit

from marblr.support.arrays import Floats
from marblr.support.compiled import kernel

type Library = Literal["lightgbm", "scikit-learn"]
type Scorer = Callable[[Floats], Floats]

_DEPTH, _RATE = 2, 0.04
_LARGEST_LOGIT = float(-logit(1e-10))
# LightGBM predicts a row at a time. From this many rows, it pays to export the trees and take
# all rows through each at once.
_MANY_ROWS = 2000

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

    def score(rows: Floats) -> Floats:
        if len(rows) < _MANY_ROWS:
            return np.asarray(booster.predict(rows, raw_score=True, num_threads=1))
        return _sum_trees(_export(booster.model_to_string()), np.ascontiguousarray(rows.T))

    return score


def _export(model: str) -> Floats:
    """A row for each tree of LightGBM's text format: feature, threshold, left half, right half."""
    fields = ("split_feature", "threshold", "left_child", "right_child", "leaf_value")
    lines = (re.findall(f"\n{field}=(.*)", model) for field in fields)
    trees = [_flatten([line.split() for line in tree]) for tree in zip(*lines, strict=True)]
    return np.array(trees, dtype=np.float64)


def _flatten(tree: list[list[str]], node: int = 0, depth: int = _DEPTH) -> list[str]:
    feature, threshold, left, right, leaf = tree
    if node < 0 or not feature:  # a leaf, which stands for every branch below it
        return [leaf[~node]] if depth == 0 else ["0", "0", *_flatten(tree, node, depth - 1) * 2]
    below = [_flatten(tree, int(side[node]), depth - 1) for side in (left, right)]
    return [feature[node], threshold[node], *below[0], *below[1]]


@kernel
def _sum_trees(trees: Floats, columns: Floats) -> Floats:
    total = np.zeros(columns.shape[1])
    for tree in trees:
        top, left, right = columns[int(tree[0])], columns[int(tree[2])], columns[int(tree[6])]
        _, cut, _, left_cut, a, b, _, right_cut, c, d = tree
        for i in range(len(total)):
            on_left = a if left[i] <= left_cut else b
            on_right = c if right[i] <= right_cut else d
            total[i] += on_left if top[i] <= cut else on_right
    return total


def _scikit_learn(x: Floats, outcomes: Floats, trees: int) -> Scorer:
    from sklearn.ensemble import GradientBoostingClassifier

    model = GradientBoostingClassifier(
        n_estimators=trees, max_depth=_DEPTH, learning_rate=_RATE, random_state=0
    )
    scorer: Scorer = model.fit(x, outcomes).decision_function
    return scorer
