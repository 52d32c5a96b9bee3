"""`marblr revise`: the input's rows with a revised risk, and a report."""

import argparse
from pathlib import Path

from marblr.cli.options import add_stream_arguments, stream_options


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
    parser.add_argument(
        "--regret-budget",
        type=float,
        metavar="FRACTION",
        help="in place of the bank of priors, use the widest that is bound to lose at most this "
        "fraction of the locked model's loss; it is sized on all rows' features",
    )
    add_stream_arguments(parser)
    late = parser.add_argument_group("late outcomes")
    late.add_argument("--outcome-time", metavar="COLUMN", help="when each outcome became known")
    late.add_argument(
        "--delay", help="how long every outcome takes: 30d, 2w, 6mo, 1y, or a number of time units"
    )


def run(arguments: argparse.Namespace) -> int:
    from marblr.files.writing import check_format, check_target
    from marblr.revision.revise import revise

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
    )
    revision.save(out)
    if report:
        revision.save_report(report)
    print(revision)
    print(f"Wrote {out}{f' and {report}' if report else ''}.")
    return 0
