"""The β-posterior of any number of coefficients, by PyMC's tempered sequential Monte Carlo.

Tempering from the prior finds modes that one Markov chain would miss.
"""

import logging
import warnings
from typing import TYPE_CHECKING

import numpy as np

from marblr.inference.changepoint.exact.cloud import Cloud, log_gain
from marblr.inference.changepoint.posterior import Segment
from marblr.models.changepoint import refuse_improper
from marblr.support.arrays import Seed

if TYPE_CHECKING:
    import pymc


def to_pymc(segment: Segment, beta: float) -> "pymc.Model":
    """The segment's β-posterior as a PyMC model, with variables `coefs` and `variance`."""
    import pymc as pm

    refuse_improper(beta, segment.y.shape[1])
    design = segment.design
    with pm.Model() as model:
        # As data rather than constants, so that one compilation serves every segment.
        x, y, sites = (pm.Data(name, getattr(segment, name)) for name in ("x", "y", "sites"))
        variance = pm.InverseGamma("variance", design.a0, design.b0)
        coefs = pm.Normal("coefs", design.prior_mean, (variance * design.prior_variance) ** 0.5)
        log_peak = -sites / 2 * pm.math.log(2 * np.pi * variance)
        log_f = log_peak - ((y - (x * coefs).sum(axis=2)) ** 2).sum(axis=1) / (2 * variance)
        integral = pm.math.exp(beta * log_peak - (sites / 2 + 1) * np.log1p(beta))
        gain = pm.math.expm1(beta * log_f) / beta - integral + 1 if beta else log_f
        pm.Potential("gain", gain.sum())
    return model


def by_smc(
    segment: Segment, beta: float, *, draws: int = 2000, chains: int = 2, seed: Seed = None
) -> list[Cloud]:
    """One cloud for each independent run. Their spread is the Monte Carlo error."""
    import pymc as pm

    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with to_pymc(segment, beta), warnings.catch_warnings(action="ignore"):
            tree = pm.sample_smc(
                draws,
                chains=chains,
                cores=1,
                threshold=0.85,  # small steps of temperature keep the modes in proportion
                random_seed=np.random.default_rng(seed),
                progressbar=False,
                compute_convergence_checks=False,
            )
    finally:
        logger.setLevel(level)
    stages = tree["sample_stats"]["log_marginal_likelihood"].to_numpy().reshape(chains, -1)
    posterior = tree["posterior"]
    return [
        Cloud(
            posterior["coefs"].to_numpy()[chain].T,
            posterior["variance"].to_numpy()[chain],
            np.full(draws, 1 / draws),
            float(np.nanmax(np.hstack(list(stages[chain])).astype(np.float64))),
        )
        for chain in range(chains)
    ]


def with_tails(cloud: Cloud, segment: Segment, beta: float, draws: int, seed: Seed = None) -> Cloud:
    """The same posterior, from its equally weighted draws pooled with `draws` from the prior.

    An outlier's predictive density comes from the far tails, where posterior draws never fall.
    Each draw is weighted by the posterior's density over that of the pool.
    """
    rng, design = np.random.default_rng(seed), segment.design
    variance = design.b0 / np.maximum(rng.gamma(design.a0, size=draws), 1e-100)
    sd = np.sqrt(np.outer(design.prior_variance, variance))
    coefs = np.hstack([cloud.coefs, rng.normal(design.prior_mean[:, None], sd)])
    variance = np.r_[cloud.variance, variance]
    log_prior_ratio = cloud.log_normaliser - log_gain(segment, beta, coefs, variance)
    log_pool = np.logaddexp(np.log(len(cloud.weight)), np.log(draws) + log_prior_ratio)
    return Cloud.of(coefs, variance, cloud.log_normaliser - log_pool)
