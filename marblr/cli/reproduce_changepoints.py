"""`marblr reproduce` for the experiments of Knoblauch, Jewson and Damoulas (2018)."""

import sys
from argparse import Namespace
from pathlib import Path

import numpy as np

from marblr.files.series import read_series
from marblr.files.tables import read_table
from marblr.reports.changepoints_reproduced import findings, reproduction_page, score_table
from marblr.support.arrays import Floats, count_at_least
from marblr.support.atomic import write_texts
from marblr.validation.experiments.knoblauch2018.ar_outliers import ar_outliers
from marblr.validation.experiments.knoblauch2018.fits import ChangepointReproduction
from marblr.validation.experiments.knoblauch2018.london import london
from marblr.validation.experiments.knoblauch2018.well_log import well_log
from marblr.validation.runner.runner import Runner

WELL_LOG_URL = (
    "https://raw.githubusercontent.com/alan-turing-institute/TCPD/"
    "83b3039b5c67eaf21a720e3eac4ffdade3fb421c/datasets/well_log/well_log.txt"
)
WELL_LOG_SHA256 = "cd2a1be7dd895e92e28f00cc522d8c2721b67208ecb6ef942547b797d6dccb7a"
LONDON_FILES = ("london_nox_daily.csv", "london_road_km.csv", "london_euclidean_km.csv")


def run(arguments: Namespace, runner: Runner) -> int:
    found = _reproduce(arguments, runner)
    files = {
        "results.csv": found.summary.to_csv(index=False),
        "report.html": reproduction_page(found),
    }
    write_texts(arguments.out, files)
    print(found.design, score_table(found).to_string(index=False), sep="\n\n", end="\n\n")
    print(*(finding.text for finding in findings(found)), sep="\n")
    print(f"Report: {arguments.out / 'report.html'}")
    if len(found.failures):
        print("marblr: some replicates failed; see the report", file=sys.stderr)
    return 1 if len(found.failures) else 0


def _reproduce(arguments: Namespace, runner: Runner) -> ChangepointReproduction:
    if arguments.name == "ar-outliers":
        if arguments.data is not None:
            raise ValueError("--data does not apply to ar-outliers, which is simulated")
        replicates = 20 if arguments.replicates is None else arguments.replicates
        return ar_outliers(runner, replicates, arguments.seed)
    if (
        arguments.replicates is not None
        and count_at_least("replicates", arguments.replicates, 1) > 1
    ):
        print(f"marblr: {arguments.name} has nothing random, so it runs once", file=sys.stderr)
    if arguments.name == "well-log":
        path = _find(arguments.data, "well_log.txt") if arguments.data else fetch_well_log()
        return well_log(np.squeeze(read_series(path).values))
    if arguments.data is None:
        raise ValueError(f"london needs --data: a folder that holds {', '.join(LONDON_FILES)}")
    path = _find(arguments.data, LONDON_FILES[0])
    nox = read_series(path)
    road, straight = (_distances(path.with_name(name), nox.columns) for name in LONDON_FILES[1:])
    return london(nox.values, nox.times, road, straight)


def _find(data: Path, name: str) -> Path:
    return data / name if data.is_dir() else data


def _distances(path: Path, sites: list[str]) -> Floats:
    """A square table whose rows are in the order of its columns, rearranged to follow `sites`."""
    table = read_table(path, expected=sites)
    if len(table) != len(sites):
        raise ValueError(f"{table.name} has {len(table)} rows, but there are {len(sites)} sites")
    ranks = np.argsort(np.argsort([table.position(site) for site in sites]))
    return np.column_stack([table.numbers(site) for site in sites])[ranks]


def fetch_well_log() -> Path:
    """The well-log from its pinned origin, checked by its digest and kept in the user's cache."""
    import pooch

    try:
        digest = f"sha256:{WELL_LOG_SHA256}"
        return Path(pooch.retrieve(WELL_LOG_URL, digest, "well_log.txt", pooch.os_cache("marblr")))
    except (OSError, ValueError) as error:
        reason = "it failed its checksum" if type(error) is ValueError else type(error).__name__
        raise ValueError(
            f"the well-log could not be downloaded ({reason}); "
            f"save {WELL_LOG_URL} and pass it with --data"
        ) from None
