"""`marblr compare`: a stream goes in, and a report on the fast filters comes out."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from marblr.cli.options import FORMATS, add_stream_arguments, stream_from

if TYPE_CHECKING:
    from marblr.models.average import Model
    from marblr.models.logistic import DynamicLogistic, MarBLR
    from marblr.models.stream import Stream
    from marblr.validation.comparison.contenders import Contenders

_PRIOR_FLAGS = ("theta_init", "prior_sd", "alpha", "delta2")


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

    prior = parser.add_argument_group(
        "the prior", "What is not given is taken from the BLR or MarBLR with the most evidence."
    )
    prior.add_argument(
        "--bank", action="store_true", help="the average that `revise` uses, with its own filters"
    )
    prior.add_argument("--theta-init", type=float, nargs="+", metavar="X", help="its mean")
    width = prior.add_mutually_exclusive_group()
    width.add_argument(
        "--prior-sd", type=float, nargs="+", metavar="SD", help="one, or one for each coefficient"
    )
    width.add_argument(
        "--regret-budget",
        type=float,
        metavar="FRACTION",
        help="the widest prior that is bound to lose at most this fraction of the locked loss",
    )
    prior.add_argument("--alpha", type=float, help="the chance of a shift in a batch; 0 gives BLR")
    prior.add_argument("--delta2", type=float, help="a shift's variance, relative to the prior's")
    for flag, meaning in (
        ("shift", "a kind of lasting change, in place of --alpha and --delta2"),
        ("passing", "a kind of effect on one batch only"),
    ):
        prior.add_argument(
            f"--{flag}",
            type=float,
            nargs=2,
            action="append",
            default=[],
            metavar=("CHANCE", "SIZE"),
            help=f"{meaning}; may be repeated",
        )
    prior.add_argument("--beta", type=float, default=0.0, help="the β-divergence, for junk rows")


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

        flags = (*_PRIOR_FLAGS, "regret_budget", "shift", "passing")
        if arguments.beta or any(getattr(arguments, flag) not in (None, []) for flag in flags):
            raise ValueError("--bank is a whole prior, so it goes with no other flag for one")
        average = average_for(stream)
        return average, f"the bank's {len(average.models)} models", {"bank": SETTINGS}
    start, origin = _choose_prior(arguments, stream, base)
    model = _extended(start, arguments)
    if model is not start and not origin.startswith("as given"):
        origin = f"as given, and otherwise {origin}"
    return model, origin, None


def _extended(model: "MarBLR", arguments: argparse.Namespace) -> "DynamicLogistic":
    from marblr.models.logistic import DynamicLogistic

    if not (arguments.shift or arguments.passing or arguments.beta):
        return model
    changes = arguments.shift or model.shifts, arguments.passing, arguments.beta
    return DynamicLogistic(model.theta_init, model.sigma_init, *changes)


def _choose_prior(
    arguments: argparse.Namespace, stream: "Stream", base: "MarBLR | None"
) -> tuple["MarBLR", str]:
    import numpy as np

    from marblr.models.logistic import BLR, MarBLR
    from marblr.revision.priors import favoured_prior
    from marblr.validation.budget import prior_from_budget

    theta, sd, alpha, delta2 = given = [getattr(arguments, flag) for flag in _PRIOR_FLAGS]
    for flag, values, lengths in (("--theta-init", theta, ()), ("--prior-sd", sd, (1,))):
        if values and len(values) not in (stream.d, *lengths):
            raise ValueError(f"{flag} needs a value for each of {', '.join(stream.coef_names)}")
    if arguments.shift and (alpha, delta2) != (None, None):
        raise ValueError("give --shift, or --alpha and --delta2, but not both")
    if arguments.regret_budget is not None and (
        arguments.shift or arguments.passing or arguments.beta
    ):
        raise ValueError(
            "a regret budget is for BLR and MarBLR, not for --shift, --passing or --beta"
        )
    _extended(BLR([0], [[1]]), arguments)  # so that a bad chance or size is refused at once
    if sd and min(sd) <= 0:
        raise ValueError("--prior-sd must be above 0")

    origin = "the example's" if base else "chosen by its evidence"
    budget = arguments.regret_budget
    if (
        theta
        and (sd or budget is not None)
        and (alpha == 0 or arguments.shift or None not in (alpha, delta2))
    ):
        base, origin = BLR(theta, np.eye(stream.d)), ""  # nothing more is taken from it
    base = base or favoured_prior(stream)
    if all(value is None for value in given) and budget is None:
        return base, origin
    # A shift's size makes no sense without its chance, nor the reverse.
    if alpha is None:
        alpha = base.alpha or (0.03 if delta2 else 0.0)
    if delta2 is None:
        delta2 = (base.delta2 or 1.0) if alpha else 0.0
    theta = theta or base.theta_init
    if budget is not None:
        options = {"theta_init": theta, "alpha": alpha, "delta2": delta2}
        return prior_from_budget(stream, budget, **options), "from the budget"
    sigma = np.eye(stream.d) * np.square(sd) if sd else base.sigma_init
    model = BLR(theta, sigma) if alpha == 0 else MarBLR(theta, sigma, alpha, delta2)
    return model, f"as given, and otherwise {origin}" if origin else "as given"
