"""The comparison must put each error down to its own cause."""

import json

import numpy as np
import pytest
import xarray as xr

import marblr as mb
from marblr.models.changepoint import ChangepointModel
from marblr.models.segments import Constant, Trend
from marblr.validation.comparison import changepoint as comparison

ROBUST = ChangepointModel(Constant(variance=10), 0.05, beta_run=0.05, beta_param=0.05)


@pytest.fixture
def series():
    y = np.repeat([0.0, 4.0], 30) + np.random.default_rng(0).normal(size=60)
    y[[0, 10]] = np.nan
    return y


def test_total_variation_is_half_the_absolute_difference(series):
    model = ChangepointModel([Constant(), Trend(persistence=0.2)], 0.1)
    result = mb.compare(model, series, keep=3)
    fast, exact = result.pruning.fast, result.pruning.reference
    differences = [fast.run_length_posterior(t) - exact.run_length_posterior(t) for t in range(60)]
    np.testing.assert_allclose(
        result.pruning.distance, [np.abs(d).sum() / 2 for d in differences], atol=1e-6
    )
    assert result.variational is None


def test_hard_pruning_is_blamed_on_pruning(series):
    result = mb.compare(ROBUST, series, keep=2, exact_points=10)
    assert (result.pruning.verdict, result.variational.verdict) == ("differs", "agrees")
    assert result.variational.reference_error < 1e-4
    assert result.parameters["kl"].between(0, 0.02).all()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["discarded_mass"] > 0
    assert "The pruned filter differs" in result.to_html()
    assert "quadrature" in str(result)


def test_a_wrong_fit_is_blamed_on_the_fit(series, monkeypatch):
    honest = comparison.filter_changepoints

    def with_wrong_beta(model, *arguments, **options):
        return honest(model.with_betas(model.beta_run, 0.9), *arguments, **options)

    monkeypatch.setattr(comparison, "filter_changepoints", with_wrong_beta)
    result = mb.compare(ROBUST, series, exact_points=10)
    assert result.pruning.verdict == "agrees"
    assert result.variational.verdict == "differs"


def test_a_rough_reference_gives_no_verdict(series):
    gap = mb.compare(ChangepointModel(Constant()), series).pruning
    assert gap._replace(reference_error=0.05).verdict == "inconclusive"


def test_a_model_beyond_the_references_is_said_to_be():
    y = np.random.default_rng(0).normal(size=(10, 21))
    status, reason = mb.compare(ROBUST, y).verdicts["variational"]
    assert (status, "not measured" in reason) == ("inconclusive", True)


def test_the_tolerance_decides(series):
    lax = mb.compare(
        ChangepointModel(Constant()), series, keep=2, tolerance=mb.Tolerance(total_variation=1)
    )
    assert lax.verdicts["pruning"].status == "agrees"


def test_a_detections_comparison_prints_renders_and_saves(series, tmp_path):
    result = mb.detect_changes(series, robust=False).compare()
    assert isinstance(result, mb.Comparison)
    assert "pruning agrees" in str(result)
    assert "<table" in result._repr_html_()
    assert "agrees with the exact posterior" in result.save(tmp_path).read_text()
    summary = json.loads((tmp_path / "summary.json").read_text())
    stored = xr.load_datatree(tmp_path / "results.nc")["pruning"]["total_variation"]
    assert summary["pruning"]["mean_total_variation"] == pytest.approx(stored.mean())


def test_a_filter_of_ones_own_is_judged_by_its_run_lengths(series):
    class Forgetful:
        def __init__(self, model):
            self.run_lengths = [1.0]

        def update(self, y): ...

    class Broken(Forgetful):
        def update(self, y):
            self.run_lengths = [0.5]

    model = ChangepointModel([Constant(), Trend()], 0.1)
    result = mb.compare(
        model, series, filters=[mb.changepoints.ChangepointFilter, Forgetful, Broken]
    )
    statuses = [verdict.status for verdict in result.verdicts.values()]
    assert statuses == ["agrees", "agrees", "differs", "failed"]
    new_run = [result.pruning.reference.run_length_posterior(t)[:, 0].sum() for t in range(1, 60)]
    np.testing.assert_allclose(result.own[1].distance[1:], 1 - np.array(new_run), atol=1e-6)
    assert "Forgetful differs" in result.to_html()
