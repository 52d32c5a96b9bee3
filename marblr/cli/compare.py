"""`marblr compare`: a stream goes in, and a report on the fast filters comes out."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from marblr.cli.options import FORMATS, add_stream_arguments, stream_from
from marblr.cli.priors import add_prior_arguments, choose_prior, prior_was_given

if TYPE_CHECKING:
    from marblr.models.average import Model
    from marblr.models.logistic import MarBLR
    from marblr.models.stream import Stream
    from marblr.validation.comparison.contenders import Contenders


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help=f"{FORMATS}; without one, a simulated example",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("marblr-report"),
        metavar="DIR",
        help="where report.html, summary.json and results.nc go (default: %(default)s)",
    )
    parser.add_argument("--reference", choices=("auto", "grid", "smc", "mcmc"), default="auto")
    parser.add_argument("--effort", type=float, help="scales a sampler's particles or draws")
    parser.add_argument("--seed", type=int, default=0)
    add_stream_arguments(parser)

    add_prior_arguments(parser).add_argument(
        "--bank", action="store_true", help="the average that `revise` uses, with its own filters"
    )


def run(arguments: argparse.Namespace) -> int:
    from marblr.files.outputs import check_folder
    from marblr.models.examples import example
    from marblr.tools.compare import compare

    check_folder(arguments.out, "compare", arguments.file)
    base, stream = (None, stream_from(arguments)) if arguments.file else example(arguments.seed)
    model, origin, filters = _choose_model(arguments, stream, base)
    print(f"{stream.source}: {stream}")
    print(f"Prior ({origin})" + f": {model}" * (not arguments.bank), flush=True)

    print("Running the filters and the exact reference...", file=sys.stderr)
    comparison = compare(
        model,
        stream,
        arguments.seed,
        filters=filters,
        reference=arguments.reference,
        effort=arguments.effort,
    )
    print(comparison, flush=True)
    if assessment := comparison.assessment:
        print(f"\n{assessment.conclusion}", flush=True)
    print(f"\nReport: {comparison.save(arguments.out)}")
    return 0


def _choose_model(
    arguments: argparse.Namespace, stream: "Stream", base: "MarBLR | None"
) -> tuple["Model", str, "Contenders | None"]:
    """With where it came from, and the filters to check if they are not the usual ones."""
    if arguments.bank:
        from marblr.revision.bank import average_for
        from marblr.revision.members import SETTINGS

        if prior_was_given(arguments):
            raise ValueError("--bank is a whole prior, so it goes with no other flag for one")
        average = average_for(stream)
        return average, f"the bank's {len(average.models)} models", {"bank": SETTINGS}
    return *choose_prior(arguments, stream, base), None
