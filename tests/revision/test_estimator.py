import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from marblr.revision.estimator import RevisedClassifier
from marblr.revision.reviser import Reviser

EXCEPTED = {
    "check_sample_weight_equivalence_on_dense_data": (
        "rows are a stream: the check shuffles them, and a repeated row is a further batch"
    ),
}

RNG = np.random.default_rng(0)
X = RNG.uniform(0.05, 0.95, (24, 1))
Y = (RNG.random(24) < X[:, 0]).astype(int)
BATCH = np.arange(24) // 8
BOTH = np.column_stack([1 - X, X])


def risks(classifier):
    return classifier.predict_proba(X)[:, 1]


# The checks feed any numbers as X, which only log odds can be.
@parametrize_with_checks(
    [RevisedClassifier(score_scale="logit")], expected_failed_checks=lambda _: EXCEPTED
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_log_odds_give_the_same_risks_but_must_be_declared():
    by_logit = RevisedClassifier(score_scale="logit").fit(logit(X), Y)
    expected = risks(RevisedClassifier().fit(X, Y))
    np.testing.assert_allclose(by_logit.predict_proba(logit(X))[:, 1], expected)
    with pytest.raises(ValueError, match="0 to 1: for log odds, set score_scale"):
        RevisedClassifier().fit(logit(X), Y)
    with pytest.raises(ValueError, match="score_scale must be"):
        RevisedClassifier(score_scale="odds").fit(X, Y)


@pytest.mark.parametrize("both", [BOTH, BOTH.astype(np.float32), np.column_stack([BOTH, BATCH])])
def test_both_columns_of_predict_proba_are_refused(both):
    fresh, after_one_row = RevisedClassifier(), RevisedClassifier().partial_fit(both[:1], Y[:1])
    for call in (fresh.fit, fresh.partial_fit, fresh.score, after_one_row.partial_fit):
        with pytest.raises(ValueError, match=r"add up to 1.*\[:, \[1\]\]"):
            call(both, Y)


def test_a_real_covariate_may_add_up_to_1_by_chance():
    assert RevisedClassifier().predict([[0.7, 0.3]]) == [1]
    classifier = RevisedClassifier().fit(np.column_stack([X, BATCH]), Y)
    assert classifier.partial_fit(BOTH, Y).predict(BOTH).shape == (24,)
    with pytest.raises(ValueError, match="add up to 1"):
        classifier.fit(BOTH, Y)


def test_weights_reach_the_reviser():
    w, reviser, stepwise = np.arange(24) % 3 * (BATCH != 1), Reviser(), RevisedClassifier()
    features = np.column_stack([np.ones(24), logit(X)])
    for rows in np.arange(3)[:, None] == BATCH:
        reviser.update(features[rows], Y[rows], weights=w[rows])
        stepwise.partial_fit(X[rows], Y[rows], None, w[rows])
    for classifier in (stepwise, RevisedClassifier().fit(X, Y, w, batch=BATCH)):
        np.testing.assert_allclose(risks(classifier), reviser.predict(features))


@pytest.mark.parametrize(
    "labels",
    [
        BATCH,
        2.0 - BATCH,
        list(range(24)),
        2020 + np.arange(24) % 3,
        np.array(["a", "b", "c"])[BATCH],
        pd.Series(pd.date_range("2024", periods=24, tz="UTC")),
        pd.period_range("2024", periods=24, freq="M"),
        BATCH.astype("datetime64[D]"),
    ],
)
def test_batch_labels_by_position_are_refused(labels):
    with pytest.raises(ValueError, match="write batch="):
        RevisedClassifier().fit(X, Y, labels)
    RevisedClassifier().fit(X, Y, batch=labels)


def test_weights_are_not_taken_for_batch_labels():
    for w in (np.full(24, 2), 1 + Y, np.linspace(0.5, 1, 24)):
        named = RevisedClassifier().fit(X, Y, sample_weight=w)
        np.testing.assert_array_equal(risks(RevisedClassifier().fit(X, Y, w)), risks(named))
    make_pipeline(RevisedClassifier()).fit(X, Y, revisedclassifier__sample_weight=BATCH)
    with pytest.raises(ValueError, match="must be numbers"):
        RevisedClassifier().fit(X, Y, sample_weight=BATCH.astype("datetime64[D]"))


@pytest.mark.parametrize("pair", [["no", "yes"], [False, True], [-1, 1], [1.0, 2.0]])
def test_the_second_of_any_two_labels_is_the_event(pair):
    pair, plain = np.array(pair), RevisedClassifier().fit(X, Y)
    whole, stepwise = RevisedClassifier().fit(X, pd.Series(pair[Y])), RevisedClassifier()
    for row, label in zip(X, pair[Y], strict=True):
        stepwise.partial_fit([row], [label], classes=pair[::-1])
    for classifier in (whole, stepwise):
        assert list(classifier.classes_) == list(pair)
        np.testing.assert_array_equal(risks(classifier), risks(plain))
        np.testing.assert_array_equal(classifier.predict(X), pair[plain.predict(X)])


@pytest.mark.parametrize("label", [0, 1, 1.0, True, False])
def test_0_or_1_alone_needs_no_classes(label):
    for learn in (RevisedClassifier().fit, RevisedClassifier().partial_fit):
        classifier = learn(X, [label] * 24)
        assert list(classifier.classes_) == [0, 1]
        assert classifier.predict(X).dtype == np.array(label).dtype
        assert (risks(classifier).mean() > X.mean()) == label
        classifier.partial_fit(X, Y)


@pytest.mark.parametrize(
    ("method", "y", "options", "message"),
    [
        ("fit", ["yes", "yes"], {}, "only one class"),
        ("fit", ["yes", None], {}, "NaN, infinite or of mixed kinds"),
        ("fit", [0, 1], {"sample_weight": [1, -1]}, "negative"),
        ("partial_fit", ["no", "yes"], {}, r"'no', but the classes are \[0, 1\]"),
        ("partial_fit", [1, 1], {"classes": [1, 2]}, "call fit to start afresh"),
        ("partial_fit", [0, 1], {"classes": [0, 1, 2]}, "Only binary"),
    ],
)
def test_a_refusal_changes_nothing(method, y, options, message):
    classifier = RevisedClassifier().fit(X, Y)
    before, rows = risks(classifier), np.full((2, 2 if method == "fit" else 1), 0.2)
    with pytest.raises(ValueError, match=message):
        getattr(classifier, method)(rows, y, **options)
    np.testing.assert_array_equal(risks(classifier), before)


def test_it_predicts_before_it_is_fitted_and_stays_unfitted():
    classifier = RevisedClassifier()
    np.testing.assert_allclose(risks(classifier), X[:, 0])
    np.testing.assert_array_equal(classifier.predict(X), X[:, 0] > 0.5)
    assert vars(classifier) == vars(RevisedClassifier())
