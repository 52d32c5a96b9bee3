"""`marblr revise`: the input's rows with a revised risk, and a report."""

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from marblr.cli.options import add_stream_arguments, stream_options

if TYPE_CHECKING:
    from marblr.tools.revise import Revision


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="CSV, TSV, Excel or Parquet")
    parser.add_argument(
        "--out",
        type=Path,
        help="the rows with a revised_risk column, as .csv, .tsv, .xlsx or .parquet "
        "(default: NAME-revised.csv in this folder, for a FILE called NAME)",
    )
    report = parser.add_mutually_exclusive_group()
    report.add_argument("--report", type=Path, help="the HTML report (default: OUT as .html)")
    report.add_argument("--no-report", action="store_true", help="write no report")
    add_stream_arguments(parser)
    late = parser.add_argument_group("late outcomes")
    late.add_argument("--outcome-time", metavar="COLUMN", help="when each outcome became known")
    late.add_argument(
        "--delay", help="how long every outcome takes: 30d, 2w, 6mo, 1y, or a number of time units"
    )
    budget = parser.add_argument_group("one prior from a budget, in place of the bank of priors")
    budget.add_argument(
        "--regret-budget",
        type=float,
        metavar="FRACTION",
        help="the widest prior whose regret bound is this fraction of the locked model's expected "
        "loss; it is sized on the features of all rows, later ones included",
    )
    budget.add_argument("--alpha", type=float, help="its chance of a shift; 0 gives BLR")
    budget.add_argument("--delta2", type=float, help="a shift's variance, relative to the prior's")


def run(arguments: argparse.Namespace) -> int:
    from marblr.files.writing import check_format, check_target
    from marblr.tools.revise import revise

    out = arguments.out or Path(f"{arguments.file.stem}-revised.csv")
    check_target(out, arguments.file)
    check_format(out)
    report = None if arguments.no_report else arguments.report or out.with_suffix(".html")
    if report:
        check_target(report, arguments.file, out)

    revision = revise(
        arguments.file,
        **stream_options(arguments),
        outcome_time=arguments.outcome_time,
        delay=arguments.delay,
        regret_budget=arguments.regret_budget,
        alpha=arguments.alpha,
        delta2=arguments.delta2,
    )
    revision.save(out)
    if report:
        revision.save_report(report)
    print(revision)
    if revision.bank is not None and not revision.pending:
        print(
            "To check the filters against the exact posterior:",
            _compare_command(arguments, revision),
        )
    print(f"Wrote {out}{f' and {report}' if report else ''}.")
    return 0


def _compare_command(arguments: argparse.Namespace, revision: "Revision") -> str:
    words = ["marblr", "compare", str(arguments.file)]
    flags = ("time", "score", "outcome", "covariate", "category", "subgroup", "date_order", "sheet")
    for flag in (*flags, "trials", "weights", "offset"):
        given = getattr(arguments, flag)
        usual = flag if flag in ("time", "outcome") else None
        for value in given if isinstance(given, list) else [given] * (given != usual):
            words += [f"--{flag.replace('_', '-')}", value]
    if (
        arguments.period
        or (revision.stream.labels[revision.stream.batch_index] != revision.records.times).any()
    ):
        words += ["--period", arguments.period or "day"]
    return shlex.join(words)
