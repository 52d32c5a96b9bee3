"""The flags of every command that runs many replicates."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from marblr.validation.runner.runner import Runner


def add_runner_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("where replicates run")
    where = group.add_mutually_exclusive_group()
    where.add_argument(
        "--workers", type=int, metavar="N", help="local processes (default: one for each core)"
    )
    where.add_argument("--scheduler", metavar="ADDRESS", help="use this Dask scheduler's cluster")
    group.add_argument(
        "--store",
        type=Path,
        metavar="DIR",
        help="keep finished replicates here, so that an interrupted run resumes",
    )
    group.add_argument("--quiet", action="store_true", help="show no progress bar")


def runner_from(arguments: Namespace, store: Path | None = None) -> "Runner":
    """The runner that the flags ask for. `store` is the command's default for `--store`."""
    from marblr.validation.runner.runner import Runner

    return Runner(
        arguments.workers, arguments.scheduler, arguments.store or store, not arguments.quiet
    )
