"""Runs every setting of one of the three simulations, and gathers the scores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from marblr.support.arrays import count_at_least
from marblr.validation.experiments.feng2022.replicate import run_replicate
from marblr.validation.experiments.feng2022.scenarios import SCENARIOS
from marblr.validation.experiments.feng2022.trees import Library
from marblr.validation.experiments.results import COEF, GAIN, Reproduction, require_results
from marblr.validation.runner.runner import Runner

# As many as finish within five minutes on two cores. The paper appears to use 50.
DEFAULT_REPLICATES = {"scenario-1": 30, "scenario-2": 50, "scenario-3": 6}
EXACT_REPLICATES = 2


def reproduce_scenario(
    name: str,
    replicates: int | None = None,
    *,
    seed: int = 0,
    settings: Sequence[str] = (),
    exact_replicates: int = EXACT_REPLICATES,
    fixed_training: bool = False,
    library: Library = "lightgbm",
    runner: Runner | None = None,
) -> Reproduction:
    """Run "scenario-1", "scenario-2" or "scenario-3".

    Args:
        settings: the names of the settings to run. The default is all.
        exact_replicates: how many of each setting's replicates run exact inference too.
        fixed_training: share one training and recalibration set, as the paper does. By default
            each replicate draws its own, so that the spread includes the luck of that draw.
        library: what fits the trees. The authors used scikit-learn, which is far slower.
    """
    if name not in SCENARIOS:
        raise ValueError(f"name must be one of {', '.join(SCENARIOS)}, but is {name!r}")
    if unknown := [setting for setting in settings if setting not in SCENARIOS[name]]:
        raise ValueError(f"{name} has no setting {unknown[0]!r}, only {', '.join(SCENARIOS[name])}")
    chosen = {
        setting: replace(scenario, library=library, training_seed=seed if fixed_training else None)
        for setting, scenario in SCENARIOS[name].items()
        if setting in settings or not settings
    }
    replicates = DEFAULT_REPLICATES[name] if replicates is None else replicates
    exact_replicates = count_at_least("exact_replicates", exact_replicates, 0)
    task = partial(run_replicate, exact_replicates=exact_replicates)
    study = (runner or Runner()).run(task, chosen, replicates=replicates, seed=seed, label=name)
    require_results(study.results, study.failures)

    training = "a new training set in each"
    if fixed_training:
        training = "one training set for all (not the authors', so their figures may lie outside)"
    design = (
        f"Simulated data. Replicates of each setting: {replicates}, with {training}; "
        f"{min(exact_replicates, replicates)} with exact inference. "
        f"Trees by {library}. Seed {seed}."
    )
    scores, paths = _scores(study.results), _paths(study.results)
    return Reproduction(name, design, scores, study.failures, paths)


def _scores(rows: pd.DataFrame) -> pd.DataFrame:
    """Means over the scoring times. A subgroup's go under a setting of their own."""
    suffix = ("-group-" + rows["group"]).where(rows["group"] != "all", "")
    metrics = rows.drop(columns=["group", "time", *rows.filter(like=COEF)])
    keys = ["setting", "replicate", "method"]
    means = metrics.assign(setting=rows["setting"] + suffix).groupby(keys, sort=False).mean()
    means[GAIN] = means["nll"].xs("locked", level="method") - means["nll"]
    return means.melt(var_name="metric", ignore_index=False).dropna().reset_index()


def _paths(rows: pd.DataFrame) -> pd.DataFrame:
    overall = rows[rows["group"] == "all"].filter(
        regex=f"^(setting|method|time|eci|auc|nll|{COEF})"
    )
    return overall.groupby(["setting", "method", "time"], sort=False).mean().reset_index()
