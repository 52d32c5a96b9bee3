"""What `revise` keeps between runs: a saved reviser, with the history that it came from."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from marblr.files.cells import fold
from marblr.revision import storage
from marblr.revision.history import describe_rows, restore_rows
from marblr.revision.reviser import Reviser
from marblr.support.saved import Json, write_json


@dataclass(frozen=True, eq=False)
class State:
    """A history, and the file that holds it.

    Attributes:
        options: those that give the rows their meaning, or None if there are no rows yet.
        start: the reviser before the first of the rows, as JSON, or None for a new bank.
    """

    path: Path
    options: dict[str, Any] | None = None
    rows: pd.DataFrame | None = None
    start: Json | None = None

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "State":
        """A file that does not exist is a new state. One from `Reviser.save` is where to start."""
        path = Path(path).expanduser()
        if not path.exists():
            return cls(path)
        with storage.opening(path) as saved:
            reviser = Reviser.restore(saved)
            if "history" not in saved:
                return cls(path, start=reviser.describe() if reviser.has_features else None)
            history = saved["history"]
            options, rows = dict(history["options"]), restore_rows(history["rows"])
            if history["start"] is not None:
                Reviser.restore(history["start"])
            return cls(path, options, rows, history["start"])

    def settle(self, given: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
        """The options to run with. Those left at their defaults are the state's."""
        if self.options is None:
            return given
        options = defaults | self.options
        for name, value in given.items():
            if fold(str(value)) not in (fold(str(each[name])) for each in (defaults, options)):
                raise ValueError(
                    f"{self.path} was made with {name} = {options[name]!r}, not {value!r}; "
                    "keep to that, or start a new state from the whole history"
                )
        return options

    def save(self, reviser: Reviser) -> None:
        assert self.rows is not None
        history = {"options": self.options, "start": self.start, "rows": describe_rows(self.rows)}
        write_json(self.path, reviser.describe() | {"history": history}, private=True)
