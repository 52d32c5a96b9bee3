import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import ttest_1samp
from sklearn.metrics import log_loss

import marblr as mb
from marblr.revision.fairness import NEVER
from marblr.revision.rows import BinaryRows
from marblr.revision.schedule import plan
from marblr.revision.shifts import find_shifts

FULL = {"covariates": ["age", "weight"], "subgroups": "site"}
MODEL = mb.MarBLR([0, 1], np.eye(2), alpha=0.1)


def days(count):
    return pd.to_timedelta(count, "D")


@pytest.mark.parametrize("late", [{}, {"delay": "3d"}, {"outcome_time": "known"}])
def test_appending_rows_changes_no_earlier_risk(clinic, late):
    table = clinic(site_effect=1)
    table["known"] = table["time"] + days(np.arange(len(table)) % 5 + 3 * table["outcome"])
    # The new rows start within a batch, and bring a level and a wild covariate.
    table.loc[810:, "site"] = table["site"].replace("C", "0")
    table.loc[810:, "age"] *= 1000
    for options in (late, {**FULL, **late}, {**FULL, **late, "period": "week"}):
        whole, start = (mb.revise(rows, **options).risk for rows in (table, table[:810]))
        np.testing.assert_allclose(whole[:810], start, rtol=1e-13)


def test_an_outcome_counts_from_the_batch_after_it_arrives(clinic):
    table = clinic()
    table["known"] = table["time"] + days(np.random.default_rng(1).integers(0, 6, len(table)))
    for options, arrival in [
        ({}, table["time"]),
        ({"delay": 4}, table["time"] + days(4)),
        ({"outcome_time": "known"}, table["known"]),
    ]:
        before = mb.revise(table, **options).risk
        for row in (200, 700):
            flipped = table.assign(outcome=(table["outcome"] + (table.index == row)) % 2)
            changed = mb.revise(flipped, **options).risk != before
            assert table["time"][changed].min() == arrival[row] + days(1)


def test_each_late_outcome_is_used_once(clinic):
    table = clinic(shift=0)
    table["known"] = table["time"] + days(np.arange(len(table)) % 50)
    table.loc[::7, ["outcome", "known"]] = None
    model = mb.BLR([0, 1], np.eye(2))
    late = mb.revise(table, outcome_time="known", model=model)
    once = mb.run_filter(model, mb.read_stream(table.dropna().assign(time=0)))
    assert np.isfinite(late.risk).all()
    np.testing.assert_allclose(late.reviser.mean, once.theta_mean[0], atol=0.005)
    np.testing.assert_allclose(late.reviser.cov, once.theta_cov[0], rtol=0.03)
    assert "172 with no outcome" in str(late)


def test_events_that_are_reported_sooner_do_not_inflate_the_risks(clinic):
    table = clinic(days=120, size=20, shift=0)
    soon = np.random.default_rng(1).integers(0, 30, len(table))
    table["known"] = table["time"] + days(np.where(table["outcome"], soon, 30))
    revision = mb.revise(table, outcome_time="known")
    assert revision.saving.value > -0.0005
    assert "held back" in str(revision)


def test_the_schedule_counts_gaps_only_with_a_period():
    times = np.array(["2024-01-31T09", "2024-01-31T17", "2024-02-29", "2024-06-01"], "M8[us]")
    rows = BinaryRows(np.arange(4), np.array([1, np.nan, 0, 1]), np.ones(4), np.zeros(4))
    given = rows, np.full(4, 0.5)
    assert list(np.diff(plan(times, *given).clock)) == [1, 1]
    monthly = plan(times, *given, "month", delay="1mo")
    assert list(np.diff(monthly.clock)) == [1, 4]
    assert list(monthly.learned_after) == [1, NEVER, 1, 2]
    rounded = plan(np.array([0.7, 0.7, 0.8, 1]), *given, delay=0.1)
    assert list(rounded.learned_after) == [1, NEVER, 1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delay": -1}, "delay must be a finite number"),
        ({"delay": "soon"}, "like 30d"),
        ({"outcome_time": "early"}, "row 0, column 'early'.*before"),
        ({"outcome_time": "age"}, "must be a date"),
        ({"outcome_time": "partly"}, "row 1, column 'partly'.*missing"),
        ({"covariates": "outcome"}, "is the outcome"),
        ({"covariates": "age", "model": MODEL}, "2 coefficients"),
        ({"regret_budget": 1e-9}, "no prior fits"),
        ({"alpha": 0.1}, "regret budget"),
    ],
)
def test_bad_options_are_refused(clinic, options, message):
    table = clinic(days=3)
    table = table.assign(early=table["time"] - days(1), partly=table["time"][:1])
    with pytest.raises(ValueError, match=message):
        mb.revise(table, **options)


def test_row_order_and_units_do_not_matter(clinic):
    table = clinic(site_effect=1)
    risk, shuffled = mb.revise(table, **FULL).risk, table.sample(frac=1, random_state=0)
    np.testing.assert_array_equal(mb.revise(shuffled, **FULL).risk, risk[shuffled.index])
    converted = table.assign(age=2024 - table["age"], weight=1e6 * table["weight"])
    np.testing.assert_allclose(mb.revise(converted, **FULL).risk, risk, atol=1e-8)


def test_a_given_model_gives_the_risks_of_run_filter(clinic):
    table = clinic()
    expected = mb.run_filter(MODEL, mb.read_stream(table)).risk
    np.testing.assert_allclose(mb.revise(table, model=MODEL).risk, expected, atol=1e-4)


def test_a_budget_reads_no_outcome(clinic):
    table = clinic()
    priors = [mb.revise(t, regret_budget=0.02).prior for t in (table, table.assign(outcome=1))]
    np.testing.assert_array_equal(*(prior.sigma_init for prior in priors))


def test_coefficients_are_found_in_their_own_units(clinic):
    table = clinic(size=300, shift=0, site_effect=1)
    table["score"] = expit(logit(table["score"]) - 0.05 * (table["age"] - 60))
    found = mb.revise(table, **FULL).reviser.coefficients
    truth = pd.Series({"intercept": -3, "logit(score)": 1, "age": 0.05, "site[B]": 1})
    error = found["mean"] - truth.reindex(found.index, fill_value=0)
    assert (error.abs() < 4 * found["sd"]).all()
    assert found.loc["age", "sd"] < 0.01


def test_an_ensemble_moves_to_the_better_score(clinic):
    table = clinic(size=100, shift=0)
    table["poor"] = table["score"].to_numpy()[::-1]
    found = mb.revise(table, score=["poor", "score"], covariates="age").reviser.coefficients["mean"]
    np.testing.assert_allclose(found[["logit(poor)", "logit(score)"]], [0, 1], atol=0.2)


@pytest.mark.parametrize(("row", "score"), [(0, 0.0), (0, 1.0), (300, 0.0), (300, 1.0)])
def test_one_certain_and_wrong_score_does_not_wreck_the_fit(clinic, row, score):
    table = clinic(days=15, shift=0)
    table.loc[row, ["score", "outcome"]] = score, 1 - score
    revision = mb.revise(table)
    assert revision.reviser.mean[1] > 0.7
    assert np.abs(revision.risk - table["truth"]).drop(row).mean() < 0.02
    assert "in 1 row" in str(revision)


@pytest.mark.parametrize("seed", range(4))
def test_the_default_keeps_up_with_a_right_model_and_mends_a_wrong_one(clinic, seed):
    assert mb.revise(clinic(shift=0, seed=seed), **FULL).saving.value > -0.0005
    assert mb.revise(clinic(shift=1.5, seed=seed)).saving.value > 0.05


@pytest.mark.parametrize(
    ("name", "covariates", "most"),
    [
        ("bank", (), 0.41),
        ("liver", (), 0.667),
        ("monica", (), 0.561),
        ("flights", (), 0.53),
        ("covid", (), 0.189),
        ("elec", (), 0.447),
        ("ist_death", (), 0.4412),
        ("ist", ("uk",), 0.522),
        ("ist", (), 1),
        ("cardiac", (), 1),
        ("chop_covid", (), 1),
    ],
)
def test_losses_on_public_streams(shared, name, covariates, most):
    table = pd.read_csv(shared / "data" / "streams" / f"{name}.csv")
    loss = log_loss(table["outcome"], mb.revise(table, covariates=covariates).risk)
    assert loss <= min(most, log_loss(table["outcome"], table["score"]) + 0.0005)


def test_the_headline_interval_takes_batches_as_clusters(clinic):
    table, rng = clinic(days=40, size=300), np.random.default_rng(1)
    logits = logit(table["truth"]) + rng.normal(0, 0.5, 40).repeat(300)
    revision = mb.revise(table.assign(outcome=rng.random(len(table)) < expit(logits)))
    daily = revision.savings.reshape(40, 300).mean(axis=1)
    limits = np.array(ttest_1samp(daily, 0).confidence_interval()) - daily.mean()
    # The jackknife is that much wider than the t-test.
    np.testing.assert_allclose(revision.saving[1:], daily.mean() + limits * np.sqrt(40 / 39))


def test_a_few_large_batches_do_not_hide_a_gain_in_all_the_others(shared):
    revision = mb.revise(shared / "data" / "streams" / "bank.csv")
    assert revision.saving.low < 0
    assert revision.to_dict()["advice"] == "revise"
    assert "better in 20 batches and worse in 2" in str(revision)


def test_the_alarm_rings_only_once_the_outcomes_are_in(clinic):
    table = clinic(size=300)
    assert mb.revise(clinic(size=300, shift=0)).alarm is None
    prompt, late = mb.revise(table), mb.revise(table, delay=5)
    assert table["time"][4500] <= prompt.alarm <= table["time"][4500] + days(2)
    assert late.alarm == prompt.alarm + days(5)


def test_every_shift_is_kept_and_the_summary_says_how_many_it_omits(clinic):
    table, rng = clinic(days=160, size=100, shift=0), np.random.default_rng(1)
    logits = logit(table["score"]) + 2 * (table.index // 1000 % 2)
    revision = mb.revise(table.assign(outcome=rng.random(len(table)) < expit(logits)))
    assert list(revision.shifts["time"]) == list(table["time"][1000::1000])
    assert "and 3 more" in str(revision)


def test_a_shift_is_dated_even_in_single_rows_and_none_is_invented(clinic):
    def shifts(shift, seed):
        table = clinic(days=2000, size=1, shift=shift, seed=seed)
        return find_shifts(
            np.arange(2000), *np.array([logit(table["score"]), table["outcome"]]), np.ones(2000)
        )

    found = [shifts(1.0, seed).nlargest(1, "log10_bayes_factor").iloc[0] for seed in range(20)]
    assert sum(each.earliest <= 1000 <= each.latest for each in found) >= 17
    assert all(each.after > each.before for each in found)
    assert sum(len(shifts(0, seed)) for seed in range(40)) <= 2
