"""Draws from PyMC, which shares no inference code with marblr's own samplers."""

import logging
from typing import Any

import numpy as np
import pymc as pm

from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream


def sample_with_pymc(
    model: MarBLR,
    stream: Stream,
    draws: int,
    chains: int,
    warmup: int,
    thin: int,
    cores: int,
    progress: bool,
    rng: np.random.Generator,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The posterior and sample statistics as arrays, by NUTS and binary Gibbs."""
    pymc_model = model.to_pymc(stream)
    names = [name for name in ("theta", "shift") if name in pymc_model.named_vars]
    log = logging.getLogger("pymc")
    level = log.level
    log.setLevel(level if progress else logging.ERROR)
    try:
        tree = pm.sample(
            draws * thin,
            tune=warmup,
            chains=chains,
            cores=min(cores, chains),
            random_seed=rng,
            model=pymc_model,
            nuts_sampler="pymc",
            var_names=names,
            progressbar=progress,
            compute_convergence_checks=False,
        )
    finally:
        log.setLevel(level)
    if (tree["posterior"].sizes["chain"], tree["posterior"].sizes["draw"]) != (
        chains,
        draws * thin,
    ):
        raise KeyboardInterrupt  # PyMC swallows Ctrl-C and returns what it has
    posterior = {name: tree["posterior"][name].values[:, ::thin] for name in names}
    stats = {
        name: values.values[:, ::thin]
        for name, values in tree["sample_stats"].data_vars.items()
        if values.ndim == 2
    }
    return posterior, stats
