"""`marblr benchmark`: online filters, ranked against exact answers."""

import importlib
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from marblr.cli.options import FORMATS, add_stream_arguments, stream_from
from marblr.cli.priors import add_prior_arguments, choose_prior, prior_was_given
from marblr.cli.runner_options import add_runner_arguments, runner_from


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", type=Path, metavar="FILE", help=f"a problem of your own: {FORMATS}")
    add(
        "--out",
        type=Path,
        default=Path("marblr-benchmark"),
        metavar="DIR",
        help="for the report, results and tables, and what a rerun reuses (default: %(default)s)",
    )
    for flag, metavar, meaning in (
        ("--filter", "MODULE:CLASS", "a filter of your own, as mine:Filter or path/mine.py:Filter"),
        ("--only", "NAME", "of the built-in filters or problems, only this; or FILE's name"),
    ):
        add(flag, action="append", default=[], metavar=metavar, help=f"{meaning}; may be repeated")
    add("--replicates", type=int, default=8, metavar="N", help="of each problem (default: 8)")
    add("--effort", type=float, default=0.5, help="of a sampled reference (default: 0.5)")
    add("--seed", type=int, default=0, help="(default: 0)")
    add_stream_arguments(parser)
    add_prior_arguments(parser)
    add_runner_arguments(parser)


def run(arguments: Namespace) -> int:
    from marblr.files.outputs import check_folder
    from marblr.tools.benchmark import benchmark

    out = check_folder(arguments.out, "benchmark", arguments.file)
    filters, problems = _import_filters(arguments.filter), {}
    if arguments.file:
        model, origin = choose_prior(arguments, stream := stream_from(arguments), None)
        print(f"{stream.source}: {stream}\nPrior ({origin}): {model}", flush=True)
        problems[arguments.file.name] = model, stream
    elif prior_was_given(arguments):
        raise ValueError("the flags for a prior need a FILE; the suite's problems have their own")
    options = {name: getattr(arguments, name) for name in ("only", "replicates", "seed", "effort")}
    runner = runner_from(arguments, store=out / "replicates")
    found = benchmark(filters, problems, **options, runner=runner)
    print(f"{found}\nReport: {found.save(out)}")
    return int(found.leaderboard["failed"].any())


def _import_filters(places: list[str]) -> dict[str, Any]:
    """By the name of the class, or by the whole place where another has that name."""
    from marblr.validation.benchmark.entrants import ENTRANTS

    filters: dict[str, Any] = {}
    for place in dict.fromkeys(places):
        source, _, name = place.rpartition(":")
        if not (source and name):
            raise ValueError(f"--filter must be like mine:MyFilter, but is {place!r}")
        file = Path(source if source.endswith(".py") else f"{source}.py").expanduser()
        sys.path.insert(0, str(file.parent.resolve()))  # workers are started with this path too
        try:
            module = importlib.import_module(file.stem)
            if file.exists() and not file.samefile(module.__file__ or "."):
                raise ImportError(f"another module is called {file.stem}; rename the file")
            found = getattr(module, name)
        except Exception as error:  # the user's own code may fail in any way
            raise ValueError(f"cannot import {place}: {type(error).__name__}: {error}") from None
        filters[place if name in filters or name in ENTRANTS else name] = found
    return filters
