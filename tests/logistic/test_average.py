"""Averages of models, the choice of a prior, and whether a model fits."""

import numpy as np
import pytest
import xarray as xr

import marblr as mb
from marblr.revision.priors import favoured_prior
from marblr.validation.checks.pairwise import pairwise_agreement
from marblr.validation.evidence import quick_log_evidence

PRIOR = [0, 1], np.diag([0.25, 0.1])
NOISY = mb.DynamicLogistic(*PRIOR, [(0.03, 1)], [(1, 1)])
AVERAGE = mb.ModelAverage([mb.BLR(*PRIOR), mb.MarBLR(*PRIOR, 0.2), NOISY], [3, 1, 1])


@pytest.mark.parametrize("solve", [mb.run_filter, mb.smooth])
def test_an_average_of_chances_is_checked_by_the_model_that_it_equals(stream, solve):
    # With one chance of a shift, not knowing alpha is the same as knowing its mean.
    average = mb.ModelAverage([mb.MarBLR(*PRIOR, alpha, 4) for alpha in (0, 1)], [0.7, 0.3])
    two = mb.Stream(stream.features, stream.outcomes, stream.batch_index > 3)
    found, expected = solve(average, two, "grid"), solve(mb.MarBLR(*PRIOR, 0.3, 4), two, "grid")
    for name in expected:
        most = 5e-3 if name == "theta_quantile" else 1e-5
        np.testing.assert_allclose(found[name], expected[name], atol=most)
    assert found["model_prob"].values[-1, 1] == pytest.approx(
        expected["shift_prob"].values[-1], abs=1e-5
    )


def test_references_agree_and_the_filter_with_them(stream, tmp_path):
    answers = {
        "grid": mb.run_filter(AVERAGE, stream, "grid"),
        "smc": mb.run_filter(AVERAGE, stream, "smc", particles=512),
        "mcmc": mb.sample(AVERAGE, stream, seed=0, warmup=100),
    }
    for outcome in pairwise_agreement(answers, ""):
        assert outcome.passed, outcome
    chances = answers["grid"]["model_prob"]
    shares = np.bincount(answers["mcmc"]["posterior"]["model"].values.ravel(), minlength=3) / 4000
    np.testing.assert_allclose(shares, chances[-1], atol=4 * 0.5 / np.sqrt(4000))
    np.testing.assert_allclose(mb.run_filter(AVERAGE, stream)["model_prob"], chances, atol=0.01)
    check = mb.compare(AVERAGE, stream)
    assert check.verdicts["mixture"].status == "agrees"
    check.save(tmp_path)
    assert "model_prob" in xr.load_datatree(tmp_path / "results.nc")["reference"]


def test_an_average_can_be_calibrated():
    design, here = mb.simulate_scores(4, 20, seed=0), mb.Runner(workers=1, progress=False)
    assert mb.calibrate(AVERAGE, design, "mixture", replicates=60, runner=here).passed


@pytest.mark.parametrize("model", [AVERAGE, NOISY], ids=["average", "dynamic"])
def test_a_reviser_follows_run_filter_through_a_file(model, stream, tmp_path):
    settings = mb.FilterSettings(keep_rows=False)
    whole, reviser = mb.run_filter(model, stream, settings), mb.Reviser(model, settings)
    for t, (features, outcomes, _) in enumerate(stream.batches.each()):
        np.testing.assert_allclose(
            reviser.predict(features), whole["risk"][stream.batch_index == t]
        )
        reviser.update(features, outcomes)
        reviser.save(tmp_path / "state.json")
        reviser = mb.Reviser.load(tmp_path / "state.json")
        assert reviser.passing_prob == pytest.approx(whole["passing_prob"][t])
    np.testing.assert_allclose(reviser.cov, whole["theta_cov"][-1])
    assert reviser.prior.to_dict() == model.to_dict()


@pytest.mark.parametrize(
    ("models", "weights", "message"),
    [
        ([], None, "at least one model"),
        ([NOISY, "BLR"], None, "must be a DynamicLogistic"),
        ([NOISY, mb.BLR([0], [[1]])], None, "same number of coefficients"),
        ([NOISY, mb.DynamicLogistic(*PRIOR, beta=1)], None, "share one beta"),
        ([NOISY, NOISY], [1, -1], "none negative"),
        ([NOISY, NOISY], [1], "must be 2 numbers"),
    ],
)
def test_a_bad_average_is_named(models, weights, message):
    with pytest.raises(ValueError, match=message):
        mb.ModelAverage(models, weights)


@pytest.mark.parametrize(("variance", "alpha"), [(0.01, 0), (30, 0), (0.3, 0.1), (10, 0.3)])
def test_the_chosen_prior_has_about_the_evidence_of_the_true_one(variance, alpha):
    truth = mb.MarBLR([0, 1], variance * np.array([[1.3, 0.27], [0.27, 0.25]]), alpha, 1)
    stream = truth.simulate(mb.simulate_scores(30, 100, seed=0), seed=3).stream
    chosen = favoured_prior(stream)
    assert quick_log_evidence(chosen, stream) > quick_log_evidence(truth, stream) - 2
    assert chosen.is_static == (alpha == 0)


def test_the_favoured_prior_has_about_the_most_evidence(shared):
    revision = mb.revise(shared / "data" / "streams" / "bank.csv")
    theta, sigma = revision.prior.theta_init, revision.prior.sigma_init
    others = [mb.MarBLR(theta, k * sigma, a, 1 / k) for k in (0.1, 1, 10) for a in (0, 0.03, 1)]
    evidence = [quick_log_evidence(other, revision.stream) for other in others]
    assert quick_log_evidence(revision.prior, revision.stream) > max(evidence) - 1


@pytest.mark.parametrize("rows", [1, 80])
@pytest.mark.parametrize("model", [*AVERAGE.models, AVERAGE], ids=lambda m: type(m).__name__)
def test_no_fault_is_found_with_the_true_model(model, rows):
    stream = model.simulate(mb.simulate_scores(40, rows, seed=rows), seed=1).stream
    found = mb.assess(model, stream)
    assert found.fits, found
    assert str(found).startswith("No fault was found")


@pytest.mark.parametrize(
    ("truth", "model", "words"),
    [
        (NOISY, mb.MarBLR(*PRIOR), ["misses effects that pass", "vary more"]),
        (mb.MarBLR(*PRIOR, 0.1, 2), mb.BLR(*PRIOR), ["misses shifts that last", "it lags"]),
        (mb.BLR(*PRIOR), mb.MarBLR(*PRIOR, 1, 10), ["settings do not suit", "vary less"]),
    ],
)
def test_faults_are_named_and_the_suggestion_mends_them(truth, model, words):
    stream = truth.simulate(mb.simulate_scores(80, 150, seed=0), seed=0).stream
    found = mb.assess(model, stream)
    assert all(each in found.conclusion for each in words), found
    assert mb.assess(found.suggestion, stream).fits


def test_the_posterior_of_the_settings_holds_the_truth():
    truth = mb.MarBLR(*PRIOR, 0.1, 2)
    stream = truth.simulate(mb.simulate_scores(150, 200, seed=0), seed=0).stream
    settings = mb.assess(truth, stream).settings
    for name in ("alpha", "delta2"):
        assert 0.5 < settings["median"][name] / getattr(truth, name) < 2


def test_marblr_misses_the_days_of_flights(shared):
    found = mb.assess(
        mb.MarBLR(*PRIOR), mb.read_stream(shared / "data" / "streams" / "flights.csv")
    )
    assert "misses effects that pass after one batch" in found.conclusion
