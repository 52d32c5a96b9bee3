"""Wrong answers that look right by some measure must not agree, and right ones must."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import marblr as mb


def moments(result, **changes):
    names = ("theta_mean", "theta_cov", "shift_prob", "log_evidence", "risk")
    return replace(mb.Moments(*(result[name].values.copy() for name in names)), **changes)


@pytest.fixture(scope="module")
def rare():
    """About 0.6% of rows are events, so the two coefficients are strongly correlated."""
    rng = np.random.default_rng(0)
    logit = rng.normal(-5.3, 0.6, 6000)
    outcomes = rng.random(6000) < 1 / (1 + np.exp(-logit))
    stream = mb.Stream(np.c_[np.ones(6000), logit], outcomes, np.arange(6000) // 500)
    model = mb.MarBLR([0, 1], np.diag([0.3, 0.01]), 0.05, 0.2)
    return model, stream, mb.run_filter(model, stream, "grid")


def verdict_on(rare, **changes):
    model, stream, exact = rare
    filters = {"it": moments(exact, **changes)}
    return mb.compare(model, stream, filters=filters, reference=exact).verdicts["it"]


def test_the_exact_moments_agree_and_the_verdict_gives_its_scope(rare):
    status, reason = verdict_on(rare)
    assert status == "agrees"
    assert "Checked at all 12 batches: means, covariances, risks, shift" in reason
    assert "Not checked: its risks (which it does not give)" in verdict_on(rare, risk=None).reason


@pytest.mark.parametrize(("factor", "status"), [(-1, "differs"), (0, "differs"), (5, "failed")])
def test_the_correlation_counts(rare, factor, status):
    cov = rare[2]["theta_cov"].values * [[1, factor], [factor, 1]]
    assert verdict_on(rare, theta_cov=cov).status == status


def test_a_covariance_must_be_symmetric(rare):
    assert verdict_on(rare, theta_cov=np.tril(rare[2]["theta_cov"])).status == "failed"


@pytest.mark.parametrize("factor", [0, 3])
def test_small_risks_are_judged_by_their_size(rare, factor):
    status, reason = verdict_on(rare, risk=factor * rare[2]["risk"].values)
    assert (status, "of their size" in reason) == ("differs", True)


def test_the_evidence_counts_even_if_each_batch_is_near(rare):
    evidence = rare[2]["log_evidence"].values
    assert "log evidence is off" in verdict_on(rare, log_evidence=evidence - 30).reason
    assert "total log evidence" in verdict_on(rare, log_evidence=evidence - 0.5).reason


def test_joint_errors_have_their_known_values(rare):
    model, stream, exact = rare
    mean, cov = exact["theta_mean"].values, exact["theta_cov"].values
    moved = mb.Moments(mean + np.linalg.cholesky(cov) @ [0.3, 0.4], 4 * cov)
    row = mb.compare(model, stream, filters={"it": moved}, reference=exact).figures.loc["it"]
    kl = 2 * np.log(2) + (2 + 0.25) / 8 - 1
    found = row[["joint_mean_error", "joint_sd_ratio", "kl"]].tolist()
    assert found == pytest.approx([0.5, 2, kl])
    assert row["verdict"] == "differs"


def test_nothing_hides_between_the_checkpoints_of_mcmc():
    model, stream = mb.BLR([0, 1], 0.3 * np.eye(2)), mb.simulate_scores(60, 10, seed=0)
    exact = mb.run_filter(model, stream, "grid")
    mean, inverted = exact["theta_mean"].values.copy(), 1 - exact["risk"].values
    mean[21:37] += 10 * np.sqrt(np.einsum("tii->ti", exact["theta_cov"]))[21:37]
    filters = {
        "means": moments(exact, theta_mean=mean),
        "risks": moments(exact, risk=inverted),
        "late risks": moments(
            exact, risk=np.where(stream.batch_index == 44, inverted, 1 - inverted)
        ),
        "evidence": moments(exact, log_evidence=exact["log_evidence"].values - 5),
        "right": moments(exact),
    }
    verdicts = mb.compare(model, stream, filters=filters, reference="mcmc", effort=2).verdicts
    statuses = [verdict.status for verdict in verdicts.values()]
    assert statuses == ["differs", "differs", "differs", "inconclusive", "agrees"]
    assert "of 60 batches" in verdicts["right"].reason
    assert "the other batches" in verdicts["right"].reason


@pytest.fixture(scope="module")
def skewed():
    model, stream = mb.example()
    return model, stream, mb.run_filter(model, stream, "grid")


def test_an_outsider_may_give_the_shape_of_its_posterior(skewed):
    model, stream, exact = skewed
    online, mixtures = mb.OnlineFilter(model), []
    for *batch, _ in stream.batches.each():
        online.update(*batch)
        mixtures.append(online.mixture)
    rng, draws = np.random.default_rng(0), []
    for weights, means, covs, _ in mixtures:
        chosen = rng.choice(len(weights), 20_000, p=weights)
        noise = np.linalg.cholesky(covs)[chosen] @ rng.normal(size=(20_000, 2, 1))
        draws.append(means[chosen] + noise[..., 0])
    some = exact["theta_quantile"].isel(level=slice(None, None, 4))
    filters = {
        "grid": exact,
        "quantiles": moments(exact, theta_quantile=some.values, levels=some["level"].values),
        "mixtures": moments(exact, mixtures=mixtures),
        "draws": moments(exact, draws=draws),
        "gaussian": moments(exact),
    }
    check = mb.compare(model, stream, filters=filters, reference=exact)
    distance = check.figures["wasserstein"]
    assert distance["grid"] < 1e-9
    assert (distance.drop("gaussian") < distance["gaussian"] / 3).all()
    marked = check.table.loc["Wasserstein distance (SDs)"].str.endswith("*")
    assert marked.tolist() == [False] * 4 + [True]
    assert check.figures["log_loss"].tolist() == check.figures["exact_log_loss"].tolist()


def test_a_reference_may_be_given(model, stream):
    first = mb.compare(model, stream)
    for given in (first.reference, first.reference.result, moments(first.reference.result)):
        again = mb.compare(model, stream, reference=given)
        assert again.figures["kl"].tolist() == pytest.approx(first.figures["kl"].tolist())
    printed = mb.compare(model, stream, reference=mb.run_filter(model, stream, "paper"))
    assert printed.figures.loc["paper", "mean_error"] < 1e-9
    assert "not exact" in printed.reference.description
    assert "Try" in first.verdicts["paper"].reason


def test_a_reference_that_does_not_fit_is_refused(model, stream):
    earlier = mb.compare(model, stream.prefix(3), filters=["mixture"]).reference
    smoothed = mb.smooth(model, stream, method="grid")
    for given, cause in (
        (earlier, "another"),
        (earlier.result, "shape"),
        (smoothed, "later"),
        (3, "must be"),
    ):
        with pytest.raises(ValueError, match=cause):
            mb.compare(model, stream, reference=given)


def test_run_filter_takes_a_class(model, stream):
    found, built_in = (mb.run_filter(model, stream, way) for way in (mb.filters.Printed, "paper"))
    names = ["theta_mean", "theta_cov", "risk", "log_evidence"]
    xr.testing.assert_allclose(found[names], built_in[names])


def test_the_grid_pools_tied_rows_without_changing_its_answer(model):
    rng = np.random.default_rng(0)
    features = np.c_[np.ones(300), rng.choice([-1.0, 0.5, 2], 300)]
    outcomes, batch = rng.random(300) < 0.4, rng.integers(0, 4, 300)
    untied = features + 1e-10 * rng.normal(size=(300, 2))
    results = (
        mb.run_filter(model, mb.Stream(z, outcomes, batch), "grid") for z in (features, untied)
    )
    xr.testing.assert_allclose(*results, atol=1e-6)
