"""`marblr revise`: the input's rows with a revised risk, and a report."""

import argparse
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from marblr.cli.options import FORMATS, add_stream_arguments, stream_options

if TYPE_CHECKING:
    from marblr.tools.revise import Revision

ALARM_STATUS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help=FORMATS)
    parser.add_argument(
        "--out",
        type=Path,
        help="the rows with a revised_risk column, as .csv, .tsv, .xlsx or .parquet "
        "(default: NAME-revised.csv in this folder, for a FILE called NAME)",
    )
    report = parser.add_mutually_exclusive_group()
    report.add_argument("--report", type=Path, help="the HTML report (default: OUT as .html)")
    report.add_argument("--no-report", action="store_true", help="write no report")
    parser.add_argument("--intervals", action="store_true", help="add 95%% limits for each risk")
    add_stream_arguments(parser)
    routine = parser.add_argument_group("month after month")
    routine.add_argument(
        "--state",
        type=Path,
        help="a JSON file with the rows and options of earlier runs, which is brought up to date",
    )
    routine.add_argument("--id", metavar="COLUMN", help="what tells rows of the same time apart")
    routine.add_argument("--json", action="store_true", help="print the status as JSON")
    routine.add_argument(
        "--fail-on-alarm",
        action="store_true",
        help=f"exit with status {ALARM_STATUS} if the alarm for lasting drift has rung",
    )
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
    from marblr.files.outputs import check_outputs
    from marblr.tools.revise import revise

    out = arguments.out or Path(f"{arguments.file.stem}-revised.csv")
    report = None if arguments.no_report else arguments.report or out.with_suffix(".html")
    named = arguments.out, arguments.report, arguments.state
    unnamed = [
        path for path, given in zip((out, report), named, strict=False) if path and not given
    ]
    check_outputs(*named, inputs=[arguments.file], unnamed=unnamed, command="revise")

    revision = revise(
        arguments.file,
        **stream_options(arguments),
        outcome_time=arguments.outcome_time,
        delay=arguments.delay,
        regret_budget=arguments.regret_budget,
        alpha=arguments.alpha,
        delta2=arguments.delta2,
        intervals=arguments.intervals,
        state=arguments.state,
        id=arguments.id,
        save_state=False,
        out=out,
    )
    if report:
        revision.save_report(report)
    lines = [json.dumps(revision.to_dict(), indent=2) if arguments.json else str(revision)]
    if not arguments.json:
        if revision.bank is not None and len(revision.outcomes) and not arguments.state:
            command = _compare_command(arguments, revision)
            lines.append(f"To check the filters against the exact posterior: {command}")
        written = filter(None, (out, report, arguments.state))
        lines.append(f"Wrote {' and '.join(map(str, written))}.")
    # Last, so that a run which fails leaves it as it was.
    if arguments.state:
        revision.save_state()
    print(*lines, sep="\n")
    return ALARM_STATUS if arguments.fail_on_alarm and revision.alarm is not None else 0


def _compare_command(arguments: argparse.Namespace, revision: "Revision") -> str:
    import numpy as np

    words = ["marblr", "compare", str(arguments.file), "--bank"]
    flags = ("time", "score", "outcome", "covariate", "category", "subgroup", "trials", "weights")
    for flag in (*flags, "offset", "date_order", "sheet", "encoding"):
        given = getattr(arguments, flag)
        usual = flag if flag in ("time", "outcome") else None
        for value in given if isinstance(given, list) else [given] * (given != usual):
            words += [f"--{flag.replace('_', '-')}", value]
    if arguments.period or not np.isin(revision.records.times, revision.schedule.labels).all():
        words += ["--period", arguments.period or "day"]
    return shlex.join(words)
