import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import ttest_1samp
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from marblr.validation.metrics import (
    calibration_curve,
    compare_risks,
    mean_estimate,
    net_benefit,
    risk_metrics,
)


def draw(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(-1, 1.2, n)
    truth = expit(0.3 + 0.7 * x)
    return (rng.random(n) < truth).astype(float), expit(x), truth


def test_values_match_independent_ones(unpenalised):
    y, p, _ = draw(800, 0)
    p = p.round(2).clip(0.01, 0.99)  # ties
    slope = unpenalised(tol=1e-10).fit(logit(p)[:, None], y).coef_[0, 0]
    intercept = brentq(lambda a: (y - expit(a + logit(p))).sum(), -5, 5)
    expected = [log_loss(y, p), brier_score_loss(y, p), roc_auc_score(y, p), y.sum() / p.sum()]
    values = risk_metrics(y, p)["value"]
    np.testing.assert_allclose(values[:6], [*expected, intercept, slope], rtol=1e-5)


def test_intervals_cover_the_population_values():
    y, p, truth = draw(400_000, 1)
    population = risk_metrics(y, p)["value"]
    assert population["ECI"] == pytest.approx(100 * np.mean((truth - p) ** 2), rel=0.03)
    samples = (risk_metrics(*draw(500, seed)[:2]) for seed in range(2, 202))
    covered = sum((each["low"] < population) & (population < each["high"]) for each in samples)
    # 200 draws at 95% have an SD of 3. The interval for ECI is cautious by design.
    assert covered.between(180, 200).all()
    assert (covered.drop("ECI") < 200).all()


@pytest.mark.parametrize(
    ("y", "p", "undefined"),
    [
        ([1], [0.3], {"AUC", "intercept", "slope", "ECI"}),
        ([0, 0, 0], [0.1, 0.2, 1], {"AUC", "intercept", "slope", "ECI"}),
        ([0, 0, 1], [0.1, 0.2, 0.3], {"slope", "ECI"}),
        ([0, 1, 0, 1], [0.5] * 4, {"slope", "ECI"}),
        ([0, 1, 0, 1], [0.2, 0.2, 0.6, 0.6], set()),
        ([1, 0, 0, 1], [0, 0.2, 1, 0.6], set()),
    ],
)
def test_a_metric_that_does_not_exist_is_nan(y, p, undefined):
    values = risk_metrics(y, p)["value"]
    assert set(values.index[~np.isfinite(values)]) == undefined


def test_groups_and_curves_account_for_every_row():
    y, p, _ = draw(300, 0)
    table = compare_risks(y, {"a": p}, by=np.arange(300) % 3).set_index(["group", "metric"])
    assert table.loc[(1, "AUC"), "value"] == pytest.approx(roc_auc_score(y[1::3], p[1::3]))
    curve = calibration_curve(y, p)
    assert list(curve["rows"]) == [30] * 10
    assert curve["observed"] @ curve["rows"] == pytest.approx(y.sum())


@pytest.mark.parametrize(
    ("counts", "bins", "expected"),
    [
        ({0.05: 950, 0.6: 50}, 10, [950, 50]),
        ({0.05: 50, 0.6: 950}, 10, [50, 950]),
        ({0.01: 20, 0.3: 950, 0.9: 30}, 10, [20, 950, 30]),
        ({0.05: 950, 0.5: 20, 0.6: 20, 0.7: 10}, 2, [950, 50]),
        ({0.1: 10, 0.11: 10, 0.3: 950, 0.8: 15, 0.9: 15}, 3, [20, 950, 30]),
        # With too few bins to part them all, the nearer neighbour joins the tie.
        ({0.29: 20, 0.3: 950, 0.9: 30}, 2, [970, 30]),
        ({0.01: 20, 0.3: 950, 0.31: 30}, 2, [20, 980]),
    ],
)
def test_a_heavy_tie_does_not_swallow_other_risks(counts, bins, expected):
    p = np.repeat(list(counts), list(counts.values()))
    assert list(calibration_curve(0 * p, p, bins)["rows"]) == expected


def test_bins_are_few_enough_and_keep_ties_together():
    rng = np.random.default_rng(0)
    for _ in range(200):
        distinct, bins = rng.integers(1, 40), rng.integers(1, 15)
        p, trials = np.sort(rng.random(distinct)), np.ceil(rng.lognormal(0, 2, distinct))
        rows = calibration_curve(np.zeros(2 * distinct), [*p, *p], bins, trials=[*trials] * 2)[
            "rows"
        ]
        assert min(distinct, bins) / 2 <= len(rows) <= bins
        assert set(rows.cumsum()) <= set(2 * trials.cumsum())
        assert rows.sum() == 2 * trials.sum()


def draw_batches(sizes, rng):
    """Each batch has an intercept and a slope of its own."""
    batch = np.repeat(np.arange(len(sizes)), sizes)
    x, (a, b) = rng.normal(-1, 1.2, len(batch)), rng.normal(0, 0.5, (2, len(sizes)))[:, batch]
    return (rng.random(len(x)) < expit(0.3 + a + (0.8 + b / 2) * x)).astype(float), expit(x), batch


def test_intervals_cover_with_seven_noisy_batches_of_unequal_size():
    rng, covered, naive = np.random.default_rng(0), 0, 0
    population = risk_metrics(*draw_batches([1] * 100_000, rng)[:2])["value"]
    for _ in range(100):
        y, p, batch = draw_batches([20, 40, 80, 150, 300, 600, 1200], rng)
        each = risk_metrics(y, p, clusters=batch)
        covered += (each["low"] < population) & (population < each["high"])
        loss = mean_estimate((p - y) ** 2, np.ones(len(y)))
        naive += loss.low < population["Brier score"] < loss.high
    # 100 draws at 95% have an SD of 2.2.
    assert covered.min() >= 88 > naive


def test_equal_clusters_give_the_t_interval_of_their_means_by_the_jackknife():
    y, _, batch = draw_batches([400] * 7, np.random.default_rng(1))
    low, high = ttest_1samp(y.reshape(7, -1).mean(axis=1), 0).confidence_interval()
    found = mean_estimate(y, np.ones(len(y)), clusters=batch)
    assert found.high - found.low == pytest.approx((high - low) * np.sqrt(7 / 6))


def test_a_cluster_for_each_row_is_about_independence():
    y, _, p = draw(5000, 0)  # Wald's variance is the sandwich's only for the true risks
    plain, robust = (risk_metrics(y, p, clusters=c) for c in (None, np.arange(5000)))
    ratio = (robust["high"] - robust["low"]) / (plain["high"] - plain["low"])
    assert ratio.drop("ECI").between(1, 1.05).all()
    assert 1 <= ratio["ECI"] < 1.5


@pytest.mark.filterwarnings("error")
def test_clusters_never_narrow_an_interval_and_one_changes_nothing():
    for seed, n in enumerate([1, 2, 3, 5, 8, 20, 200] * 3):
        y, p, _ = draw(n, seed)
        plain, robust = (risk_metrics(y, p, clusters=c) for c in (None, np.arange(n) % 3))
        pd.testing.assert_frame_equal(risk_metrics(y, p, clusters=["a"] * n), plain)
        pd.testing.assert_frame_equal(robust.isna(), plain.isna())
        assert not ((robust["low"] > plain["low"]) | (robust["high"] < plain["high"])).any()


def test_clusters_follow_counts_weights_and_groups():
    rng = np.random.default_rng(2)
    y, p, batch = draw_batches([60] * 8, rng)
    n, days = rng.integers(0, 4, len(y)), pd.date_range("2024", periods=8, tz="UTC")[batch]
    listed = risk_metrics(y.repeat(n), p.repeat(n), clusters=batch.repeat(n))
    pd.testing.assert_frame_equal(risk_metrics(y * n, p, trials=n, clusters=days), listed)
    pd.testing.assert_frame_equal(risk_metrics(y, p, weights=n, clusters=days), listed)
    table = compare_risks(y, {"a": p}, by=np.arange(len(y)) % 2, clusters=days)
    odd = risk_metrics(y[1::2], p[1::2], clusters=batch[1::2])
    np.testing.assert_allclose(table.loc[table["group"] == 1, odd.columns], odd)


def test_net_benefit_is_a_direct_count():
    y, p, _ = draw(300, 0)
    p, n = p.round(2), np.arange(300) % 4  # risks that fall on the thresholds
    curve = net_benefit(y, p, weights=n)
    assert list(curve["threshold"]) == [k / 100 for k in range(1, 100)]
    for t, by_risk, of_all in curve[["threshold", "net_benefit", "treat_all"]].to_numpy():
        gain = n * np.where(y == 1, 1, -t / (1 - t)) / n.sum()
        assert (by_risk, of_all) == pytest.approx((gain[p >= t].sum(), gain.sum()))
    pd.testing.assert_frame_equal(net_benefit(y * n, p, trials=n), curve)
    assert list(net_benefit([1, 0], [0, 1], [0.5, 0])["net_benefit"]) == [-0.5, 0.5]


@pytest.mark.parametrize(
    ("measure", "options", "message"),
    [
        (risk_metrics, {"clusters": [1, 2, 3]}, "clusters must hold 2 labels"),
        (risk_metrics, {"clusters": ["a", None]}, "no label at row 1"),
        (net_benefit, {"thresholds": [0.5, 1]}, "from 0 to below 1, but has 1"),
        (net_benefit, {"thresholds": -0.1}, "from 0 to below 1"),
        (calibration_curve, {"bins": 0}, "bins must be"),
    ],
)
def test_bad_options_are_refused(measure, options, message):
    with pytest.raises(ValueError, match=message):
        measure([0, 1], [0.2, 0.6], **options)
