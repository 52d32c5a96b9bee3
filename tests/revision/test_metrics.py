import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from marblr.validation.metrics import calibration_curve, compare_risks, risk_metrics


def draw(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(-1, 1.2, n)
    truth = expit(0.3 + 0.7 * x)
    return (rng.random(n) < truth).astype(float), expit(x), truth


def test_values_match_independent_ones():
    y, p, _ = draw(800, 0)
    p = p.round(2).clip(0.01, 0.99)  # ties
    slope = LogisticRegression(alpha=0, tol=1e-10).fit(logit(p)[:, None], y).coef_[0, 0]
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
