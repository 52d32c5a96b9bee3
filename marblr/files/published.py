"""The data of the experiments of Knoblauch, Jewson and Damoulas (2018)."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marblr.files.series import read_series
from marblr.files.tables import read_table
from marblr.support.arrays import Floats

WELL_LOG_URL = (
    "https://raw.githubusercontent.com/alan-turing-institute/TCPD/"
    "83b3039b5c67eaf21a720e3eac4ffdade3fb421c/datasets/well_log/well_log.txt"
)
WELL_LOG_SHA256 = "cd2a1be7dd895e92e28f00cc522d8c2721b67208ecb6ef942547b797d6dccb7a"
LONDON_FILES = ("london_nox_daily.csv", "london_road_km.csv", "london_euclidean_km.csv")


def read_well_log(data: Path | None) -> Floats:
    """From this file or folder, or else from its origin."""
    return np.squeeze(read_series(_find(data, "well_log.txt") if data else fetch_well_log()).values)


def read_london(data: Path | None) -> tuple[Floats, NDArray[Any], Floats, Floats]:
    """NOx (day, site), the days, and the distances by road and by straight line."""
    if data is None:
        raise ValueError(f"london needs --data: a folder that holds {', '.join(LONDON_FILES)}")
    nox = read_series(path := _find(data, LONDON_FILES[0]))
    road, straight = (_distances(path.with_name(name), nox.columns) for name in LONDON_FILES[1:])
    return nox.values, nox.times, road, straight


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
