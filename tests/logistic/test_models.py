import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import marblr as mb

ROWS = np.array([[1, 0.5], [1, -1], [1, 2]])
SERIES_MODEL = mb.changepoints.ChangepointModel(mb.changepoints.Constant())
MONTHS = pd.Categorical(["Jan", "Feb", "Feb"], ["Jan", "Feb"], ordered=True)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: mb.Stream([[1, 0], [1, np.nan]], [0, 1], [0, 0]), "features.*row 1, column 1"),
        (lambda: mb.Stream(ROWS, [0, 2, 1], [0, 0, 0]), "outcomes must be 0 or 1, but row 1 is 2"),
        (lambda: mb.Stream(ROWS, [0, np.nan, 1]), "outcomes must be finite.*row 1"),
        (lambda: mb.Stream(ROWS, [0, 1]), "outcomes has 2 rows"),
        (lambda: mb.Stream([1, 2, 3], [0, 1, 1]), "features must have 2 dimension"),
        (lambda: mb.Stream(ROWS, [0, 1, 1], [0, 1]), "batch must hold 3 labels"),
        (lambda: mb.Stream(ROWS, [0, 1, 1], [0, np.nan, 1]), "batch has no label at row 1"),
        (lambda: mb.Stream(ROWS, [0, 1, 1], ["a", None, "b"]), "batch labels must be sortable"),
        (lambda: mb.Stream(ROWS, [0, 1, 1], MONTHS), "pass their codes"),
        (lambda: mb.Stream(np.empty((0, 2)), [], []), "empty"),
        (lambda: mb.Stream(np.ones((1, 501)), [1]), "1 to 500 columns"),
        (lambda: mb.BLR([0, 1], [[1, 2], [2, 1]]), "sigma_init must be positive definite"),
        (lambda: mb.BLR([0, 1], [[1, 0.5], [0, 1]]), "sigma_init must be symmetric"),
        (lambda: mb.BLR([0, 1], np.eye(3)), "sigma_init must have shape"),
        (lambda: mb.BLR([0, np.inf], np.eye(2)), "theta_init must be finite"),
        (lambda: mb.MarBLR([0], [[1]], alpha=1.1), r"alpha must be .* in \[0, 1\]"),
        (lambda: mb.MarBLR([0], [[1]], alpha=np.nan), "alpha"),
        (lambda: mb.MarBLR([0], [[1]], delta2=-1), "delta2"),
        (lambda: mb.run_filter(mb.BLR([0], [[1]]), mb.Stream(ROWS, [0, 1, 1])), "2 columns"),
        (lambda: mb.run_filter(*mb.example(), method="best"), "method must be"),
        (lambda: mb.sample(*mb.example(), draws=0), "draws"),
        (lambda: mb.compare(*mb.example(), reference="oracle"), "reference must be"),
        (lambda: mb.compare(*mb.example(), filters=["kalman"]), "filter 'kalman'"),
        (lambda: mb.compare(*mb.example(), tolerance=0.1), "tolerance must be"),
        (lambda: mb.compare(*mb.example(), keep=8), "keep does not apply to a MarBLR"),
        (lambda: mb.compare(SERIES_MODEL, [1, 2], effort=2), "effort does not apply"),
        (lambda: mb.run_filter(*mb.example(), runs=2), "runs does not apply"),
        (lambda: mb.run_filter(*mb.example(), "grid", particles=9), "particles does not apply"),
        (lambda: mb.run_filter(*mb.example(), "smc", max_work=9), "max_work does not apply"),
        (lambda: mb.smooth(*mb.example(), "grid", paths=9), "paths does not apply"),
        (lambda: mb.run_filter(SERIES_MODEL, mb.example()[1]), "must be a DynamicLogistic"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    "again", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_models_and_streams_cannot_be_changed(model, stream, again):
    model, stream = again(model), again(stream)
    for array in (
        model.theta_init,
        model.sigma_init,
        model.scale,
        stream.outcomes,
        *stream.batches,
    ):
        with pytest.raises(ValueError, match="read-only"):
            array *= 2
    for owner, name in ((model, "alpha"), (stream, "outcomes"), (again(SERIES_MODEL), "hazard")):
        with pytest.raises(AttributeError, match="immutable"):
            setattr(owner, name, 0.5)


def test_the_callers_arrays_stay_the_callers():
    mean, variance = np.array([0.0, 1.0]), np.ones(2)
    model, segment = mb.BLR(mean, np.eye(2)), mb.changepoints.Trend(variance=variance)
    mean[0] = variance[0] = 5
    assert (model.theta_init[0], segment.design(1).prior_variance[0]) == (0, 1)


@pytest.mark.parametrize("method", ["draw_path", "to_pymc", "simulate"])
def test_a_subclass_that_inference_would_ignore_is_refused(stream, method):
    other = type("Other", (mb.MarBLR,), {method: lambda *_: None})([0, 1], np.eye(2))
    for use in (mb.compare, mb.run_filter, mb.smooth, mb.sample, mb.calibrate):
        with pytest.raises(ValueError, match=f"Other overrides {method}"):
            use(other, stream)
    with pytest.raises(ValueError, match="overrides"):
        mb.Reviser(other)


def test_a_subclass_that_only_fills_in_the_numbers_is_welcome(stream):
    class Unit(mb.BLR):
        def __init__(self):
            super().__init__([0, 1], np.eye(2))

    assert mb.run_filter(Unit(), stream).equals(mb.run_filter(mb.BLR([0, 1], np.eye(2)), stream))


def test_batches_are_sorted_and_rows_keep_their_order():
    stream = mb.Stream(ROWS, [1, 0, 0], ["b", "a", "b"])
    assert stream.labels.tolist() == ["a", "b"]
    assert stream.batches.bounds.tolist() == [0, 1, 3]
    assert stream.to_input_order(stream.batches.features).tolist() == ROWS.tolist()
    assert stream.prefix(1).features.tolist() == [[1, -1]]


def test_paths_have_the_moments_of_the_prior(model):
    rng, n = np.random.default_rng(0), 4000
    theta, shift = map(np.array, zip(*(model.draw_path(4, rng) for _ in range(n)), strict=True))
    assert not shift[:, 0].any()
    assert stats.binomtest(shift.sum(), 3 * n, model.alpha).pvalue > 1e-3
    assert (np.diff(theta, axis=1).any(axis=2) == shift[:, 1:]).all()
    gaps = theta[:, -1] - model.theta_init
    products = gaps[:, :, None] * gaps[:, None, :]
    expected = (1 + 3 * model.alpha * model.delta2) * model.sigma_init
    assert (abs(products.mean(axis=0) - expected) < 4 * stats.sem(products)).all()


def test_outcomes_follow_the_path(model):
    stream, theta, _ = model.simulate(np.tile(ROWS[:1], (6000, 1)), np.arange(6000) % 3, seed=2)
    for t, risk in enumerate(expit(theta @ ROWS[0])):
        events = int(stream.outcomes[stream.batch_index == t].sum())
        assert stats.binomtest(events, 2000, risk).pvalue > 1e-3
