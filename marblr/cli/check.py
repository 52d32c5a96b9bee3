"""`marblr check`: evidence that the exact references are right."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from marblr.cli.runner_options import add_runner_arguments, runner_from

_CHECKS = ("enumeration", "agreement", "geweke", "calibration")
_METHODS = ("default", "gibbs", "smc", "grid", "pymc", "mixture", "paper")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--only", action="append", choices=_CHECKS, help="run just this check; may be repeated"
    )
    parser.add_argument(
        "--method",
        action="append",
        choices=_METHODS,
        help="calibrate this method, and run no other check unless --only names it; "
        "may be repeated (default: default, gibbs and smc)",
    )
    parser.add_argument(
        "--replicates", type=int, default=400, help="for each calibration (default: %(default)s)"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("marblr-check"),
        metavar="DIR",
        help="where report.html goes (default: %(default)s)",
    )
    parser.add_argument("--seed", type=int, default=0)
    add_runner_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from marblr.files.outputs import check_folder
    from marblr.reports.checks import checks_page
    from marblr.support.arrays import count_at_least
    from marblr.support.atomic import write_texts
    from marblr.validation.checks import suite
    from marblr.validation.checks.calibration import Calibration
    from marblr.validation.checks.outcomes import Outcome

    report = check_folder(arguments.out, "check") / "report.html"
    seed, runner = count_at_least("--seed", arguments.seed, 0), runner_from(arguments)
    replicates = count_at_least("--replicates", arguments.replicates, 20)
    chosen = [*(arguments.only or []), *(["calibration"] if arguments.method else [])] or _CHECKS
    checks: dict[str, Iterator[Outcome | Calibration]] = {
        "enumeration": suite.run_enumeration(seed),
        "agreement": suite.run_agreement(seed),
        "geweke": suite.run_geweke(seed, runner),
        "calibration": suite.run_calibration(
            arguments.method or _METHODS[:3], replicates, seed, runner
        ),
    }
    outcomes, calibrations = [], []
    for name in dict.fromkeys(chosen):
        for found in checks[name]:
            if isinstance(found, Calibration):
                calibrations.append(found)
                found = found.outcome
            outcomes.append(found)
            print(
                f"{'passed' if found.passed else 'FAILED'}  {found.check:12}{found.subject:36}"
                f"p = {found.p_value:<8.2g}{found.detail}",
                flush=True,
            )

    write_texts(arguments.out, {"report.html": checks_page(outcomes, calibrations)})
    failed = sum(not outcome.passed for outcome in outcomes)
    print(f"\n{len(outcomes) - failed} of {len(outcomes)} checks passed. Report: {report}")
    return int(failed > 0)
