from itertools import combinations, pairwise

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import expit

from marblr import BLR, MarBLR, Stream
from marblr.plots.regret import plot_regret
from marblr.plots.style import new_figure
from marblr.validation.budget import prior_from_budget
from marblr.validation.fitting import maximum_likelihood
from marblr.validation.regret.bounds import theorem_5
from marblr.validation.regret.regrets import type_i_regret, type_ii_regret


def exact_log_evidence(model, stream, points=None):
    """Exact filtering by dense sums over a whitened lattice, independent of the package's."""
    axis = np.linspace(-9, 9, points or {1: 501, 2: 121}[model.d])
    lattice = np.stack(np.meshgrid(*[axis] * model.d, indexing="ij"), axis=-1)
    theta = model.theta_init + lattice @ model.scale.T
    mass = np.exp(-(lattice**2).sum(axis=-1) / 2)
    mass /= mass.sum()
    jump = np.exp(-((axis[:, None] - axis) ** 2) / (2 * model.delta2 or 1e-300))
    jump /= jump[len(axis) // 2].sum()
    features, outcomes, _, _, bounds = stream.batches
    evidence = []
    for start, end in pairwise(bounds):
        risk = expit(theta @ (features[start:end].T * (2 * outcomes[start:end] - 1)))
        mass = mass * risk.prod(axis=-1)
        evidence.append(mass.sum())
        moved = jump @ mass if model.d == 1 else jump @ mass @ jump
        mass = ((1 - model.alpha) * mass + model.alpha * moved) / evidence[-1]
    return np.log(evidence)


def random_case(seed, d, batches=6, static=False):
    """Unequal batches, features that grow or shrink, and outcomes that ignore the prior."""
    rng = np.random.default_rng(seed)
    batch = np.repeat(np.arange(batches), rng.integers(6, 25, batches))
    features = rng.normal(0.4, 1, (len(batch), d)) * rng.uniform(0.2, 1.3, batches)[batch, None]
    path = rng.normal(0, rng.choice([0, 1.0]), (batches, d))
    outcomes = rng.random(len(batch)) < expit((features * path[batch]).sum(axis=1))
    root = rng.normal(0, 0.3, (d, d))
    alpha = 0 if static else rng.choice([0.01, 0.3, 1])
    sigma = root @ root.T + 0.02 * np.eye(d)
    model = MarBLR(rng.normal(0, 0.1, d), sigma, alpha, rng.choice([0.1, 1]))
    shifts = np.flatnonzero(rng.random(batches) < 0.5)
    return model, Stream(features, outcomes, batch), shifts


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("static", [True, False])
def test_the_exact_posterior_keeps_every_bound(d, static):
    closest, with_oracle = -np.inf, 0
    for seed in range(30):
        model, stream, shifts = random_case(seed, d, static=static)
        evidence = exact_log_evidence(model, stream)
        first = type_i_regret(model, stream, evidence)
        assert (first.regret <= first.bound + 1e-9).all()
        assert (first.bound <= first.theorem_5 + 1e-9).all()
        closest = max(closest, (first.regret / first.bound).max())
        second = type_ii_regret(model, stream, evidence, shifts)
        if not second.undefined:
            assert second.regret <= second.bound <= second.theorem + 1e-9
            with_oracle += 1
    assert closest > 0.9  # so a bound a tenth too small would have been caught
    assert with_oracle >= 20


def test_theorem_5_has_the_values_of_the_authors_formula():
    start = np.zeros(3), np.eye(3) / 3
    model = MarBLR(*start, alpha=0.01, delta2=0.003)
    assert theorem_5(model, 2, 500, 500, c=1) == pytest.approx(11.753114)
    assert theorem_5(BLR(*start), 2, 500, 500, c=1) == pytest.approx(8.718208)
    assert theorem_5(model, 2, 500, 500) == pytest.approx(7.533772)


def test_the_plain_mean_of_the_features_is_not_a_valid_r():
    stream = Stream([[0], [0], [1], [1]], [0, 1, 0, 1], [0, 0, 1, 1])
    model = MarBLR([0], [[0.1]], alpha=0.5, delta2=1)
    found = type_i_regret(model, stream, exact_log_evidence(model, stream))
    assert theorem_5(model, 0.5, 4, 2) < found.regret[-1]
    figures = found.r2[-1], found.regret[-1], found.bound[-1], found.theorem_5[-1]
    assert figures == pytest.approx((1, 0.0353, 0.0366, 0.0599), abs=1e-4)


def theorem_10_written_out(model, stream, edges, fits, kept, as_printed=False):
    features, *_, bounds = stream.batches
    d, s, rows = model.d, len(kept), bounds[edges]
    r2 = max(np.linalg.eigvalsh(z.T @ z / len(z))[-1] for z in np.split(features, rows[1:-1]))
    load = r2 / 4 * np.trace(model.sigma_init) / d * np.diff(rows[[*kept, -1]])
    steps = np.diff([model.theta_init, *fits[kept]], axis=0)
    norms = np.einsum("ki,ij,kj->k", steps, np.linalg.inv(model.sigma_init), steps)
    total = norms[0] / 2 + d / 2 * np.log(1 + (s > 1) / model.delta2 + load[0])
    for k in range(1, s):
        total += norms[k] / (2 * model.delta2)
        total += d / 2 * np.log(1 + (k < s - 1) + model.delta2 * load[k])
    prior = model.alpha ** (s - 1) * (1 - model.alpha) ** (stream.n_batches - s)
    for j in range(s if as_printed else len(fits)):
        gap = fits[max(k for k in kept if k <= j)] - fits[j]
        total += r2 / 8 * (rows[j + 1] - rows[j]) * gap @ gap
    return total - np.log(prior) if prior else np.inf


def test_theorem_10_is_false_as_printed_and_true_as_corrected():
    outcomes = np.concatenate([np.arange(100) < 20, np.arange(100) < 80])
    stream = Stream(np.ones((200, 1)), outcomes, np.repeat([0, 1], 100))
    model = MarBLR([0], [[1]], alpha=0.01, delta2=0.01)
    found = type_ii_regret(model, stream, exact_log_evidence(model, stream), [1])
    printed = theorem_10_written_out(model, stream, [0, 1, 2], found.oracle, [0], as_printed=True)
    assert printed < 3.5
    assert (found.regret, found.theorem) == pytest.approx((40.11, 99.03), abs=0.01)
    static = BLR([0], [[1]])
    found = type_ii_regret(static, stream, exact_log_evidence(static, stream), [1])
    assert (found.regret, found.theorem) == pytest.approx((40.51, 50.01), abs=0.01)


def test_the_shortest_path_is_the_least_of_all_subsequences():
    lengths = set()
    for seed in range(25):
        model, stream, _ = random_case(seed, d=2, batches=12)
        edges = [0, 2, 4, 7, 8, 10, 12]
        found = type_ii_regret(model, stream, np.zeros(12), edges[1:-1])
        if found.undefined or model.alpha == 1:
            continue
        bounds = {
            later: theorem_10_written_out(model, stream, edges, found.oracle, [0, *later])
            for size in range(6)
            for later in combinations(range(1, 6), size)
        }
        best = min(bounds, key=bounds.get)
        assert found.theorem == pytest.approx(bounds[best])
        assert found.followed == tuple(edges[j] for j in best)
        lengths.add(len(best))
    assert len(lengths) >= 3


def test_each_batchs_bound_is_that_of_the_stream_so_far_in_any_units():
    model, stream, _ = random_case(3, d=2)
    whole = type_i_regret(model, stream, np.zeros(6))
    assert whole.bound[3] == pytest.approx(type_i_regret(model, stream.prefix(4), [0] * 4).bound[3])
    units = np.array([1e3, 1e-2])
    sigma = model.sigma_init / np.outer(units, units)
    rescaled = MarBLR(model.theta_init / units, sigma, model.alpha, model.delta2)
    other = Stream(stream.features * units, stream.outcomes, stream.batch_index)
    assert type_i_regret(rescaled, other, np.zeros(6)).bound == pytest.approx(whole.bound)


def test_a_filter_that_breaks_the_bound_is_named():
    model, stream, _ = random_case(0, d=1)
    evidence = exact_log_evidence(model, stream)
    exact = type_i_regret(model, stream, evidence)
    faulty = type_i_regret(model, stream, evidence - 100 * (np.arange(6) == 4))
    assert not exact.to_dict()["breaks_bound"]
    assert faulty.breaches.tolist() == [4, 5]
    assert "breaks the bound at 2 of 6 batches, first at 4" in str(faulty)
    ax = plot_regret({"exact": exact, "faulty": faulty}, new_figure()[1][0])
    assert ax.get_legend_handles_labels()[1][:2] == ["exact", "faulty (breaks the bound)"]


@pytest.mark.parametrize(
    ("later", "cause"), [([0, 0, 0, 0], "all alike"), ([0, 0, 1, 1], "separated")]
)
def test_no_bound_is_given_without_an_oracle(later, cause):
    features = np.column_stack([np.ones(8), np.tile([-1, 0, 0, 1], 2)])
    stream = Stream(features, [1, 0, 0, 1, *later], np.repeat(["May", "Oct"], 4))
    found = type_ii_regret(BLR([0, 1], np.eye(2)), stream, [-3, -3], [1])
    assert (found.regret, found.bound, found.theorem) == (None, None, None)
    assert cause in str(found)
    assert "Oct" in str(found)


def test_the_fit_exists_exactly_when_a_linear_program_finds_no_separation():
    rng = np.random.default_rng(0)
    verdicts = []
    for _ in range(150):
        rows, d = rng.integers(3, 16), rng.integers(1, 5)
        features = rng.integers(-1, 2, (rows, d)).astype(float)  # many ties and repeated columns
        outcomes = rng.integers(0, 2, rows).astype(float)
        signed = features * (2 * outcomes - 1)[:, None]
        balanced = linprog(np.zeros(rows), A_eq=signed.T, b_eq=np.zeros(d), bounds=(1, None))
        features *= 10.0 ** rng.integers(-4, 5, d)
        fit = maximum_likelihood(features, outcomes, rng.normal(size=d))
        assert (fit is not None) == balanced.success
        verdicts.append(balanced.success)
    assert 30 < sum(verdicts) < 120


def test_the_fit_matches_scikit_learn(unpenalised):
    _, stream, _ = random_case(1, d=2)
    other = unpenalised(fit_intercept=False, tol=1e-12)
    expected = other.fit(stream.features, stream.outcomes).coef_[0]
    assert maximum_likelihood(stream.features, stream.outcomes) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("shifts", [[3, 2], [6], [-1], [1.5]])
def test_bad_shifts_are_refused(shifts):
    model, stream, _ = random_case(0, d=1)
    with pytest.raises(ValueError, match="positions of batches"):
        type_ii_regret(model, stream, np.zeros(6), shifts)


@pytest.fixture
def scored():
    rng = np.random.default_rng(0)
    logit = rng.normal(-1, 1, 400)
    features = np.column_stack([np.ones(400), logit])
    return Stream(features, rng.random(400) < expit(logit), np.arange(400) // 20)


@pytest.mark.parametrize(("form", "field"), [("log-det", "bound"), ("theorem", "theorem_5")])
def test_a_budget_is_spent_and_not_exceeded(scored, form, field):
    model = prior_from_budget(scored, 0.01, form=form)
    locked_loss = -type_i_regret(model, scored, np.zeros(20)).regret[-1]
    found = type_i_regret(model, scored, exact_log_evidence(model, scored))
    assert 0.99 < getattr(found, field)[-1] / (0.01 * locked_loss) < 1
    assert found.regret[-1] < 0.01 * locked_loss


def test_the_expected_loss_reads_no_outcome(scored):
    flipped = scored.with_outcomes(1 - scored.outcomes)
    one, other = (prior_from_budget(s, 0.01, locked_loss="expected") for s in (scored, flipped))
    assert (one.sigma_init == other.sigma_init).all()


def test_a_budget_too_small_names_one_that_fits(scored):
    with pytest.raises(ValueError, match="no prior fits") as refusal:
        prior_from_budget(scored, 1e-6, alpha=0)
    needed = float(str(refusal.value).split("needs ")[1].split()[0])
    assert isinstance(prior_from_budget(scored, needed, alpha=0), BLR)
