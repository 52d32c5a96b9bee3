"""Runs every filter on every stream, as two studies: the references, and then the filters.

The runner files each result under all that produced it, so a new filter finds the references and
the other filters' scores in the store.
"""

import io
import zlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from marblr.inference.logistic.results import label_results
from marblr.models.logistic import DynamicLogistic, check_fit
from marblr.validation.benchmark.scoring import exact_answer, score, seconds_for
from marblr.validation.benchmark.suite import Case, Problem
from marblr.validation.comparison.contenders import Contender
from marblr.validation.comparison.references import Reference
from marblr.validation.runner.runner import Runner, replicate_number


class _Source(NamedTuple):
    name: str
    problem: Problem
    seed: int

    def draw(self, replicate: int) -> Case:
        """The same for every filter, whatever else is in the benchmark."""
        rng = np.random.default_rng([self.seed, zlib.crc32(self.name.encode()), replicate])
        case = self.problem(rng) if callable(self.problem) else self.problem
        if not (
            isinstance(case, tuple) and len(case) == 2 and isinstance(case[0], DynamicLogistic)
        ):
            raise ValueError(
                f"problem {self.name!r} must be (model, stream), or a function of a random "
                "generator that returns them; the model is a BLR, MarBLR or DynamicLogistic"
            )
        check_fit(*case)
        return case


class _Trial(NamedTuple):
    source: _Source
    replicate: int
    contender: Contender
    exact: bytes
    converged: bool


def run_trials(
    filters: Mapping[str, Contender],
    problems: Mapping[str, Problem],
    replicates: int,
    seed: int,
    effort: float,
    runner: Runner,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scores, with a row for each problem, replicate and filter; and the references."""
    sources = {name: _Source(name, problem, seed) for name, problem in problems.items()}
    for source in sources.values():
        source.draw(0)  # so that a bad problem is refused at once
    counts = {name: replicates if callable(problem) else 1 for name, problem in problems.items()}
    settings = {name: (source, effort) for name, source in sources.items()}
    solved = runner.run(_solve, settings, replicates=counts, seed=seed, label="references")
    for name, replicate, error, _ in solved.failures.itertuples(index=False):
        raise ValueError(f"the reference failed on {name!r}, replicate {replicate}: {error}")

    references = solved.results.rename(columns={"setting": "problem"})
    places, trials = {}, {}
    for found in references.to_dict("records"):
        problem, replicate = found["problem"], found["replicate"]
        for name, contender in filters.items():
            key = repr((problem, replicate, name))
            places[key] = problem, replicate, name
            exact = found["exact"], found["converged"]
            trials[key] = _Trial(sources[problem], replicate, contender, *exact)
    study = runner.run(_try, trials, seed=seed, label="filters")
    lost = study.failures.rename(columns={"error": "failure"}).assign(agrees=0.0)
    rows = (
        pd.concat([study.results, *[lost] * bool(len(lost))]).set_index("setting").loc[list(trials)]
    )
    rows.index = pd.MultiIndex.from_tuples(
        places.values(), names=["problem", "replicate", "filter"]
    )
    scores = rows.drop(columns=["replicate", "traceback"], errors="ignore").reset_index()
    return scores, references.drop(columns="exact")


def _solve(setting: tuple[_Source, float], seed: np.random.SeedSequence) -> pd.DataFrame:
    (source, effort), rng = setting, np.random.default_rng(seed)
    model, stream = source.draw(replicate_number(seed))
    if not (reference := exact_answer(model, stream, rng, effort)).converged:
        reference = exact_answer(model, stream, rng, 3 * effort)
    exact, packed = reference.result, io.BytesIO()
    arrays = {str(name): exact[name].values for name in exact if "quantile" not in str(name)}
    at = pd.Index(stream.labels).get_indexer(exact.get_index("batch"))
    np.savez(packed, allow_pickle=False, at=at, **arrays)
    about = {name: getattr(reference, name) for name in ("method", "converged", "seconds")}
    return pd.DataFrame([{**about, "rows": stream.n_rows, "exact": packed.getvalue()}])


def _try(trial: _Trial, _: np.random.SeedSequence) -> pd.DataFrame:
    model, stream = trial.source.draw(trial.replicate)
    arrays = dict(np.load(io.BytesIO(trial.exact)))
    at = arrays.pop("at")
    reference = Reference("stored", label_results(stream, arrays, at), trial.converged, "")
    row = score(trial.contender, model, stream, reference)
    seconds = np.nan if row["failure"] else seconds_for(trial.contender, model, stream)
    return pd.DataFrame([row | {"seconds": seconds}])
