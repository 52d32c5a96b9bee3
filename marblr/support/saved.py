"""Saved state, as versioned JSON."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from marblr.support.atomic import atomic_path

type Json = dict[str, Any]


def write_json(path: str | os.PathLike[str], saved: Json, *, private: bool = False) -> None:
    with atomic_path(path, private=private) as scratch:
        scratch.write_text(json.dumps(saved, allow_nan=False) + "\n", "utf-8")


@contextmanager
def read_json(path: str | os.PathLike[str], kind: str) -> Iterator[Json]:
    """The file's contents. Whatever the block finds wrong with them is one kind of refusal."""
    try:
        yield json.loads(Path(path).expanduser().read_bytes())
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} cannot be opened as {kind}: {reason}") from None


def check_version(saved: Json, name: str, latest: int) -> None:
    if saved["format"] != name:
        raise ValueError(f"its format is {saved['format']!r}")
    if saved["version"] not in range(1, latest + 1):
        raise ValueError(f"it has format version {saved['version']}; upgrade marblr")
