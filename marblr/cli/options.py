"""The flags that say how to read a file, shared by the commands."""

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marblr.models.stream import Stream


FORMATS = "CSV, TSV, Excel, Parquet, Stata or SAS"


def add_table_arguments(parser: "argparse._ActionsContainer") -> None:
    """The flags that the reader's messages suggest."""
    parser.add_argument(
        "--date-order",
        choices=("day-first", "month-first", "year-first"),
        help="how to read dates such as 01/02/2024, where the column does not decide it",
    )
    parser.add_argument("--sheet", help="the sheet of a workbook that has several")
    parser.add_argument(
        "--encoding", metavar="NAME", help="of a text file, such as cp1252 (default: utf-8)"
    )


def add_stream_arguments(parser: argparse.ArgumentParser) -> None:
    """The column flags. The command adds the positional argument `file` itself."""
    group = parser.add_argument_group("reading the file")
    for flag, meaning in (
        ("time", "dates, years or numbers"),
        ("outcome", "1/0, yes/no or TRUE/FALSE"),
    ):
        group.add_argument(
            f"--{flag}", default=flag, metavar="COLUMN", help=f"{meaning} (default: {flag})"
        )
    for flag, meaning in (
        ("score", "predicted risks (default: score); repeat it for an ensemble"),
        ("covariate", "numbers, or text levels, to revise with; may be repeated"),
        ("category", "a covariate whose numbers are levels; may be repeated"),
        ("subgroup", "levels that each get a slope and an intercept; may be repeated"),
    ):
        group.add_argument(f"--{flag}", action="append", default=[], metavar="COLUMN", help=meaning)
    for flag, meaning in (
        ("trials", "how many rows each stands for; the outcome is then a count of events"),
        ("weights", "the power of each row's likelihood"),
        ("offset", "a known part of each row's logit"),
    ):
        group.add_argument(f"--{flag}", metavar="COLUMN", help=meaning)
    group.add_argument(
        "--period",
        choices=("hour", "day", "week", "month", "quarter", "year"),
        help="make a batch of each calendar period",
    )
    add_table_arguments(group)


def stream_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags as keyword arguments of `read_stream` and `revise`."""
    return {
        "time": arguments.time,
        "score": arguments.score or "score",
        "outcome": arguments.outcome,
        "covariates": arguments.covariate,
        "categories": arguments.category,
        "subgroups": arguments.subgroup,
        "trials": arguments.trials,
        "weights": arguments.weights,
        "offset": arguments.offset,
        "period": arguments.period,
        "date_order": arguments.date_order,
        "sheet": arguments.sheet,
        "encoding": arguments.encoding,
    }


def stream_from(arguments: argparse.Namespace) -> "Stream":
    """The stream in `arguments.file`, without any rows whose outcomes are still to come."""
    from marblr.tools.revise import scored_stream

    return scored_stream(arguments.file, **stream_options(arguments))
