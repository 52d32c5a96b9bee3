"""`marblr reproduce` for the experiments of Feng et al. (2022)."""

import sys
from argparse import Namespace
from typing import Any

from marblr.files.cohorts import read_cohort
from marblr.reports.reproduction import findings, reproduction_page, score_table
from marblr.support.atomic import write_texts
from marblr.validation.experiments.feng2022.copd import (
    CohortProtocol,
    analyse_cohort,
    reproduce_copd,
)
from marblr.validation.experiments.feng2022.simulations import reproduce_scenario
from marblr.validation.experiments.results import Reproduction
from marblr.validation.runner.runner import Runner

_READING = ("time", "outcome", "predictor", "covariate", "date_order", "sheet")


def run(arguments: Namespace, runner: Runner) -> int:
    found = _reproduce(arguments, runner)
    files = {
        "results.csv": found.summary.to_csv(index=False),
        "scores.csv": found.scores.to_csv(index=False),
        "paths.csv": found.paths.to_csv(index=False),
        "failures.csv": found.failures.to_csv(index=False),
        "report.html": reproduction_page(found),
    }
    write_texts(arguments.out, files)

    print(found.design)
    for setting in found.paths["setting"].unique():
        print(f"\n{setting}\n{score_table(found, setting).to_string(index=False)}")
    if len(found.beside_exact):
        table = found.beside_exact.to_string(index=False, float_format="{:.4f}".format)
        print(f"\nOn the replicates with exact inference\n{table}")
    print("", *(finding.text for finding in findings(found)), sep="\n")
    print(f"Report: {arguments.out / 'report.html'}")
    if len(found.failures):
        print(
            f"marblr: some replicates failed; see {arguments.out / 'failures.csv'}", file=sys.stderr
        )
    return 1 if len(found.failures) else 0


def _reproduce(arguments: Namespace, runner: Runner) -> Reproduction:
    def given(*flags: str, **renamed: str) -> dict[str, Any]:
        """The flags that were given, under the names of the parameters that take them."""
        names = {flag: flag for flag in flags} | renamed
        values = {name: getattr(arguments, flag) for name, flag in names.items()}
        return {name: value for name, value in values.items() if value is not None}

    if arguments.name != "copd":
        options = given("replicates", "exact_replicates", "fixed_training", settings="setting")
        options |= given("seed", library="trees")
        return reproduce_scenario(arguments.name, **options, runner=runner)
    protocol = CohortProtocol(
        **given("training_rows", "recalibration_rows", "exact_replicates"),
        **given(budget="regret_budget", library="trees"),
    )
    if arguments.data is None:
        if given(*_READING):
            raise ValueError("the flags that name columns or a sheet need a file: add --data")
        return reproduce_copd(
            **given("replicates", "rows", "seed"), protocol=protocol, runner=runner
        )
    if arguments.rows is not None or arguments.replicates not in (None, 1):
        raise ValueError("--rows and --replicates are for simulated cohorts; your file is run once")
    columns = given("time", "outcome", predictors="predictor", covariates="covariate")
    cohort = read_cohort(arguments.data, **columns, **given("date_order", "sheet"))
    return analyse_cohort(cohort, seed=arguments.seed, protocol=protocol, runner=runner)
