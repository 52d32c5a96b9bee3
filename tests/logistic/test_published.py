"""Each published filter, against a calculation that shares none of its code."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logsumexp, softmax
from scipy.stats import multivariate_normal

import marblr as mb

F = mb.filters
ALL = [getattr(F, name) for name in F.__all__]
M, S = np.array([0.2, 1.0]), np.array([[1.5, 0.4], [0.4, 0.6]])
Z, Y = np.array([[1, -2.0], [1, 0.5], [1, -1.0], [1, 1.5]]), np.array([1.0, 0, 0, 1])
GENERAL = mb.DynamicLogistic(M, S, [(0.2, 1), (0.1, [[3, 0], [0, 0]])], [(0.3, 2)])

GRID = np.stack(np.meshgrid(*[np.linspace(-9, 9, 241)] * 2), -1).reshape(-1, 2)
LOG_PRIOR = multivariate_normal(M, S).logpdf(GRID) + 2 * np.log(18 / 240)


def on_the_grid(log_likelihood):
    weight = softmax(LOG_PRIOR + log_likelihood)
    cov = np.cov(GRID.T, aweights=weight, bias=True)
    return weight @ GRID, cov, logsumexp(LOG_PRIOR + log_likelihood)


def assert_belief(online, mean, cov, atol=1e-9):
    np.testing.assert_allclose(online.mean, mean, atol=atol)
    np.testing.assert_allclose(online.cov, cov, atol=atol)


@pytest.mark.parametrize("threshold", [None, 2])
def test_the_kalman_filters_match_their_information_form(threshold):
    model, mean, precision = mb.BLR(M, S), M, np.linalg.inv(S)
    online = F.WeightedLikelihood(model, threshold) if threshold else F.EKF(model)
    for z, y in zip(Z, Y, strict=True):
        p = expit(z @ mean)
        weight = 1 / (1 + (y - p) ** 2 / (p * (1 - p)) / threshold**2) if threshold else 1
        precision = precision + weight * p * (1 - p) * np.outer(z, z)
        mean = mean + np.linalg.solve(precision, weight * z * (y - p))
    online.update(Z, Y)
    assert_belief(online, mean, np.linalg.inv(precision))


def test_the_weighted_filter_ignores_a_wild_row():
    moves = []
    for online in (F.EKF(mb.BLR(M, S)), F.WeightedLikelihood(mb.BLR(M, S))):
        online.update(np.array([[1, 11.5]]), np.zeros(1))
        moves.append(abs(online.mean - M).max())
    assert moves[1] < moves[0] / 100


@pytest.mark.parametrize("kind", [F.ADF, F.MeanField])
def test_assumed_density_filters_match_one_rows_exact_moments(kind):
    mean, cov, evidence = on_the_grid(log_expit(GRID @ Z[0]))
    online = kind(mb.BLR(M, S))
    assert online.predict(Z[:1]) == pytest.approx(np.exp(evidence))
    assert online.update(Z[:1], Y[:1]) == pytest.approx(evidence)
    assert_belief(online, mean, cov * (np.eye(2) if kind is F.MeanField else 1), 1e-6)


@pytest.mark.parametrize("beta", [0, 0.5])
def test_the_shared_transition_is_exact_for_one_row(beta):
    model = mb.DynamicLogistic(**GENERAL.to_dict() | {"beta": beta})
    stream = mb.Stream(Z[:2], Y[:2], weights=[0, 1], offset=[0, 0.7])
    fast, exact = (mb.run_filter(model, stream, method) for method in (F.ADF, "grid"))
    for name in ("theta_mean", "theta_cov", "shift_prob", "passing_prob", "log_evidence", "risk"):
        np.testing.assert_allclose(fast[name], exact[name], atol=1e-3, err_msg=name)


def test_without_switching_the_transition_is_a_random_walk():
    stream, walk = mb.simulate_scores(4, 5, seed=0), mb.MarBLR(M, S, 1, 0.2)
    smooth = mb.run_filter(mb.MarBLR(M, S, 0.1, 2), stream, lambda m: F.EKF(m, switching=False))
    np.testing.assert_allclose(smooth["theta_cov"], mb.run_filter(walk, stream, F.EKF)["theta_cov"])


def test_rvga_maximises_the_variational_bound():
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    normal, weight = np.array(list(product(nodes, nodes))), np.outer(weights, weights).ravel()

    def unpack(x):
        return x[:2], np.array([[np.exp(x[2]), 0], [x[4], np.exp(x[3])]])

    def loss(x):
        mean, root = unpack(x)
        theta = mean + normal @ root.T
        joint = log_expit((2 * Y - 1) * (theta @ Z.T)).sum(1) + multivariate_normal(M, S).logpdf(
            theta
        )
        return -np.average(joint, weights=weight) - x[2] - x[3] - np.log(2 * np.pi * np.e)

    best, online = minimize(loss, np.zeros(5)), F.RVGA(mb.BLR(M, S))
    assert online.update(Z, Y) == pytest.approx(-best.fun, abs=1e-6)
    mean, root = unpack(best.x)
    assert_belief(online, mean, root @ root.T, 3e-4)


def test_jaakkola_and_jordans_bound_is_at_its_best():
    x = GRID @ Z.T

    def under(xi):
        square = np.tanh(xi / 2) / (4 * xi) * (x**2 - xi**2)
        return (log_expit(xi) + (Y - 0.5) * x - xi / 2 - square).sum(1)

    best = minimize(lambda xi: -logsumexp(LOG_PRIOR + under(xi)), np.ones(4))
    (mean, cov, bound), online = on_the_grid(under(best.x)), F.JaakkolaJordan(mb.BLR(M, S))
    assert online.update(Z, Y) == pytest.approx(bound, abs=1e-7)
    assert bound < on_the_grid(log_expit((2 * Y - 1) * x).sum(1))[2]
    assert_belief(online, mean, cov, 1e-4)


def test_adaptive_forgetting_takes_the_factor_with_more_evidence():
    online, (mean, variance), chosen = F.AdaptiveForgetting(mb.BLR([0], [[1]]), 0.5), (0, 1), []
    for t, events in enumerate([5, 5, 5, 10, 10, 5]):
        fits = []
        for factor in (1, 0.5)[: t + 1]:
            prior, p = variance / factor, expit(mean)
            v = 1 / (1 / prior + 10 * p * (1 - p))
            m = mean + v * (events - 10 * p)
            fit = events * log_expit(m) + (10 - events) * log_expit(-m)
            spread = prior * (1 / prior + 10 * expit(m) * expit(-m))
            fits.append((fit - (m - mean) ** 2 / prior / 2 - np.log(spread) / 2, m, v, factor))
        evidence, mean, variance, factor = max(fits)
        chosen.append(factor)
        assert online.update(np.ones((10, 1)), 1.0 * (np.arange(10) < events)) == pytest.approx(
            evidence
        )
        assert_belief(online, [mean], [[variance]])
    assert set(chosen) == {1, 0.5}


@pytest.mark.parametrize("beta", [0, 0.5])
def test_the_particle_filter_is_exact_within_its_own_noise(beta):
    model = mb.DynamicLogistic(**GENERAL.to_dict() | {"beta": beta})
    stream = mb.simulate_scores(4, 4, theta=[1.5, 0], seed=1)
    exact = mb.run_filter(model, stream, "grid")
    runs = [
        mb.run_filter(model, stream, lambda m, seed=seed: F.ParticleFilter(m, 4000, 1, seed))
        for seed in range(16)
    ]
    for name in ("theta_mean", "theta_cov", "shift_prob", "passing_prob", "log_evidence", "risk"):
        found = np.array([run[name] for run in runs])
        se = found.std(axis=0, ddof=1) / 4
        assert (abs(found.mean(axis=0) - exact[name].values) <= 4.5 * se + 1e-9).all(), name


@pytest.mark.parametrize("kind", ALL)
def test_counts_and_offsets_give_nearly_the_exact_posterior(kind):
    model = mb.MarBLR([0, 1], 0.1 * np.eye(2), 0.1, 0.1)
    x = np.tile([-1.0, 1.0], 3)
    counts = {"trials": np.full(6, 60), "offset": np.full(6, 0.5)}
    stream = mb.Stream(np.c_[np.ones(6), x], [24, 50] * 3, np.arange(6) // 2, **counts)
    check = mb.compare(model, stream, filters=[kind], progress=False)
    assert check.figures["mean_error"].item() < 0.15


def test_adf_follows_a_row_that_is_ten_sds_out():
    theta = np.linspace(-0.2, 0.2, 4001)
    weight = softmax(log_expit(-300 * theta) - (theta - 1) ** 2 / 0.02)
    online = F.ADF(mb.BLR([1], [[0.01]]))
    online.update([[300]], [0])
    assert_belief(online, [weight @ theta], [[np.cov(theta, aweights=weight, bias=True)]], 1e-6)


@pytest.mark.parametrize("kind", [F.ADF, F.EKF, F.ParticleFilter])
def test_a_million_trials_are_taken_in_pieces(kind):
    stream = mb.Stream([[1]], [300_000], trials=[10**6])
    found, sd = mb.run_filter(mb.BLR([0], [[1]]), stream, kind), 0.21e6**-0.5
    assert found["theta_mean"].item() == pytest.approx(np.log(3 / 7), abs=sd)
    assert found["theta_cov"].item() ** 0.5 == pytest.approx(sd, rel=0.3)


@pytest.mark.parametrize("kind", ALL)
def test_a_bad_batch_is_refused(kind):
    for features, outcomes in ((Z, Y + 1), (Z, Y * np.nan), (Z * np.nan, Y), (Z, Y[1:])):
        with pytest.raises(ValueError, match="features"):
            kind(mb.BLR(M, S)).update(features, outcomes)


@pytest.mark.parametrize("kind", ALL)
def test_an_average_is_refused(kind):
    with pytest.raises(ValueError, match="ModelAverage"):
        kind(mb.ModelAverage([mb.BLR(M, S), mb.MarBLR(M, S)]))
