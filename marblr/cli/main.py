"""Chooses the command, and turns a refusal into one line on standard error."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

# Each is a module of this package with `add_arguments(parser)` and `run(arguments) -> int`.
COMMANDS = {
    "compare": "measure how far the fast filters are from the exact posterior",
    "revise": "revise the risks in a file, with no tuning",
    "detect": "find the changepoints of a series",
    "benchmark": "rank online filters, yours included, against exact answers",
    "check": "show that the exact references are right",
    "reproduce": "run a published experiment, beside its published figures",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print("marblr", version("marblr"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a pipe on Windows has no θ
    try:
        arguments = _build_parser(words[0] if words else None).parse_args(words)
        return _run(arguments)
    except (ValueError, OSError) as refusal:
        print("marblr:", *str(refusal).splitlines(), file=sys.stderr)
        return 2
    except MemoryError:
        print("marblr: this job needs more memory than is allowed here", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("marblr: interrupted", file=sys.stderr)
        return 130


def _run(arguments: argparse.Namespace) -> int:
    from marblr.support.compiled import on_first_compilation

    notice = "Compiling for this machine. It can take a minute or two, and is needed only once."
    with on_first_compilation(lambda: print(notice, file=sys.stderr)):
        return int(arguments.run(arguments))


def _build_parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="marblr", description="How far is a fast Bayesian filter from the exact posterior?"
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, job in COMMANDS.items():
        command = commands.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.")
        if name == chosen:
            module = importlib.import_module(f"marblr.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser
