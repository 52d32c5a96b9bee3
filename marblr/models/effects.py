"""Gaussian effects that come by chance. Shifts are such effects, and so are passing ones."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marblr.support.arrays import Floats, Ints, Rng, finite_array, number_within, symmetric_matrix
from marblr.support.frozen import Frozen

type Kinds = Iterable[tuple[float, ArrayLike]]

MAX_KINDS = 8
_ROUNDING = 1e-9


class Effects(Frozen):
    """A list of (chance, size), of which at most one comes about in a batch.

    A size is a covariance, or a multiple of the prior's. In the arrays, kind 0 is no effect.

    Attributes:
        chance: (1 + kind,), summing to 1.
        cov, root: (1 + kind, d, d), with cov = root root'.
        total: the chance of any effect.
        shares: (kind,), each one's part of that.
    """

    def __init__(self, name: str, kinds: Kinds, scale: Floats) -> None:
        try:
            pairs = [(chance, size) for chance, size in kinds]
        except (TypeError, ValueError):
            raise ValueError(f"{name} must be a list of (chance, size), but is {kinds!r}") from None
        if len(pairs) > MAX_KINDS:
            raise ValueError(f"{name} may have at most {MAX_KINDS} kinds, but has {len(pairs)}")
        chances = np.array([number_within(f"a chance in {name}", p, 0, 1) for p, _ in pairs])
        if (total := float(chances.sum())) > 1 + _ROUNDING:
            raise ValueError(f"the chances in {name} add up to {total:g}, which is more than 1")
        self.total = 1.0 if total > 1 - _ROUNDING else total
        self.chance = np.append(1 - self.total, chances)
        self.shares = chances / total if total else np.ones(len(pairs)) / max(len(pairs), 1)
        sized = [_size_and_root(f"a size in {name}", size, scale) for _, size in pairs]
        self.sizes = tuple(size for size, _ in sized)
        self.root = np.array([0 * scale, *(root for _, root in sized)])
        self.cov = self.root @ self.root.mT

    @property
    def matter(self) -> bool:
        """Whether anything but zero can come of them."""
        return bool(self.cov[self.chance > 0].any())

    @property
    def variance(self) -> Floats:
        """The covariance of one batch's effect, over all the kinds."""
        return np.asarray(np.tensordot(self.chance, self.cov, 1))

    def draw_kinds(self, shape: int | tuple[int, ...], rng: Rng) -> Ints:
        passed = np.searchsorted(np.cumsum(self.chance[1:]), rng.random(shape), side="right")
        kinds: Ints = (passed + 1) % len(self.chance)
        return kinds

    def apply(self, kinds: Ints, normal: Floats) -> Floats:
        """The effects of these kinds, from standard normal vectors on a last axis."""
        effects = np.zeros_like(normal)
        for kind, root in enumerate(self.root[1:], start=1):
            effects[kinds == kind] = normal[kinds == kind] @ root.T
        return effects

    def draw(self, shape: tuple[int, ...], rng: Rng) -> Floats:
        """Independent effects, as (*shape, d)."""
        normal = rng.standard_normal((*shape, self.root.shape[1]))
        return self.apply(self.draw_kinds(shape, rng), normal)

    def to_list(self) -> list[tuple[float, ArrayLike]]:
        """In plain types."""
        return [(chance, np.asarray(size).tolist()) for chance, size in self]

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[tuple[float, float | Floats]]:
        return zip(self.chance[1:].tolist(), self.sizes, strict=True)

    def __getitem__(self, index: int | slice) -> Any:
        return list(self)[index]

    def __repr__(self) -> str:
        return repr(self.to_list())


def _size_and_root(name: str, size: ArrayLike, scale: Floats) -> tuple[float | Floats, Floats]:
    size = size.item() if isinstance(size, np.ndarray) and not size.ndim else size
    if not isinstance(size, Iterable) or isinstance(size, str):
        multiple = number_within(name, size, 0)
        return multiple, np.sqrt(multiple) * scale
    matrix = symmetric_matrix(name, finite_array(name, size, ndim=2), len(scale))
    # In the prior's units, so that rounding is judged alike for coefficients of any scale.
    spread, axes = np.linalg.eigh(np.linalg.solve(scale, np.linalg.solve(scale, matrix).T))
    if spread[0] < -_ROUNDING * abs(spread).max():
        raise ValueError(f"{name} is not a covariance: it must be positive semidefinite")
    spread[spread < 1e-13 * spread[-1]] = 0
    return matrix, scale @ axes * np.sqrt(spread)
