"""Draws in PyMC and ArviZ, and PyMC programs as models."""

from datetime import date

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import marblr as mb

PRIOR = [0, 1], np.diag([1, 0.3])
EVERYTHING = mb.DynamicLogistic(*PRIOR, [(0.2, 1), (0.2, [[1, 0], [0, 0]])], [(0.3, 1)], 0.3)
FAR = mb.simulate_scores(4, 30, theta=[2.5, 1], seed=0)
COUNTS = mb.Stream(
    FAR.features, 3 * FAR.outcomes, FAR.batch_index, *np.outer([4, 0.7, 0.2], [1] * 120)
)
# PyTensor's Python backend is slow to run, and far quicker to start.
UNCOMPILED = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}


@pytest.mark.parametrize("method", ["default", "gibbs"])
@pytest.mark.parametrize("model", [mb.BLR(*PRIOR), mb.MarBLR(*PRIOR, 0.3)], ids=["BLR", "MarBLR"])
def test_pymc_predicts_from_the_posterior_and_not_the_prior(model, method):
    draws = mb.sample(model, FAR, 50, 2, 0, method, warmup=50)
    found = pm.sample_posterior_predictive(draws, model=model.to_pymc(FAR), **UNCOMPILED)
    # The prior would give 0.3.
    assert abs(found["posterior_predictive"]["outcome"].mean() - FAR.event_rate) < 0.05


def test_the_free_variables_rebuild_the_draws_and_follow_their_prior_where_idle():
    draws = mb.sample(EVERYTHING, COUNTS, 100, 2, 0, warmup=50)
    in_pymc = EVERYTHING.to_pymc(COUNTS)
    theirs = pm.compute_log_likelihood(draws.copy(), model=in_pymc, **UNCOMPILED)
    ours = mb.add_predictive(draws, EVERYTHING, COUNTS, prior_draws=1)
    np.testing.assert_allclose(*(each["log_likelihood"]["outcome"] for each in (ours, theirs)))
    posterior = draws["posterior"].to_dataset().isel(batch=slice(1, None))
    idle = posterior["increment"].values[posterior["shift"].values == 0]
    assert stats.kstest(idle.ravel(), "norm").pvalue > 1e-3
    predicted = pm.sample_posterior_predictive(draws, model=in_pymc, **UNCOMPILED)
    assert abs(predicted["posterior_predictive"]["outcome"].mean() - COUNTS.outcomes.mean()) < 0.15


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_draws_of_the_last_batch_alone_predict_nothing(model):
    draws = mb.sample(model, FAR, 10, 1, 0, last_only=True)
    with pytest.raises(ValueError, match=r"broadcast|shape"):
        pm.sample_posterior_predictive(draws, model=model.to_pymc(FAR), **UNCOMPILED)
    with pytest.raises(ValueError, match="last_only"):
        mb.add_predictive(draws, model, FAR)


def test_one_call_adds_what_arviz_needs():
    model = mb.BLR(*PRIOR)
    draws = mb.sample(model, FAR, 300, 2, 0)
    whole = mb.add_predictive(draws, model, FAR, seed=0)
    assert "log_likelihood" not in draws
    assert 1 < az.loo(whole).p < 3
    assert whole["prior_predictive"]["outcome"].mean() < 0.4
    assert abs(whole["posterior_predictive"]["outcome"].mean() - FAR.event_rate) < 0.05
    assert az.plot_prior_posterior(whole, var_names="theta").viz["figure"].item().axes


@pytest.mark.parametrize(
    "labels",
    [
        pd.period_range("2024-01", periods=4, freq="M"),
        np.array([date(2024, month, 1) for month in range(1, 5)]),
        pd.date_range("2024-01-01", periods=4, freq="MS", tz="UTC"),
    ],
    ids=["periods", "dates", "zoned"],
)
def test_results_with_dates_for_labels_save(model, labels, tmp_path):
    stream = mb.Stream(FAR.features, FAR.outcomes, labels[FAR.batch_index])
    draws = mb.add_predictive(mb.sample(model, stream, 5, 1, 0), model, stream, prior_draws=2)
    draws.to_netcdf(tmp_path / "draws.nc")
    mb.run_filter(model, stream).to_netcdf(tmp_path / "filter.nc")
    assert xr.load_dataset(tmp_path / "filter.nc")["batch"][1] == np.datetime64("2024-02-01")


def test_settings_are_named_and_may_have_priors(model):
    plain = model.to_pymc(FAR)
    assert plain["delta2"].get_value() == model.delta2
    always = pm.do(plain, {"alpha": 1.0})["shift"]
    assert pm.draw(always, mode="FAST_COMPILE").tolist() == [0, 1, 1, 1]
    learnt = model.to_pymc(FAR, likelihood=False, alpha=pm.Beta.dist(1, 30))
    assert learnt["alpha"] in learnt.free_RVs
    assert not learnt.observed_RVs
    with pytest.raises(ValueError, match=r"no setting delta; it has .*delta2"):
        model.to_pymc(FAR, delta=1)


def mislabelled(stream, rate=0.15):
    with mb.BLR(*PRIOR).to_pymc(stream, likelihood=False) as model:
        risk = rate + (1 - 2 * rate) * pm.math.sigmoid(model["logit"])
        pm.Bernoulli("outcome", p=risk, observed=stream.outcomes)
    return model


def test_a_program_judges_filters(tmp_path):
    stream = mb.simulate_scores(1, 150, theta=[1, 0.6], seed=0)
    axis = np.linspace(-5, 6, 221)
    points = np.dstack(np.meshgrid(axis, axis)).reshape(-1, 2)
    risk = 0.15 + 0.7 / (1 + np.exp(-points @ stream.features.T))
    mass = stats.multivariate_normal(*PRIOR).pdf(points)
    mass *= stats.bernoulli.pmf(stream.outcomes, risk).prod(axis=1)
    right = mb.Moments([np.average(points, 0, mass)], [np.cov(points.T, aweights=mass, ddof=0)])
    check = mb.compare(mb.Program(mislabelled), stream, filters=[right, mb.BLR(*PRIOR)])
    assert [each.status for each in check.verdicts.values()] == ["agrees", "differs"]
    assert "R-hat" in check.heading
    assert "0 divergences" in check.save(tmp_path).read_text()


def with_theta(name, size):
    with pm.Model() as model:
        pm.Normal(name, shape=size)
    return model


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda _: with_theta("beta", 2), {}, r"no variable `theta`; it has \['beta'\]"),
        (lambda _: with_theta("theta", 3), {}, r"theta must have shape \(2,\) or \(4, 2\)"),
        (lambda _: None, {}, "must return a pm.Model"),
        (mislabelled, {}, "filters do not apply to a Program"),
        (mislabelled, {"reference": "grid"}, "sampled by PyMC"),
        (3, {}, "must be a function"),
    ],
)
def test_a_bad_program_is_named(build, options, message):
    with pytest.raises(ValueError, match=message):
        mb.compare(mb.Program(build), FAR, **options)
