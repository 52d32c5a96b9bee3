"""Draws as a tree for ArviZ and PyMC. Its variables are those of the model's `to_pymc`."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from marblr.models.average import Model, check_problem
from marblr.models.effects import Effects
from marblr.models.likelihood import row_log_likelihoods
from marblr.models.logistic import DynamicLogistic, draw_outcomes
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Rng, Seed, count_at_least
from marblr.support.memory import require_memory

type Arrays = dict[str, Any]

_EACH_DRAW = ("chain", "draw")
_BY_COEFFICIENT = ("theta", "effect", "increment", "passing_increment")


def as_tree(
    model: Model, stream: Stream, posterior: Arrays, stats: Arrays, method: str
) -> xr.DataTree:
    """Any batch axes cover the stream's last batches."""
    attrs = {"inference_library": "marblr", "method": method, "sample_dims": list(_EACH_DRAW)}
    design: Arrays = {
        "features": (("row", "coef"), stream.features),
        "batch_of_row": ("row", stream.labels[stream.batch_index]),
    }
    for name, usual in {"trials": 1, "weights": 1, "offset": 0}.items():
        if ((values := getattr(stream, name)) != usual).any():
            design[name] = "row", values
    if isinstance(model, DynamicLogistic):
        design |= model.pymc_form.settings
    groups = {
        "posterior": _labelled(posterior).assign_attrs(attrs),
        "sample_stats": _labelled(stats).assign_attrs(attrs),
        "observed_data": xr.Dataset({"outcome": ("row", stream.outcomes.astype(np.int64))}),
        "constant_data": xr.Dataset(design),
    }
    return xr.DataTree.from_dict(
        {name: _with_coords(stream, data) for name, data in groups.items()}
    )


def indicators(name: str, effects: Effects, kinds: Any, rng: Rng) -> Arrays:
    """Whether there was an effect and, if there are several, which of the list it was. Where
    there was none, that is a draw from the prior."""
    found = {name: np.sign(kinds)} if effects else {}
    if len(effects) > 1:
        idle = rng.choice(len(effects), kinds.shape, p=effects.shares).astype(kinds.dtype)
        found[f"{name}_kind"] = np.where(kinds, kinds - 1, idle)
    return found


def free_increments(model: DynamicLogistic, posterior: Arrays, rng: Rng) -> Arrays:
    """The standard normal variables behind whole paths. They take no memory until they are read."""
    theta, seeds = posterior["theta"], rng.integers(2**63, size=2)
    shape = theta.shape if model.shifts else (*theta.shape[:2], model.d)
    found = {"increment": _OnDemand(shape, partial(_steps, model, dict(posterior), seeds[0]))}
    if model.passing:
        make = partial(_normals, "passing", model.passing, dict(posterior), posterior["effect"])
        found["passing_increment"] = _OnDemand(theta.shape, partial(make, seeds[1]))
    return {name: indexing.LazilyIndexedArray(array) for name, array in found.items()}


def add_predictive(
    draws: xr.DataTree, model: Model, stream: Stream, *, prior_draws: int = 1000, seed: Seed = None
) -> xr.DataTree:
    """A copy of what `sample` returned, with the groups that ArviZ's criticism of a model needs.

    They are `log_likelihood`, `posterior_predictive`, `prior` and `prior_predictive`. The first two
    have a number for every row and draw.
    """
    check_problem(model, stream)
    rng, posterior = np.random.default_rng(seed), draws["posterior"].to_dataset()
    if not np.array_equal(draws["observed_data"]["outcome"], stream.outcomes):
        raise ValueError("these draws were made for another stream")
    if posterior.sizes.get("batch", stream.n_batches) != stream.n_batches:
        raise ValueError("the draws must cover every batch: sample without last_only")
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    require_memory(
        32 * stream.n_rows * (count + count_at_least("prior_draws", prior_draws, 1)),
        "a number for every row and draw",
        "keep fewer draws, as in draws.sel(draw=slice(None, None, 10))",
    )
    phi = (posterior["theta"] + posterior.get("effect", 0.0)).values
    phi = phi.reshape(*phi.shape[:2], -1, model.d)
    courses = [model.draw_course(stream.n_batches, rng) for _ in range(prior_draws)]
    theta, shift, effect, passing = (np.array([part]) for part in zip(*courses, strict=True))
    prior = {"theta": theta, "shift": np.sign(shift), "effect": effect, "passing": np.sign(passing)}
    prior["theta"] = theta if "batch" in posterior.dims else theta[:, :, 0]

    def by_row(work: Callable[[Floats], Any], phi: Floats) -> xr.Dataset:
        values = np.array([[work(draw) for draw in chain] for chain in phi])
        return xr.Dataset({"outcome": ((*_EACH_DRAW, "row"), values)})

    def outcomes(phi: Floats) -> Any:
        return draw_outcomes(stream, phi, rng).astype(np.int64)

    kept = {dim: posterior[dim].values for dim in _EACH_DRAW}
    added = {
        "log_likelihood": by_row(partial(row_log_likelihoods, stream, beta=model.beta), phi),
        "posterior_predictive": by_row(outcomes, phi),
        "prior": _labelled({k: v for k, v in prior.items() if k in posterior}),
        "prior_predictive": by_row(outcomes, theta + effect),
    }
    whole = draws.copy()
    for name, data in added.items():
        labels = {} if name.startswith("prior") else kept
        whole[name] = _with_coords(stream, data).assign_coords(labels)
    return whole


def _labelled(arrays: Arrays) -> xr.Dataset:
    variables = {}
    for name, values in arrays.items():
        last = ("coef",) if name in _BY_COEFFICIENT else ()
        variables[name] = (*_EACH_DRAW, "batch")[: values.ndim - len(last)] + last, values
    return xr.Dataset(variables)


def _with_coords(stream: Stream, data: xr.Dataset) -> xr.Dataset:
    names, batches = list(stream.coef_names), stream.labels[-data.sizes.get("batch", 0) :]
    known = {"coef": names, "coef2": names, "batch": batches}
    sizes = data.sizes.items()
    return data.assign_coords({dim: known.get(str(dim), np.arange(size)) for dim, size in sizes})


def _steps(model: DynamicLogistic, posterior: Arrays, seed: int) -> Floats:
    theta = posterior["theta"]
    start = (theta if theta.ndim == 3 else theta[:, :, 0]) - model.theta_init
    first: Floats = start @ np.linalg.inv(model.scale).T
    if not model.shifts:
        return first
    steps = np.diff(theta, axis=2, prepend=theta[:, :, :1])
    normal = _normals("shift", model.shifts, posterior, steps, seed)
    normal[:, :, 0] = first
    return normal


def _normals(name: str, effects: Effects, posterior: Arrays, values: Floats, seed: int) -> Floats:
    """Draws of ξ ~ N(0, I) given that Rξ is each of `values`, with the root R of its kind."""
    normal = np.random.default_rng(seed).standard_normal(values.shape)
    for k, root in enumerate(effects.root[1:]):
        fired = (posterior[name] > 0) & (posterior.get(f"{name}_kind", 0) == k)
        norms = np.linalg.norm(root, axis=1).clip(1e-300)  # so that units do not decide the rank
        inverse = np.linalg.pinv(root / norms[:, None])
        normal[fired] += ((values[fired] - normal[fired] @ root.T) / norms) @ inverse.T
    return normal


class _OnDemand(BackendArray):
    def __init__(self, shape: tuple[int, ...], make: Callable[[], Floats]) -> None:
        self.shape, self.dtype, self._make = shape, np.dtype(np.float64), make

    @cached_property
    def _values(self) -> Floats:
        return self._make()

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(
            key, self.shape, support, self._values.__getitem__
        )
