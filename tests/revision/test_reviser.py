import copy
import json
import pickle
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import marblr as mb
from marblr.revision.estimator import RevisedClassifier
from marblr.revision.priors import favoured_prior

MODELS = {
    "BLR": mb.BLR([0, 1], np.eye(2)),
    "wide BLR": mb.BLR([0, 1], 50 * np.eye(2)),
    "MarBLR": mb.MarBLR([0, 1], np.eye(2), alpha=0.1),
    "bank": None,
}
STORED = Path(__file__).parent / "stored"


def step(reviser, stream, batches=slice(None)):
    features, outcomes, _, _, bounds = stream.batches
    risks = []
    for first, stop in list(pairwise(bounds))[batches]:
        risks.append(reviser.predict(features[first:stop]))
        reviser.update(features[first:stop], outcomes[first:stop])
    return np.concatenate(risks)


@pytest.mark.parametrize("method", ["mixture", "paper"])
@pytest.mark.parametrize("name", ["BLR", "wide BLR", "MarBLR"])
def test_steps_equal_run_filter_as_single_rows_and_batches_alternate(clinic, name, method):
    table = clinic(days=8)
    batch = np.cumsum(np.random.default_rng(0).random(len(table)) < 0.8)
    stream, reviser = mb.read_stream(table.assign(time=batch)), mb.Reviser(MODELS[name], method)
    whole = mb.run_filter(MODELS[name], stream, method)
    np.testing.assert_allclose(step(reviser, stream), whole.risk, rtol=1e-8)
    np.testing.assert_allclose(reviser.mean, whole.theta_mean[-1], rtol=1e-8)
    np.testing.assert_allclose(reviser.cov, whole.theta_cov[-1], rtol=1e-8)
    assert reviser.shift_prob == pytest.approx(float(whole.shift_prob[-1]))
    assert reviser.n_batches == stream.n_batches


@pytest.mark.parametrize("size", [1, 25])
@pytest.mark.parametrize("name", MODELS)
def test_a_resumed_run_equals_an_unbroken_one(clinic, tmp_path, name, size):
    stream = mb.read_stream(clinic(size=size))
    method = "mixture" if name == "bank" else mb.FilterSettings(keep_rows=False)
    unbroken = step(mb.Reviser(MODELS[name], method), stream)
    reviser, risks = mb.Reviser(MODELS[name], method), []
    for part in (slice(0, 7), slice(7, 20), slice(20, None)):
        reviser.save(tmp_path / "state.json")
        reviser = mb.Reviser.load(tmp_path / "state.json")
        risks.append(step(reviser, stream, part))
        reviser = copy.deepcopy(pickle.loads(pickle.dumps(reviser)))
    np.testing.assert_array_equal(np.concatenate(risks), unbroken)


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_reviser_holds_no_row_and_does_well_without(clinic, tmp_path, name):
    stream, reviser = mb.read_stream(clinic(size=25)), mb.Reviser(MODELS[name])
    step(reviser, stream, slice(10))
    reviser.save(tmp_path / "state.json")
    numbers = np.array(re.findall(r"-?\d+\.\d+", (tmp_path / "state.json").read_text()), float)
    assert abs(numbers[:, None] - stream.features[:250, 1]).min() > 1e-9
    resumed, unbroken = (
        step(each, stream, slice(10, None))
        for each in (mb.Reviser.load(tmp_path / "state.json"), reviser)
    )
    np.testing.assert_allclose(resumed, unbroken, atol=0.003)


def test_version_1_skew_is_migrated():
    saved = json.loads((STORED / "filter-v1.json").read_text())["filter"]["belief"]
    _, _, cov, third = mb.Reviser.load(STORED / "filter-v1.json").learner.filter.components
    assert np.any(saved["skew"])
    cumulants = np.einsum("kabc,kia,kjb,klc->kijl", third, cov, cov, cov)
    np.testing.assert_allclose(cumulants, saved["skew"], atol=1e-12)


def test_a_resumed_bank_takes_up_new_levels(clinic, tmp_path):
    table = clinic(site_effect=1)
    table.loc[900:, "site"] = table["site"].replace("C", "D")
    stream = mb.read_stream(table, covariates=["age", "site"])
    first, second = (mb.Reviser(kinds=stream.kinds, coef_names=stream.coef_names) for _ in "12")
    step(first, stream, slice(10))
    first.save(tmp_path / "state.json")
    resumed = mb.Reviser.load(tmp_path / "state.json")
    np.testing.assert_array_equal(
        step(resumed, stream, slice(10, None)), step(second, stream)[400:]
    )
    assert resumed.coefficients.loc["site[D]", "sd"] > 0


@pytest.mark.parametrize("name", [path.stem for path in sorted(STORED.glob("*-v?.json"))])
def test_files_saved_by_earlier_releases_still_open(name):
    expected = json.loads((STORED / "expected.json").read_text())[name]
    reviser = mb.Reviser.load(STORED / f"{name}.json")
    # An earlier bank's beliefs are carried over by their means and covariances.
    close = {"atol": 1e-3} if name.startswith("bank") else {"rtol": 1e-6}
    np.testing.assert_allclose(reviser.predict(expected["features"]), expected["risk"], **close)
    np.testing.assert_allclose(reviser.mean, expected["mean"], rtol=1e-5)
    reviser.update(expected["features"], [0, 1])
    assert reviser.n_batches == expected["n_batches"] + 1


def test_a_damaged_or_newer_file_is_refused(tmp_path):
    text = (STORED / "bank-v1.json").read_text()
    for damaged, message in [
        (text[:500], "cannot be opened"),
        ("[1]", "cannot be opened"),
        (text.replace('"version": 1', '"version": 99'), "upgrade"),
        (text.replace('"columns": [0,', '"columns": [99,'), "cannot be opened"),
        (text.replace('"trust"', '"other"'), "lacks 'trust'"),
    ]:
        (tmp_path / "state.json").write_text(damaged)
        with pytest.raises(ValueError, match=message):
            mb.Reviser.load(tmp_path / "state.json")


@pytest.mark.parametrize("version", [1, 4])
@pytest.mark.parametrize(
    "edit",
    [
        lambda saved: saved.pop("bank"),
        lambda saved: saved.update(bank=None),
        lambda saved: saved["bank"].pop("beliefs"),
        lambda saved: saved["bank"]["members"].pop(),
        lambda saved: saved["bank"]["members"][0].update(scale=-1),
        lambda saved: saved["bank"]["members"][0].update(alpha=7),
        lambda saved: saved["bank"]["beliefs"][0].update(log_weight=[5.0]),
        lambda saved: saved["bank"]["beliefs"][0]["cov"][0][0].__setitem__(0, -1e3),
        lambda saved: saved["bank"].update(trust=2, trust_sums=[1, 0]),
        lambda saved: saved["bank"].update(log_weight=[np.nan], log_bayes_factor=[np.nan] * 22),
    ],
)
def test_a_state_edited_into_nonsense_is_refused(clinic, tmp_path, version, edit):
    saved = json.loads((STORED / "bank-v1.json").read_text())
    saved = saved if version == 1 else mb.revise(clinic(days=3)).reviser.describe()
    # Without names or a bank, an old file is just what a reviser that had seen nothing wrote.
    if version == 1:
        saved["coef_names"] = [f"x{j}" for j in range(len(saved["bank"]["kinds"]))]
    edit(saved)
    (tmp_path / "state.json").write_text(json.dumps(saved))
    with pytest.raises(ValueError, match="cannot be opened"):
        mb.Reviser.load(tmp_path / "state.json")


def test_the_saved_state_does_not_grow_with_the_rows(clinic, tmp_path):
    reviser, sizes = mb.Reviser(), []
    for seed in range(4):
        step(reviser, mb.read_stream(clinic(seed=seed), covariates=["age", "weight"]))
        reviser.save(tmp_path / "state.json")
        sizes.append((tmp_path / "state.json").stat().st_size)
    assert sizes[-1] < 1.1 * sizes[0]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("features", "outcomes", "message"),
    [
        ([[1, np.nan]], [1], "finite"),
        ([[1, 0.5]], [2], "0 or 1"),
        ([[1, 0.5]], [np.nan], "finite"),
        ([[1, 0.5]], [0, 1], "2 rows"),
        ([[1, 0.5, 2]], [1], "2 columns"),
        ([[1, "a"]], [1], "numbers"),
        (np.empty((0, 2)), [], "at least one row"),
        ([[1, 1e200]], [0], "overflows"),
        ([[1, 1e200], [1, 0]], [0, 1], "overflows"),
    ],
)
def test_a_rejected_update_changes_nothing(tmp_path, name, features, outcomes, message):
    reviser = mb.Reviser(MODELS[name])
    reviser.update([[1, 0.3], [1, -1]], [1, 0])
    reviser.save(tmp_path / "before.json")
    with pytest.raises(ValueError, match=message):
        reviser.update(features, outcomes)
    reviser.save(tmp_path / "after.json")
    assert (tmp_path / "before.json").read_text() == (tmp_path / "after.json").read_text()


def test_one_row_may_come_in_any_form():
    reviser = mb.Reviser(MODELS["BLR"])
    expected = reviser.predict([[1, 2], [1, 3]])[:1]
    strided, frame = np.array([[1.0, 9, 2, 9]])[:, ::2], pd.DataFrame({"a": [1], "b": [2]})
    for row in ([1, 2], np.array([[1, 2]]), np.float32([1, 2]), strided, frame):
        np.testing.assert_allclose(reviser.predict(row), expected)
    with pytest.raises(ValueError, match="finite"):
        reviser.predict([1, np.inf])
    reviser.update(frame, [True])
    with pytest.raises(ValueError, match="columns"):
        reviser.predict(frame[["b", "a"]])


def test_steps_compound_the_chance_of_a_shift_and_add_its_variance():
    rows, risks, chance = [[1, 1], [1, -2]], [], 1 - 0.9**3
    for alpha, delta2, steps in ((0.1, 1, 3), (chance, 0.3 / chance, 1)):
        reviser = mb.Reviser(mb.MarBLR([0, 1], np.eye(2), alpha, delta2))
        reviser.update(rows, [1, 0])
        risks.append(reviser.predict(rows, steps))
    np.testing.assert_allclose(*risks)


def test_the_bank_needs_an_intercept_and_a_score():
    with pytest.raises(ValueError, match="column of ones"):
        mb.Reviser().predict([[0.2, 0.3]])


def test_the_favoured_prior_does_not_depend_on_units(clinic):
    table, risks = clinic(shift=2), []
    for age in (table["age"], 3e5 + 365 * table["age"]):
        stream = mb.read_stream(table.assign(age=age), covariates=["age"])
        prior = favoured_prior(stream)
        risks.append(mb.run_filter(prior, stream).risk)
    assert not prior.is_static
    np.testing.assert_allclose(*risks, atol=1e-6)


def test_the_estimator_gives_the_risks_of_revise(clinic):
    table, estimator, risks = clinic(), clone(RevisedClassifier()), []
    for _, day in table.groupby("time"):
        risks.append(estimator.predict_proba(day[["score"]])[:, 1])
        estimator.partial_fit(day[["score"]], day["outcome"], classes=[0, 1])
    np.testing.assert_allclose(np.concatenate(risks), mb.revise(table).risk, atol=1e-6)
    refitted = clone(estimator).fit(table[["score"]], table["outcome"], batch=table["time"])
    np.testing.assert_array_equal(refitted.reviser_.mean, estimator.reviser_.mean)
    assert refitted.score(table[["score"]], table["outcome"]) > 0.6
