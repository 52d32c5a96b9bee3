"""The flags that give a prior for a file, and what stands in for those that are left out."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from marblr.models.logistic import DynamicLogistic, MarBLR
    from marblr.models.stream import Stream

_PRIOR_FLAGS = ("theta_init", "prior_sd", "alpha", "delta2")


def add_prior_arguments(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    prior = parser.add_argument_group(
        "the prior", "What is not given is taken from the BLR or MarBLR with the most evidence."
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
    return prior


def prior_was_given(arguments: argparse.Namespace) -> bool:
    flags = (*_PRIOR_FLAGS, "regret_budget", "shift", "passing")
    return bool(arguments.beta) or any(getattr(arguments, flag) not in (None, []) for flag in flags)


def choose_prior(
    arguments: argparse.Namespace, stream: "Stream", base: "MarBLR | None"
) -> tuple["DynamicLogistic", str]:
    """With where it came from. What is not given comes from `base`, or else from the evidence."""
    start, origin = _choose_marblr(arguments, stream, base)
    model = _extended(start, arguments)
    if model is not start and not origin.startswith("as given"):
        origin = f"as given, and otherwise {origin}"
    return model, origin


def _extended(model: "MarBLR", arguments: argparse.Namespace) -> "DynamicLogistic":
    from marblr.models.logistic import DynamicLogistic

    if not (arguments.shift or arguments.passing or arguments.beta):
        return model
    changes = arguments.shift or model.shifts, arguments.passing, arguments.beta
    return DynamicLogistic(model.theta_init, model.sigma_init, *changes)


def _choose_marblr(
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
