"""Paths of the whitened coefficients, stored as segments between shifts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marblr.inference.logistic.exact.likelihood import Rows, write_logits
from marblr.models.logistic import MarBLR
from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import kernel


class Paths(NamedTuple):
    """Path p has `n_segments[p]` segments. Segment i begins at batch `start[p, i]`."""

    n_segments: Ints  # (path,)
    start: Ints  # (path, segment)
    level: Floats  # (path, segment, coef)


def empty_paths(n_paths: int, capacity: int, d: int) -> Paths:
    """Paths of one segment at zero, with room for `capacity`."""
    return Paths(
        np.ones(n_paths, dtype=np.int64),
        np.zeros((n_paths, capacity), dtype=np.int64),
        np.zeros((n_paths, capacity, d)),
    )


def take_paths(paths: Paths, chosen: Ints, room: int = 0) -> Paths:
    """Copies of the chosen paths, with `room` for at least so many more segments each."""
    used = int(paths.n_segments[chosen].max())
    taken = empty_paths(len(chosen), used + room, paths.level.shape[2])
    taken.n_segments[:] = paths.n_segments[chosen]
    taken.start[:, :used] = paths.start[chosen, :used]
    taken.level[:, :used] = paths.level[chosen, :used]
    return taken


def last_levels(paths: Paths) -> Floats:
    return paths.level[np.arange(len(paths.n_segments)), paths.n_segments - 1]


def append_segments(paths: Paths, chosen: Ints, start: int, levels: Floats) -> None:
    """Begin a segment in each of the chosen paths, which must have room for it."""
    paths.start[chosen, paths.n_segments[chosen]] = start
    paths.level[chosen, paths.n_segments[chosen]] = levels
    paths.n_segments[chosen] += 1


def write_paths(
    paths: Paths, model: MarBLR, first: int, theta: Floats, shift: NDArray[np.int8]
) -> None:
    """Write the paths from batch `first` on, as θ (path, batch, coef) and shift (path, batch)."""
    used = np.arange(paths.start.shape[1]) < paths.n_segments[:, None]
    path, start = np.nonzero(used)[0], paths.start[used]
    levels = model.theta_init + np.einsum("ij,kj->ik", paths.level[used], model.scale)
    # With the paths laid end to end, one search finds every batch's segment.
    batches = np.arange(first, stop := first + shift.shape[1])
    places = stop * np.arange(len(theta))[:, None] + batches
    segment = np.searchsorted(stop * path + start, places, side="right") - 1
    theta[:], shift[:] = levels[segment], (start[segment] == batches) & (batches > 0)


@kernel
def path_logits(rows: Rows, offsets: Ints, paths: Paths) -> Floats:
    """(path, row) logits of the rows that `offsets` covers."""
    logits = np.empty((len(paths.n_segments), offsets[-1]))
    for p, count in enumerate(paths.n_segments):
        for i in range(count):
            first = offsets[paths.start[p, i]]
            stop = offsets[paths.start[p, i + 1]] if i + 1 < count else offsets[-1]
            write_logits(rows, first, paths.level[p, i], logits[p, first:stop])
    return logits
