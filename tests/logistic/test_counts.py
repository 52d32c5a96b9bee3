"""Trials, weights and offsets."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import marblr as mb
from marblr.cli.main import main
from marblr.validation.checks.pairwise import pairwise_agreement
from marblr.validation.metrics import calibration_curve, risk_metrics

PRIOR = [0, 1], np.diag([0.25, 0.1])
MARBLR, DYNAMIC = mb.MarBLR(*PRIOR, 0.2), mb.DynamicLogistic(*PRIOR, [(0.2, 1)], [(0.3, 1)], 0.2)


@pytest.fixture
def table():
    """Counts, shuffled, with a shift. One row has no trials."""
    rng = np.random.default_rng(0)
    time, logit, trials = rng.permutation(48) % 8, rng.normal(-1, 1, 48), rng.integers(2, 30, 48)
    trials[5] = 0
    events = rng.binomial(trials, expit(logit + (time > 3)))
    return pd.DataFrame({"time": time, "score": expit(logit), "outcome": events, "n": trials})


def expanded(table):
    rows = table.loc[table.index.repeat(table["n"])]
    return rows.assign(outcome=1 * (rows.groupby(level=0).cumcount() < rows["outcome"]))


@pytest.fixture
def streams(table):
    return mb.read_stream(table, trials="n"), mb.read_stream(expanded(table))


class Plain(mb.filters.Printed):
    """Knows nothing of weights or offsets."""

    def predict(self, features):
        return super().predict(features)

    def update(self, features, outcomes):
        return super().update(features, outcomes)


@pytest.mark.parametrize(
    ("model", "method"),
    [(MARBLR, each) for each in ("mixture", "paper", "grid", mb.filters.Printed, Plain)]
    + [(DYNAMIC, "mixture"), (DYNAMIC, "grid")],
)
def test_counts_give_what_the_expanded_rows_give(table, streams, model, method):
    counted, listed = (mb.run_filter(model, stream, method) for stream in streams)
    counted = counted.isel(row=expanded(table).index.to_numpy())
    for name in listed:
        np.testing.assert_allclose(counted[name], listed[name], atol=1e-3)


def test_weights_are_powers_and_an_offset_moves_the_prior(stream):
    rows = stream.features, stream.outcomes, stream.batch_index
    twice = mb.Stream(*(np.repeat(part, 2, axis=0) for part in rows))
    moved = mb.MarBLR([0.3, 0.5], PRIOR[1], 0.2)
    for method in ("mixture", "paper", "grid", mb.filters.Printed):
        extras = {"weights": np.full(stream.n_rows, 2), "offset": stream.features @ [0.3, -0.5]}
        found = mb.run_filter(MARBLR, mb.Stream(*rows, **extras), method)
        expected = mb.run_filter(moved, twice, method)
        np.testing.assert_allclose(found["risk"], expected["risk"][::2], atol=1e-4)
        np.testing.assert_allclose(found["log_evidence"], expected["log_evidence"], atol=1e-4)


def test_fractional_weights_go_through_every_reference(stream):
    rng = np.random.default_rng(0)
    extras = {"weights": rng.exponential(size=stream.n_rows), "offset": rng.normal(size=118)}
    weighted = mb.Stream(stream.features, stream.outcomes, stream.batch_index, **extras)
    answers = {
        "grid": mb.run_filter(MARBLR, weighted, "grid"),
        "smc": mb.run_filter(MARBLR, weighted, "smc", particles=512),
        **{m: mb.sample(MARBLR, weighted, 500, 2, 0, m, warmup=50) for m in ("default", "gibbs")},
    }
    for outcome in pairwise_agreement(answers, ""):
        assert outcome.passed, outcome
    verdicts = mb.compare(MARBLR, weighted, filters=["mixture", Plain], reference="mcmc").verdicts
    assert verdicts["mixture"].status == "agrees"
    assert "must take an argument `weights`" in verdicts["Plain"].reason
    with pytest.raises(ValueError, match="does not apply to weights"):
        mb.calibrate(MARBLR, weighted)


def test_a_billion_trials_are_no_more_rows():
    features, trials = np.tile([[1, -1], [1, 1]], (3, 1)), np.full(6, 10**9)
    events = np.round(trials * expit(features @ [0.4, 0.7]))
    stream = mb.Stream(features, events, np.arange(6) // 2, trials)
    for model in (mb.BLR(*PRIOR), MARBLR):
        theta = mb.sample(model, stream, 100, 2, 0, warmup=100, last_only=True)["posterior"][
            "theta"
        ]
        for mean in (mb.run_filter(model, stream)["theta_mean"][-1], theta.mean(("chain", "draw"))):
            np.testing.assert_allclose(mean.squeeze(), [0.4, 0.7], atol=1e-4)


def test_stepping_takes_them_too(table):
    stream = mb.read_stream(table.assign(w=0.5, o=0.2), trials="n", weights="w", offset="o")
    whole = mb.run_filter(DYNAMIC, stream)
    for online in (mb.OnlineFilter(DYNAMIC), mb.Reviser(DYNAMIC)):
        for t in range(stream.n_batches):
            rows = stream.batch_index == t
            extras = {name: getattr(stream, name)[rows] for name in ("trials", "weights", "offset")}
            risk = online.predict(stream.features[rows], offset=extras["offset"])
            np.testing.assert_allclose(risk, whole["risk"][rows])
            online.update(stream.features[rows], stream.outcomes[rows], **extras)
        assert online.passing_prob == pytest.approx(whole["passing_prob"][-1])


def test_measures_count_each_trial(table, streams):
    counted, listed = (mb.compare(MARBLR, stream) for stream in streams)
    for name in ("log_loss", "exact_log_loss", "risk_error", "relative_risk_error"):
        assert counted.figures[name]["paper"] == pytest.approx(listed.figures[name]["paper"], 1e-3)
    assert counted.regrets["paper"].to_dict() == pytest.approx(listed.regrets["paper"].to_dict())
    second = [mb.type_ii_regret(MARBLR, stream, np.zeros(8), [4]) for stream in streams]
    assert (second[0].regret, second[0].bound) == pytest.approx((second[1].regret, second[1].bound))
    np.testing.assert_allclose(*(mb.prior_from_budget(s, 0.05).sigma_init for s in streams))
    for measure in (risk_metrics, calibration_curve):
        pd.testing.assert_frame_equal(
            measure(table["outcome"], table["score"], trials=table["n"]),
            measure(expanded(table)["outcome"], expanded(table)["score"]),
        )


def test_revising_counts_is_revising_their_rows(table, tmp_path):
    table["age"] = np.arange(48) % 7
    counted = mb.revise(table, covariates="age", trials="n")
    listed = mb.revise(expanded(table).reset_index(drop=True), covariates="age")
    np.testing.assert_allclose(counted.risk[expanded(table).index], listed.risk, atol=1e-4)
    assert str(counted).splitlines()[1:4] == str(listed).splitlines()[1:4]
    np.testing.assert_array_equal(counted.stream.trials, table["n"])
    counted.save_report(tmp_path / "report.html")


def test_an_offset_is_part_of_the_locked_model(table):
    revision = mb.revise(table.assign(o=1.0), trials="n", offset="o")
    first = table["time"] == 0
    np.testing.assert_allclose(
        revision.risk[first], 1 / (1 + (1 / table["score"][first] - 1) / np.e)
    )


@pytest.mark.parametrize("command", ["compare", "revise"])
def test_the_flags(table, tmp_path, capsys, command):
    table.assign(w=0.5, o=0.1).to_csv(path := tmp_path / "counts.csv", index=False)
    flags = ["--trials", "n", "--weights", "w", "--offset", "o", "--out", str(tmp_path / "out.csv")]
    flags += ["--passing", "0.2", "1", "--beta", "0.1"] if command == "compare" else ["--no-report"]
    assert main([command, str(path), *flags]) == 0
    expected = "mixture agrees" if command == "compare" else "--trials n --weights w --offset o"
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize(
    ("outcomes", "extras", "message"),
    [
        ([1, 4], {"trials": [2, 3]}, "more events than trials, but row 1 is 4"),
        ([1, 0.5], {"trials": [2, 3]}, "whole numbers of events"),
        ([1, 1], {"trials": [2, 2.5]}, "trials must be whole"),
        ([1, 1], {"weights": [1, -2]}, "weights must not be negative, but row 1 is -2"),
        ([1, 2], {"weights": [1, 2]}, "outcomes must be 0 or 1"),
        ([1, 1], {"offset": [0, np.nan]}, "offset must be finite"),
        ([1, 1], {"offset": [0]}, "offset has 1 rows"),
    ],
)
def test_bad_arrays_are_named(outcomes, extras, message):
    with pytest.raises(ValueError, match=message):
        mb.Stream(np.ones((2, 1)), outcomes, **extras)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("outcome", 99, "more events than the trials"), ("n", 2.5, "whole"), ("w", -1, "negative")],
)
def test_bad_cells_are_named(table, column, value, message):
    table = table.assign(w=1).astype(float)
    table.loc[3, column] = value
    with pytest.raises(ValueError, match=f"'{column}'.*{message}"):
        mb.read_stream(table, trials="n", weights="w")
