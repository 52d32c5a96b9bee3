"""The β-posterior of one or two coefficients and the variance, by the trapezoid rule.

Each axis is stretched by sinh, so that the nodes are close together near the main mode and still
reach the prior's tails, where a β-posterior always keeps some mass. The axes are log s and
z = L⁻¹ (w − m) / √s. The choice of m and L affects how fast the sum converges, not its limit.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from marblr.inference.changepoint.exact.cloud import Cloud, log_gain
from marblr.inference.changepoint.posterior import NormalInverseGamma, Segment
from marblr.models.changepoint import refuse_improper
from marblr.models.segments import Constant
from marblr.models.series import lagged_values
from marblr.support.arrays import Floats, finite_array

MOST_COEFFICIENTS = 2


def by_quadrature(segment: Segment, beta: float, nodes: int, along: Floats | None = None) -> Cloud:
    """The β-posterior on `nodes` nodes to an axis.

    With two coefficients, `along` @ w changes along one axis only, which makes it cheap to predict.
    """
    design = segment.design
    p, d = len(design.prior_mean), segment.y.shape[1]
    if p > MOST_COEFFICIENTS:
        raise ValueError(f"quadrature takes one or two coefficients, but the model has {p}")
    refuse_improper(beta, d)
    mean, cov, a, b = _main_mode(segment, beta)
    root = np.linalg.cholesky(cov)
    if along is not None:
        root = root @ np.linalg.qr((along @ root)[:, None], mode="complete").Q

    lowest = np.log(design.b0 / (design.a0 + segment.sites.sum() / 2 + 30)) - 1
    lowest = min(lowest, lowest / (1 - d * beta / 2))
    highest = np.log(max(b / a, segment.conjugate(np.ones(len(segment.y))).b))
    highest += min(2 + 20 / design.a0, 60)
    centre = np.log(b / a)
    log_s, log_cell = stretched_axis(
        max(lowest - centre, -60), highest - centre, 1.5 / np.sqrt(a), nodes
    )
    log_s += centre

    inverse = np.linalg.inv(root)
    prior_sd = np.sqrt(inverse**2 @ design.prior_variance)
    reach = 8 * prior_sd + np.abs(inverse @ (design.prior_mean - mean)) / np.sqrt(b / a)
    axes = [stretched_axis(-far, far, 2.0, nodes) for far in reach]
    z = np.reshape(np.meshgrid(*(axis for axis, _ in axes), indexing="ij"), (p, -1))
    log_area = np.sum(np.meshgrid(*(cell for _, cell in axes), indexing="ij"), axis=0).ravel()

    # The factors of s in the prior of w and in the change of variables cancel.
    coefs = mean[:, None, None] + np.exp(log_s / 2)[:, None] * (root @ z)[:, None, :]
    log_cell += design.a0 * (np.log(design.b0) - log_s) - design.b0 * np.exp(-log_s)
    log_cell += np.linalg.slogdet(root)[1] - gammaln(design.a0)
    log_cell -= np.log(2 * np.pi * design.prior_variance).sum() / 2
    coefs, variance = coefs.reshape(p, -1), np.repeat(np.exp(log_s), z.shape[1])
    distance = 1 / design.prior_variance @ (coefs - design.prior_mean[:, None]) ** 2
    log_prior = np.add.outer(log_cell, log_area).ravel() - distance / (2 * variance)
    return Cloud.of(coefs, variance, log_prior + log_gain(segment, beta, coefs, variance))


def stretched_axis(low: float, high: float, scale: float, nodes: int) -> tuple[Floats, Floats]:
    """Nodes from `low` to `high` that are closest within `scale` of 0, and their log widths."""
    u, step = np.linspace(np.arcsinh(low / scale), np.arcsinh(high / scale), nodes, retstep=True)
    return scale * np.sinh(u), np.log(scale * np.cosh(u) * step)


def _main_mode(segment: Segment, beta: float) -> NormalInverseGamma:
    """Reweighted least squares, from all points and from the half nearest the median."""
    count = len(segment.y)
    distance = ((segment.y - np.median(segment.y, axis=0)) ** 2).sum(axis=1)
    fits = []
    for weights in (np.ones(count), (distance <= np.median(distance)).astype(np.float64)):
        for _ in range(4):
            mean, _, a, b = fit = segment.conjugate(weights)
            weights = np.exp(
                -beta * a / (2 * b) * ((segment.y - segment.x @ mean) ** 2).sum(axis=1)
            )
        fits.append(fit)
    coefs, variance = np.array([f.mean for f in fits]).T, np.array([f.b / f.a for f in fits])
    log_prior = -segment.design.a0 * np.log(variance) - segment.design.b0 / variance
    return fits[int(np.argmax(log_prior + log_gain(segment, beta, coefs, variance)))]


def predictive_density(prior: Constant, values: ArrayLike, grid: ArrayLike, beta: float) -> Floats:
    """The next value's density at each point of `grid`, under one level's exact β-posterior."""
    y, points = finite_array("values", values, ndim=1), finite_array("grid", grid, ndim=1)
    segment = Segment.of(prior.design(1), *lagged_values(y[:, None], 0))
    return by_quadrature(segment, beta, 121).density(np.ones((1, 1)), points[:, None].copy())
