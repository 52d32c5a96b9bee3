"""The three analyses of the COPD study, on a simulated cohort or on any other.

The first rows train the trees, the next recalibrate them, and the rest arrive in batches of ten.
Each batch is predicted, then learnt. The reviser sees

    recalibration   the original model's logit
    revision        that and a few covariates
    ensemble        that and the logit of a model that is refitted as rows arrive
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from marblr.inference.logistic.protocol import Learner, step_through
from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, count_at_least
from marblr.validation.experiments.feng2022.baselines import Locked
from marblr.validation.experiments.feng2022.cohort import ADMISSIONS, Cohort, simulate_copd_cohort
from marblr.validation.experiments.feng2022.copd_scores import score_stream
from marblr.validation.experiments.feng2022.exact import ExactRun
from marblr.validation.experiments.feng2022.methods import (
    default_filters,
    oracles,
    published_methods,
    regret_scores,
)
from marblr.validation.experiments.feng2022.start import NoInitialFit, Start
from marblr.validation.experiments.feng2022.trees import Library, fit_trees
from marblr.validation.experiments.results import COEF, Reproduction, require_results
from marblr.validation.runner.runner import Runner, Study, replicate_number

TREES, BATCH, ALPHA, DELTA2 = 200, 10, 0.005, 0.005
_LEAST_STREAM = 400
_PATH_POINTS = 200
_REFIT_SHARES = 24


@dataclass(frozen=True)
class CohortProtocol:
    """How a cohort is analysed. The defaults are the paper's, apart from the library.

    Attributes:
        budget: the Type I regret allowed, as a fraction of the locked reviser's loss.
        exact_replicates: how many cohorts also get one run of sequential Monte Carlo.
    """

    training_rows: int = 2400
    recalibration_rows: int = 1000
    budget: float = 0.05
    library: Library = "lightgbm"
    exact_replicates: int = 0

    def __post_init__(self) -> None:
        count_at_least("training_rows", self.training_rows, 20)
        count_at_least("recalibration_rows", self.recalibration_rows, 20)
        count_at_least("exact_replicates", self.exact_replicates, 0)


PAPER = CohortProtocol()


@dataclass(frozen=True)
class _Plan:
    cohort: Cohort
    protocol: CohortProtocol

    def __post_init__(self) -> None:
        if self.stream_rows < _LEAST_STREAM:
            raise ValueError(
                f"{self.cohort.source} has {len(self.cohort.outcomes):,} rows, and needs "
                f"{self.first + _LEAST_STREAM:,}; lower --training-rows and --recalibration-rows"
            )
        if not np.ptp(self.cohort.outcomes[: self.protocol.training_rows]):
            raise ValueError("the training rows' outcomes are all alike; raise --training-rows")

    @property
    def first(self) -> int:
        """The first row of the stream."""
        return self.protocol.training_rows + self.protocol.recalibration_rows

    @property
    def stream_rows(self) -> int:
        return len(self.cohort.outcomes) - self.first

    @property
    def refit_every(self) -> int:
        """The paper's 270 rows, or more in a longer stream, to keep the time linear in rows."""
        return max(270, BATCH * (self.stream_rows // (400 * BATCH)))


class _Analysis(NamedTuple):
    start: Start
    priors: dict[str, MarBLR]
    stream: Stream
    time: Floats
    refit_every: int
    extra: dict[str, Floats]  # further locked coefficients to compare with


def reproduce_copd(
    replicates: int = 1,
    *,
    rows: int = ADMISSIONS,
    seed: int = 0,
    protocol: CohortProtocol = PAPER,
    runner: Runner | None = None,
) -> Reproduction:
    """The three analyses on `replicates` simulated cohorts. The real one is private."""
    seeds = np.random.SeedSequence(count_at_least("seed", seed, 0))
    cohorts = (
        simulate_copd_cohort(rows, child)
        for child in seeds.spawn(count_at_least("replicates", replicates, 1))
    )
    plans = (_Plan(cohort, protocol) for cohort in cohorts)
    return _analyse_all(plans, seed, runner or Runner())


def analyse_cohort(
    cohort: Cohort,
    *,
    seed: int = 0,
    protocol: CohortProtocol = PAPER,
    runner: Runner | None = None,
) -> Reproduction:
    """The three analyses on your own cohort, such as `read_cohort` gives."""
    plan = _Plan(cohort, protocol)
    return _analyse_all([plan], count_at_least("seed", seed, 0), runner or Runner())


def _analyse_all(plans: Iterable[_Plan], seed: int, runner: Runner) -> Reproduction:
    results, failures = [], []
    for replicate, plan in enumerate(plans):
        study = _analyse(plan, seed, runner, exact=replicate < plan.protocol.exact_replicates)
        results.append(study.results.assign(replicate=replicate))
        failures.append(study.failures.assign(replicate=replicate))
    rows, failed = pd.concat(results), pd.concat(failures, ignore_index=True)
    require_results(rows, failed)
    is_path = rows["time"].notna()
    scores = rows.loc[~is_path, ["setting", "replicate", "method", "metric", "value", "se"]]
    paths = rows[is_path].filter(regex=f"^(setting|method|time|{COEF})")
    paths = paths.groupby(["setting", "method", "time"], sort=False).mean().reset_index()
    name = "copd" if plan.cohort.simulated else "own-cohort"
    design = _describe(plan, len(results), seed)
    return Reproduction(name, design, scores, failed, paths)


def _analyse(plan: _Plan, seed: int, runner: Runner, exact: bool) -> Study:
    cohort, training = plan.cohort, slice(plan.protocol.training_rows)
    x, outcomes = cohort.predictors, cohort.outcomes
    original = fit_trees(x[training], outcomes[training], TREES, plan.protocol.library)(x)
    covariates = {name: x[:, cohort.names.index(name)] for name in cohort.covariates}
    # The quick analyses are set up first, so that a cohort that cannot start is refused at once.
    analyses = {"recalibration": _set_up(plan, {"original model": original})}
    if covariates:
        analyses["revision"] = _set_up(plan, {"original model": original, **covariates})

    refits = runner.run(
        _score_by_refits, {"refits": plan}, replicates=_REFIT_SHARES, seed=seed, label="refitting"
    )
    if refits.failures.empty:
        refitted = np.zeros(len(x))
        refitted[refits.results["row"].to_numpy(np.int64)] = refits.results["logit"]
        columns = {"original model": original, "refitted model": refitted}
        analyses["ensemble"] = _set_up(plan, columns, last_is_refitted=True)
    prefix = "simulated-" if cohort.simulated else ""
    named = {prefix + name: analysis for name, analysis in analyses.items()}
    study = runner.run(partial(_run_analysis, exact=exact), named, seed=seed, label="revising")
    return Study(study.results, pd.concat([refits.failures, study.failures]))


def _score_by_refits(plan: _Plan, seed: np.random.SeedSequence) -> pd.DataFrame:
    """One share of the blocks of rows, each scored by trees that were fitted before it came."""
    x, outcomes = plan.cohort.predictors, plan.cohort.outcomes
    trained, library = plan.protocol.training_rows, plan.protocol.library
    later = range(plan.first + plan.refit_every, len(x), plan.refit_every)
    blocks = list(pairwise([trained, *later, len(x)]))
    rows: list[int] = []
    logits: list[float] = []
    for begin, end in blocks[replicate_number(seed) :: _REFIT_SHARES]:
        if begin == trained:
            # Nine tenths of the training rows, or this model would equal the original.
            known = np.random.default_rng(seed).permutation(begin)[: begin * 9 // 10]
        else:
            known = np.r_[:trained, plan.first : begin]
        rows += range(begin, end)
        logits += list(fit_trees(x[known], outcomes[known], TREES, library)(x[begin:end]))
    return pd.DataFrame({"row": np.array(rows, np.int64), "logit": np.array(logits, np.float64)})


def _set_up(plan: _Plan, columns: dict[str, Floats], last_is_refitted: bool = False) -> _Analysis:
    recalibration = slice(plan.protocol.training_rows, plan.first)
    arriving = slice(plan.first, None)
    values, outcomes = np.column_stack(list(columns.values())), plan.cohort.outcomes
    sample, extra = (values[recalibration], outcomes[recalibration]), {}
    try:
        start = Start.fit(*sample, last_is_refitted=last_is_refitted)
        if last_is_refitted:
            alone = Start.fit(sample[0][:, 1:], sample[1], last_is_refitted=False)
            extra["refitted-locked"] = np.insert(alone.theta, 1, 0)
    except NoInitialFit as cause:
        raise ValueError(
            f"cannot start from {', '.join(columns)}: {cause}; raise --recalibration-rows"
        ) from None
    features, batch = start.standardise(values[arriving]), np.arange(plan.stream_rows) // BATCH
    stream = Stream(features, outcomes[arriving], batch, coef_names=["intercept", *columns])
    # As in the paper, this one number looks ahead. It sets only the width of the prior.
    loss = float(start.losses(features, stream.outcomes).mean())
    priors = start.priors(
        ALPHA, DELTA2, plan.protocol.budget, loss, stream.n_rows, stream.n_batches
    )
    return _Analysis(start, priors, stream, plan.cohort.time[arriving], plan.refit_every, extra)


def _run_analysis(analysis: _Analysis, seed: np.random.SeedSequence, exact: bool) -> pd.DataFrame:
    start, priors, stream = analysis.start, analysis.priors, analysis.stream
    methods = published_methods(start, priors, analysis.refit_every)
    methods |= {name: Locked(theta) for name, theta in analysis.extra.items()}
    methods |= default_filters(priors) | oracles(stream, ())
    if exact:
        rng = np.random.default_rng(seed)
        methods |= {f"{name}-exact": ExactRun(prior, stream, rng) for name, prior in priors.items()}
    tables, locked = [], Locked(start.theta).predict(stream.features)
    for name, method in methods.items():
        risks, log_evidence, path = predict_then_learn(method, stream)
        scores = score_stream(risks, locked, stream.outcomes, analysis.time, seed)
        if log_evidence:
            regrets = regret_scores(priors[name.partition("-")[0]], stream, log_evidence, ())
            scores += [(metric, value, np.nan) for metric, value in regrets.items()]
        table = pd.DataFrame(scores, columns=["metric", "value", "se"]).dropna(subset="value")
        tables += [table.assign(method=name), path.assign(method=name)]
    return pd.concat(tables)


def predict_then_learn(method: Learner, stream: Stream) -> tuple[Floats, list[float], pd.DataFrame]:
    """Each row's risk, each batch's log evidence if there is one, and the coefficients' path."""
    risks, log_evidence, path = [], [], {0: method.mean}
    for seen, (risk, evidence) in enumerate(step_through(method, stream), start=1):
        risks.append(risk)
        log_evidence += [] if evidence is None else [evidence]
        if seen % max(1, stream.n_batches // _PATH_POINTS) == 0 and seen < stream.n_batches:
            path[stream.batches.bounds[seen]] = method.mean
    table = pd.DataFrame(list(path.values()), columns=[COEF + name for name in stream.coef_names])
    return np.concatenate(risks), log_evidence, table.assign(time=list(path))


def _describe(plan: _Plan, cohorts: int, seed: int) -> str:
    cohort, protocol = plan.cohort, plan.protocol
    source = f"{cohorts} simulated cohort(s)" if cohort.simulated else cohort.source
    predictors = len(cohort.names) if cohort.simulated else ", ".join(cohort.names)
    revision = ", ".join(cohort.covariates) or "none, so it is left out (add --covariate)"
    return (
        f"{source}: {len(cohort.outcomes):,} rows, {cohort.outcomes.mean():.2%} events. The first "
        f"{protocol.training_rows:,} train and the next {protocol.recalibration_rows:,} "
        f"recalibrate. Predictors: {predictors}. Covariates of the revision: {revision}. "
        f"Refits every {plan.refit_every:,} rows, by {protocol.library}. Seed {seed}."
    )
