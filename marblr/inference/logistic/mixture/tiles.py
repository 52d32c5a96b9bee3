"""A batch's rows laid out in tiles, column by column, so that loops over rows vectorise."""

import math
from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.mixture.logitnormal import (
    NARROW_VARIANCE,
    expected_risk,
    narrow_risk,
)
from marblr.inference.logistic.mixture.state import skew_d
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, kernel
from marblr.support.fastmath import exp, log

WIDTH = 256
# Rows of zeros fill a tile to a multiple of this, which leaves no slow scalar remainder.
_LANES = 32


class Tiles(NamedTuple):
    axes: Sized
    features: Floats  # (tile, coef, row)
    sign: Floats  # (tile, row): +1 for an event, −1 for none
    second: Floats  # (tile, row): p(1 − p) at the last expansion
    third: Floats  # (tile, row): p(1 − p)(1 − 2p)
    logit: Floats  # this and the rest: (row,) scratch
    spread: Floats
    term: Floats


@kernel
def new_tiles(rows: int, axes: Sized) -> Tiles:
    count, d = tile_count(rows), len(axes)
    return Tiles(
        axes,
        np.empty((count, d, WIDTH)),
        np.empty((count, WIDTH)),
        np.empty((count, WIDTH)),
        np.empty((count, WIDTH)),
        np.empty(WIDTH),
        np.empty(WIDTH),
        np.empty(max(WIDTH, d)),
    )


@inner_kernel
def tile_count(rows: int) -> int:
    return (rows + WIDTH - 1) // WIDTH


@inner_kernel
def tile_span(rows: int, tile: int) -> int:
    """How many rows of this tile are filled, padding included."""
    return min(WIDTH, (rows - tile * WIDTH + _LANES - 1) // _LANES * _LANES)


@inner_kernel
def fill_tiles(tiles: Tiles, features: Floats, outcomes: Floats) -> None:
    rows = len(features)
    for tile in range(tile_count(rows)):
        for i in range(tile_span(rows, tile)):
            row = tile * WIDTH + i
            tiles.sign[tile, i] = 2 * outcomes[row] - 1 if row < len(outcomes) else 0.0
            for j in range(len(tiles.axes)):
                tiles.features[tile, j, i] = features[row, j] if row < rows else 0.0


@inner_kernel
def project(columns: Floats, span: int, theta: Floats, logit: Floats, d: int) -> None:
    """Write z'θ for each row of a tile."""
    for i in range(span):
        logit[i] = theta[0] * columns[0, i]
    for j in range(1, d):
        coefficient = theta[j]
        for i in range(span):
            logit[i] += coefficient * columns[j, i]


@inner_kernel
def project_cov(columns: Floats, span: int, cov: Floats, variance: Floats, d: int) -> None:
    """Write z'Cz for each row of a tile."""
    for j in range(d):
        for k in range(j + 1):
            entry = cov[j, k] if j == k else 2 * cov[j, k]
            for i in range(span):
                variance[i] = (variance[i] if j else 0.0) + entry * columns[j, i] * columns[k, i]


@inner_kernel
def add_risks(tiles: Tiles, mean: Floats, cov: Floats, weight: float, risk: Floats) -> None:
    """Add `weight` times each row's risk under θ ~ N(mean, cov)."""
    d, logit, variance, term = len(tiles.axes), tiles.logit, tiles.spread, tiles.term
    for tile in range(tile_count(len(risk))):
        span = tile_span(len(risk), tile)
        project(tiles.features[tile], span, mean, logit, d)
        project_cov(tiles.features[tile], span, cov, variance, d)
        wide = 0
        for i in range(span):
            term[i] = narrow_risk(logit[i], abs(variance[i]))
            wide += variance[i] > NARROW_VARIANCE
        for i in range(span if wide else 0):
            if variance[i] > NARROW_VARIANCE:
                term[i] = expected_risk(logit[i], variance[i])
        part = risk[tile * WIDTH : (tile + 1) * WIDTH]
        for i in range(len(part)):
            part[i] += weight * term[i]


@inner_kernel
def expand(tiles: Tiles, rows: int, theta: Floats, gradient: Floats, curvature: Floats) -> float:
    """The log likelihood at θ. Adds its gradient, and minus its Hessian's lower triangle."""
    d, logit, residual = len(tiles.axes), tiles.logit, tiles.term
    total = (-rows % _LANES) * math.log(2)  # cancels the padding
    for tile in range(tile_count(rows)):
        span, columns = tile_span(rows, tile), tiles.features[tile]
        sign, weight, third = tiles.sign[tile], tiles.second[tile], tiles.third[tile]
        project(columns, span, theta, logit, d)
        # Each factor is at most 2, so one logarithm serves the tile.
        product = 1.0
        for i in range(span):
            margin = sign[i] * logit[i]
            odds = exp(-abs(margin))
            likelier = 1 / (1 + odds)
            miss = likelier if margin < 0 else odds * likelier
            total += margin if margin < 0 else 0.0
            product *= 1 + odds
            residual[i] = sign[i] * miss
            weight[i] = odds * likelier * likelier
            third[i] = odds * likelier * likelier * sign[i] * (2 * miss - 1)
        total -= log(product)
        for j in range(d):
            entry = 0.0
            for i in range(span):
                entry += residual[i] * columns[j, i]
            gradient[j] += entry
            for k in range(j + 1):
                entry = 0.0
                for i in range(span):
                    entry += weight[i] * columns[j, i] * columns[k, i]
                curvature[j, k] += entry
    return total


@inner_kernel
def write_third_derivative(tiles: Tiles, rows: int, tensor: Floats) -> None:
    """The log likelihood's third derivative at the last expansion, where skew is carried."""
    for a in range(skew_d(tiles.axes)):
        for b in range(a + 1):
            for c in range(b + 1):
                entry = 0.0
                for tile in range(tile_count(rows)):
                    columns, third = tiles.features[tile], tiles.third[tile]
                    for i in range(tile_span(rows, tile)):
                        entry -= third[i] * columns[a, i] * columns[b, i] * columns[c, i]
                tensor[a, b, c] = tensor[a, c, b] = tensor[b, a, c] = entry
                tensor[b, c, a] = tensor[c, a, b] = tensor[c, b, a] = entry
