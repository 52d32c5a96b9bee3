"""Each check passes the right samplers, and catches a planted fault."""

from functools import partial

import numpy as np
import pytest

import marblr as mb
from marblr.cli.main import main
from marblr.inference.logistic.exact.samplers import gibbs as conditionals
from marblr.inference.logistic.exact.samplers import mcmc
from marblr.validation.checks import suite
from marblr.validation.checks.enumeration import (
    enumerate_shifts,
    estimates_from_draws,
    estimates_from_smoother,
)
from marblr.validation.checks.geweke import KERNELS, geweke_test
from marblr.validation.checks.outcomes import Estimate, agreement
from marblr.validation.checks.pairwise import last_batch_estimates, pairwise_agreement

MODEL = suite.MODELS[1]
STREAM = mb.simulate_scores(5, 8, theta=np.repeat([[-1, 1], [2, 0.5]], [4, 1], axis=0), seed=0)
HERE = mb.Runner(workers=1, progress=False)
FAULTS = ["wrong jump variance", "ignored data", "shift off by one", "biased Pólya-Gamma draws"]


@pytest.fixture
def plant(monkeypatch):
    """Breaks the Gibbs sampler from within, in one way."""
    sweep, draw, aim = mcmc.gibbs_sweep, conditionals.draw_polya_gamma, conditionals.aim

    def deaf(rows, bounds, jumps, sites, power):
        return aim(rows, bounds, jumps, (0 * sites[0], 0 * sites[1]), power)

    def small_jumps(target, *rest):
        return sweep(
            target._replace(shifts=target.shifts._replace(root=target.shifts.root / 2.5)), *rest
        )

    def late(target, *rest):
        path, log_likelihood = sweep(target, *rest)
        start = path.start[0]
        if start[-1] < len(target.bounds) - 2:
            start[1:] += 1
        elif start[1] > 1:
            start[1:] -= 1
        return path, log_likelihood

    replacements = [
        (mcmc, "gibbs_sweep", small_jumps),
        (conditionals, "aim", deaf),
        (mcmc, "gibbs_sweep", late),
        (conditionals, "draw_polya_gamma", lambda *given: 1.6 * draw(*given)),
    ]
    return lambda fault: monkeypatch.setattr(*replacements[FAULTS.index(fault)])


def gibbs(model, stream, rng, draws=20, thin=3):
    return mb.sample(model, stream, draws, 1, rng, "gibbs", warmup=15, thin=thin, cores=1)


@pytest.fixture(scope="module")
def listed():
    return enumerate_shifts(MODEL, STREAM)


@pytest.mark.parametrize("fault", [None, *FAULTS])
class TestPlantedFaults:
    @pytest.fixture(autouse=True)
    def _planted(self, plant, fault):
        if fault:
            plant(fault)

    def test_calibration(self, fault):
        design = mb.simulate_scores(5, 12, seed=0)
        found = mb.calibrate(MODEL, design, sampler=gibbs, replicates=150, runner=HERE)
        assert found.failures.empty
        assert found.passed == (fault is None), found

    def test_geweke(self, fault):
        found = geweke_test(MODEL, mb.simulate_scores(5, 2, seed=0), "gibbs", steps=9000)
        assert found.p_value >= 0
        assert found.passed == (fault is None), found

    def test_enumeration_and_agreement(self, fault, listed):
        draws = gibbs(MODEL, STREAM, 0, draws=3000, thin=1)
        grid = mb.run_filter(MODEL, STREAM, "grid")
        for found in (
            agreement("enumeration", "gibbs", listed, estimates_from_draws(draws)),
            *pairwise_agreement({"grid": grid, "gibbs": draws}, ""),
        ):
            assert found.p_value >= 0
            assert found.passed == (fault is None), found


@pytest.mark.parametrize("kernel", KERNELS[1:])
@pytest.mark.parametrize("model", suite.MODELS, ids=["BLR", "MarBLR", "dynamic"])
def test_the_fitted_kernels_pass_geweke(model, kernel):
    assert geweke_test(model, mb.simulate_scores(5, 2, seed=0), kernel, steps=4000).passed


def tampered(effects, **changes):
    def change(target):
        jumps = getattr(target, effects)
        changed = jumps._replace(**{name: make(jumps) for name, make in changes.items()})
        return target._replace(**{effects: changed})

    return change


GENERAL_FAULTS = {
    "none": lambda target: target,
    "passing effects cost nothing": lambda target: target._replace(log_scale=0 * target.log_scale),
    "passing effects too small": tampered("passing", root=lambda jumps: jumps.root / 2),
    "one kind of shift too likely": tampered(
        "shifts", log_chance=lambda j: j.log_chance + np.eye(3)[2]
    ),
    "weights ignored": lambda target: target._replace(rows=target.rows._replace(plain=True)),
    "β ignored": lambda target: target._replace(rows=target.rows._replace(beta=0.0)),
}


@pytest.fixture(scope="module")
def robust_problem():
    stream = suite._stream_for(suite.ROBUST, 3, 6, np.random.default_rng(0))
    return stream, enumerate_shifts(suite.ROBUST, stream, points=2048)


@pytest.mark.parametrize("fault", GENERAL_FAULTS)
def test_faults_in_the_general_moves_are_caught(fault, robust_problem, monkeypatch):
    (stream, listed), aim = robust_problem, mcmc.aim
    monkeypatch.setattr(mcmc, "aim", lambda *given: GENERAL_FAULTS[fault](aim(*given)))
    draws = mb.sample(suite.ROBUST, stream, 5000, 2, 0, warmup=50)
    found = [agreement("enumeration", fault, listed, estimates_from_draws(draws))]
    if "ignored" not in fault:
        design = mb.simulate_scores(4, 6, seed=0)
        found.append(geweke_test(suite.MODELS[2], design, "metropolis", steps=4000))
    for outcome in found:
        assert outcome.p_value >= 0
        assert outcome.passed == (fault == "none"), outcome


def test_grid_and_smc_match_enumeration(listed):
    for estimates in (
        estimates_from_smoother(mb.smooth(MODEL, STREAM, "grid")),
        last_batch_estimates(mb.run_filter(MODEL, STREAM, "grid")),
        last_batch_estimates(mb.run_filter(MODEL, STREAM, "smc", particles=512)),
    ):
        assert agreement("enumeration", "", listed, estimates).passed


class Deaf:
    """Returns the prior, whatever it sees."""

    def __init__(self, model):
        self.mean, self.cov = model.theta_init, model.sigma_init

    def predict(self, features):
        return np.full(len(features), 0.5)

    def update(self, features, outcomes):
        pass


def test_filters_can_be_calibrated_and_only_the_likelihood_catches_a_deaf_one():
    calibrate = partial(mb.calibrate, design=STREAM, replicates=120, runner=HERE)
    assert calibrate(MODEL, method="mixture").passed
    deaf = calibrate(suite.MODELS[0], method=Deaf).p_values
    assert deaf["log likelihood"] < 1e-6
    assert deaf.drop("log likelihood").min() > 1e-3
    broken = calibrate(MODEL, method=lambda model: 1 / 0)
    assert not broken.passed
    assert "ZeroDivisionError" in str(broken)


def test_a_vague_or_missing_estimate_does_not_pass():
    for estimate in (Estimate(0, 5, 10), Estimate(np.nan, 0.01, 10)):
        assert not agreement("", "", {"x": Estimate(0)}, {"x": estimate}).passed


@pytest.mark.parametrize(("method", "status"), [("mixture", 0), ("paper", 1)])
def test_the_command_exits_with_its_finding(tmp_path, capsys, method, status):
    words = ["check", "--method", method, "--replicates", "150", "--workers", "1"]
    assert main([*words, "--out", str(tmp_path)]) == status
    assert ("FAILED" in capsys.readouterr().out) == bool(status)
    assert (tmp_path / "report.html").read_text().count("<img") == len(suite.MODELS) - (
        method == "paper"
    )
