"""Paths of the whitened coefficients, stored as segments between shifts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.exact.likelihood import Rows, write_logits
from marblr.models.logistic import Course, DynamicLogistic
from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import kernel


class Paths(NamedTuple):
    """Path p has `n_segments[p]` segments. Segment i begins at batch `start[p, i]`, with a shift of
    kind `kind[p, i]`. The last two arrays cover no batches if the model has no passing effects."""

    n_segments: Ints  # (path,)
    start: Ints  # (path, segment)
    kind: Ints  # (path, segment)
    level: Floats  # (path, segment, coef)
    passing: Ints  # (path, batch): the kind of passing effect
    effect: Floats  # (path, batch, coef)


def empty_paths(n_paths: int, capacity: int, d: int, with_effects: int) -> Paths:
    """Paths of one segment at zero, with room for `capacity`, and for so many batches' effects."""
    return Paths(
        np.ones(n_paths, dtype=np.int64),
        np.zeros((n_paths, capacity), dtype=np.int64),
        np.zeros((n_paths, capacity), dtype=np.int64),
        np.zeros((n_paths, capacity, d)),
        np.zeros((n_paths, with_effects), dtype=np.int64),
        np.zeros((n_paths, with_effects, d)),
    )


def one_path(shift: Ints, level: Floats, passing: Ints, effect: Floats) -> Paths:
    """From each batch's kind of shift, and each segment's level."""
    start = segment_starts(shift)
    parts = len(start), start, shift[start], level, passing, effect
    return Paths._make(np.array([part], order="C") for part in parts)


def segment_starts(shift: Ints) -> Ints:
    return np.concatenate([[0], 1 + np.flatnonzero(shift[1:])])


def take_paths(paths: Paths, chosen: Ints, room: int = 0) -> Paths:
    """Copies of the chosen paths, with `room` for at least so many more segments each."""
    return gather_paths([(paths, chosen, slice(None))], len(chosen), room)


def gather_paths(
    sources: Sequence[tuple[Paths, Ints, Ints | slice]], n_paths: int, room: int
) -> Paths:
    """From each source, copy the chosen paths to these places."""
    used = [int(paths.n_segments[chosen].max(initial=1)) for paths, chosen, _ in sources]
    _, with_effects, d = sources[0][0].effect.shape
    taken = empty_paths(n_paths, max(used) + room, d, with_effects)
    for (paths, chosen, places), size in zip(sources, used, strict=True):
        taken.n_segments[places] = paths.n_segments[chosen]
        for new, old, width in zip(taken[1:], paths[1:], [size] * 3 + [None] * 2, strict=True):
            new[places, :width] = old[chosen, :width]
    return taken


def last_levels(paths: Paths) -> Floats:
    return paths.level[np.arange(len(paths.n_segments)), paths.n_segments - 1]


def extend_paths(paths: Paths, batch: int, kinds: Ints, steps: Floats, effects: Floats) -> None:
    """Give each path this batch's kinds (path, 2) of shift and passing effect, and their sizes.
    There must be room for another segment."""
    shifted = np.flatnonzero(kinds[:, 0])
    new = shifted, paths.n_segments[shifted]
    paths.start[new], paths.kind[new] = batch, kinds[shifted, 0]
    paths.level[new] = paths.level[shifted, new[1] - 1] + steps[shifted]
    paths.n_segments[shifted] += 1
    if paths.passing.size:
        paths.passing[:, batch], paths.effect[:, batch] = kinds[:, 1], effects


def courses_of(paths: Paths, model: DynamicLogistic, first: int, stop: int) -> Course:
    """The paths from batch `first` on, in the model's own coordinates, with a path axis first."""
    used = np.arange(paths.start.shape[1]) < paths.n_segments[:, None]
    path, start = np.nonzero(used)[0], paths.start[used]
    levels = model.theta_init + np.einsum("ij,kj->ik", paths.level[used], model.scale)
    # With the paths laid end to end, one search finds every batch's segment.
    batches = np.arange(first, stop)
    places = stop * np.arange(len(used))[:, None] + batches
    segment = np.searchsorted(stop * path + start, places, side="right") - 1
    shift = np.where(start[segment] == batches, paths.kind[used][segment], 0)
    effect = np.einsum("pti,ji->ptj", paths.effect[:, first:], model.scale)
    return Course(levels[segment], shift, effect, paths.passing[:, first:])


@kernel
def path_logits(rows: Rows, bounds: Ints, paths: Paths) -> Floats:
    """(path, row) logits of the rows that `bounds` covers."""
    logits, point = np.empty((len(paths.n_segments), bounds[-1])), np.empty(len(rows.columns))
    with_effects = paths.effect.shape[1] > 0
    for p, count in enumerate(paths.n_segments):
        for i in range(count):
            first = paths.start[p, i]
            stop = paths.start[p, i + 1] if i + 1 < count else len(bounds) - 1
            step = 1 if with_effects else stop - first
            for t in range(first, stop, step):
                for j in range(len(point)):
                    point[j] = paths.level[p, i, j] + (paths.effect[p, t, j] if with_effects else 0)
                write_logits(rows, bounds[t], point, logits[p, bounds[t] : bounds[t + step]])
    return logits
