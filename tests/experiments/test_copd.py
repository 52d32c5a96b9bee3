from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from marblr import Stream
from marblr.cli.main import main
from marblr.files.cohorts import read_cohort
from marblr.validation.experiments.feng2022 import copd, copd_scores
from marblr.validation.experiments.feng2022.baselines import Locked
from marblr.validation.experiments.feng2022.cohort import simulate_copd_cohort
from marblr.validation.runner.runner import Runner


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(copd, "TREES", 20)
    monkeypatch.setattr(copd_scores, "_RESAMPLES", 5)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "Day": pd.date_range("2020-01-01", periods=1500, freq="D"),
            "marker": rng.normal(size=1500).round(3),
            "<b>ward</b>": rng.choice(["East", "West"], 1500),
        }
    )
    return frame.assign(died=np.where(rng.random(1500) < expit(2 * frame["marker"]), "yes", "no"))


def test_the_simulated_cohort_has_the_published_margins():
    cohort = simulate_copd_cohort(seed=0)
    columns = dict(zip(cohort.names, cohort.predictors.T, strict=True))
    assert cohort.predictors.shape == (108_000, 36)
    assert cohort.outcomes.sum() == 2756
    assert (columns["history_copd"].sum(), columns["visit_steroids"].sum()) == (14950, 4518)
    assert (columns["age"].mean(), columns["age"].std()) == pytest.approx((60.31, 18.6), abs=0.25)


def test_a_batch_is_predicted_before_it_is_learnt():
    class Counter(Locked):
        def update(self, features, outcomes):
            self._theta = self._theta + len(outcomes)

        def predict(self, features):
            return np.repeat(self._theta, len(features))

    stream = Stream(np.ones((25, 1)), np.zeros(25), np.arange(25) // 10)
    seen = copd.predict_then_learn(Counter(np.zeros(1)), stream)[0]
    assert seen.tolist() == [0] * 10 + [10] * 10 + [20] * 5


def test_a_refit_sees_no_recalibration_row_and_no_later_outcome(table):
    def scores(cohort):
        plan = {"refits": copd._Plan(cohort, copd.CohortProtocol(300, 200))}
        study = Runner(1).run(copd._score_by_refits, plan, replicates=copd._REFIT_SHARES)
        return study.results.set_index("row")["logit"].sort_index()

    cohort = read_cohort(table, "day", "died")
    flipped = cohort.outcomes.copy()
    flipped[np.r_[300:500, 770:1500]] = 1 - flipped[np.r_[300:500, 770:1500]]
    before, after = scores(cohort), scores(replace(cohort, outcomes=flipped))
    assert before.index.tolist() == list(range(300, 1500))
    assert (before != after).idxmax() == 1040  # the first refit that holds row 770


def test_eci_and_its_error_match_scikit_learn_and_new_samples(monkeypatch):
    monkeypatch.setattr(copd_scores, "_RESAMPLES", 100)
    rng = np.random.default_rng(0)

    def sample():
        risks = expit(rng.normal(-1, 1, 3000))
        return (rng.random(3000) < expit(0.5 + logit(risks))).astype(float), risks

    outcomes, risks = sample()
    powers = np.vander(logit(risks), 5)[:, :-1]
    curve = LogisticRegression(tol=1e-10, max_iter=1000).fit(powers, outcomes).predict_proba(powers)
    eci = copd_scores._eci(outcomes, risks, np.ones(3000))
    assert eci == pytest.approx(100 * np.mean((curve[:, 1] - risks) ** 2), rel=1e-3)
    spread = np.std([copd_scores._eci(*sample(), np.ones(3000)) for _ in range(100)])
    # Each SD is from 100 draws, and the bootstrap's also varies with its sample.
    assert copd_scores._eci_error(outcomes, risks, rng) == pytest.approx(spread, rel=0.4)


def test_the_simulated_study_says_so_everywhere(monkeypatch):
    def one_covariate(*arguments):
        return replace(simulate_copd_cohort(*arguments), covariates=("age",))

    monkeypatch.setattr(copd, "simulate_copd_cohort", one_covariate)
    found = copd.reproduce_copd(
        rows=4400, protocol=copd.CohortProtocol(budget=0.3), runner=Runner(1)
    )
    assert found.summary["setting"].unique().tolist() == [
        f"simulated-{name}" for name in ("recalibration", "revision", "ensemble")
    ]
    assert "simulated" in found.design
    assert "simulated" in str(found.claims[0])
    assert found.summary.query("metric == 'auc'")["se"].gt(0).all()


def test_a_users_file_runs_the_same_analyses(table, tmp_path):
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "own.csv", sep=";", index=False)
    words = (
        f"reproduce copd --data {tmp_path}/own.csv --out {tmp_path} --time day --outcome died "
        "--covariate <b>ward</b> --training-rows 300 --recalibration-rows 200 --workers 1"
    )
    assert main(words.split()) == 0
    results = pd.read_csv(tmp_path / "results.csv")
    assert results["setting"].unique().tolist() == ["recalibration", "revision", "ensemble"]
    assert results["published"].isna().all()
    assert results.query("metric == 'auc'")["mean"].between(0.75, 0.9).all()
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "simulated" not in page
    assert "<b>" not in page


def test_a_cohort_is_read_in_time_order(table):
    cohort = read_cohort(table[::-1], "day", "died", covariates=["<b>ward</b>"])
    assert cohort.names == ("<b>ward</b>[West]", "marker")
    assert cohort.covariates == ("<b>ward</b>[West]",)
    assert cohort.predictors[:, 1].tolist() == table["marker"].tolist()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"predictors": ["died"]}, "is the outcome"),
        ({"id": [f"p{i}" for i in range(1500)]}, {}, "--predictor"),
        ({"marker": [1.0, np.nan] * 750}, {}, "row 1, column 'marker'"),
    ],
)
def test_a_bad_cohort_is_refused(table, change, options, message):
    with pytest.raises(ValueError, match=message):
        read_cohort(table.assign(**change), "day", "died", **options)
