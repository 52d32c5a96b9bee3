"""The checks that `marblr check` runs, on problems that are small but far from Gaussian."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from marblr.inference.logistic.filtering import run_filter
from marblr.inference.logistic.mixture.settings import NAMED
from marblr.inference.logistic.sampling import sample
from marblr.inference.logistic.smoothing import smooth
from marblr.models.examples import simulate_scores
from marblr.models.logistic import BLR, DynamicLogistic, MarBLR, draw_outcomes
from marblr.models.stream import Stream
from marblr.support.arrays import Rng
from marblr.validation.checks.calibration import Calibration, calibrate
from marblr.validation.checks.enumeration import (
    enumerate_shifts,
    estimates_from_draws,
    estimates_from_smoother,
)
from marblr.validation.checks.geweke import KERNELS, geweke_test
from marblr.validation.checks.outcomes import Outcome, agreement
from marblr.validation.checks.pairwise import last_batch_estimates, pairwise_agreement
from marblr.validation.comparison.contenders import why_not
from marblr.validation.diagnostics import diagnose
from marblr.validation.runner.runner import Runner

_PRIOR = ([0.0, 1.0], [[1.0, 0.3], [0.3, 0.5]])
# One kind of shift moves the intercept alone, so that it ties the slope to the batch before.
_CHANGES: tuple[Any, Any] = [(0.2, 1.0), (0.15, [[2, 0], [0, 0]])], [(0.35, 1.5)]
MODELS = (
    BLR(*_PRIOR),
    MarBLR(*_PRIOR, alpha=0.25, delta2=1.5),
    DynamicLogistic(*_PRIOR, *_CHANGES),
)
# No simulated data have its posterior, so it has no calibration and no Geweke test.
ROBUST = DynamicLogistic(*_PRIOR, *_CHANGES, beta=0.5)


def run_calibration(
    methods: Sequence[str], replicates: int, seed: int, runner: Runner
) -> Iterator[Calibration]:
    design = simulate_scores(6, 10, seed=seed)
    for method in methods:
        for model in MODELS:
            if method in NAMED and why_not(method, model):
                continue
            found = calibrate(
                model, design, method, replicates=replicates, seed=seed, runner=runner
            )
            yield Calibration(f"{method}, {type(model).__name__}", found.ranks, found.failures)


def run_geweke(seed: int, runner: Runner) -> Iterator[Outcome]:
    settings = {f"{k} kernel, {type(m).__name__}": (m, k) for m in MODELS for k in KERNELS}
    study = runner.run(_geweke_task, settings, seed=seed, label="Geweke")
    for row in study.results.to_dict("records"):
        yield Outcome("Geweke", row["setting"], row["p_value"], row["detail"])
    for row in study.failures.to_dict("records"):
        yield Outcome("Geweke", row["setting"], np.nan, row["error"])


def run_enumeration(seed: int) -> Iterator[Outcome]:
    rng = np.random.default_rng(seed)
    for model in (*MODELS[1:], ROBUST):
        stream = _stream_for(model, 3 if model.passing else 5, 6, rng)
        listed = enumerate_shifts(model, stream, points=4096 if model.passing else 16384, seed=rng)
        found = {
            method: estimates_from_draws(sample(model, stream, 3000, seed=rng, method=method))
            for method in _samplers_for(model)
        }
        found["grid smoother"] = estimates_from_smoother(smooth(model, stream, "grid"))
        found["grid evidence"] = last_batch_estimates(run_filter(model, stream, "grid"))
        smc = run_filter(model, stream, "smc", seed=rng, runs=16)
        found["smc evidence"] = last_batch_estimates(smc)
        for subject, estimates in found.items():
            yield agreement("enumeration", f"{subject}, {_name(model)}", listed, estimates)


def run_agreement(seed: int) -> Iterator[Outcome]:
    rng = np.random.default_rng(seed)
    for model in (*MODELS, ROBUST):
        stream, about = _stream_for(model, 6, 6 if model.passing else 12, rng), _name(model)
        answers: dict[str, Any] = {
            "grid": run_filter(model, stream, "grid"),
            "smc": run_filter(model, stream, "smc", seed=rng, runs=16),
        }
        for method in (*_samplers_for(model), "pymc"):
            answers[method] = sample(model, stream, 2000, seed=rng, method=method, progress=False)
            diagnosis = diagnose(answers[method])
            if not diagnosis.converged:
                yield Outcome("agreement", f"{method}, {about}", np.nan, str(diagnosis))
        yield from pairwise_agreement(answers, about)


def _samplers_for(model: DynamicLogistic) -> tuple[str, ...]:
    return ("default",) if model.beta else ("default", "gibbs")


def _name(model: DynamicLogistic) -> str:
    return f"β = {model.beta:g}" if model.beta else type(model).__name__


def _geweke_task(
    setting: tuple[DynamicLogistic, str], seed: np.random.SeedSequence
) -> pd.DataFrame:
    (model, kernel), rng = setting, np.random.default_rng(seed)
    return pd.DataFrame([geweke_test(model, simulate_scores(5, 2, seed=rng), kernel, seed=rng)])


def _stream_for(model: DynamicLogistic, n_batches: int, batch_size: int, rng: Rng) -> Stream:
    """One with a shift. For the general model it also has counts, weights and an offset."""
    theta = np.where(np.arange(n_batches)[:, None] < 0.5 * n_batches, [-0.5, 1.0], [1.5, 0.5])
    plain = simulate_scores(n_batches, batch_size, theta=theta, seed=rng)
    if not model.passing:
        return plain
    trials, weights = rng.integers(1, 4, plain.n_rows), rng.choice([0.4, 1, 1.3], plain.n_rows)
    rows = plain.features, plain.outcomes, plain.batch_index
    design = Stream(*rows, trials, weights, rng.normal(0, 0.5, plain.n_rows))
    return design.with_outcomes(draw_outcomes(design, theta, rng))
