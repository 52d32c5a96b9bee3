"""Gaussian effects on a lattice, as convolutions."""

from collections.abc import Callable, Sequence

import numpy as np

from marblr.inference.logistic.exact.grid.lattice import FLOOR, Lattice, to_mass
from marblr.support.arrays import Floats


class Convolution:
    """The sum over kinds of an effect's chance times the convolution with its Gaussian.

    What leaves the box is lost. It is its own transpose.
    """

    def __init__(self, lattice: Lattice, kinds: Sequence[tuple[float, Floats]]) -> None:
        self.chance = sum(chance for chance, _ in kinds)
        self._kinds = [
            (chance, (_by_axis if is_diagonal(cov) else _aslant)(lattice, cov))
            for chance, cov in kinds
        ]

    def __call__(self, mass: Floats) -> Floats:
        return np.asarray(sum(chance * move(mass) for chance, move in self._kinds))


def is_diagonal(cov: Floats) -> bool:
    return bool(abs(cov - np.diag(np.diag(cov))).max() <= 1e-10 * cov.max())


def finest_detail(cov: Floats) -> Floats:
    """Along each axis, the step that resolves this Gaussian. It is 0 if none can."""
    variance = np.diag(cov)
    if is_diagonal(cov):
        return np.where(variance > 1e-10 * cov.max(), np.sqrt(abs(variance)), np.inf)
    return np.asarray(np.sqrt(max(np.linalg.det(cov), 0) / variance[::-1]))


def _by_axis(lattice: Lattice, cov: Floats) -> Callable[[Floats], Floats]:
    """By products of positive numbers, which keep their precision far into the tails."""
    jumps = [
        _jump_matrix(axis, sd) if sd < np.inf else None
        for axis, sd in zip(lattice.axes, finest_detail(cov), strict=True)
    ]

    def move(mass: Floats) -> Floats:
        if jumps[0] is not None:
            mass = jumps[0] @ mass
            mass[mass < np.exp(FLOOR)] = 0
        return mass if len(jumps) == 1 or jumps[1] is None else mass @ jumps[1]

    return move


def _aslant(lattice: Lattice, cov: Floats) -> Callable[[Floats], Floats]:
    """By Fourier transform. Where its rounding matters no two grids agree, and the grid refuses."""
    from scipy.signal import fftconvolve

    lags = (
        step * np.arange(1 - n, n) for step, n in zip(lattice.box.step, lattice.shape, strict=True)
    )
    gaps = np.dstack(np.meshgrid(*lags, indexing="ij"))
    kernel = to_mass(-((gaps @ np.linalg.inv(cov)) * gaps).sum(axis=2) / 2)
    kernel /= max(kernel.sum(), 2 * np.pi * np.sqrt(np.linalg.det(cov)) / lattice.box.step.prod())
    return lambda mass: abs(fftconvolve(mass, kernel, mode="same"))


def _jump_matrix(axis: Floats, sd: float) -> Floats:
    step = axis[1] - axis[0]
    # The norm of an endless lattice: a jump that is finer than the lattice still loses no mass.
    reach = np.ceil(10 * sd / step)
    norm = np.exp(-((step / sd * np.arange(-reach, reach + 1)) ** 2) / 2).sum()
    return to_mass(-(((axis[:, None] - axis) / sd) ** 2) / 2 - np.log(norm))
