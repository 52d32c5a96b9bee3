"""The one check on where results go. It runs before any work."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

type Place = str | os.PathLike[str]

# How each command's files begin, in every release. Only a rerun may replace them unasked.
_TITLE, _JSON = r"\A<!doctype html>[^{]*<title>", r'\A\{\s*"format": "marblr-'
_OWN = {
    "compare": (
        rf"{_TITLE}(How far are the fast filters|A changepoint filter against exact)",
        rf"({_JSON}|\A\x89HDF.*marblr-)(changepoint-)?comparison",
    ),
    "revise": (rf"{_TITLE}Revised risks for ", r"\A[^\0]*,revised_risk[,\r\n]"),
    "detect": (
        rf"{_TITLE}Changepoints of ",
        rf"{_JSON}changepoints",
        r"\A[^\n]*index,from,to,length,model,confidence",
    ),
    "benchmark": (
        rf"{_TITLE}Online filters against the exact",
        r"\A(problem,(filter,measure|replicate,filter),|Problems: \d|% From marblr benchmark)",
    ),
    "check": (rf"{_TITLE}Are the exact references right",),
    "reproduce": (
        rf"{_TITLE}(Scenario \d: |The COPD an|Influence, |The well-log<|Autoregressions|London&)",
        r"\A(setting,(replicate|method)[,\r\n]|([^\n]*replicate,)?error[,\r\n])",
    ),
}
_FOLDERS = {
    "compare": ("report.html", "summary.json", "results.nc"),
    "detect": ("segments.csv", "summary.json", "report.html"),
    "benchmark": ("report.html", "results.csv", "scores.csv", "tables.md", "tables.tex"),
    "check": ("report.html",),
    "reproduce": ("report.html", "results.csv", "scores.csv", "failures.csv", "paths.csv"),
}


def check_folder(folder: Place, command: str, *inputs: Place | None) -> Path:
    """The folder, which need not exist yet, if `command` may write its files there."""
    path = Path(folder).expanduser()
    check_outputs(inputs=inputs, unnamed=[path / f for f in _FOLDERS[command]], command=command)
    return path


def check_outputs(
    *named: Place | None,
    inputs: Iterable[Place | None] = (),
    unnamed: Iterable[Place] = (),
    command: str = "",
) -> None:
    """Refuse to write where it would fail, or would destroy an input or another output.

    Args:
        named: files that the user named, and which may be replaced.
        unnamed: files whose names `command` chose. They replace only what it wrote before.
    """
    taken, chosen = _paths(inputs), _paths(unnamed)
    for path in (*_paths(named), *chosen):
        _check_writable(path)
        for other in taken:
            linked = path.exists() and other.exists() and path.samefile(other)
            if linked or path.resolve() == other.resolve():
                raise ValueError(f"writing {path} would overwrite {other}; choose another name")
            if other.is_dir() and path.resolve().is_relative_to(other.resolve()):
                raise ValueError(f"{path} is inside the input {other}; choose another folder")
        taken.append(path)
    for path in chosen:
        if path.exists() and not _was_written_by(command, path):
            raise ValueError(
                f"this would overwrite {path}, which is not from marblr {command}; "
                "move it, or choose another place for the results"
            )


def _paths(places: Iterable[Place | None]) -> list[Path]:
    return [Path(place).expanduser() for place in places if place is not None]


def _check_writable(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is {'a folder' if path.is_dir() else 'a device'}; name a file")
    nearest = next(folder for folder in path.resolve().parents if folder.exists())
    if not nearest.is_dir():
        raise ValueError(f"cannot write in the folder {path.parent}, because {nearest} is a file")
    for place in filter(Path.exists, (path, nearest)):
        if not os.access(place, os.W_OK):
            raise ValueError(f"cannot write {path}, because {place} is read-only")


def _was_written_by(command: str, path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1 << 18).decode("latin-1")
    return not start or any(re.match(pattern, start, re.DOTALL) for pattern in _OWN[command])
