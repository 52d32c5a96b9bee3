import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import marblr as mb
from marblr.cli.main import main

FULL = {"covariates": ["age"], "subgroups": "site"}
STORED = Path(__file__).parent / "stored"


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state.json"


@pytest.fixture
def table(clinic):
    """Outcomes take up to nine days, and a level turns up late."""
    table, rng = clinic(site_effect=1), np.random.default_rng(1)
    table["known"] = table["time"] + pd.to_timedelta(rng.integers(0, 10, len(table)), "D")
    table.loc[700:, "site"] = table["site"].replace("C", "D")
    return table.assign(patient=[f"P{i:05}" for i in table.index])


def taken_on(table, day):
    today = table["time"].min() + pd.Timedelta(days=day)
    extract = table[table["time"] < today].copy()
    extract.loc[extract["known"] >= today, ["outcome", "known"]] = None
    return extract


@pytest.mark.parametrize("identifier", [None, "patient"])
@pytest.mark.parametrize("late", [{}, {"outcome_time": "known"}, {"delay": "9d", "period": "week"}])
@pytest.mark.parametrize("holds", ["everything", "recent days", "what changed"])
def test_a_state_gives_the_result_of_one_run(table, state, holds, late, identifier):
    before = table[:0]
    for day in (7, 14, 21, 30):
        whole = extract = taken_on(table, day)
        if holds == "recent days":
            extract = whole[whole["time"] > whole["time"].max() - pd.Timedelta(days=20)]
        elif holds == "what changed":
            same = whole["outcome"].fillna(9) == before["outcome"].fillna(9).reindex(whole.index)
            extract = whole[~same]
        extract, before = extract.sample(frac=1, random_state=day), whole
        resumed = mb.revise(extract, **FULL, **late, state=state, id=identifier)
        once = mb.revise(whole, **FULL, **late)
        np.testing.assert_array_equal(resumed.risk, once.risk[extract.index])
        np.testing.assert_array_equal(mb.Reviser.load(state).mean, once.reviser.mean)
        assert resumed.alarm == once.alarm
    assert once.alarm is not None or "period" in late


@pytest.mark.parametrize("coarse", [False, True])
@pytest.mark.parametrize("cuts", [(400, 800), (40, 80), (410, 795)])
def test_separate_extracts_add_up_and_repeats_change_nothing(table, state, cuts, coarse):
    if coarse:  # so that many rows are alike
        table["score"] = table["score"].round(1).clip(0.1, 0.9)
    once = mb.revise(table).risk
    for part in np.split(table.index, cuts):
        run = {"state": state, "id": "patient" if coarse and cuts[0] % 40 else None}
        np.testing.assert_array_equal(mb.revise(table.loc[part], **run).risk, once[part])
        saved = state.read_bytes()
        np.testing.assert_array_equal(mb.revise(table.loc[part], **run).risk, once[part])
        assert state.read_bytes() == saved


def test_an_old_extract_erases_no_outcome(table, state):
    for day in (10, 20):
        mb.revise(taken_on(table, day), outcome_time="known", state=state)
    saved = state.read_bytes()
    mb.revise(taken_on(table, 10), state=state)
    assert state.read_bytes() == saved


@pytest.mark.parametrize(("column", "value"), [("outcome", 1.0), ("score", 0.5)])
@pytest.mark.parametrize("identifier", [None, "patient"])
def test_a_correction_replaces_what_was_held(table, state, column, value, identifier):
    mb.revise(table[:600], state=state, id=identifier)
    table.loc[200:230, column] = value
    np.testing.assert_array_equal(mb.revise(table, state=state).risk, mb.revise(table).risk)


def test_rows_that_could_be_new_or_old_are_refused(table, state):
    mb.revise(table[:600], state=state)
    with pytest.raises(ValueError, match=r"2024-01-11.*--id"):
        mb.revise(table[400:].round({"score": 3}), state=state)
    with pytest.raises(ValueError, match="same 'site'"):
        mb.revise(table, state=state.with_name("other.json"), id="site")


def test_a_state_remembers_its_options_and_holds_no_other_column(table, state):
    mb.revise(table[:600], **FULL, delay="2d", state=state, id="patient")
    assert "P00001" not in state.read_text()
    assert list(json.loads(state.read_text())["history"]["rows"]) == [
        *("score", "age", "site", "time", "outcome", "patient")
    ]
    later = table[600:].rename(columns=str.upper).assign(SITE=lambda t: t["SITE"].str.lower())
    expected = mb.revise(table, **FULL, delay="2d").risk[600:]
    np.testing.assert_array_equal(mb.revise(later, state=state).risk, expected)
    with pytest.raises(ValueError, match="delay = '2d'"):
        mb.revise(later, delay="3d", state=state)


def test_a_state_keeps_counts_and_a_given_model(table, state):
    table = table.assign(n=5, outcome=3 * table["outcome"], w=table["age"] / 60)
    options = {"trials": "n", "weights": "w", "model": mb.MarBLR([0, 1], np.eye(2))}
    mb.revise(table[:600], **options, state=state)
    expected = mb.revise(table, **options).risk[600:]
    np.testing.assert_array_equal(mb.revise(table[600:], state=state).risk, expected)
    with pytest.raises(ValueError, match="another model"):
        mb.revise(table[600:], model=mb.BLR([0, 1], np.eye(2)), state=state)


def test_a_saved_reviser_is_a_place_to_start(table, state):
    mb.revise(table[:600]).reviser.save(state)
    for part in (slice(600, 800), slice(800, None)):
        risk = mb.revise(table[part], state=state).risk
        np.testing.assert_allclose(risk, mb.revise(table).risk[part], rtol=1e-12)
    shutil.copy(STORED / "filter-v1.json", state)
    first = mb.Reviser.load(state).predict(mb.read_stream(table[:40]).features)
    np.testing.assert_allclose(mb.revise(table, state=state).risk[:40], first)


def test_a_failed_run_leaves_the_state_and_a_good_one_its_permissions(table, state, monkeypatch):
    monkeypatch.chdir(state.parent)
    table[:600].to_csv("first.csv", index=False)
    table.to_csv("all.csv", index=False)
    table.assign(score=2).to_csv("bad.csv", index=False)
    run = ["--state", "state.json", "--no-report"]
    assert main(["revise", "first.csv", *run]) == 0
    assert state.stat().st_mode & 0o777 == 0o600
    state.chmod(0o640)
    saved = state.read_bytes()
    for words in (["bad.csv"], ["all.csv", "--out", "state.json"], ["all.csv", "--out", "x" * 300]):
        assert main(["revise", *words, *run]) == 2
        assert state.read_bytes() == saved
    assert main(["revise", "all.csv", *run]) == 0
    assert state.read_bytes() != saved
    assert state.stat().st_mode & 0o777 == 0o640
