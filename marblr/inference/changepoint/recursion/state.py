"""The arrays that the compiled filter for normal segments works on.

Each model has the same number of slots for runs. The slot is every array's last axis, so that each
loop over runs vectorises. In the whole state a model axis comes first; the kernels take one model's
view.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marblr.inference.changepoint.recursion.weights import Weights, new_weights
from marblr.models.changepoint import deepest_lag
from marblr.models.segments import Design
from marblr.support.arrays import Floats, Ints


class Nig(NamedTuple):
    """A normal-inverse-gamma for each run. `cov` holds just the diagonal blocks of V."""

    mean: Floats  # (coefficient, slot)
    cov: Floats  # (coefficient, q, slot)
    a: Floats  # (slot,)
    b: Floats  # (slot,)


class Factor(NamedTuple):
    """s^(−a) exp(−(b − pull′δ + δ′ precision δ / 2) / s) for each run, where δ = w − centre."""

    centre: Floats
    pull: Floats
    precision: Floats
    a: Floats
    b: Floats


class Layout(NamedTuple):
    """The designs of all models, padded with zeros to one shape."""

    blocks: Ints
    q: Ints
    fixed: Floats
    ageing: Floats
    opening: Floats
    lagged: Floats
    prior_mean: Floats
    prior_variance: Floats
    a0: Floats
    b0: Floats
    persistence: Floats


class State(NamedTuple):
    """All that the filter remembers. Its size does not depend on how much it has seen."""

    weights: Weights
    recent: Floats  # (lag, site), with missing values carried forward
    fit: Nig
    settled: Factor  # the prior, times the points that have left the window
    window_x: Floats  # (model, point, site, q), a ring of the latest points' regressors at age 0
    window_y: Floats  # (model, point, site), their values less the known offset ρ y_{t−1}
    window_time: Floats  # (point,)


class Terms(NamedTuple):
    """Parts of one point's ELBO for each run, in the notation of `variational`."""

    log_c: Floats
    information: Floats  # ψ′(a) − 1/a
    excess: Floats  # (ψ(a + k) − ψ(a)) / k − 1/a
    power: Floats  # T
    g: Floats


class Scratch(NamedTuple):
    """Room for one model's intermediate results."""

    rows: Floats  # (site, q, slot), the rows of X made independent of the earlier rows
    gain: Floats  # (site, q, slot), V times those rows
    error: Floats  # (site, slot), their residuals
    shrink: Floats  # (site, slot), the reciprocals of their variances
    log_det: Floats  # (slot,), log |S|
    square: Floats  # (slot,), e′S⁻¹e
    weight: Floats  # (slot,)
    vector: Floats  # (q, slot)
    temp: Floats  # (4, slot), for a kernel's own use
    terms: Terms
    target: Factor
    trial: Nig
    precision: Floats  # (coefficient, q, slot)


def lay_out(designs: Sequence[Design]) -> Layout:
    def padded(name: str) -> Floats:
        arrays = [np.asarray(getattr(design, name), dtype=np.float64) for design in designs]
        shape = np.max([array.shape for array in arrays], axis=0).astype(int)
        stack = np.zeros((len(arrays), *shape))
        for index, array in enumerate(arrays):
            corner: tuple[int | slice, ...] = (index, *(slice(size) for size in array.shape))
            stack[corner] = array
        return stack

    blocks = np.array([design.blocks for design in designs])
    q = np.array([design.fixed.shape[1] for design in designs])
    return Layout(blocks, q, *map(padded, Layout._fields[2:]))


def new_state(designs: Sequence[Design], slots: int, window: int) -> tuple[State, Scratch]:
    models, d = len(designs), len(designs[0].fixed)
    p = max(len(design.prior_mean) for design in designs)
    q = max(design.fixed.shape[1] for design in designs)

    def per_run(*shape: int) -> Floats:
        return np.zeros((*shape, slots))

    def nig(*lead: int) -> Nig:
        return Nig(per_run(*lead, p), per_run(*lead, p, q), per_run(*lead), per_run(*lead))

    def factor(*lead: int) -> Factor:
        return Factor(per_run(*lead, p), *nig(*lead))

    state = State(
        weights=new_weights(models, slots),
        recent=np.full((deepest_lag(designs), d), np.nan),
        fit=nig(models),
        settled=factor(models),
        window_x=np.zeros((models, window, d, q)),
        window_y=np.zeros((models, window, d)),
        window_time=np.zeros(window),
    )
    scratch = Scratch(
        rows=per_run(d, q),
        gain=per_run(d, q),
        error=per_run(d),
        shrink=per_run(d),
        log_det=per_run(),
        square=per_run(),
        weight=per_run(),
        vector=per_run(q),
        temp=per_run(4),
        terms=Terms(*per_run(5)),
        target=factor(),
        trial=nig(),
        precision=per_run(p, q),
    )
    return state, scratch
