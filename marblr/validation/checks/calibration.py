"""Simulation-based calibration (Talts et al. 2018; Modrák et al. 2023).

Draw parameters from the prior and outcomes from them. If a method gives the posterior, the
true value of any quantity is as likely to fall at one rank among its draws as at any other.
Ranks of θ alone cannot tell the posterior from the prior, so the log likelihood is ranked too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.special import eval_sh_legendre

from marblr.inference.logistic.filtering import run_filter
from marblr.inference.logistic.results import NORMAL_SCORES, standard_deviations
from marblr.inference.logistic.sampling import METHODS, sample
from marblr.models.average import Model, check_problem
from marblr.models.likelihood import row_log_likelihoods
from marblr.models.logistic import Simulation
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Rng, count_at_least
from marblr.validation.checks.outcomes import FALSE_ALARM, Outcome
from marblr.validation.comparison.contenders import (
    Contender,
    contender_name,
    name_contenders,
    run_contender,
    why_not,
)
from marblr.validation.runner.runner import Runner

type DrawFunction = Callable[[Model, Stream, Rng], xr.DataTree]

_DRAWS = 100
_DEGREES = np.arange(1, 5)


@dataclass(frozen=True, repr=False)
class Calibration:
    """`ranks` has a row for each replicate and a column for each quantity, scaled to (0, 1).
    `failures` lists the replicates in which the method raised or gave no finite answer."""

    name: str
    ranks: pd.DataFrame
    failures: pd.DataFrame

    @property
    def p_values(self) -> "pd.Series[float]":
        """Neyman's smooth test of uniformity, which sees a bias or a wrong width best."""
        heights = eval_sh_legendre(_DEGREES[:, None, None], self.ranks.to_numpy(float))
        statistic = (2 * _DEGREES + 1) @ heights.sum(axis=1) ** 2 / max(len(self.ranks), 1)
        return pd.Series(stats.chi2.sf(statistic, len(_DEGREES)), self.ranks.columns)

    @property
    def outcome(self) -> Outcome:
        if len(self.failures):
            detail = f"{len(self.failures)} replicates failed: {self.failures['error'].iloc[0]}"
            return Outcome("calibration", self.name, np.nan, detail)
        p_values = self.p_values
        detail = f"{len(self.ranks)} replicates; worst of {len(p_values)}: {p_values.idxmin()}"
        return Outcome("calibration", self.name, min(1.0, p_values.min() * len(p_values)), detail)

    @property
    def passed(self) -> bool:
        return self.outcome.passed

    def __repr__(self) -> str:
        finding = "shows no miscalibration" if self.passed else "is not calibrated"
        p_values = self.p_values.map("  p = {:.2g}".format).to_string() if len(self.ranks) else ""
        limit = f"It fails if any p is below {FALSE_ALARM / max(len(self.p_values), 1):.0e}."
        return f"{self.name} {finding} ({self.outcome.detail})\n{p_values}\n{limit}"


def calibrate(
    model: Model,
    design: Stream,
    method: Contender = "default",
    *,
    sampler: DrawFunction | None = None,
    replicates: int = 400,
    seed: int = 0,
    runner: Runner | None = None,
) -> Calibration:
    """Test a method on streams that are simulated from the prior.

    Args:
        design: gives the features and batches. Its outcomes are not used.
        method: a method of `sample` or of `run_filter`, or a class that follows `Filter`.
            A filter is tested at the last batch.
        sampler: in place of `method`, a function of (model, stream, rng) that returns nearly
            independent draws as `sample` does.
    """
    check_problem(model, design)
    if model.beta or design.has_weights:
        raise ValueError(
            f"calibration does not apply to {'β above 0' if model.beta else 'weights'}: "
            "no simulated data have that posterior. Use compare"
        )
    count_at_least("replicates", replicates, 20)
    name = contender_name(sampler or method)
    if sampler is None and isinstance(method, str) and method in METHODS:
        sampler = partial(_own_draws, method)
    elif sampler is None and name not in ("grid", "smc"):
        name_contenders(method)
        if reason := why_not(method, model):
            raise ValueError(reason)
    task = partial(_rank_sampler, sampler) if sampler else partial(_rank_filter, method)
    study = (runner or Runner()).run(
        task, {name: (model, design)}, replicates=replicates, seed=seed, label=f"calibrating {name}"
    )
    return Calibration(name, study.results.drop(columns=["setting", "replicate"]), study.failures)


def _own_draws(method: str, model: Model, stream: Stream, rng: Rng) -> xr.DataTree:
    thin, warmup = 3 if method == "default" else 8, 300 if method == "pymc" else 50
    return sample(
        model, stream, _DRAWS, 1, rng, method, warmup=warmup, thin=thin, cores=1, progress=False
    )


def _rank_sampler(
    sampler: DrawFunction, setting: tuple[Model, Stream], seed: np.random.SeedSequence
) -> pd.DataFrame:
    (model, design), rng = setting, np.random.default_rng(seed)
    truth = model.simulate(design, seed=rng)
    posterior = sampler(model, truth.stream, rng)["posterior"].to_dataset()
    draws = posterior.sizes["chain"] * posterior.sizes["draw"]

    def truth_then_draws(name: str) -> Floats:
        true = getattr(truth, name)
        drawn = posterior[name].values.reshape(draws, -1, *true.shape[1:])
        return np.concatenate([[true], np.broadcast_to(drawn, (draws, *true.shape))])

    phi = theta = truth_then_draws("theta")
    quantities = dict(zip(design.coef_names, theta[:, -1].T, strict=True))
    if not model.is_static:
        shift = truth_then_draws("shift")
        quantities["number of shifts"] = shift.sum(axis=1)
        # A shift that is reported at the wrong batch changes none of the above.
        moved = np.diff(theta, axis=1, prepend=theta[:, :1])
        quantities["size of shifts"] = (shift * np.linalg.norm(moved, axis=2)).sum(axis=1)
    if "effect" in posterior:
        phi = theta + (effect := truth_then_draws("effect"))
        quantities["number of passing effects"] = truth_then_draws("passing").sum(axis=1)
        quantities["size of passing effects"] = np.linalg.norm(effect, axis=2).sum(axis=1)
    quantities["log likelihood"] = row_log_likelihoods(truth.stream, phi).sum(axis=1)
    return _ranks(quantities, rng)


def _rank_filter(
    method: Contender, setting: tuple[Model, Stream], seed: np.random.SeedSequence
) -> pd.DataFrame:
    (model, design), rng = setting, np.random.default_rng(seed)
    truth = model.simulate(design, seed=rng)
    last = _filtered(method, model, truth, rng).isel(batch=-1)

    # A filter gives marginals and a covariance; a Gaussian copula makes joint draws of them.
    cov, stream = last["theta_cov"].values, truth.stream
    sd = standard_deviations(cov)
    scores = rng.multivariate_normal(np.zeros(model.d), cov / np.outer(sd, sd), _DRAWS)
    marginals = zip(scores.T, last["theta_quantile"].values, strict=True)
    drawn = np.column_stack([np.interp(z, NORMAL_SCORES, values) for z, values in marginals])
    theta = np.vstack([truth.theta[-1], drawn])

    rows = slice(None) if model.is_static else stream.batch_index == stream.n_batches - 1
    quantities = dict(zip(stream.coef_names, theta.T, strict=True))
    quantities["log likelihood"] = row_log_likelihoods(stream, theta[:, None])[:, rows].sum(axis=1)
    for name in ("passing",) if model.is_static else ("shift", "passing"):
        if f"{name}_prob" in last:
            fired = rng.random(_DRAWS) < last[f"{name}_prob"].item()
            quantities[f"last {name}"] = np.array([getattr(truth, name)[-1], *fired])
    return _ranks(quantities, rng)


def _filtered(method: Contender, model: Model, truth: Simulation, rng: Rng) -> xr.Dataset:
    if isinstance(method, str) and method in ("grid", "smc"):
        options = {"particles": 512, "runs": 2, "cores": 1} if method == "smc" else {}
        return run_filter(model, truth.stream, method, seed=rng, progress=False, **options)
    run = run_contender(method, model, truth.stream)
    if run.result is None:
        raise ValueError(run.failure)
    return run.result


def _ranks(quantities: dict[str, Floats], rng: Rng) -> pd.DataFrame:
    """Where each first value falls among the rest, with ties broken at random."""
    ranks = {}
    for name, values in quantities.items():
        if not np.isfinite(values).all():
            raise ValueError(f"a draw of {name} is not finite")
        below, ties = (values < values[0]).sum(), (values == values[0]).sum()
        ranks[name] = [(below + rng.random() * ties) / len(values)]
    return pd.DataFrame(ranks)
