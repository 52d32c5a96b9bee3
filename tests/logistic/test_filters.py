import numpy as np
import pytest
from scipy.special import expit

import marblr as mb
from marblr.inference.logistic.mixture import state
from marblr.inference.logistic.mixture.settings import from_paper_to_mixture
from marblr.inference.logistic.published import printed
from marblr.inference.logistic.results import standard_deviations
from marblr.validation.comparison.contenders import run_contender
from marblr.validation.diagnostics import diagnose

SETTINGS = {"paper": "paper", **from_paper_to_mixture()}


def mean_error(fast, exact_mean, exact_sd):
    return (abs(fast["theta_mean"].values - exact_mean) / exact_sd).mean()


def error_against_grid(model, stream):
    exact = mb.run_filter(model, stream, "grid")
    sd = standard_deviations(exact["theta_cov"].values)
    return mean_error(mb.run_filter(model, stream), exact["theta_mean"].values, sd)


def remove_departures(monkeypatch, model, additive, converge, spread):
    """Three of the settings, as changes to the printed equations."""

    def add_the_prior(belief, w, delta2):
        return belief._replace(cov=belief.cov + w * delta2 * model.sigma_init)

    def newton(prior, batch):
        theta, z, y = prior.mean, batch.z, batch.y
        for _ in range(30):
            cov = np.linalg.inv(printed._curvature(prior, batch, theta))
            pull = np.linalg.solve(prior.cov, theta - prior.mean)
            theta = theta + cov @ (z.T @ (y - expit(z @ theta)) - pull)
        return printed.Gaussian(theta, cov)

    def with_spread(q, fits):
        gaps = np.array([fit.mean for fit in fits]) - printed.merged_mean(q, fits)
        return (np.tensordot(q, [fit.cov for fit in fits], 1) + (gaps.T * q) @ gaps) / sum(q)

    changes = {"branch": add_the_prior, "newton_step": newton, "merged_cov": with_spread}
    for (name, change), chosen in zip(changes.items(), (additive, converge, spread), strict=True):
        if chosen:
            monkeypatch.setattr(printed, name, change)


def printed_answers(model, stream):
    result = run_contender(mb.filters.Printed, model, stream)
    assert not result.failure
    return result.result


@pytest.mark.parametrize("d", [2, 4])
@pytest.mark.parametrize("flags", [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 1)])
def test_engine_matches_the_printed_equations(d, flags, monkeypatch):
    additive, converge, spread = map(bool, flags)
    stream = mb.simulate_scores(7, [5, 1, 300, 1, 33, 2, 64], d=d, seed=d)
    model = mb.MarBLR(np.eye(d)[1], 0.3 * np.eye(d) + 0.1, alpha=0.3, delta2=0.8)
    found = mb.run_filter(model, stream, mb.FilterSettings(additive, converge, False, spread, None))
    remove_departures(monkeypatch, model, additive, converge, spread)
    expected = printed_answers(model, stream)
    np.testing.assert_allclose(found["risk"], expected["risk"], atol=1e-2 if converge else 2e-5)
    for name in ["theta_mean", "theta_cov", "log_evidence", "shift_prob"]:
        # The engine stops Newton's method a thirtieth of an SD from the mode.
        np.testing.assert_allclose(found[name], expected[name], atol=1e-2 if converge else 1e-9)


@pytest.mark.parametrize(("alpha", "delta2"), [(0, 0), (1, 0.5), (0.3, 0)])
def test_paper_is_the_printed_filter_at_the_edges_too(stream, alpha, delta2):
    model = mb.MarBLR([0, 1], 3 * np.eye(2), alpha, delta2)
    found, expected = mb.run_filter(model, stream, "paper"), printed_answers(model, stream)
    for name in found:
        np.testing.assert_allclose(found[name], expected[name], atol=2e-5)


def test_paper_matches_the_stored_answers(case):
    problem = case.model, case.stream
    for found in (mb.run_filter(*problem, "paper"), printed_answers(*problem)):
        np.testing.assert_allclose(found["theta_mean"], case.paper["mean"], atol=1e-4, rtol=0)
        np.testing.assert_allclose(found["risk"], case.paper["risk"], atol=1e-4, rtol=0)


def test_default_is_close_to_the_stored_answers(case):
    found = mb.run_filter(case.model, case.stream)
    assert mean_error(found, case.exact["mean"], case.exact["sd"]) < 0.03
    assert abs(found["risk"] - case.exact["risk"]).mean() < 2e-3
    assert abs(found["shift_prob"] - case.exact["shift_prob"]).max() < 0.05


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("variances", "alpha", "rows", "rate", "limit"),
    [
        ([0.25, 0.1], 0.03, 50, 0.3, 0.03),
        ([1, 0.1], 0.03, 50, 0.02, 0.03),
        ([4, 1], 0, 25, 0.05, 0.03),
        ([0.5, 0.25], 0.02, 1, 0.3, 0.03),
    ],
)
def test_default_is_close_to_the_grid_on_fresh_streams(variances, alpha, rows, rate, limit, seed):
    model = mb.MarBLR([0, 1], np.diag(variances), alpha, 1)
    design = mb.simulate_scores(40, rows, event_rate=rate, seed=seed)
    stream = model.simulate(design, seed=seed).stream
    assert error_against_grid(model, stream) < limit


def odd_start(kind, rows):
    """600 rows, of which the first 200 are all 0, all 1 or separated."""
    stream = mb.simulate_scores(600 // rows, rows, seed=3)
    outcomes, logit = stream.outcomes.copy(), stream.features[:200, 1]
    outcomes[:200] = {"zeros": 0, "ones": 1, "separated": logit > -1}[kind]
    return stream.with_outcomes(outcomes)


@pytest.mark.parametrize("kind", ["zeros", "ones", "separated"])
@pytest.mark.parametrize(("variance", "alpha", "rows"), [(1, 0, 1), (25, 0, 20), (1, 0.03, 20)])
def test_an_odd_start_is_lived_down(kind, variance, alpha, rows):
    model, stream = mb.MarBLR([0, 1], variance * np.eye(2), alpha, 1), odd_start(kind, rows)
    exact = mb.run_filter(model, stream, "grid")
    errors = abs(mb.run_filter(model, stream)["theta_mean"] - exact["theta_mean"])
    errors /= standard_deviations(exact["theta_cov"].values)
    assert errors.max() < 0.3
    assert errors.mean() < 0.05


def test_going_back_over_rows_is_what_mends_many_coefficients_under_a_wide_prior():
    model, stream = mb.BLR(np.zeros(20), 100 * np.eye(20)), mb.simulate_scores(40, 10, d=20, seed=0)
    theta = mb.sample(model, stream, seed=0)["posterior"]["theta"]
    exact = theta.mean(("chain", "draw")).values, theta.std(("chain", "draw")).values
    kept, forgotten = (
        mean_error(mb.run_filter(model, stream, settings).isel(batch=-1), *exact)
        for settings in ("mixture", mb.FilterSettings(keep_rows=False))
    )
    assert kept < 0.05 < 0.3 < forgotten


def test_skew_stands_in_for_rows_that_have_left_the_window(monkeypatch):
    monkeypatch.setattr(state, "_WINDOW_NUMBERS", 1350)  # 150 rows
    model, stream = mb.BLR([0, 1], 0.3 * np.eye(2)), mb.example()[1]
    exact = mb.run_filter(model, stream, "grid")
    exact = exact["theta_mean"].values, standard_deviations(exact["theta_cov"].values)
    carried, dropped = (
        mean_error(mb.run_filter(model, stream, settings), *exact)
        for settings in ("mixture", mb.FilterSettings(max_skew_d=0))
    )
    assert carried < 0.02 < 0.05 < dropped


def test_components_go_where_the_data_shift_more_than_the_prior_expects():
    model, counts = mb.MarBLR([0, 1], np.diag([0.1, 0.03]), 0.03, 0.1), []
    for noise in (0, 0.5):
        theta = [0, 1] + np.random.default_rng(0).normal(size=(130, 1)) * [noise, 0]
        stream, online = mb.simulate_scores(130, 100, theta=theta, seed=0), mb.OnlineFilter(model)
        for features, outcomes, _ in stream.batches.each():
            online.update(features, outcomes)
        counts.append(len(online.components.mean))
    assert 3 * counts[0] < counts[1]
    assert error_against_grid(model, stream) < 0.03


@pytest.mark.parametrize("seed", range(30))
def test_any_stream_leaves_a_proper_belief(seed):
    rng = np.random.default_rng(seed)
    d, rows = rng.choice([1, 2, 3, 9]), rng.choice([1, 3, 40])
    features = rng.standard_t(2, (240, d)) * 10.0 ** rng.integers(-2, 3, d)
    outcomes = rng.random(240) < np.repeat(rng.choice([0, 0.02, 0.5, 1], 4), 60)
    prior = rng.normal(size=d), 10.0 ** rng.integers(-3, 4) * np.eye(d)
    model = mb.MarBLR(*prior, rng.choice([0, 1e-4, 0.1, 1]), rng.choice([1e-3, 1, 50]))
    found = mb.run_filter(model, mb.Stream(features, outcomes, np.arange(240) // rows))
    assert all(np.isfinite(values).all() for values in found.values())
    assert (np.linalg.eigvalsh(found["theta_cov"]) > 0).all()
    assert (found["log_evidence"] <= 0).all()


def test_default_tends_to_exact_as_the_prior_narrows(stream):
    wide, narrow = (
        error_against_grid(mb.MarBLR([0, 1], variance * np.eye(2), 0.2, 1), stream)
        for variance in (1e-2, 1e-4)
    )
    assert narrow < min(wide / 10, 1e-4)


@pytest.mark.parametrize("method", SETTINGS.values(), ids=SETTINGS)
def test_stepping_equals_a_whole_run(model, stream, method):
    whole, online = mb.run_filter(model, stream, method), mb.OnlineFilter(model, method)
    for t, rows in enumerate(map(slice, stream.batches.bounds, stream.batches.bounds[1:])):
        np.testing.assert_allclose(online.predict(stream.features[rows]), whole["risk"][rows])
        log_evidence = online.update(stream.features[rows], stream.outcomes[rows])
        found = [log_evidence, online.shift_prob, online.mean, online.cov]
        names = ["log_evidence", "shift_prob", "theta_mean", "theta_cov"]
        for name, value in zip(names, found, strict=True):
            np.testing.assert_allclose(value, whole[name][t])


def test_a_rejected_update_changes_nothing(model):
    online = mb.OnlineFilter(model)
    before = online.state.copy()
    for features, outcomes in (([[1, 0]], [2]), ([[1, 1e200]], [0]), ([[1, 0, 0]], [1])):
        with pytest.raises(ValueError, match=r"features|outcomes"):
            online.update(features, outcomes)
    assert (online.state == before).all()


@pytest.mark.parametrize("method", ["mixture", "paper", "grid"])
class TestEveryFilter:
    def test_risks_never_see_their_own_or_later_outcomes(self, model, stream, method):
        flipped = stream.with_outcomes(abs(stream.outcomes - (stream.batch_index >= 5)))
        one, other = (mb.run_filter(model, s, method)["risk"].values for s in (stream, flipped))
        early = stream.batch_index <= 5
        np.testing.assert_allclose(one[early], other[early], atol=1e-5 * (method == "grid"), rtol=0)
        assert abs(one - other)[~early].min() > 1e-3

    def test_row_order_does_not_matter(self, model, stream, method):
        order = np.random.default_rng(0).permutation(stream.n_rows)
        parts = stream.features[order], stream.outcomes[order], stream.batch_index[order]
        one, other = (mb.run_filter(model, s, method) for s in (stream, mb.Stream(*parts)))
        np.testing.assert_allclose(one["theta_mean"], other["theta_mean"], atol=1e-4)
        np.testing.assert_allclose(one["risk"][order], other["risk"], atol=1e-4)

    def test_units_do_not_matter(self, model, stream, method):
        units = np.array([1, 1e5])
        rescaled = mb.MarBLR(
            model.theta_init / units, model.sigma_init / np.outer(units, units), 0.2, 1.2
        )
        other = mb.Stream(stream.features * units, stream.outcomes, stream.batch_index)
        expected = mb.run_filter(model, stream, method)["theta_mean"]
        found = mb.run_filter(rescaled, other, method)["theta_mean"] * units
        np.testing.assert_allclose(found, expected, atol=1e-5)

    @pytest.mark.parametrize(("alpha", "delta2"), [(0, 1), (1, 0.5), (0.3, 0)])
    def test_shifts_that_the_data_cannot_inform(self, stream, method, alpha, delta2):
        found = mb.run_filter(mb.MarBLR([0, 1], np.eye(2), alpha, delta2), stream, method)
        np.testing.assert_allclose(found["shift_prob"], [0] + [alpha] * 7, atol=1e-9)


def hard_problems():
    rng = np.random.default_rng(5)
    x = rng.normal(size=400)
    z, y, eye = np.c_[np.ones(400), x], rng.random(400) < expit(x), np.eye
    return {
        "one class": (z, np.zeros(400), 1e4 * eye(2)),
        "separated": (z, x > 0, 1e4 * eye(2)),
        "wide prior": (z, y, 1e4 * eye(2)),
        "collinear": (np.c_[z, x], y, 1e4 * eye(3)),
        "scaled": (z * [1, 1e5], y, eye(2)),
        "d = 50": (np.c_[z, rng.normal(size=(400, 48))], y, 0.05 * eye(50)),
    }


@pytest.mark.parametrize("name", hard_problems())
def test_default_stays_sensible_on_hard_problems(name):
    features, outcomes, sigma = hard_problems()[name]
    prior = np.eye(len(sigma))[1], sigma
    for rows in (1, 40):
        stream = mb.Stream(features, outcomes, np.arange(400) // rows)
        for alpha in (0, 0.03, 1) if rows > 1 else (0,):
            found = mb.run_filter(mb.MarBLR(*prior, alpha, 1), stream)
            assert all(np.isfinite(values).all() for values in found.values())
            np.linalg.cholesky(found["theta_cov"])
            assert abs(found["risk"] - 0.5).max() <= 0.5
    theta = mb.sample(mb.BLR(*prior), stream, 500, seed=0)["posterior"]["theta"]
    gap = mb.run_filter(mb.BLR(*prior), stream)["theta_mean"][-1] - theta.mean(("chain", "draw"))
    error = abs(gap) / theta.std(("chain", "draw"))
    assert error.mean() < 0.05 + 3 / np.sqrt(diagnose(theta.to_dataset()).ess)


def test_a_batch_of_a_million_rows(model):
    stream = mb.simulate_scores(2, [50, 1_000_000], theta=[0.5, 0.7], seed=0)
    last = mb.run_filter(model, stream).isel(batch=-1)
    sd = standard_deviations(last["theta_cov"].values)
    assert sd.max() < 0.005
    assert (abs(last["theta_mean"] - [0.5, 0.7]) < 4 * sd).all()


def test_smoother_is_close_to_the_stored_answers(case):
    found = mb.smooth(case.model, case.stream, paths=2000)
    # Monte Carlo error alone gives 0.018.
    assert mean_error(found, case.exact["smoothed_mean"], case.exact["smoothed_sd"]) < 0.07
    assert abs(found["shift_prob"] - case.exact["smoothed_shift_prob"]).max() < 0.08


@pytest.mark.parametrize("alpha", [0.2, 1])
def test_smoother_is_close_to_the_grid(stream, alpha):
    model = mb.MarBLR([0, 1], np.diag([0.3, 0.1]), alpha, 1)
    found, exact = (mb.smooth(model, stream, method) for method in ("mixture", "grid"))
    sd = standard_deviations(exact["theta_cov"].values)
    assert mean_error(found, exact["theta_mean"].values, sd) < 0.05
    np.testing.assert_allclose(standard_deviations(found["theta_cov"].values), sd, rtol=0.07)
    np.testing.assert_allclose(found["shift_prob"], exact["shift_prob"], atol=0.03)
