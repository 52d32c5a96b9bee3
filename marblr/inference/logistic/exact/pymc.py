"""Draws from PyMC, which shares no inference code with marblr's own samplers."""

from typing import Any

import pymc as pm
import xarray as xr

from marblr.support.arrays import Rng


def sample_with_pymc(
    model: pm.Model, draws: int, chains: int, warmup: int, cores: int, progress: bool, rng: Rng
) -> xr.DataTree:
    """By NUTS, with PyMC's own steps for discrete variables."""
    options: dict[str, Any] = {"tune": warmup, "chains": chains, "cores": min(cores, chains)}
    tree: xr.DataTree = pm.sample(
        draws,
        **options,
        random_seed=rng,
        model=model,
        nuts_sampler="pymc",
        quiet=not progress,
        compute_convergence_checks=False,
    )
    if tree["posterior"]["theta"].shape[:2] != (chains, draws):
        raise KeyboardInterrupt  # PyMC swallows Ctrl-C and returns what it has
    return tree
