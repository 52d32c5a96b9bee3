from itertools import pairwise

import numpy as np
import pytest
from scipy.special import expit, softmax

import marblr as mb
from marblr.revision import blending, fairness, scaling
from marblr.revision.members import SETTINGS
from marblr.validation.metrics import row_losses

FULL = {"covariates": ["age", "weight"], "subgroups": "site"}


@pytest.mark.parametrize("steps", [1, 5])
def test_the_blend_is_the_average_of_its_members(clinic, steps):
    """Against the general filter, given each member as a model with no bad batch to come."""
    table = clinic(days=12)
    revision, rows = mb.revise(table), np.array([[1, -3.0], [1, 0.5]])
    members, risks, evidence = revision.reviser.prior, [], []
    for model, member in zip(members.models, revision.bank.itertuples(), strict=True):
        found = mb.run_filter(model, revision.stream, SETTINGS)
        evidence.append(float(found.log_evidence.sum()))
        unit, chance = model.sigma_init / member.scale, 1 - (1 - member.alpha) ** steps
        jump = member.shift * unit * (member.alpha * steps / chance if chance else 0)
        nodes, weights = np.polynomial.hermite_e.hermegauss(60)
        mean, cov = rows @ found.theta_mean[-1].values, found.theta_cov[-1].values
        risks.append(0)
        for share, added in ((1 - chance, 0), (chance, jump)):
            sd = np.sqrt(np.diag(rows @ (cov + member.noise * unit + added) @ rows.T))
            risks[-1] += (
                share * expit(mean[:, None] + sd[:, None] * nodes) @ weights / weights.sum()
            )
    posterior = softmax(np.log(members.weights) + evidence)
    np.testing.assert_allclose(revision.bank["weight"], posterior, atol=1e-9)
    locked = row_losses(table["outcome"].to_numpy(), table["score"].to_numpy()).sum()
    np.testing.assert_allclose(revision.bank["log_bayes_factor"], evidence + locked, atol=1e-7)
    blend = revision.reviser.forecast(rows, steps)[:, blending.BLEND]
    np.testing.assert_allclose(blend, posterior @ risks, atol=1e-4)


@pytest.mark.parametrize("size", [1, 40])
def test_stepping_gives_the_risks_of_revise(clinic, size):
    table = clinic(days=60, size=size, site_effect=1)
    table.loc[[5, 50], "score"], table.loc[55, "age"] = 0, 9999
    revision = mb.revise(table, **FULL)
    features, outcomes, _, _, bounds = revision.stream.batches
    reviser, risks, limits = mb.Reviser(kinds=revision.stream.kinds), [], []
    for rows in (slice(*ends) for ends in pairwise(bounds)):
        limits.append(reviser.interval(features[rows]))
        risks.append(reviser.predict(features[rows]))
        reviser.update(features[rows], outcomes[rows])
    np.testing.assert_allclose(np.concatenate(risks), revision.risk, atol=1e-6)
    np.testing.assert_allclose(np.concatenate(limits), revision.interval, atol=1e-6)


def test_an_update_does_not_depend_on_what_was_predicted_before_it(clinic):
    features, outcomes, _, _, _ = mb.read_stream(clinic(days=5)).batches
    quiet, curious = mb.Reviser(), mb.Reviser()
    for rows, seen in zip(np.split(features, 5), np.split(outcomes, 5), strict=True):
        curious.predict(rows, steps=9)
        reused = rows[::-1].copy()
        curious.forecast(reused)[:] = 0.5
        reused[:] = rows
        curious.forecast(reused)[:] = 0.5
        for _ in range(2):
            quiet.update(rows, seen)
            curious.update(reused, seen)
    assert curious.describe() == quiet.describe()


def test_the_scale_is_that_of_the_rows_so_far():
    rng, scale = np.random.default_rng(0), np.zeros((scaling.PARTS, 1))
    values, weights = rng.normal(5, 2, (50, 1)), rng.random(50)
    scale[:, 0] = 1, 2, 4, 18, 4, 0  # as after the values 1 and 7
    scales = scaling.follow(scale, values, weights, np.array([0, 1, 20, 50]))
    for stop, found in zip((1, 20, 50), scales[..., 0], strict=True):
        seen, amounts = np.r_[1, 7, values[:stop, 0]], np.r_[1, 1, weights[:stop]]
        mean = np.average(seen, weights=amounts)
        expected = amounts.sum(), mean, amounts @ (seen - mean) ** 2
        np.testing.assert_allclose(found[[scaling.WEIGHT, scaling.MEAN, scaling.SQUARES]], expected)


def test_running_tallies_equal_direct_sums():
    rng = np.random.default_rng(0)
    batch, terms = rng.integers(0, 20, 300), rng.random((300, 4))
    arrived = np.sort(rng.integers(0, 20, 300))
    frontier = rng.integers(-1, 20, 20)
    expected = [terms[(arrived <= t) & (batch <= frontier[t])].sum(axis=0) for t in range(20)]
    found = fairness._arrived_within(batch, arrived, terms, frontier)
    np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("shift", [0, 1])
def test_intervals_hold_the_true_risk_and_are_not_idle(clinic, shift):
    tables = [clinic(size=100, shift=shift, seed=seed) for seed in range(10)]
    limits = np.concatenate([mb.revise(table).interval for table in tables])
    truth = np.concatenate([table["truth"] for table in tables])
    assert ((limits[:, 0] <= truth) & (truth <= limits[:, 1])).mean() > 0.9
    assert np.median(np.diff(limits)) < 0.15


@pytest.mark.parametrize("options", [{}, FULL, {**FULL, "delay": 5}])
def test_the_formula_gives_the_next_batch_its_risks(clinic, options):
    table = clinic(size=100, site_effect=1)
    table.loc[2900 - 100 * options.get("delay", 0) :, "outcome"] = np.nan
    formula = mb.revise(table[:2900], **options).formula
    columns = {name: options[name] for name in FULL if name in options}
    stream = mb.read_stream(table.fillna(0), **columns)
    assert list(formula.coefficients.index) == list(formula.cov) == list(stream.coef_names)
    risk = expit(stream.features[2900:] @ formula.coefficients.to_numpy())
    gap = abs(risk - mb.revise(table, **options).risk[2900:]).max()
    assert gap < 1.2 * formula.largest_gap < 0.06


def test_scores_are_not_taken_for_logits(clinic):
    table = clinic(days=1)
    rows = np.column_stack([np.ones(len(table)), table["score"]])
    with pytest.raises(ValueError, match=r"logit\(score\)"):
        mb.Reviser().predict(rows)
    risk = mb.Reviser(kinds=["intercept", "score"]).predict(rows)
    np.testing.assert_allclose(risk, expit(table["score"]))
