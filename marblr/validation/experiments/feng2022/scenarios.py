"""The settings of the three simulations, and the data of one replicate."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Rng
from marblr.validation.experiments.feng2022.drift import (
    SCENARIO_1,
    SCENARIO_2,
    SCENARIO_3,
    Patients,
    Population,
)
from marblr.validation.experiments.feng2022.start import NoInitialFit, Start
from marblr.validation.experiments.feng2022.trees import Library, Scorer, fit_trees

TRAINING_ROWS, TEST_ROWS, SCORE_EVERY, REFIT_EVERY = 300, 4000, 10, 2
ALPHA, DELTA2 = 0.01, 0.003


@dataclass(frozen=True)
class Scenario:
    """One setting of a simulation.

    Attributes:
        revision: what the reviser sees. "score" is the original model's logit ℓ alone; "subgroups"
            gives ℓ a slope in each; "variables" adds the ten x; the last two add the logit of
            a model that is refitted on all rows so far, or on the latest few.
        budget: the Type I regret allowed, as a fraction of the locked reviser's loss.
        training_seed: fixes the training and recalibration rows across replicates, as the paper
            does. By default each replicate draws its own.
    """

    population: Population
    revision: Literal["score", "subgroups", "variables", "all-refit", "subset-refit"]
    trees: int = 1000
    recalibration_rows: int = 100
    budget: float = 0.05
    library: Library = "lightgbm"
    training_seed: int | None = None

    @property
    def refits(self) -> bool:
        return self.revision in ("all-refit", "subset-refit")

    @property
    def coef_names(self) -> list[str]:
        names = {
            "score": ["score"],
            "subgroups": ["score (twice in A)", "minus score in A"],
            "variables": ["score", *(f"x{j}" for j in range(1, 11))],
        }.get(self.revision, ["original model", "refitted model"])
        return ["intercept", *names]


_SUBGROUPS = {name: Scenario(drift, "subgroups", 6000) for name, drift in SCENARIO_1.items()}
SCENARIOS = {
    "scenario-1": _SUBGROUPS | {"decay-blind": replace(_SUBGROUPS["decay"], revision="score")},
    "scenario-2": {
        name: Scenario(drift, "variables", recalibration_rows=200, budget=0.1)
        for name, drift in SCENARIO_2.items()
    },
    "scenario-3": {
        f"{name}-{refit}": Scenario(drift, refit)
        for name, drift in SCENARIO_3.items()
        for refit in ("all-refit", "subset-refit")
    },
}


class Holdout(NamedTuple):
    """The test rows in force after `time` observations, as a reviser sees them then."""

    time: int
    features: Floats
    patients: Patients


class Trial(NamedTuple):
    """All that the methods of one replicate share."""

    population: Population
    start: Start
    priors: dict[str, MarBLR]
    stream: Stream
    holdouts: list[Holdout]


def draw_trial(scenario: Scenario, rng: Rng) -> Trial:
    """Train the original model, then draw a stream and the test rows that go with it."""
    fixed = scenario.training_seed
    before = _draw_before(scenario, rng if fixed is None else np.random.default_rng(fixed))
    population, start = scenario.population, before.start
    arrivals, tests = population.draw_stream(rng), population.draw_tests(TEST_ROWS, rng)
    steps = len(population.schedule)
    times = range(0, steps + 1, SCORE_EVERY)
    in_force = [tests[population.schedule[min(time, steps - 1)]] for time in times]

    stream_columns = _columns(scenario, before.original, arrivals)
    test_columns = _columns(scenario, before.original, in_force[0])
    if before.refitted is None:
        test_features = [start.standardise(test_columns)] * len(times)
    else:
        on_arrival, on_tests = _refitted_scores(scenario, before, arrivals, in_force[0].x)
        stream_columns = np.column_stack([stream_columns, on_arrival])
        test_features = [start.standardise(np.column_stack([test_columns, s])) for s in on_tests]

    holdouts = [Holdout(*parts) for parts in zip(times, test_features, in_force, strict=True)]
    first = holdouts[0].patients
    losses = start.losses(holdouts[0].features, first.outcomes)
    locked_loss = float(np.average(losses, weights=population.shares[first.group]))
    priors = start.priors(ALPHA, DELTA2, scenario.budget, locked_loss, steps, steps)
    features = start.standardise(stream_columns)
    stream = Stream(features, arrivals.outcomes, coef_names=scenario.coef_names)
    return Trial(population, start, priors, stream, holdouts)


class _Before(NamedTuple):
    training: Patients
    original: Scorer
    refitted: Scorer | None
    start: Start


def _draw_before(scenario: Scenario, rng: Rng) -> _Before:
    training = scenario.population.draw_before(TRAINING_ROWS, rng)
    inputs, outcomes = _tree_inputs(training), training.outcomes
    original, refitted = fit_trees(inputs, outcomes, scenario.trees, scenario.library), None
    if scenario.refits:
        most = rng.permutation(TRAINING_ROWS)[: TRAINING_ROWS * 9 // 10]
        refitted = fit_trees(inputs[most], outcomes[most], scenario.trees, scenario.library)
    # The protocol cannot begin without θ_init, so the rare separated sample is drawn again.
    for _ in range(10):
        rows = scenario.population.draw_before(scenario.recalibration_rows, rng)
        columns = _columns(scenario, original, rows)
        if refitted:
            columns = np.column_stack([columns, refitted(rows.x)])
        with suppress(NoInitialFit):
            start = Start.fit(columns, rows.outcomes, last_is_refitted=scenario.refits)
            return _Before(training, original, refitted, start)
    raise NoInitialFit("ten recalibration samples in a row determined no θ_init")


def _tree_inputs(patients: Patients) -> Floats:
    return np.column_stack([patients.x, patients.group]) if patients.group.any() else patients.x


def _columns(scenario: Scenario, original: Scorer, patients: Patients) -> Floats:
    score = original(_tree_inputs(patients))
    if scenario.revision == "subgroups":
        in_a = patients.group == 0
        return np.column_stack([score * (1 + in_a), -score * in_a])
    if scenario.revision == "variables":
        return np.column_stack([score, patients.x])
    return score[:, None]


def _refitted_scores(
    scenario: Scenario, before: _Before, arrivals: Patients, test_x: Floats
) -> tuple[Floats, list[Floats]]:
    """Each stream row's score before it enters a refit, and the test rows' at each scoring time."""
    assert before.refitted
    x = np.vstack([before.training.x, arrivals.x])
    outcomes = np.hstack([before.training.outcomes, arrivals.outcomes])
    model, on_arrival, on_tests = before.refitted, [], []
    for time in range(0, len(arrivals.x) + 1, REFIT_EVERY):
        if time:
            known = TRAINING_ROWS + time
            window = known if scenario.revision == "all-refit" else 75 if time < 200 else 30
            rows = slice(known - window, known)
            model = fit_trees(x[rows], outcomes[rows], scenario.trees, scenario.library)
        if time % SCORE_EVERY == 0:
            on_tests.append(model(test_x))
        if time < len(arrivals.x):
            on_arrival.append(model(arrivals.x[time : time + REFIT_EVERY]))
    return np.hstack(on_arrival), on_tests
