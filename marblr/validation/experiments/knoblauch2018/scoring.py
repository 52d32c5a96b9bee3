"""Detected changepoints against annotated ones."""

from collections.abc import Iterable, Sequence

import numpy as np


def f1_score(found: Iterable[int], annotations: Sequence[Iterable[int]], margin: int = 5) -> float:
    """F1 as in van den Burg and Williams (2020), with one set of changepoints for each annotator.

    Index 0 joins every set. Precision is against the union of the annotators, and recall is the
    mean over them.
    """
    detected = {0, *found}
    marked = [{0, *annotation} for annotation in annotations]
    precision = _matches(set().union(*marked), detected, margin) / len(detected)
    recall = float(np.mean([_matches(one, detected, margin) / len(one) for one in marked]))
    return 2 * precision * recall / (precision + recall)


def _matches(marked: set[int], detected: set[int], margin: int) -> int:
    """Each annotation in turn takes the nearest detection that is within the margin and free."""
    free = set(detected)
    for mark in sorted(marked):
        if near := [(abs(x - mark), x) for x in free if abs(x - mark) <= margin]:
            free.remove(min(near)[1])
    return len(detected) - len(free)


def far_from(found: Iterable[int], marks: Iterable[int], margin: int) -> list[int]:
    """Those of `found` that lie more than `margin` from every mark."""
    places = np.array(list(marks))
    return [int(x) for x in found if not (np.abs(places - x) <= margin).any()]
