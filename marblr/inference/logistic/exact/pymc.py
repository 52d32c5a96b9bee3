"""Draws from PyMC, which shares no inference code with marblr's own samplers."""

from typing import Any

import pymc as pm

from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Rng


def sample_with_pymc(
    model: MarBLR,
    stream: Stream,
    draws: int,
    chains: int,
    warmup: int,
    thin: int,
    cores: int,
    progress: bool,
    rng: Rng,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The posterior and sample statistics as arrays, by NUTS and binary Gibbs."""
    pymc_model = model.to_pymc(stream)
    names = [name for name in ("theta", "shift") if name in pymc_model.named_vars]
    tree = pm.sample(
        draws * thin,
        tune=warmup,
        chains=chains,
        cores=min(cores, chains),
        random_seed=rng,
        model=pymc_model,
        nuts_sampler="pymc",
        var_names=names,
        quiet=not progress,
        compute_convergence_checks=False,
    )
    if tree["posterior"]["theta"].shape[:2] != (chains, draws * thin):
        raise KeyboardInterrupt  # PyMC swallows Ctrl-C and returns what it has
    posterior = {name: tree["posterior"][name].values[:, ::thin] for name in names}
    stats = {
        name: values.values[:, ::thin]
        for name, values in tree["sample_stats"].data_vars.items()
        if values.ndim == 2
    }
    return posterior, stats
