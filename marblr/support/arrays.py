"""Array types, and checks of arguments whose errors name the argument."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Rng = np.random.Generator
type Seed = int | np.random.SeedSequence | Rng | None


def finite_array(name: str, values: ArrayLike, ndim: int) -> Floats:
    """A C-ordered float copy of `values`, which must be finite and have `ndim` axes."""
    try:
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if array.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} dimension(s), but has shape {array.shape}")
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0]
        place = ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), where, strict=False))
        raise ValueError(f"{name} must be finite, but has {array[tuple(where)]} at {place}")
    return array


def symmetric_matrix(name: str, matrix: Floats, d: int) -> Floats:
    if matrix.shape != (d, d):
        raise ValueError(f"{name} must have shape ({d}, {d}), but has {matrix.shape}")
    sd = np.sqrt(np.abs(np.diag(matrix)))
    if (np.abs(matrix - matrix.T) > 1e-8 * np.outer(sd, sd)).any():
        raise ValueError(f"{name} must be symmetric")
    return matrix


def number_within(name: str, value: object, low: float, high: float = math.inf) -> float:
    """`value` as a float, which must be finite and in [low, high]."""
    if not (isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high):
        allowed = f"of at least {low:g}" if high == math.inf else f"in [{low:g}, {high:g}]"
        raise ValueError(f"{name} must be a finite number {allowed}, but is {value!r}")
    return float(value)


def count_at_least(name: str, value: object, low: int) -> int:
    """`value` as an int, which must be whole and at least `low`."""
    if not isinstance(value, Integral) or int(value) < low:
        raise ValueError(f"{name} must be a whole number of at least {low}, but is {value!r}")
    return int(value)


def options_for(subject: str, allowed: Collection[str], **options: Any) -> dict[str, Any]:
    """The options that were given, all of which must be among those `allowed`."""
    given = {name: value for name, value in options.items() if value is not None}
    if others := [name for name in given if name not in allowed]:
        raise ValueError(f"the option {others[0]} does not apply to {subject}")
    return given


def choose_rows(chances: Floats, rng: np.random.Generator) -> Ints:
    """Draw a row for each column of `chances`, which sums to 1."""
    chosen: Ints = (rng.random(chances.shape[1]) > np.cumsum(chances, axis=0)[:-1]).sum(axis=0)
    return chosen
