"""`marblr reproduce`: a published experiment, beside its published figures."""

import importlib
from argparse import ArgumentParser, Namespace
from pathlib import Path

from marblr.cli.options import add_table_arguments
from marblr.cli.runner_options import add_runner_arguments, runner_from

_SCENARIOS = ("scenario-1", "scenario-2", "scenario-3")
_CHANGEPOINTS = ("well-log", "ar-outliers", "london")

# Each is a module of this package with `run(arguments, runner) -> int`.
_MODULES = {
    **dict.fromkeys((*_SCENARIOS, "copd"), "reproduce_revision"),
    **dict.fromkeys(_CHANGEPOINTS, "reproduce_changepoints"),
}
# The flags that only some experiments read. Another refuses them, rather than ignore them.
_READ_BY = {
    ("data",): ("copd", *_CHANGEPOINTS),
    ("setting", "fixed_training"): _SCENARIOS,
    ("trees", "exact_replicates"): (*_SCENARIOS, "copd"),
    ("rows", "time", "outcome", "predictor", "covariate", "date_order", "sheet"): ("copd",),
    ("training_rows", "recalibration_rows", "regret_budget"): ("copd",),
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("name", choices=_MODULES, metavar="NAME", help=", ".join(_MODULES))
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
    for flags, names in _READ_BY.items():
        for flag in flags:
            if getattr(arguments, flag) is not None and arguments.name not in names:
                raise ValueError(f"--{flag.replace('_', '-')} does not apply to {arguments.name}")
    arguments.out = arguments.out or Path(f"marblr-{arguments.name}")
    if arguments.out.exists() and not arguments.out.is_dir():
        raise ValueError(f"--out must be a folder, but {arguments.out} is a file")
    module = importlib.import_module(f"marblr.cli.{_MODULES[arguments.name]}")
    return int(module.run(arguments, runner_from(arguments, store=arguments.out / "replicates")))
