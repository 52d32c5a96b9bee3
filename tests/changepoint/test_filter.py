"""The compiled filter against sums over every segmentation, written without recursions."""

import itertools
import pickle

import numpy as np
import pytest
from scipy import integrate, special, stats

from marblr.inference.changepoint.exact.filter import filter_from_scores, student_log_integral
from marblr.inference.changepoint.filtering import filter_changepoints, forecast_intervals
from marblr.inference.changepoint.online import ChangepointFilter
from marblr.inference.changepoint.posterior import Segment
from marblr.models.changepoint import ChangepointModel, deepest_lag
from marblr.models.segments import Autoregressive, Constant, Spatial, Trend, Walk
from marblr.models.series import lagged_values

LINE = np.abs(np.subtract.outer(np.arange(3), np.arange(3)))
BANKS = {
    "level": (1, [Constant(a0=2, b0=0.5, mean=0.3, variance=4)]),
    "competing": (1, [Trend(variance=(3, 0.2), persistence=0.4), Autoregressive(2, trend=True)]),
    "walk": (1, [Walk(variance=(0.5, 20)), Constant()]),
    "weak": (3, [Constant(), Spatial(distances=LINE, cutoffs=(0, 1.5, 3), mean=0.1)]),
    "strong": (3, [Trend(coupling="strong"), Autoregressive(coupling="strong", intercept="own")]),
}


def stepped(length, sites=1, seed=0):
    y = 0.5 * np.random.default_rng(seed).normal(size=(length, sites))
    y[length // 2 :] += 3
    return y


def score_table(model, series):
    """Each point's score under each run, from dense matrices and SciPy's Student-t."""
    designs = model.designs(series.shape[1])
    scored, recent = lagged_values(series, deepest_lag(designs))
    times = np.flatnonzero(~np.isnan(scored).all(axis=1))
    table, beta = np.zeros((len(designs), len(times), len(times))), model.beta_run
    for (m, design), (s, start) in itertools.product(enumerate(designs), enumerate(times)):
        segment = Segment.of(design, scored[start:], recent[start:])
        for n, seen in enumerate(segment.observed == 1):
            mean, cov, a, b = segment.points(0, n).conjugate(np.ones(n))
            x, y = segment.x[n, seen], segment.y[n, seen]
            scale = b / a * (np.eye(len(y)) + x @ cov @ x.T)
            score = stats.multivariate_t.logpdf(y, x @ mean, scale, 2 * a)
            if beta:
                integral = student_log_integral(2 * a, len(y), np.linalg.slogdet(scale)[1], beta)
                score = np.expm1(beta * score) / beta - np.exp(integral) / (1 + beta) + 1
            table[m, s, s + n] = score
    return table, times, scored


def enumerate_segmentations(table, times, hazard):
    models, count, _ = table.shape
    stay = (1 - hazard) ** np.diff(times)
    for cuts in itertools.product([False, True], repeat=count - 1):
        edges = [0, *(1 + np.flatnonzero(cuts)), count]
        by_model = np.array([table[:, s, s:e].sum(axis=1) for s, e in itertools.pairwise(edges)])
        prior = np.log(np.where(cuts, 1 - stay, stay)).sum() - len(by_model) * np.log(models)
        total = prior + special.logsumexp(by_model, axis=1).sum()
        yield times[edges[1:-1]], by_model.argmax(axis=1), prior + by_model.max(axis=1).sum(), total


@pytest.mark.parametrize("beta_run", [0, 0.2])
@pytest.mark.parametrize("bank", BANKS)
def test_unpruned_filter_matches_enumeration(bank, beta_run):
    sites, segments = BANKS[bank]
    y = stepped(10, sites)
    y[3], y[7, 0] = np.nan, np.nan
    model = ChangepointModel(segments, 0.2, beta_run=beta_run)
    table, times, scored = score_table(model, y)
    cuts, models, best, total = zip(*enumerate_segmentations(table, times, 0.2), strict=True)
    smoothed = np.zeros(len(y))
    for changes, prob in zip(cuts, special.softmax(total), strict=True):
        smoothed[changes] += prob

    compiled, plain = (
        filter_changepoints(model, y, keep=None),
        filter_from_scores(model, table, scored),
    )
    for found in (compiled, plain):
        assert found.log_score.sum() == pytest.approx(special.logsumexp(total), abs=1e-9)
        assert found.changepoints.tolist() == cuts[np.argmax(best)].tolist()
        assert found.segment_models.tolist() == models[np.argmax(best)].tolist()
        np.testing.assert_allclose(found.smoothed_change_prob, smoothed, atol=1e-6)
    np.testing.assert_allclose(compiled.model_prob, plain.model_prob, atol=1e-10)
    np.testing.assert_allclose(
        compiled.filtered_change_prob, plain.filtered_change_prob, atol=1e-10
    )


def test_student_integral_matches_quadrature():
    density = stats.multivariate_t(np.zeros(5), 0.7, df=6)
    shell = 8 * np.pi**2 / 3
    value, _ = integrate.quad(
        lambda r: shell * r**4 * density.pdf([r, 0, 0, 0, 0]) ** 1.15, 0, np.inf
    )
    assert np.exp(student_log_integral(6, 5, 5 * np.log(0.7), 0.15)) == pytest.approx(value)


def test_designs_hold_the_regressors_that_they_name():
    recent = np.array([[1.0, 10.0, 100.0]])
    rings = Spatial(distances=LINE, cutoffs=(0, 1.5, 3), coupling="strong").design(3)
    assert rings.matrix(recent, 0).tolist() == [[1, 1, 10, 100], [1, 10, 101, 0], [1, 100, 10, 1]]
    assert Trend().design(2).matrix(recent[:, :2], 4).tolist() == [[1, 4, 0, 0], [0, 0, 1, 4]]
    mixed = Autoregressive(intercept="shared").design(2)
    assert mixed.matrix(recent[:, :2], 0).tolist() == [[1, 1, 0], [1, 0, 10]]


@pytest.mark.parametrize("bank", BANKS)
def test_vanishing_beta_gives_the_standard_filter(bank):
    sites, segments = BANKS[bank]
    y, model = stepped(80, sites), ChangepointModel(segments)
    y[20, 0] = np.nan
    standard = filter_changepoints(model, y, keep=None)
    errors = [
        np.abs(
            filter_changepoints(model.with_betas(b, b), y, keep=None).log_score - standard.log_score
        )
        for b in (1e-5, 1e-10)
    ]
    assert 1e-7 < errors[0].max() < 0.05
    assert errors[1].max() < 1e-6


def test_pruning_reports_what_it_discards():
    y, model = stepped(60), ChangepointModel(Constant(), 0.05)
    pruned, exact = (filter_changepoints(model, y, keep=keep) for keep in (5, None))
    lightest = pruned.runs[1][4:-1].min(axis=2).sum(axis=1)
    np.testing.assert_allclose(pruned.discarded[5:], 0.95 * lightest, rtol=1e-6, atol=1e-30)
    assert not pruned.discarded[:5].any()
    assert not exact.discarded.any()
    assert pruned.log_score.sum() < exact.log_score.sum()


@pytest.mark.parametrize("bank", BANKS)
def test_one_point_at_a_time_is_the_same_filter(bank):
    sites, segments = BANKS[bank]
    y, model = stepped(50, sites), ChangepointModel(segments, beta_run=0.1, beta_param=0.1)
    y[30] = np.nan
    whole = filter_changepoints(model, y, keep=8, window=6)
    online = ChangepointFilter(model, sites, keep=8, window=6)
    size = online.nbytes
    for t, point in enumerate(y):
        predictive = online.predictive()
        mean = (predictive.weight * predictive.location).sum(axis=1)
        np.testing.assert_allclose(mean, whole.forecast[t], atol=1e-10)
        with pytest.raises(ValueError, match="inf"):
            online.update(np.full(sites, np.inf))
        step = online.update(point[0] if sites == 1 else point)
        assert (step.log_score, step.discarded) == (whole.log_score[t], whole.discarded[t])
        online = pickle.loads(pickle.dumps(online))
    assert online.nbytes == size


def test_a_gap_keeps_time_and_costs_no_runs():
    y = 0.05 * np.arange(300) + 0.1 * np.random.default_rng(0).normal(size=300)
    y[50:200] = np.nan
    model = ChangepointModel(Trend(b0=0.01, variance=100), 1e-3)
    found = filter_changepoints(model, y, keep=16)
    assert found.changepoints.tolist() == []
    assert not found.discarded[50:200].any()
    assert filter_changepoints(model, y[~np.isnan(y)]).changepoints.tolist() == [50]


def test_forecast_intervals_cover_series_from_the_model():
    model = ChangepointModel([Constant(a0=3, variance=9), Trend(a0=3, persistence=0.5)], 0.05)
    y = model.simulate(400, seed=1).series
    forecast = forecast_intervals(model, y, 0.8, keep=16)
    covered = np.mean((forecast.lower < y) & (y < forecast.upper))
    assert covered == pytest.approx(0.8, abs=3 * np.sqrt(0.8 * 0.2 / 400))


def test_first_forecast_is_the_prior_predictive():
    forecast = ChangepointFilter(
        ChangepointModel(Constant(a0=2, b0=6, mean=1, variance=2))
    ).forecast()
    np.testing.assert_allclose(np.ravel(forecast[1:]), stats.t(4, 1, 3).interval(0.9))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ChangepointFilter(ChangepointModel(Constant(), beta_param=0.5), 5), "improper"),
        (lambda: ChangepointModel(Constant(), 1.0), "hazard"),
        (lambda: ChangepointModel([]), "segments"),
        (lambda: Trend(variance=(1, 2, 3)).design(1), "one for each regressor"),
        (lambda: Spatial(distances=LINE, cutoffs=(0, 1)).design(2), "2 sites"),
        (lambda: ChangepointFilter(ChangepointModel(Constant()), 2).update(1.0), "2 site"),
        (lambda: ChangepointFilter(ChangepointModel(Constant())).update(1e200), "below"),
        (
            lambda: filter_changepoints(ChangepointModel(Constant()), np.zeros(10**5), keep=None),
            "GB",
        ),
        (
            lambda: filter_changepoints(ChangepointModel(Constant()), [1], history=False).runs,
            "history",
        ),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


@pytest.mark.parametrize("hazard_per", ["step", "value"])
def test_skipped_times_are_missing_values(hazard_per):
    model = ChangepointModel([Trend(), Walk()], 0.1, beta_run=0.1, hazard_per=hazard_per)
    y, rows = stepped(20), np.r_[0:4, 9:12, 13:20]
    skipping = filter_changepoints(model, y[rows], times=rows)
    missing = filter_changepoints(model, np.where(np.isin(range(20), rows), y[:, 0], np.nan))
    np.testing.assert_allclose(skipping.log_score, missing.log_score[rows])
    np.testing.assert_allclose(skipping.forecast, missing.forecast[rows])


def test_tempering_is_filtering_with_smaller_scores():
    model, y = ChangepointModel([Constant(), Trend()], 0.2), stepped(12)
    table, _, scored = score_table(model, y)
    expected = filter_from_scores(ChangepointModel(model.segments, 0.05), 0.4 * table, scored)
    found = filter_changepoints(model, y, keep=None).tempered_change_prob(0.4, 0.05)
    np.testing.assert_allclose(found, expected.smoothed_change_prob, atol=1e-6)
