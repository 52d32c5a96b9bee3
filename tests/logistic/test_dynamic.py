"""The general model, through every filter and reference."""

import json
from pathlib import Path
from types import SimpleNamespace

import arviz as az
import numpy as np
import pytest
from scipy import stats

import marblr as mb
from marblr.inference.logistic.results import standard_deviations
from marblr.models.likelihood import log_likelihood
from marblr.validation.checks.enumeration import (
    enumerate_shifts,
    estimates_from_draws,
    estimates_from_smoother,
)
from marblr.validation.checks.outcomes import agreement
from marblr.validation.checks.pairwise import last_batch_estimates

PRIOR = [0, 1], np.diag([0.25, 0.1])
ASLANT, LEVEL = [[0.5, 0.2], [0.2, 0.2]], [[1, 0], [0, 0]]
KINDS = {
    "two of each": ([(0.3, 0.05), (0.02, 4)], [(0.9, 0.1), (0.01, 9)], 0),
    "matrices": ([(0.1, ASLANT)], [(0.3, LEVEL)], 0),
    "tied slope": ([(0.2, LEVEL)], [], 0),
    "no shifts": ([], [(1, 0.5)], 0),
    "random walk": ([(1, 0.1)], [(0.1, 4)], 0),
    "no size": ([(0.1, 0), (0.1, 1)], [(0.2, 0)], 0),
    "robust": ([(0.1, 1)], [(0.1, 3)], 0.3),
}


@pytest.fixture(params=["bad-batch", "junk-scores", "noisy-batches", "two-sizes"])
def case(request):
    """A stream with answers that were computed independently."""
    path = Path(__file__).parent / "dynamic-cases" / f"{request.param}.json"
    stored = json.loads(path.read_text())
    logit, names = np.array(stored["score_logit"]), "theta_init sigma_init shifts passing beta"
    return SimpleNamespace(
        model=mb.DynamicLogistic(*(stored[name] for name in names.split())),
        stream=mb.Stream(np.c_[logit**0, logit], stored["outcome"], stored["batch"]),
        exact={name: np.array(values) for name, values in stored["exact"].items()},
    )


def mean_error(found, mean, sd):
    return (abs(found["theta_mean"].values - mean) / sd).mean()


def test_grid_matches_the_stored_answers(case):
    for solve, prefix in ((mb.run_filter, ""), (mb.smooth, "smoothed_")):
        found = solve(case.model, case.stream, "grid")
        answers = {name.removeprefix("theta_"): values.values for name, values in found.items()}
        answers["sd"] = standard_deviations(answers["cov"])
        for name in answers.keys() - {"cov", "quantile", "passing_prob"}:
            np.testing.assert_allclose(answers[name], case.exact[prefix + name], atol=1e-4, rtol=0)


def test_default_filter_and_smoother_are_close_to_the_stored_answers(case):
    found, exact = mb.run_filter(case.model, case.stream), case.exact
    assert mean_error(found, exact["mean"], exact["sd"]) < 0.03
    for name, most in {"risk": 0.005, "shift_prob": 0.03, "log_evidence": 0.05}.items():
        assert abs(found[name] - exact[name]).max() < most
    smoothed = mb.smooth(case.model, case.stream, paths=2000)
    assert mean_error(smoothed, exact["smoothed_mean"], exact["smoothed_sd"]) < 0.07


def test_samplers_match_the_stored_answers(case):
    draws = mb.sample(case.model, case.stream, 500, seed=0, warmup=100)
    gap = draws["posterior"]["theta"].mean(("chain", "draw")) - case.exact["smoothed_mean"]
    assert (abs(gap) / az.mcse(draws, var_names="theta")["theta"]).max() < 4.5
    smc = mb.run_filter(case.model, case.stream.prefix(25), "smc", particles=256)
    gap = smc["theta_mean"].values - case.exact["mean"][:25]
    # Errors over their standard errors are Student-t with 7 degrees of freedom.
    assert 0.3 < np.median(abs(gap) / smc["theta_mean_se"].values) < 1.5
    totals = smc["log_evidence_runs"].sum("batch").values
    assert stats.ttest_1samp(totals, case.exact["log_evidence"][:25].sum()).pvalue > 1e-3


@pytest.mark.parametrize("name", KINDS)
def test_every_reference_matches_enumeration(name):
    model, n = mb.DynamicLogistic(*PRIOR, *KINDS[name]), 2 if name == "two of each" else 3
    stream = mb.simulate_scores(n, 8, theta=[[0, 1], [1.5, 0.5], [0, 1]][:n], seed=0)
    listed = enumerate_shifts(model, stream, points=1024)
    found = [
        estimates_from_smoother(mb.smooth(model, stream, "grid")),
        last_batch_estimates(mb.run_filter(model, stream, "grid")),
        last_batch_estimates(mb.run_filter(model, stream, "smc", particles=512)),
        estimates_from_draws(mb.sample(model, stream, 1000, seed=0, warmup=50)),
    ]
    for estimates in found:
        assert (outcome := agreement("", name, listed, estimates)).passed, outcome


@pytest.mark.parametrize(("batches", "rows"), [(12, 30), (40, 1)])
@pytest.mark.parametrize("name", KINDS)
def test_default_is_close_to_the_grid_on_fresh_streams(name, batches, rows):
    model = mb.DynamicLogistic(*PRIOR, *KINDS[name])
    stream = model.simulate(mb.simulate_scores(batches, rows, seed=1), seed=2).stream
    for solve, most in ((mb.run_filter, 0.03), (mb.smooth, 0.07)):
        found, exact = solve(model, stream), solve(model, stream, "grid")
        sd = standard_deviations(exact["theta_cov"].values)
        assert mean_error(found, exact["theta_mean"].values, sd) < most
        for each in {"shift_prob", "passing_prob", "risk"} & exact.keys():
            assert abs(found[each] - exact[each]).max() < most


def test_default_agrees_with_smc_at_four_coefficients():
    model = mb.DynamicLogistic(np.eye(4)[1], 0.1 * np.eye(4), [(0.1, 1)], [(0.2, 3)])
    stream = model.simulate(mb.simulate_scores(8, 60, d=4, seed=0), seed=1).stream
    assert mb.compare(model, stream).verdicts["mixture"].status == "agrees"


def test_an_outlier_is_told_from_a_change():
    model = mb.DynamicLogistic(*PRIOR, [(0.03, 4)], [(0.03, 4)])
    theta = np.tile([0.0, 1], (16, 1))
    theta[5, 0], theta[11:, 0] = -1.5, 1.5
    stream = mb.simulate_scores(16, 200, theta=theta, seed=0)
    now, hindsight = mb.run_filter(model, stream), mb.smooth(model, stream)
    # At the time, the two cannot be told apart.
    np.testing.assert_allclose(now["passing_prob"][[5, 11]], 0.5, atol=0.1)
    assert np.flatnonzero(hindsight["passing_prob"] > 0.8).tolist() == [5]
    assert np.flatnonzero(hindsight["shift_prob"] > 0.8).tolist() == [11]


def test_beta_ignores_junk_scores():
    clean = mb.simulate_scores(20, 100, seed=0)
    features = clean.features.copy()
    features[::40, 1] = 11.5 * (1 - 2 * clean.outcomes[::40])
    junk = mb.Stream(features, clean.outcomes, clean.batch_index)
    plain, robust = (
        mb.run_filter(mb.DynamicLogistic(*PRIOR, beta=beta), junk)["theta_mean"][-1, 1]
        for beta in (0, 0.5)
    )
    assert plain < 0.5
    assert abs(robust - 1) < 0.2


def test_the_divergence_tends_to_the_likelihood_and_is_bounded():
    y, x = np.array([1.0, 0, 1, 0]), np.array([0.3, 2, -4, -1])
    np.testing.assert_allclose(log_likelihood(y, x, 1e-7), log_likelihood(y, x), atol=1e-5)
    assert log_likelihood(np.ones(1), np.array([-500.0]), 0.5) == pytest.approx(-2)


@pytest.mark.parametrize("method", ["mixture", "paper", "grid"])
def test_marblr_is_a_special_case(model, stream, method):
    general = mb.DynamicLogistic(model.theta_init, model.sigma_init, [(model.alpha, model.delta2)])
    assert mb.run_filter(general, stream, method).equals(mb.run_filter(model, stream, method))


def test_simulated_courses_have_the_moments_of_the_prior():
    model, rng = mb.DynamicLogistic(*PRIOR, *KINDS["matrices"]), np.random.default_rng(0)
    courses = [model.draw_course(3, rng) for _ in range(4000)]
    theta, _, effect, passing = map(np.array, zip(*courses, strict=True))
    assert stats.binomtest(passing.sum(), passing.size, 0.3).pvalue > 1e-3
    gaps = theta[:, -1] + effect[:, -1] - model.theta_init
    products = gaps[:, :, None] * gaps[:, None, :]
    expected = PRIOR[1] + 2 * 0.1 * np.array(ASLANT) + 0.3 * np.array(LEVEL)
    assert (abs(products.mean(axis=0) - expected) < 4 * stats.sem(products)).all()


@pytest.mark.parametrize("seed", range(30))
def test_any_model_and_stream_leave_a_proper_belief(seed):
    rng = np.random.default_rng(seed)
    d, rows = rng.choice([1, 2, 3, 9]), rng.choice([1, 3, 40])
    features = rng.standard_t(2, (120, d)) * 10.0 ** rng.integers(-2, 2, d)
    trials = rng.choice([1, 1, 0, 5, 1000], 120) ** rng.integers(2)
    events = rng.binomial(trials, np.repeat(rng.choice([0, 0.02, 0.5, 1], 4), 30))
    extras = trials, rng.exponential(size=120) ** rng.integers(2), rng.normal(0, 3, 120)
    lists = [[(p, rng.choice([0, 1e-3, 1, 50])) for p in ps] for ps in rng.dirichlet([1] * 3, 2)]
    kinds = (each[: rng.integers(4)] for each in lists)
    prior = rng.normal(size=d), 10.0 ** rng.integers(-3, 3) * np.eye(d)
    model = mb.DynamicLogistic(*prior, *kinds, beta=rng.choice([0, 0, 0.01, 0.5]))
    found = mb.run_filter(model, mb.Stream(features, events, np.arange(120) // rows, *extras))
    assert all(np.isfinite(values).all() for values in found.values())
    assert (np.linalg.eigvalsh(found["theta_cov"]) > 0).all()
    assert abs(found["risk"] - 0.5).max() <= 0.5


def test_what_does_not_apply_is_left_out_with_a_reason(stream, tmp_path):
    model = mb.DynamicLogistic(*PRIOR, *KINDS["robust"])
    check = mb.compare(model, stream)
    assert list(check.verdicts) == ["mixture"]
    assert "passing effects" in check.verdicts["mixture"].reason
    assert not check.regrets
    page = check.save(tmp_path).read_text()
    for text in (page, str(check)):
        assert "paper is left out: the printed filter does not apply" in text
        assert "Regret is left out" in text
    assert json.loads((tmp_path / "summary.json").read_text())["model"]["beta"] == 0.3
    for refused in (
        lambda: mb.run_filter(model, stream, "paper"),
        lambda: mb.run_filter(model, stream, mb.filters.Printed),
        lambda: mb.compare(model, stream, filters="paper"),
        lambda: mb.type_i_regret(model, stream, np.zeros(8)),
        lambda: mb.type_ii_regret(model, stream, np.zeros(8)),
        lambda: mb.sample(model, stream, method="gibbs"),
        lambda: mb.calibrate(model, stream),
    ):
        with pytest.raises(ValueError, match="does not apply to"):
            refused()


@pytest.mark.parametrize("reference", ["grid", "mcmc"])
def test_a_wrong_probability_of_passing_effects_is_caught(stream, reference):
    model = mb.DynamicLogistic(*PRIOR, [(0.1, 1)], [(0.5, 2)])
    right = mb.run_filter(model, stream)
    filters = {"right": right, "wrong": right.assign(passing_prob=0 * right["passing_prob"])}
    verdicts = mb.compare(model, stream, filters=filters, reference=reference).verdicts
    assert verdicts["right"].status == "agrees"
    assert "differs: its probability of a passing effect" in str(verdicts["wrong"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shifts": [(0.7, 1), (0.4, 1)]}, "chances in shifts add up to 1.1"),
        ({"passing": [(-0.1, 1)]}, "a chance in passing"),
        ({"shifts": [(0.1, -1)]}, "a size in shifts must be"),
        ({"shifts": [(0.1, [[1, 2], [2, 1]])]}, "size in shifts is not a covariance"),
        ({"passing": [(0.1, [[1, 0.5], [0, 1]])]}, "size in passing must be symmetric"),
        ({"passing": [(0.1, np.eye(3))]}, r"must have shape \(2, 2\)"),
        ({"shifts": (0.1, 1)}, r"list of \(chance, size\)"),
        ({"shifts": [(0.01, 1)] * 9}, "at most 8 kinds"),
        ({"beta": -1}, "beta must be"),
    ],
)
def test_a_bad_model_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        mb.DynamicLogistic(*PRIOR, **settings)
