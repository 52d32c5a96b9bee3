from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from marblr import MarBLR, run_filter
from marblr.cli.main import main
from marblr.inference.logistic.mixture.online import OnlineFilter
from marblr.validation.experiments.feng2022 import scenarios
from marblr.validation.experiments.feng2022.baselines import Adam, CumulativeFit, Locked
from marblr.validation.experiments.feng2022.copd import predict_then_learn
from marblr.validation.experiments.feng2022.drift import SCENARIO_1, SCENARIO_2, SCENARIO_3
from marblr.validation.experiments.feng2022.exact import ExactRun
from marblr.validation.experiments.feng2022.methods import METHODS, oracles
from marblr.validation.experiments.feng2022.replicate import (
    eci_against_truth,
    follow,
    run_replicate,
)
from marblr.validation.experiments.feng2022.scenarios import SCENARIOS, draw_trial
from marblr.validation.experiments.results import KEYS, Reproduction
from marblr.validation.regret.bounds import theorem_5

SMALL = replace(SCENARIOS["scenario-1"]["decay"], trees=60)


@pytest.fixture(scope="module")
def trial():
    return draw_trial(SMALL, np.random.default_rng(0))


def test_the_drift_follows_the_protocol(unpenalised):
    assert SCENARIO_1["decay"].shifts == [100, 200, 300]
    assert SCENARIO_2["decay"].shifts == SCENARIO_3["decay"].shifts == [20, 50, 110, 210, 330]
    assert SCENARIO_2["cyclical"].schedule[::55].tolist() == [1, 2, 3] * 3
    population = SCENARIO_1["initial-shift"]
    rows = population.draw_tests(20_000, np.random.default_rng(0))[1]
    for group, beta in enumerate(population.betas[1]):
        own = rows.group == group
        fit = unpenalised().fit(rows.x[own], rows.outcomes[own])
        assert fit.coef_[0] == pytest.approx(beta, abs=0.05)  # four standard errors


def test_each_row_is_learnt_once_and_no_exam_comes_late(trial):
    class Spy(Locked):
        def update(self, features, outcomes):
            learnt.extend(features)

        def predict(self, features):
            return len(learnt)

    learnt = []
    assert follow(Spy(trial.start.theta), trial).risks == list(range(0, 501, 10))
    assert np.array_equal(learnt, trial.stream.features)


def test_stepping_a_filter_gives_what_run_filter_gives(trial):
    track = follow(OnlineFilter(trial.priors["marblr"], "paper"), trial)
    whole = run_filter(trial.priors["marblr"], trial.stream, "paper")
    assert np.allclose(track.means[1:], whole["theta_mean"][9::10])
    assert np.allclose(track.log_evidence, whole["log_evidence"])


def test_exact_inference_on_test_rows_agrees_with_the_grid():
    rng = np.random.default_rng(0)
    model = MarBLR([0, 1], [[1, 0.3], [0.3, 0.5]], alpha=0.3, delta2=2)
    features = np.column_stack([np.ones(40), rng.normal(size=40)])
    stream = model.simulate(features, np.arange(40) // 10, seed=rng).stream
    runs = [predict_then_learn(ExactRun(model, stream, rng), stream)[0] for _ in range(16)]
    error = np.mean(runs, axis=0) - run_filter(model, stream, "grid")["risk"].values
    assert (np.abs(error) < 5 * np.std(runs, axis=0) / 4).all()


@pytest.mark.parametrize(
    ("revision", "windows"),
    [("all-refit", list(range(302, 801, 2))), ("subset-refit", [75] * 99 + [30] * 151)],
)
def test_a_row_is_scored_before_it_enters_a_refit(monkeypatch, revision, windows):
    def fit_and_remember(x, *_):
        sizes.append(len(x))
        weights = np.random.default_rng(len(sizes)).normal(size=10)

        def score(rows):
            assert not np.isin(rows[:, 0], x[:, 0]).any()
            return rows @ weights

        return score

    sizes = []
    monkeypatch.setattr(scenarios, "fit_trees", fit_and_remember)
    found = draw_trial(SCENARIOS["scenario-3"][f"decay-{revision}"], np.random.default_rng(0))
    assert sizes == [300, 270, *windows]
    assert found.start.theta[-1] == 0


def test_the_prior_is_the_widest_that_the_authors_rule_allows(trial):
    start = trial.start
    r2 = np.linalg.eigvalsh(start.features.T @ start.features / 100)[-1]
    priors = start.priors(0.01, 0.003, budget=0.02, loss=0.6, rows=500, batches=500)
    for prior in priors.values():
        bounds = [theorem_5(prior, r2 * wider, 500, 500, c=1) for wider in (1, np.exp(0.05))]
        assert bounds[0] < 0.02 * 0.6 * 500 <= bounds[1]


def test_a_fixed_training_set_keeps_the_start_and_redraws_the_stream():
    fixed = replace(SMALL, training_seed=0)
    one, other = (draw_trial(fixed, np.random.default_rng(seed)) for seed in (1, 2))
    assert np.array_equal(one.start.theta, other.start.theta)
    assert not np.array_equal(one.stream.outcomes, other.stream.outcomes)


def test_the_baselines_match_independent_fits(trial, unpenalised):
    start, (features, outcomes, *_) = trial.start, trial.stream.batches

    def fit(x, y):
        return unpenalised(fit_intercept=False, tol=1e-10).fit(x, y).coef_[0]

    cumulative = follow(CumulativeFit(start.theta, start.features, start.outcomes), trial)
    so_far = np.vstack([start.features, features[:70]]), np.hstack([start.outcomes, outcomes[:70]])
    assert cumulative.means[7] == pytest.approx(fit(*so_far), abs=1e-5)
    dynamic = follow(oracles(trial.stream, [100, 300])["oracle-dynamic"], trial)
    assert dynamic.means[10] == pytest.approx(fit(features[100:300], outcomes[100:300]), abs=1e-5)
    assert "oracle-dynamic" not in oracles(trial.stream, [1])

    adam = Adam(np.zeros(1))
    adam.update(np.ones((1, 1)), np.ones(1))
    assert adam.mean == pytest.approx(0.01 * 0.5 / np.sqrt(0.999 + 0.25))


def test_the_scores_match_their_definitions(trial):
    rows = run_replicate(SMALL, np.random.SeedSequence(0), published_only=True)
    locked = rows.query("method == 'locked' and time == 200").set_index("group")
    _, features, patients = trial.holdouts[20]
    p, truth = expit(features @ trial.start.theta), patients.risk
    assert np.allclose(truth[:4000], expit(patients.x[:4000] @ SMALL.population.betas[3, 0]))
    curve = np.polynomial.Polynomial.fit(p, truth, 4)
    losses = -(truth * np.log(p) + (1 - truth) * np.log(1 - p))
    assert locked.loc["all", "eci"] == pytest.approx(100 * np.mean((curve(p) - p) ** 2))
    assert locked.loc["all", "auc"] == pytest.approx(roc_auc_score(patients.outcomes, p))
    assert locked.loc["a", "nll"] == pytest.approx(losses[:4000].mean())
    assert locked.loc["all", "nll"] == pytest.approx(locked["nll"][["a", "b"]] @ [0.2, 0.8])
    assert eci_against_truth(np.full(4, 0.5), np.full(4, 0.6)) == pytest.approx(1)


@pytest.mark.parametrize(("mean", "holds"), [(0.77, True), (0.70, False)])
def test_a_published_figure_outside_our_spread_is_reported(mean, holds):
    scores = pd.DataFrame({"replicate": range(21), "value": mean + np.linspace(-0.02, 0.02, 21)})
    scores[KEYS] = "initial-shift", "locked", "auc"
    (claim,) = Reproduction("scenario-2", "", scores).claims
    assert claim.holds is holds


def test_the_command_writes_every_method(tmp_path, monkeypatch):
    monkeypatch.setattr("marblr.validation.experiments.feng2022.exact.PARTICLES", 512)
    monkeypatch.setitem(SCENARIOS["scenario-1"], "decay", SMALL)
    words = (
        f"reproduce scenario-1 --setting decay --exact-replicates 1 --workers 1 --out {tmp_path}"
    )
    assert main([*words.split(), "--replicates", "2"]) == 0
    results = pd.read_csv(tmp_path / "results.csv")
    assert list(results.columns[:5]) == ["setting", "method", "metric", "mean", "se"]
    assert set(results["setting"]) == {"decay", "decay-group-a", "decay-group-b"}
    assert set(METHODS) - set(results["method"]) == {"refitted-locked"}
    error = results.query("metric == 'risk-error'").set_index("method")["mean"]
    assert 0 < error["marblr-exact"] < error["marblr"]
    assert results["published"].dropna().tolist() == [0.828, 0.265, 0.241]
    in_all = results.query("setting == 'decay' and metric == 'nll' and replicates == 2")
    loss = in_all.set_index("method")["mean"]
    assert loss.idxmin() == "oracle-population"
    assert "0.818–0.938" in (tmp_path / "report.html").read_text("utf-8")
    assert len(list(tmp_path.glob("replicates/*/*.parquet"))) > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("scenario-2 --replicates 0", "replicates must be"),
        ("scenario-2 --setting sudden", "only initial-shift, cyclical, decay"),
        ("scenario-1 --data x.csv", "--data does not apply"),
        ("copd --outcome died", "add --data"),
        ("copd --rows 1000", "needs 3,800"),
    ],
)
def test_the_command_refuses_in_one_line(words, message, tmp_path, capsys):
    assert main(["reproduce", *words.split(), "--out", str(tmp_path / "out")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()
