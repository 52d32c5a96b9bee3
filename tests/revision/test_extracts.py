"""What goes wrong in real extracts: outcomes that are late, lost or miscoded, and junk inputs."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import marblr as mb
from marblr.validation.metrics import row_losses


def saving(table, risk, rows=slice(None)):
    outcomes = table["outcome"].to_numpy()
    locked, revised = (row_losses(outcomes, np.asarray(p)) for p in (table["score"], risk))
    return (locked - revised)[rows].mean()


@pytest.mark.parametrize("sooner", [0, 1])
@pytest.mark.parametrize("options", [{}, {"delay": 20}, {"period": "week"}])
@pytest.mark.parametrize(("days", "size"), [(200, 30), (3000, 1)])
def test_outcomes_of_one_kind_alone_are_neither_learnt_nor_scored(
    clinic, days, size, options, sooner
):
    table = clinic(days, size, shift=0, seed=sooner)
    recent = table.index >= len(table) - 600
    table.loc[recent & (table["outcome"] != sooner), "outcome"] = np.nan
    revision = mb.revise(table, **options)
    assert revision.risk[-30:].mean() == pytest.approx(table["score"][-30:].mean(), abs=0.02)
    assert len(revision.unripe) >= 0.9 * table["outcome"][recent].count()
    assert revision.shifts.empty
    assert revision.alarm is None
    assert "not yet a fair sample" in str(revision)


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_outcomes_lost_at_random_do_not_stop_the_learning(clinic, share):
    table = clinic(days=100)
    lost = np.random.default_rng(1).random(len(table)) < share
    revision = mb.revise(table.assign(outcome=table["outcome"].mask(lost)))
    assert len(revision.unripe) == 0
    assert saving(table, revision.risk) > 0.8 * saving(table, mb.revise(table).risk)


@pytest.mark.parametrize("share", [0, 0.01, 0.1])
def test_a_few_early_survivors_do_not_defeat_the_wait(clinic, share):
    table, rng = clinic(days=1000, size=3, shift=0), np.random.default_rng(1)
    early = (table["outcome"] == 1) | (rng.random(len(table)) < share)
    lag = np.where(early, rng.integers(0, 300, len(table)), 300)
    table["known"] = table["time"] + pd.to_timedelta(lag, "D")
    revision = mb.revise(table, outcome_time="known", period="month")
    assert revision.saving.value > -0.003
    assert "held back" in str(revision)


@pytest.mark.parametrize("shift", [0, 1])
def test_an_inverted_batch_is_named_and_not_believed(clinic, shift):
    table = clinic(size=200, shift=shift)
    clean = mb.revise(table)
    table.loc[4400:4599, "outcome"] = 1 - table["outcome"]
    revision = mb.revise(table)
    assert saving(table, revision.risk, slice(4600, 4800)) > -0.001
    assert np.abs(revision.risk - clean.risk)[4800:5000].mean() < 0.02
    assert list(revision.suspect_batches["time"]) == [table["time"][4400]]
    assert clean.suspect_batches.empty
    assert revision.alarm == clean.alarm


def test_junk_scores_are_named_and_leave_other_rows_alone(clinic):
    table, rng = clinic(size=200), np.random.default_rng(1)
    junk = rng.random(len(table)) < 0.02
    clean = mb.revise(table[~junk]).risk
    table.loc[junk, "score"] = rng.choice([0.0, 1.0], junk.sum())
    revision = mb.revise(table)
    np.testing.assert_allclose(revision.risk[~junk], clean, atol=0.01)
    assert list(revision.suspect_rows.index) == list(table.index[junk])


@pytest.mark.parametrize("row", [3, 450])
@pytest.mark.parametrize("code", [9999, -999])
def test_a_code_for_an_unknown_age_is_named_and_costs_nothing(clinic, row, code):
    table = clinic(size=100, shift=0)
    table["score"] = expit(logit(table["score"]) - 0.1 * (table["age"] - 60))
    clean = mb.revise(table, covariates="age")
    table.loc[row, "age"] = code
    revision = mb.revise(table, covariates="age")
    later = slice(500, None)
    assert saving(table, revision.risk, later) > saving(table, clean.risk, later) - 0.001 > 0.05
    assert list(revision.suspect_rows.index) == [row]


def test_a_covariate_that_changes_its_units_is_used_again(clinic):
    table = clinic(days=60, size=100, shift=0)
    table["score"] = expit(logit(table["score"]) - 0.1 * (table["age"] - 60))
    table.loc[1000:, "age"] *= 12
    assert saving(table, mb.revise(table, covariates="age").risk, slice(4000, None)) > 0.03


def test_late_outcomes_do_not_make_it_chase_a_season(clinic):
    table, rng = clinic(days=400, size=50, shift=0), np.random.default_rng(1)
    season = 0.5 * np.sin(2 * np.pi * (table.index // 50) / 60)
    table["outcome"] = rng.random(len(table)) < expit(logit(table["score"]) + season)
    assert mb.revise(table).saving.value > 0.005
    assert mb.revise(table, delay=30).saving.value > -0.002


@pytest.mark.parametrize("name", ["flights", "covid"])
def test_late_outcomes_on_public_streams(shared, name):
    assert mb.revise(shared / "data" / "streams" / f"{name}.csv", delay="30d").saving.value >= 0


def test_one_batch_is_too_little_to_advise_on(clinic):
    revision = mb.revise(clinic().assign(time=1))
    assert revision.to_dict()["advice"] == "wait"
    assert "501 of 1,200 rows had the event" in str(revision)


def test_the_formula_is_true_to_the_risks_when_every_score_is_0_or_1(clinic):
    table = clinic(shift=0)
    revision = mb.revise(table.assign(score=1.0 * (table["score"] > 0.3)))
    features = np.array([[1, logit(1e-5)], [1, logit(1 - 1e-5)]])
    by_formula = expit(features @ revision.formula.coefficients)
    np.testing.assert_allclose(by_formula, revision.reviser.predict(features), atol=1e-6)


def test_a_numeric_covariate_does_no_harm_where_the_level_is_upset_again_and_again(shared):
    path = shared / "data" / "streams" / "bank.csv"
    assert mb.revise(path, covariates="age").losses["revised"] < mb.revise(path).losses["revised"]
