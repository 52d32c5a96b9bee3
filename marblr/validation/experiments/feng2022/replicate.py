"""One replicate of a simulation: every method learns the stream, and is scored as it goes.

With predictions p and true risks μ on the test rows,

    ECI = 100 · mean (g(p) − p)²,    g the least-squares quartic of μ on p
    NLL = −mean [μ log p + (1 − μ) log(1 − p)]

and AUC is taken against the drawn outcomes. Over subgroups, ECI and AUC pool the test rows, and
NLL weights each subgroup by its share.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from marblr.inference.logistic.protocol import Learner, step_through
from marblr.models.logistic import MarBLR
from marblr.support.arrays import Floats, Rng
from marblr.validation.experiments.feng2022.baselines import Locked
from marblr.validation.experiments.feng2022.exact import ExactRun
from marblr.validation.experiments.feng2022.methods import (
    default_filters,
    oracles,
    published_methods,
    regret_scores,
)
from marblr.validation.experiments.feng2022.scenarios import (
    SCORE_EVERY,
    Holdout,
    Scenario,
    Trial,
    draw_trial,
)
from marblr.validation.experiments.results import COEF
from marblr.validation.fitting import maximum_likelihood
from marblr.validation.metrics import auc_with_interval
from marblr.validation.runner.runner import replicate_number


class Track(NamedTuple):
    """A method's coefficients and test risks at each scoring time, and its log evidence if any."""

    means: list[Floats]
    risks: list[Floats]
    log_evidence: list[float]
    single_run: list[Floats] | None = None  # for exact inference: the risks of one of its runs


def run_replicate(
    scenario: Scenario,
    seed: np.random.SeedSequence,
    *,
    exact_replicates: int = 0,
    published_only: bool = False,
) -> pd.DataFrame:
    """A row for each method, subgroup and scoring time. Regret is given at the last time.

    Args:
        exact_replicates: replicates with a number below this run exact inference too.
        published_only: run only the methods that the authors ran.
    """
    rng = np.random.default_rng(seed)
    trial = draw_trial(scenario, rng)
    methods = published_methods(trial.start, trial.priors)
    if not published_only:
        methods |= default_filters(trial.priors) | oracles(trial.stream, trial.population.shifts)
    tracks = {name: follow(method, trial) for name, method in methods.items()}
    tracks["oracle-population"] = _population_oracle(trial)
    if exact_replicates and replicate_number(seed) < exact_replicates:
        for name, prior in trial.priors.items():
            tracks[f"{name}-exact"] = _exact(prior, trial, rng)
    return pd.DataFrame([row for name in tracks for row in _rows(name, tracks, trial)])


def follow(method: Learner, trial: Trial) -> Track:
    """Give the method each row once, in order, and examine it between rows."""
    track, steps = Track([], [], []), step_through(method, trial.stream, predict=False)
    for holdout in trial.holdouts:
        track.means.append(np.asarray(method.mean))
        track.risks.append(np.asarray(method.predict(holdout.features)))
        learnt = [evidence for _, evidence in islice(steps, SCORE_EVERY)]
        track.log_evidence.extend(evidence for evidence in learnt if evidence is not None)
    return track


def _population_oracle(trial: Trial) -> Track:
    track, theta = Track([], [], []), trial.start.theta
    shares = trial.population.shares
    for _, features, patients in trial.holdouts:
        # The test rows hold equally many of each subgroup; the fit should see their true shares.
        position = np.arange(len(features)) * len(shares) / len(features) % 1
        kept = position < (shares / shares.max())[patients.group]
        fit = maximum_likelihood(features[kept], patients.risk[kept], theta)
        assert fit is not None  # no true risk is 0 or 1, so nothing is separated
        theta = fit
        track.means.append(theta)
        track.risks.append(Locked(theta).predict(features))
    return track


def _exact(prior: MarBLR, trial: Trial, rng: Rng) -> Track:
    """The mean of two independent runs. Half their distance shows its Monte Carlo error."""
    one, other = (follow(ExactRun(prior, trial.stream, rng), trial) for _ in range(2))
    return Track(
        list(np.mean([one.means, other.means], axis=0)),
        list(np.mean([one.risks, other.risks], axis=0)),
        list(np.mean([one.log_evidence, other.log_evidence], axis=0)),
        single_run=one.risks,
    )


def _rows(name: str, tracks: dict[str, Track], trial: Trial) -> Iterator[dict[str, object]]:
    track, family = tracks[name], name.partition("-")[0]
    exact = tracks.get(f"{family}-exact")
    coef_columns = [COEF + coef for coef in trial.stream.coef_names]
    for k, holdout in enumerate(trial.holdouts):
        scores = _score(track.risks[k], holdout, trial.population.shares)
        scores["all"] |= zip(coef_columns, track.means[k], strict=True)
        if exact:
            own = track.single_run or track.risks
            scores["all"]["risk-error"] = np.abs(own[k] - exact.risks[k]).mean()
        if track.log_evidence and holdout is trial.holdouts[-1]:
            prior, shifts = trial.priors[family], trial.population.shifts
            scores["all"] |= regret_scores(prior, trial.stream, track.log_evidence, shifts)
        for group, values in scores.items():
            yield {"method": name, "group": group, "time": holdout.time, **values}


def _score(risks: Floats, holdout: Holdout, shares: Floats) -> dict[str, dict[str, float]]:
    truth, outcomes = holdout.patients.risk, holdout.patients.outcomes
    p = risks.clip(1e-10, 1 - 1e-10)
    losses = -(truth * np.log(p) + (1 - truth) * np.log(1 - p)).reshape(len(shares), -1).mean(1)

    def measure(rows: slice, nll: float) -> dict[str, float]:
        eci = eci_against_truth(risks[rows], truth[rows])
        return {"eci": eci, "auc": auc_with_interval(outcomes[rows], risks[rows]).value, "nll": nll}

    scores = {"all": measure(slice(None), float(shares @ losses))}
    if len(shares) > 1:
        size = len(risks) // len(shares)
        for g, group in enumerate("ab"):
            scores[group] = measure(slice(g * size, (g + 1) * size), losses[g])
    return scores


def eci_against_truth(risks: Floats, truth: Floats) -> float:
    """The estimated calibration index, when the true risks are known."""
    # p is itself a quartic in p, so g(p) − p is the projection of μ − p on the quartics.
    centred = (risks - risks.mean()) / (np.ptp(risks) or 1)
    square = centred * centred
    powers = np.array([np.ones(len(risks)), centred, square, square * centred, square * square])
    moments = powers @ (truth - risks)
    return float(100 * moments @ np.linalg.lstsq(powers @ powers.T, moments)[0] / len(risks))
