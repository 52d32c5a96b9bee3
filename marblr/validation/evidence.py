"""Searches a lattice of models for those that the data support."""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import product

import numpy as np
from scipy.special import logsumexp

from marblr.inference.logistic.filtering import run_engine
from marblr.inference.logistic.mixture.settings import FilterSettings
from marblr.models.average import Model, ModelAverage
from marblr.models.logistic import BLR, MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Floats
from marblr.support.progress import progress_bar

type Cell = tuple[int, ...]

# Many models are tried, and a few components get the evidence right to a nat or so.
_QUICK = FilterSettings(components=4)
# Settings are tried in steps of √10. These are wide enough for a score that is useless.
_VARIANCES = 10 ** np.arange(-4, 3.1, 0.5)
_CHANCES = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1])
# The nats that a step must gain to be followed up, and that shifts must gain over none.
_INDIFFERENCE, _PRICE_OF_SHIFTS = 0.1, 1.0


def quick_log_evidence(model: Model, stream: Stream) -> float:
    """A fast filter's estimate, over the whole stream."""
    if isinstance(model, ModelAverage):
        members = [quick_log_evidence(member, stream) for member in model.models]
        return float(logsumexp(members, b=model.weights))
    return float(run_engine(model, stream, _QUICK, progress=False)["log_evidence"].sum())


def explore(
    height: Callable[[Cell], float], shape: Cell, starts: Iterable[Cell], margin: float
) -> Floats:
    """The heights of the best start's neighbours, and of theirs for as long as they are within
    `margin` of the highest. The other cells are −inf. With a margin below 0 it only climbs."""
    heights, opened = np.full(shape, -np.inf), np.zeros(shape, bool)
    # The last two axes are a chance and a size, which trade off, so diagonals count there.
    moves = [move for move in product((-1, 0, 1), repeat=len(shape)) if _is_step(move)]
    cells, bar = list(starts), -np.inf
    while True:
        for cell in cells:
            if heights[cell] == -np.inf:
                heights[cell] = height(cell)
        closed = np.where(opened, -np.inf, heights)
        if not closed.max() > bar - margin:
            return heights
        best = np.unravel_index(closed.argmax(), shape)
        opened[best], bar = True, max(bar, heights[best])
        near = [np.add(best, move) for move in moves]
        cells = [tuple(cell) for cell in near if ((cell >= 0) & (cell < shape)).all()]


def best_supported(theta: Floats, unit: Floats, stream: Stream, progress: bool) -> MarBLR:
    """The BLR or MarBLR of most evidence, among those whose covariances are multiples of `unit`."""
    widths, chances = len(_VARIANCES), len(_CHANCES)

    def prior(cell: Cell) -> MarBLR:
        start = theta, _VARIANCES[cell[0]] * unit
        if len(cell) == 1:
            return BLR(*start)
        return MarBLR(*start, _CHANCES[cell[1]], _VARIANCES[cell[2]] / _VARIANCES[cell[0]])

    def climb(shape: Cell, starts: Iterable[Cell]) -> tuple[float, Cell]:
        heights = explore(height, shape, starts, -_INDIFFERENCE)
        return heights.max(), tuple(map(int, np.unravel_index(heights.argmax(), shape)))

    @cache
    def height(cell: Cell) -> float:
        bar.update()
        return quick_log_evidence(prior(cell), stream)

    with progress_bar(60, "choosing a prior", show=progress) as bar:
        static, still = climb((widths,), [(4,), (8,)])
        # Rare large shifts and constant drift can be separate peaks.
        starts = [[(*still, 1, 8), (*still, 3, 6)], [(*still, 6, 2), (*still, 6, 6)]]
        shifting, moving = max(climb((widths, chances, widths), each) for each in starts)
    return prior(moving if shifting > static + _PRICE_OF_SHIFTS else still)


def _is_step(move: Cell) -> bool:
    return np.count_nonzero(move) == 1 or (not any(move[:-2]) and move[-2:] in ((1, -1), (-1, 1)))
