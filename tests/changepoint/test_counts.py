"""The models of counts, against enumeration, quadrature and their own simulations."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import marblr as mb
from marblr import changepoints as cp

MODELS = {
    "rate": cp.Rate(a0=2, b0=3),
    "dispersed rate": cp.Rate(a0=2, b0=3, dispersion=0.7),
    "proportion": cp.Proportion(a0=0.5, b0=2),
    "dispersed proportion": cp.Proportion(a0=2, b0=3, dispersion=0.05),
}
SIZES = np.array([4, 9, 6, 12, 7, 5, 8, 3, 10.0])
COUNTS = np.array([0, 1, 0, np.nan, 6, 5, 5, 0, 9])


def log_marginal(one, y, n):
    """Of one segment, in closed form."""
    a, b, events = one.a0, one.b0, y.sum()
    if one.is_binomial:
        ratio = special.betaln(a + events, b + n.sum() - events) - special.betaln(a, b)
        return np.log(special.comb(n, y)).sum() + ratio
    if one.dispersion:
        r, b = n / one.dispersion, b / one.dispersion + 1
        ratio = special.betaln(a + events, b + r.sum()) - special.betaln(a, b)
        return np.log(special.binom(y + r - 1, y)).sum() + ratio
    ratio = special.gammaln(a + events) - special.gammaln(a) + a * np.log(b)
    return (
        (y * np.log(n) - special.gammaln(y + 1)).sum() + ratio - (a + events) * np.log(b + n.sum())
    )


def robust_sum(one, y, n, beta):
    """A segment's robust scores, from ratios of its marginals and a sum over every count."""
    total = 0.0
    for t in range(len(y)):
        before, counts = (
            log_marginal(one, y[:t], n[:t]),
            range(int(n[t]) + 1 if one.is_binomial else 120),
        )
        mass = np.exp([log_marginal(one, np.append(y[:t], k), n[: t + 1]) - before for k in counts])
        scaled = one.unit * mass
        total += (scaled[int(y[t])] ** beta - 1) / beta - mass @ scaled**beta / (1 + beta) + 1
    return total


@pytest.mark.parametrize("beta", [0, 0.3])
@pytest.mark.parametrize("name", list(MODELS)[:3])
def test_unpruned_filter_matches_enumeration(name, beta):
    one, rows = MODELS[name], np.flatnonzero(~np.isnan(COUNTS))
    y, n, stay = COUNTS[rows], SIZES[rows], 0.8 ** np.diff(rows)
    scores = {
        (s, e): robust_sum(one, y[s:e], n[s:e], beta) if beta else log_marginal(one, y[s:e], n[s:e])
        for s, e in itertools.combinations(range(len(y) + 1), 2)
    }
    cuts = np.array(list(itertools.product([False, True], repeat=len(y) - 1)))
    totals = np.log(np.where(cuts, 1 - stay, stay)).sum(axis=1) + [
        sum(map(scores.get, itertools.pairwise([0, *(1 + np.flatnonzero(cut)), len(y)])))
        for cut in cuts
    ]
    model = cp.ChangepointModel(one, 0.2, beta_run=beta)
    found = cp.filter_changepoints(model, COUNTS, sizes=SIZES, keep=None)
    # Far tails are summed in blocks.
    close = {"atol": 1e-3 if beta else 1e-6}
    np.testing.assert_allclose(found.log_score.sum(), special.logsumexp(totals), **close)
    np.testing.assert_allclose(
        found.smoothed_change_prob[rows[1:]], special.softmax(totals) @ cuts, **close
    )
    assert found.changepoints.tolist() == rows[1:][cuts[totals.argmax()]].tolist()


@pytest.mark.parametrize("scale", [1, 300])
@pytest.mark.parametrize("name", list(MODELS)[:3])
def test_quadrature_agrees_with_the_conjugate_filter(name, scale):
    model = cp.ChangepointModel(MODELS[name], 0.2, beta_run=0.3)
    y, sizes = scale * np.c_[COUNTS, COUNTS // 2], scale * SIZES
    y, sizes = (y, sizes) if scale == 1 else (y[2:6, 0], sizes[2:6])
    exact = cp.exact_filter(model, y, sizes=sizes).answer
    found = cp.filter_changepoints(model, y, sizes=sizes, keep=None)
    np.testing.assert_allclose(found.log_score, exact.log_score, atol=2e-3)


@pytest.mark.parametrize("name", MODELS)
def test_simulated_counts_follow_the_filters_prior_predictive(name):
    model, draws = cp.ChangepointModel(MODELS[name], 0.5), 20_000
    y = model.simulate(1, draws, sizes=6, seed=0).series[0]
    mass = np.exp([cp.ChangepointFilter(model).update(k, size=6).log_score for k in range(7)])
    seen = np.bincount(y.astype(int), minlength=7)[:7] / draws
    # A dispersed proportion's predictive is right only in its mean and variance.
    assert (
        abs(seen - mass) < 4 * np.sqrt(mass / draws) + 2e-3 * (name == "dispersed proportion")
    ).all()


@pytest.mark.parametrize("name", MODELS)
def test_each_robust_model_goes_through_compare(name):
    model = cp.ChangepointModel(MODELS[name], 0.03, beta_run=0.16, beta_param=0.16)
    y = model.simulate(40, sizes=20, seed=3).series
    result = mb.compare(model, y, sizes=20, exact_points=20)
    assert result.pruning.verdict == "agrees"
    assert result.variational.reference_error < 1e-3
    assert 0 < result.variational.distance.mean() < 0.03


def test_an_outlier_does_not_spoil_a_robust_rate():
    y = np.random.default_rng(0).poisson(3, 400).astype(float)
    clean, y[50] = y.mean(), 2000
    model = cp.ChangepointModel(cp.Rate(b0=0.3), 1e-4, beta_run=0.3, beta_param=0.3)
    found = cp.filter_changepoints(model, y)
    assert not len(found.changepoints)
    assert found.forecast[-1, 0] == pytest.approx(clean, abs=np.sqrt(3 / 400))


@pytest.mark.parametrize(
    ("one", "law"),
    [
        (cp.Rate(a0=8, b0=2), stats.nbinom(8, 2 / 52)),
        (cp.Proportion(a0=9e5, b0=1e5), stats.binom(50, 0.9)),
        (cp.Proportion(a0=20, b0=180), stats.betabinom(50, 20, 180)),
    ],
)
def test_forecasts_of_counts(one, law):
    found = cp.ChangepointFilter(cp.ChangepointModel(one)).forecast(0.9, size=50)
    np.testing.assert_allclose(np.ravel(found), [law.mean(), *law.interval(0.9)])


@pytest.mark.parametrize(
    ("segments", "y", "sizes", "message"),
    [
        (cp.Rate(), [1, 2.5], None, "row 1 is not a whole number"),
        (cp.Rate(), [1, 2], [1, 0], "row 1 needs an exposure"),
        (cp.Rate(), [1, 2], [1, 2, 3], "shape"),
        (cp.Proportion(), [1, 2], None, "more events than trials"),
        (cp.Constant(), [1, 2], 5, "sizes are for"),
        ([cp.Constant(), cp.Rate()], [1, 2], None, "cannot compete"),
    ],
)
def test_refusals(segments, y, sizes, message):
    with pytest.raises(ValueError, match=message):
        cp.filter_changepoints(cp.ChangepointModel(segments), y, sizes=sizes)
