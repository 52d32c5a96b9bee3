"""`marblr reproduce`: a published experiment, beside its published figures."""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marblr.cli.options import add_table_arguments
from marblr.cli.runner_options import add_runner_arguments, runner_from

if TYPE_CHECKING:
    from marblr.validation.experiments.results import Reproduction
    from marblr.validation.runner.runner import Runner

_SCENARIOS = ("scenario-1", "scenario-2", "scenario-3")
_CHANGEPOINTS = ("contamination", "well-log", "ar-outliers", "london")
_NAMES = (*_SCENARIOS, "copd", *_CHANGEPOINTS)
_READING = ("time", "outcome", "predictor", "covariate", "date_order", "sheet", "encoding")
# The flags that only some experiments read. Another refuses them, rather than ignore them.
_READ_BY = {
    ("data",): ("copd", "well-log", "london"),
    ("setting", "fixed_training"): _SCENARIOS,
    ("trees", "exact_replicates"): (*_SCENARIOS, "copd"),
    ("rows", *_READING, "training_rows", "recalibration_rows", "regret_budget"): ("copd",),
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("name", choices=_NAMES, metavar="NAME", help=", ".join(_NAMES))
    add("--out", type=Path, metavar="DIR", help="for the report and results (default: marblr-NAME)")
    add("--replicates", type=int, metavar="N", help="for each setting; 50 is the full scenario")
    add("--seed", type=int, default=0, help="(default: 0)")
    add("--data", type=Path, metavar="PATH", help="your cohort for copd, or an experiment's data")
    add(
        "--trees",
        choices=("lightgbm", "scikit-learn"),
        help="what fits the model under revision (default: lightgbm; the authors': scikit-learn)",
    )
    add(
        "--exact-replicates",
        type=int,
        metavar="N",
        help="how many run exact inference too (default: 2 for the scenarios, 0 for copd)",
    )

    add = parser.add_argument_group("the three scenarios").add_argument
    add("--setting", action="append", metavar="NAME", help="run only this; may be repeated")
    add(
        "--fixed-training",
        action="store_const",
        const=True,
        help="share one training set between replicates, as the paper does",
    )

    group = parser.add_argument_group("copd")
    add = group.add_argument
    add("--rows", type=int, metavar="N", help="of the simulated cohort (default: 108000)")
    add("--training-rows", type=int, metavar="N", help="that train the model (default: 2400)")
    add("--recalibration-rows", type=int, metavar="N", help="that come next (default: 1000)")
    add("--regret-budget", type=float, metavar="R", help="for the prior's width (default: 0.05)")
    add("--time", metavar="COLUMN", help="of --data (default: time)")
    add("--outcome", metavar="COLUMN", help="of --data (default: outcome)")
    for flag, meaning in (
        ("--predictor", "for the trees (default: every other column)"),
        ("--covariate", "for the logistic revision (default: age, history_copd, history_smoking)"),
    ):
        add(flag, action="append", metavar="COLUMN", help=f"{meaning}; may be repeated")
    add_table_arguments(group)
    add_runner_arguments(parser)


def run(arguments: Namespace) -> int:
    from marblr.files.outputs import check_folder
    from marblr.reports.reproduction import reproduction_page
    from marblr.support.atomic import write_texts

    for flags, names in _READ_BY.items():
        for flag in flags:
            if getattr(arguments, flag) is not None and arguments.name not in names:
                raise ValueError(f"--{flag.replace('_', '-')} does not apply to {arguments.name}")
    data = arguments.data if arguments.name == "copd" else None
    out = check_folder(arguments.out or f"marblr-{arguments.name}", "reproduce", data)
    paper = _knoblauch if arguments.name in _CHANGEPOINTS else _feng
    found = paper(arguments, runner_from(arguments, store=out / "replicates"))

    tables = {"results": found.summary, "scores": found.scores, "failures": found.failures}
    tables |= {"paths": found.paths} if len(found.paths) else {}
    texts = {f"{name}.csv": table.to_csv(index=False) for name, table in tables.items()}
    write_texts(out, texts | {"report.html": reproduction_page(found)})
    print(f"{found}\nReport: {out / 'report.html'}")
    if len(found.failures):
        print(f"marblr: some replicates failed; see {out / 'failures.csv'}", file=sys.stderr)
    return 1 if len(found.failures) else 0


def _knoblauch(arguments: Namespace, runner: "Runner") -> "Reproduction":
    from marblr.files.published import read_london, read_well_log
    from marblr.support.arrays import count_at_least
    from marblr.validation.experiments.knoblauch2018 import (
        ar_outliers,
        contamination,
        london,
        well_log,
    )

    if arguments.name == "ar-outliers":
        return ar_outliers.ar_outliers(runner, **_given(arguments, "replicates", "seed"))
    if count_at_least("replicates", _given(arguments, "replicates").get("replicates", 1), 1) > 1:
        print(f"marblr: {arguments.name} has no replicates, so it runs once", file=sys.stderr)
    if arguments.name == "contamination":
        return contamination.contamination(arguments.seed)
    if arguments.name == "well-log":
        return well_log.well_log(read_well_log(arguments.data))
    return london.london(*read_london(arguments.data))


def _feng(arguments: Namespace, runner: "Runner") -> "Reproduction":
    from marblr.files.cohorts import read_cohort
    from marblr.validation.experiments.feng2022 import copd, simulations

    given = partial(_given, arguments)
    if arguments.name != "copd":
        options = given("replicates", "exact_replicates", "fixed_training", settings="setting")
        options |= given("seed", library="trees")
        return simulations.reproduce_scenario(arguments.name, **options, runner=runner)
    protocol = copd.CohortProtocol(
        **given("training_rows", "recalibration_rows", "exact_replicates"),
        **given(budget="regret_budget", library="trees"),
    )
    if arguments.data is None:
        if given(*_READING):
            raise ValueError("the flags that name columns or a sheet need a file: add --data")
        return copd.reproduce_copd(
            **given("replicates", "rows", "seed"), protocol=protocol, runner=runner
        )
    if arguments.rows is not None or arguments.replicates not in (None, 1):
        raise ValueError("--rows and --replicates are for simulated cohorts; your file is run once")
    columns = given("time", "outcome", predictors="predictor", covariates="covariate")
    cohort = read_cohort(arguments.data, **columns, **given("date_order", "sheet", "encoding"))
    return copd.analyse_cohort(cohort, seed=arguments.seed, protocol=protocol, runner=runner)


def _given(arguments: Namespace, *flags: str, **renamed: str) -> dict[str, Any]:
    """The flags that were given, under the names of the parameters that take them."""
    values = {
        name: getattr(arguments, flag) for name, flag in ({f: f for f in flags} | renamed).items()
    }
    return {name: value for name, value in values.items() if value is not None}
