"""The β-posterior's fit, its exact references, and the choice of β."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from marblr.inference.changepoint.exact import filter as references
from marblr.inference.changepoint.exact.cloud import log_gain
from marblr.inference.changepoint.exact.filter import exact_filter
from marblr.inference.changepoint.exact.quadrature import by_quadrature
from marblr.inference.changepoint.exact.smc import by_smc
from marblr.inference.changepoint.exact.student import student_filter
from marblr.inference.changepoint.filtering import filter_changepoints
from marblr.inference.changepoint.online import ChangepointFilter
from marblr.inference.changepoint.posterior import NormalInverseGamma, Segment, elbo
from marblr.inference.changepoint.tuning import (
    BetaTuner,
    beta_from_influence,
    influence,
    outlier_bound,
    tune_betas,
)
from marblr.models.changepoint import ChangepointModel, deepest_lag
from marblr.models.segments import Autoregressive, Constant, Trend
from marblr.models.series import lagged_values


def spoilt(length, sites=1):
    y = 1 + 0.5 * np.random.default_rng(0).normal(size=(length, sites))
    y[7::20, 0] += 5
    return y


def segment_of(prior, y):
    design = prior.design(y.shape[1])
    return Segment.of(design, *lagged_values(y, deepest_lag([design])))


def fit_of(prior, y, beta, **options):
    """The fit of the run that holds the whole series."""
    model = ChangepointModel(prior, 1e-200, beta_run=1, beta_param=beta)
    online = ChangepointFilter(model, y.shape[1], keep=2, **options)
    online.extend(y)
    return online.posterior(0, 0)


def test_elbo_matches_monte_carlo():
    rng, beta, draws = np.random.default_rng(0), 0.2, 100_000
    segment = segment_of(Trend(a0=2, variance=(2, 0.1), coupling="strong"), spoilt(9, 3))
    mean, cov, a, b = fit = segment.conjugate(np.full(9, 0.5))
    s = b / rng.gamma(a, size=draws)
    z = rng.multivariate_normal(np.zeros(2), cov, draws)
    w = mean + np.sqrt(s)[:, None] * z
    log_prior = stats.norm.logpdf(w / np.sqrt(s)[:, None], 0, np.sqrt([2, 0.1])).sum(axis=1)
    log_prior += stats.invgamma.logpdf(s, 2)
    log_fit = stats.multivariate_normal.logpdf(z, cov=cov) + stats.invgamma.logpdf(s, a, scale=b)
    terms = log_gain(segment, beta, w.T, s) + log_prior - log_fit
    assert elbo(fit, segment, beta) == pytest.approx(terms.mean(), abs=4 * stats.sem(terms))


@pytest.mark.parametrize(
    ("prior", "sites"),
    [
        (Autoregressive(variance=5), 1),
        (Trend(coupling="strong"), 3),
        (Constant(persistence=0.3), 2),
    ],
)
def test_sweeps_reach_the_maximum_of_the_elbo(prior, sites):
    y, beta = spoilt(25, sites), 0.2
    y[12, 0] = np.nan
    segment, fit = segment_of(prior, y), fit_of(prior, y, beta, sweeps=30)
    free = np.tril(fit.cov != 0)

    def loss(step):
        root = np.eye(2)
        root[free] += step[4:]
        a, b = np.exp(step[2:4]) * fit[2:]
        return -elbo(
            NormalInverseGamma(fit.mean + step[:2], root @ fit.cov @ root.T, a, b), segment, beta
        )

    start = np.zeros(4 + free.sum())
    assert loss(start) - optimize.minimize(loss, start).fun < 1e-7


def test_a_bounded_window_loses_little_on_a_long_segment():
    prior, y, beta = Trend(variance=(5, 1e-3)), spoilt(2000), 0.16
    segment = segment_of(prior, y)
    exact, fit = by_quadrature(segment, beta, 33), fit_of(prior, y, beta)
    assert 0 < exact.log_normaliser - elbo(fit, segment, beta) < 0.05
    assert abs(fit.mean[0] - 1) < 0.06 < abs(segment.conjugate(np.ones(2000)).mean[0] - 1)


@pytest.mark.parametrize("prior", [Constant(a0=0.5, variance=50), Trend(mean=(1, 0), b0=0.1)])
def test_quadrature_gives_the_conjugate_evidence_at_beta_zero(prior):
    segment = segment_of(prior, spoilt(15))
    design, x, cloud = segment.design, segment.x[:, 0], by_quadrature(segment, 0.0, 45)
    scale = design.b0 / design.a0 * (np.eye(15) + x * design.prior_variance @ x.T)
    evidence = stats.multivariate_t.logpdf(
        segment.y[:, 0], x @ design.prior_mean, scale, 2 * design.a0
    )
    assert cloud.log_normaliser == pytest.approx(evidence, abs=1e-5)


def two_modes():
    y = np.random.default_rng(0).normal(size=(40, 1))
    y[21:] += 10
    return segment_of(Constant(a0=3, b0=3, mean=5, variance=25), y), 0.4


def test_quadrature_weighs_both_modes():
    segment, beta = two_modes()
    level, log_s = np.meshgrid(np.linspace(-40, 50, 901), np.linspace(-4, 8, 121))
    level, s = level.ravel(), np.exp(log_s.ravel())
    log_prior = stats.norm.logpdf(level, 5, 5 * np.sqrt(s)) + stats.invgamma.logpdf(s, 3, scale=3)
    weight = special.softmax(log_prior + np.log(s) + log_gain(segment, beta, level[None], s))
    assert 0.01 < weight[level > 5].sum() < 0.99
    assert by_quadrature(segment, beta, 121).mean[0] == pytest.approx(weight @ level, abs=1e-3)


def test_smc_agrees_with_quadrature():
    segment, beta = two_modes()
    exact, clouds = (
        by_quadrature(segment, beta, 121),
        by_smc(segment, beta, draws=1000, chains=4, seed=0),
    )
    for statistic in (lambda c: c.log_normaliser, lambda c: c.mean[0]):
        runs = [statistic(cloud) for cloud in clouds]
        assert np.mean(runs) == pytest.approx(statistic(exact), abs=6 * stats.sem(runs))
        assert stats.sem(runs) < 0.2


def test_exact_filter_by_smc_agrees_with_quadrature(monkeypatch):
    """With at least 500 effective draws, a score's standard error is under 0.02."""
    prior = Constant(a0=3, b0=3, mean=5, variance=25)
    model, y = ChangepointModel(prior, 0.1, beta_run=0.1, beta_param=0.4), [4.0, 5.0, 3.5]
    gridded = exact_filter(model, y)
    monkeypatch.setattr(references, "MOST_COEFFICIENTS", 0)
    sampled = exact_filter(model, y)
    assert (gridded.method, sampled.method) == ("quadrature", "SMC")
    np.testing.assert_allclose(sampled.answer.log_score, gridded.answer.log_score, atol=0.06)


@pytest.mark.parametrize(("sites", "tolerance"), [(1, 1e-3), (2, 0.02)])
def test_exact_filter_with_conjugate_parameters_is_the_unpruned_filter(sites, tolerance):
    """Two sites need a Monte Carlo integral, whose standard error is about 0.003."""
    segments = [Constant(), Trend(persistence=0.5)][: 3 - sites]
    y, model = spoilt(9, sites)[3:], ChangepointModel(segments, 0.1, beta_run=0.2)
    y[2] = np.nan
    exact, unpruned = exact_filter(model, y).answer, filter_changepoints(model, y, keep=None)
    np.testing.assert_allclose(exact.log_score, unpruned.log_score, atol=tolerance)


def test_student_filter_tends_to_the_normal_one():
    prior, y = Constant(a0=2, mean=1, variance=4), spoilt(20)[:, 0]
    normal = filter_changepoints(ChangepointModel(prior, 0.05), y, keep=None)
    limit, heavy = (student_filter(prior, y, 0.05, degrees) for degrees in (1e8, 2))
    np.testing.assert_allclose(limit.log_score, normal.log_score, atol=1e-4)
    assert heavy.filtered_change_prob[7] < normal.filtered_change_prob[7]


def test_each_robust_part_works_alone():
    y, model = spoilt(48), ChangepointModel(Constant(b0=0.25, variance=20))
    assert filter_changepoints(model, y).filtered_change_prob[-1] > 0.9
    assert filter_changepoints(model.with_betas(0.25, 0), y).filtered_change_prob[-1] < 0.2
    calm = [
        filter_changepoints(ChangepointModel(model.segments, 1e-99, beta_param=b), y)
        for b in (0, 0.25)
    ]
    assert abs(calm[1].forecast[-1, 0] - 1) < abs(calm[0].forecast[-1, 0] - 1) / 2


def test_influence_peaks_where_it_was_asked_to():
    distance = np.linspace(0, 10, 1001)
    assert distance[influence(distance, beta_from_influence(3.0)).argmax()] == pytest.approx(3)


def test_the_outlier_bound_holds_and_is_not_idle():
    model = ChangepointModel(Constant(a0=5, b0=5, variance=50), 0.01, beta_run=0.25)
    bound, odds = outlier_bound(model, least_variance=0.5), []
    history = 6 + np.random.default_rng(0).normal(size=60)
    for value in np.linspace(-30, 30, 61):
        change = filter_changepoints(model, [*history, value]).filtered_change_prob[-1]
        odds.append((1 - change) / change)
    assert 1 < bound <= min(odds) < 2 * bound
    assert outlier_bound(model.with_betas(0, 0), 0.5) == 0


def test_tuning_raises_beta_when_outliers_spoil_the_forecasts():
    y, model = spoilt(1000), ChangepointModel(Constant(variance=20), beta_run=0.02, beta_param=0.02)
    tuned, fixed = tune_betas(model, y, keep=8), filter_changepoints(model, y, keep=8)
    assert tuned.betas[-1, 0] > 0.05
    assert (
        np.abs(tuned.filtered.forecast - y)[500:].mean() < np.abs(fixed.forecast - y)[500:].mean()
    )

    tuner = BetaTuner(ChangepointFilter(model, keep=8))
    for point in y[:120]:
        tuner.update(point)
    np.testing.assert_allclose(tuner.betas, tuned.betas[120])
