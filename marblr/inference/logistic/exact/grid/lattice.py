"""Distributions held as masses on an evenly spaced lattice in whitened coordinates."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from marblr.inference.logistic.results import NORMAL_SCORES
from marblr.support.arrays import Floats

# Masses below e^FLOOR count as zero in a convolution, so that no product is subnormal.
FLOOR = -340.0


class Box(NamedTuple):
    """The extent and spacing of a lattice along each axis."""

    low: Floats
    high: Floats
    step: Floats

    @property
    def shape(self) -> Floats:
        return np.ceil((self.high - self.low) / self.step) + 1


class Lattice:
    """The points of a box, in one or two dimensions, where θ = origin + scale @ u."""

    def __init__(self, box: Box, origin: Floats, scale: Floats) -> None:
        self.box, self.origin, self.scale = box, origin, scale
        self.axes = [
            low + step * np.arange(size)
            for low, step, size in zip(box.low, box.step, box.shape, strict=True)
        ]
        self.shape = tuple(len(axis) for axis in self.axes)
        self.points = np.array(np.meshgrid(*self.axes, indexing="ij")).reshape(len(self.axes), -1)

    def log_prior(self) -> Floats:
        log_cell = np.log(self.box.step / np.sqrt(2 * np.pi)).sum()
        log_mass: Floats = log_cell - (self.points**2).sum(axis=0) / 2
        return log_mass.reshape(self.shape)

    def marginals(self, mass: Floats) -> list[Floats]:
        return [mass] if mass.ndim == 1 else [mass.sum(axis=1), mass.sum(axis=0)]

    def moments(self, mass: Floats) -> tuple[Floats, Floats]:
        """The mean and covariance of θ."""
        marginals = self.marginals(mass)
        mean = np.array([axis @ part for axis, part in zip(self.axes, marginals, strict=True)])
        gaps = [axis - centre for axis, centre in zip(self.axes, mean, strict=True)]
        cov = np.diag([gap**2 @ part for gap, part in zip(gaps, marginals, strict=True)])
        if mass.ndim == 2:
            cov[0, 1] = cov[1, 0] = gaps[0] @ mass @ gaps[1]
        return self.origin + self.scale @ mean, self.scale @ cov @ self.scale.T

    def support(self, mass: Floats, tail: float) -> list[slice]:
        """Along each axis, the points that are left once `tail` is cut from either end."""
        return [
            slice(
                np.searchsorted(np.cumsum(part), tail),
                len(part) - np.searchsorted(np.cumsum(part[::-1]), tail),
            )
            for part in self.marginals(mass)
        ]

    def quantiles(self, mass: Floats) -> Floats:
        """(coef, level) quantiles of θ.

        A coefficient runs aslant of the lattice, so its marginal is recovered from the
        characteristic function, up to the highest frequency that the lattice carries.
        """
        kept = self.support(mass, 1e-7)
        mass = mass[tuple(kept)]
        quantiles = np.empty((len(self.scale), len(NORMAL_SCORES)))
        for j, direction in enumerate(self.scale):
            parts = [a * axis[k] for a, axis, k in zip(direction, self.axes, kept, strict=True)]
            spacing = np.abs(direction * self.box.step).max()
            size = int(sum(np.ptp(part) for part in parts) / spacing) + 5
            low, period = sum(part.min() for part in parts) - 2 * spacing, size * spacing
            omega = 2 * np.pi / period * np.arange(1, size // 2 + 1)
            waves = [_waves(part, omega[0], len(omega)) for part in parts]
            summed = (mass.T @ waves[0].view(np.float64)).view(np.complex128)
            spectrum = (summed * waves[1]).sum(axis=0) if mass.ndim == 2 else summed
            spectrum *= np.exp(1j * omega * low) / (1j * omega * period)
            fine = 8 * size
            wiggle = np.fft.irfft(np.concatenate([[0], spectrum]), fine) * fine
            cdf = np.arange(fine) / fine + wiggle - wiggle[0]
            scores = ndtri(np.maximum.accumulate(cdf).clip(1e-12, 1 - 1e-12))
            values = self.origin[j] + low + period * np.arange(fine) / fine
            quantiles[j] = np.interp(NORMAL_SCORES, scores, values)
        return quantiles


def to_mass(log_mass: Floats) -> Floats:
    return np.exp(log_mass, out=np.zeros_like(log_mass), where=log_mass > FLOOR)


def _waves(places: Floats, fundamental: float, count: int) -> np.ndarray:
    """exp(−ikωx) for each place x and harmonic k, by products, which are cheaper."""
    return np.cumprod(np.tile(np.exp(-1j * fundamental * places)[:, None], count), axis=1)
