import json

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.special import log_expit

import marblr as mb
from marblr.inference.logistic.exact.grid import recursion as gridpass
from marblr.inference.logistic.results import LEVELS, standard_deviations
from marblr.validation.checks.outcomes import agreement
from marblr.validation.checks.pairwise import last_batch_estimates, pairwise_agreement

DRAWS = ("chain", "draw")


def assert_agree(**answers):
    for outcome in pairwise_agreement(answers, ""):
        assert outcome.passed, outcome


def errors_in_mcse(draws, mean, extra_se=0.0):
    se = az.mcse(draws, var_names="theta")["theta"].values
    return abs(draws["posterior"]["theta"].mean(DRAWS).values - mean) / np.hypot(se, extra_se)


def test_grid_matches_the_stored_answers(case):
    for found, prefix in (
        (mb.run_filter(case.model, case.stream, "grid"), ""),
        (mb.smooth(case.model, case.stream, "grid"), "smoothed_"),
    ):
        answers = {name.removeprefix("theta_"): values.values for name, values in found.items()}
        answers["sd"] = standard_deviations(answers.pop("cov"))
        del answers["quantile"]
        for name, values in answers.items():
            np.testing.assert_allclose(values, case.exact[prefix + name], atol=1e-4, rtol=0)


def test_grid_quantiles_match_direct_integration():
    model, stream = mb.BLR([0, 1], [[4, 1], [1, 1]]), mb.simulate_scores(1, 12, seed=3)
    axis = np.linspace(-12, 12, 801)
    points = np.dstack(np.meshgrid(axis, axis, indexing="ij"))
    log_mass = stats.multivariate_normal(model.theta_init, model.sigma_init).logpdf(points)
    log_mass += log_expit(points @ stream.features.T * (2 * stream.outcomes - 1)).sum(axis=2)
    mass = np.exp(log_mass) / np.exp(log_mass).sum()
    found = mb.run_filter(model, stream, "grid")["theta_quantile"].values[0]
    for quantiles, marginal in zip(found, (mass.sum(axis=1), mass.sum(axis=0)), strict=True):
        cdf = np.interp(quantiles, axis, np.cumsum(marginal) - marginal / 2)
        np.testing.assert_allclose(cdf, LEVELS, atol=1e-3)


def test_grid_follows_a_posterior_far_outside_the_prior():
    model = mb.BLR([0], [[0.01]])
    stream = mb.Stream(np.ones((2000, 1)), np.arange(2000) % 20 > 0, np.arange(2000) // 500)
    grid = mb.run_filter(model, stream, "grid")
    assert grid["theta_mean"][-1] > 15 * 0.1
    assert_agree(grid=grid, mcmc=mb.sample(model, stream, seed=0))


def test_grid_refuses_what_it_cannot_resolve(stream):
    with pytest.raises(ValueError, match="past its limit"):
        mb.run_filter(mb.BLR([0, 1], 1e6 * np.eye(2)), stream, "grid")
    with pytest.raises(ValueError, match="d ≤ 2"):
        mb.run_filter(mb.BLR(np.zeros(3), np.eye(3)), mb.simulate_scores(2, 5, d=3), "grid")


def test_grid_smoother_needs_no_memory_of_every_step(model, stream, monkeypatch):
    expected = mb.smooth(model, stream, "grid")
    monkeypatch.setattr(gridpass, "_CELLS_KEPT", 1)
    xr.testing.assert_allclose(mb.smooth(model, stream, "grid"), expected)


@pytest.mark.parametrize("method", ["default", "gibbs"])
def test_samplers_match_the_stored_answers(case, method):
    draws = mb.sample(case.model, case.stream, 600, seed=0, method=method, warmup=100)
    static = case.model.is_static
    assert errors_in_mcse(draws, case.exact["smoothed_mean"][0 if static else ...]).max() < 4.5
    if not static:
        chance = case.exact["smoothed_shift_prob"][1:]
        shift = draws["posterior"]["shift"].values[:, :, 1:]
        count = shift.sum(axis=2).astype(float)
        assert abs(count.mean() - chance.sum()) < 4 * az.mcse(count)


@pytest.mark.parametrize("method", ["default", "gibbs"])
def test_samplers_match_outside_posteriors(shared, method):
    folder = shared / "data" / "posteriors"
    references = json.loads((folder / "reference.json").read_text())
    assert len(references) == 4
    for reference in references.values():
        table = pd.read_csv(folder / reference["data"])
        predictors = table.drop(columns="y")
        if reference["standardise"]:
            predictors = (predictors - predictors.mean()) / predictors.std(ddof=0)
        features = predictors.assign(intercept=1.0)[reference["names"]]
        d = features.shape[1]
        model = mb.BLR(np.zeros(d), np.eye(d) / (reference["prior_precision"] or 1e-6))
        stream = mb.Stream(features, table["y"])
        draws = mb.sample(model, stream, 400, seed=1, method=method, warmup=100)
        assert errors_in_mcse(draws, reference["mean"], reference["mcse_mean"]).max() < 4
        sd_se = az.mcse(draws, method="sd")["theta"].values
        sd = draws["posterior"]["theta"].std(DRAWS).values
        assert (abs(sd - reference["sd"]) < 4 * np.hypot(sd_se, reference["mcse_mean"])).all()


def test_smc_is_close_to_the_stored_answers(case):
    found = mb.run_filter(case.model, case.stream, "smc", particles=512)
    gap = found["theta_mean"].values - case.exact["mean"]
    assert (abs(gap) / case.exact["sd"]).mean() < 0.03
    # Errors over their standard errors are Student-t with 7 degrees of freedom.
    assert 0.4 < np.median(abs(gap) / found["theta_mean_se"].values) < 1.4
    totals = found["log_evidence_runs"].sum("batch").values
    assert stats.ttest_1samp(totals, case.exact["log_evidence"].sum()).pvalue > 1e-3
    assert abs(found["risk"] - case.exact["risk"]).mean() < 2e-3


@pytest.mark.parametrize("alpha", [0, 0.1])
def test_smc_agrees_with_mcmc_on_prefixes_at_twelve_dimensions(alpha):
    model = mb.MarBLR(np.eye(12)[1], 0.2 * np.eye(12), alpha, 0.5)
    stream = model.simulate(mb.simulate_scores(6, 40, d=12, seed=0), seed=4).stream
    smc = mb.run_filter(model, stream, "smc", particles=400)
    for t in (2, 6):
        mcmc = mb.sample(model, stream.prefix(t), 500, seed=t, warmup=150)
        assert_agree(smc=smc.isel(batch=slice(t)), mcmc=mcmc)


@pytest.mark.parametrize(
    ("alpha", "delta2", "jump", "rate"),
    [(0.001, 9, 3, 0.3), (0.05, 0.02, 0.8, 0.3), (0.05, 1, 1, 0.005), (1, 0.05, 0.5, 0.3)],
    ids=["large sharp shift", "more than one shift can explain", "rare events", "always"],
)
def test_references_agree_and_mix_on_awkward_shifts(alpha, delta2, jump, rate):
    theta = np.repeat([[0, 1], [jump, 1]], [6, 2], axis=0)
    stream = mb.simulate_scores(8, 200, event_rate=rate, theta=theta, seed=2)
    model = mb.MarBLR([0, 1], np.diag([0.5, 0.1]), alpha, delta2)
    draws = mb.sample(model, stream, seed=0, warmup=200)
    assert mb.diagnose(draws).converged
    smc = mb.run_filter(model, stream, "smc", particles=512)
    assert_agree(grid=mb.run_filter(model, stream, "grid"), smc=smc, mcmc=draws)


def test_default_sampler_is_right_on_separated_data():
    x = np.linspace(-2, 2, 20)
    model, stream = mb.BLR([0, 0], 25 * np.eye(2)), mb.Stream(np.c_[x**0, x], x > 0, x * 0)
    assert_agree(grid=mb.run_filter(model, stream, "grid"), mcmc=mb.sample(model, stream, seed=0))


def test_default_sampler_agrees_with_gibbs_at_fifty_dimensions():
    model, stream = mb.BLR(np.zeros(50), np.eye(50)), mb.simulate_scores(1, 200, d=50, seed=0)
    draws = {m: mb.sample(model, stream, seed=0, method=m) for m in ("default", "gibbs")}
    assert mb.diagnose(draws["default"]).converged
    assert_agree(**draws)


@pytest.mark.parametrize("static", [True, False])
def test_pymc_is_a_witness_for_both_models(model, stream, static):
    model, stream = (
        mb.BLR(model.theta_init, model.sigma_init) if static else model,
        stream.prefix(5),
    )
    draws = mb.sample(model, stream, 700, 2, seed=0, method="pymc", warmup=300, cores=1)
    own = mb.sample(model, stream, 10)
    assert {k: v.dims for k, v in draws["posterior"].items()} == {
        k: v.dims for k, v in own["posterior"].items()
    }
    exact = last_batch_estimates(mb.run_filter(model, stream, "grid"))
    assert agreement("", "", exact, last_batch_estimates(draws)).passed


def test_a_seed_gives_the_same_answer_on_any_number_of_cores(model, stream):
    draws = [mb.sample(model, stream, 30, seed=0, warmup=60, cores=n) for n in (1, 2)]
    xr.testing.assert_identical(*draws)
    assert not draws[0].equals(mb.sample(model, stream, 30, seed=1, warmup=60))
    runs = [mb.run_filter(model, stream, "smc", particles=64, cores=n) for n in (1, 2)]
    xr.testing.assert_identical(*runs)


def test_thinning_keeps_every_nth_draw(model, stream):
    whole, thinned = (
        mb.sample(model, stream, 90 // n, 1, seed=0, warmup=50, thin=n)["posterior"] for n in (1, 3)
    )
    np.testing.assert_array_equal(whole["theta"][:, ::3], thinned["theta"])


@pytest.mark.parametrize("delta2", [0, 1])
def test_the_last_batch_can_be_kept_alone(stream, delta2):
    model = mb.MarBLR([0, 1], np.eye(2), 0.4, delta2)
    whole, last = (mb.sample(model, stream, 200, 1, 0, last_only=only) for only in (False, True))
    posterior = whole["posterior"].to_dataset().drop_vars("increment")
    xr.testing.assert_equal(posterior.isel(batch=[-1]), last["posterior"].to_dataset())
    np.testing.assert_array_equal(last["sample_stats"]["n_shifts"], posterior["shift"].sum("batch"))
    assert posterior["shift"].any()


def test_draws_work_in_arviz_and_survive_a_file(model, stream, tmp_path):
    dates = pd.date_range("2024-01-01", periods=8).to_numpy()[stream.batch_index]
    dated = mb.Stream(stream.features, stream.outcomes, dates, coef_names=stream.coef_names)
    draws = mb.sample(model, dated, 100, seed=0, warmup=50)
    assert draws["posterior"]["theta"].dims == (*DRAWS, "batch", "coef")
    assert not draws["posterior"]["shift"][:, :, 0].any()
    assert len(az.summary(draws, var_names="theta")) == 16
    assert az.plot_forest(draws, var_names="theta").viz["figure"].item().axes
    draws.to_netcdf(tmp_path / "draws.nc")
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "draws.nc"), draws)


def test_draws_that_cannot_fit_are_refused(model, stream):
    with pytest.raises(ValueError, match="GB is free: lower draws"):
        mb.sample(model, stream, draws=10**10)


def test_diagnosis_is_not_fooled(stream):
    model = mb.MarBLR([0, 1], np.eye(2), 1e-12, 1)
    draws = mb.sample(model, stream, seed=0, warmup=100)
    diagnosis = mb.diagnose(draws)
    assert diagnosis.converged
    assert diagnosis.never_fired == 7
    assert "never fired" in str(diagnosis)
    posterior = draws["posterior"].to_dataset()
    assert not mb.diagnose(posterior.isel(chain=[0])).converged
    assert not mb.diagnose(posterior * 0).converged
    assert not mb.diagnose(posterior.assign(theta=posterior.theta + posterior.chain)).converged


def test_diagnosis_sees_the_shifts_when_only_the_last_batch_is_kept(model, stream):
    draws = mb.sample(model, stream, seed=0, warmup=100, last_only=True)
    assert mb.diagnose(draws).converged
    posterior = draws["posterior"].to_dataset()
    stuck = posterior.assign(shift=0 * posterior["shift"] + (posterior["chain"] > 1))
    for kept in (stuck, stuck.isel(batch=-1)):
        assert not mb.diagnose(kept).converged
    draws["sample_stats"]["n_shifts"] += posterior["chain"]
    assert not mb.diagnose(draws).converged
