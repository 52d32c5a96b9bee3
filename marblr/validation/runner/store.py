"""Finished replicates on disk, filed under a fingerprint of all that produced them."""

import hashlib
import pickle
import secrets
import sys
import sysconfig
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import pandas as pd

from marblr.support.atomic import atomic_path

_FORMAT = 1
_PACKAGE = Path(__file__).parents[2]
_LIBRARIES = (str(_PACKAGE), sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))


class Store:
    """The stored replicates of one setting: a Parquet file for each chunk that finished."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, rows: pd.DataFrame, replicates: list[int]) -> None:
        labelled = rows.copy(deep=False)
        # Listed apart from the rows, since a replicate may finish with none.
        labelled.attrs = {"format": _FORMAT, "replicates": replicates}
        name = f"from-{replicates[0]}-{secrets.token_hex(4)}.parquet"
        with atomic_path(self.folder / name) as scratch:
            labelled.to_parquet(scratch, index=False)

    def read(self, count: int) -> tuple[list[pd.DataFrame], set[int]]:
        """The rows and numbers of the stored replicates below `count`, each of them once."""
        tables: list[pd.DataFrame] = []
        found: set[int] = set()
        for path in sorted(self.folder.glob("from-*.parquet")):
            try:
                rows = pd.read_parquet(path)
            except (ValueError, OSError):
                continue  # the replicates of a damaged file are run again
            if new := {r for r in rows.attrs["replicates"] if r < count} - found:
                rows.attrs = {}
                tables.append(rows[rows["replicate"].isin(new)])
                found |= new
        return tables, found


@cache
def source_digest() -> str:
    """A digest of marblr's own source, which unlike its version number notices every edit."""
    return _digest_of_files(sorted(_PACKAGE.rglob("*.py")))


def fingerprint(value: object) -> str:
    """A digest of `value` and of the code that it would run, the same in every process."""
    digest = hashlib.sha256()
    try:
        _CodePickler(SimpleNamespace(write=digest.update)).dump((_FORMAT, source_digest(), value))
    except (TypeError, pickle.PicklingError) as error:
        raise ValueError(f"a stored study's task and settings must be picklable: {error}") from None
    return digest.hexdigest()[:32]


class _CodePickler(pickle.Pickler):
    """Pickle knows a function or class by name. This knows users' own by what they contain."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=4)
        self._seen: dict[object, int] = {}

    def persistent_id(self, value: Any) -> object:
        """What is pickled in place of `value`, or None for the value itself."""
        if type(value) is str:  # or equal strings would differ by whether they are one object
            return b"text:" + value.encode("utf-8", "surrogatepass")
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, set | frozenset):
            return "set", sorted(map(fingerprint, value))
        if isinstance(value, property):
            return ("property", value.fget)
        if isinstance(value, cached_property):
            return ("cached", value.func)
        if isinstance(value, ModuleType):
            name, file = value.__name__, getattr(value, "__file__", None)
            own = file and not _is_library(name)
            return name, _digest_of_files([Path(str(file))]) if own else _version(name)
        if not isinstance(value, type | FunctionType):
            # Caches, static methods and compiled functions stand for the function inside.
            return ("wraps", value.__wrapped__) if _is_wrapper(value) else None
        place = value.__module__, value.__qualname__
        if value in self._seen:
            return place, self._seen[value]
        if _is_library(value.__module__) and "<" not in value.__qualname__:
            return place, _version(value.__module__)
        self._seen[value] = len(self._seen)
        return place, _class_parts(value) if isinstance(value, type) else _function_parts(value)


def _is_wrapper(value: object) -> bool:
    return isinstance(value, staticmethod | classmethod) or (
        callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
    )


def _class_parts(cls: type) -> object:
    members = {
        name: member
        for name, member in vars(cls).items()
        # What Python and its libraries add to a class is hidden, and often cannot be pickled.
        if isinstance(member, FunctionType | staticmethod | classmethod | property)
        or not (name.startswith(("__", "_abc_")) or hasattr(member, "__set__"))
    }
    return cls.__bases__, members


def _function_parts(function: FunctionType) -> object:
    used = _names_in(function.__code__) & function.__globals__.keys()
    return (
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        [cell.cell_contents for cell in function.__closure__ or ()],
        {name: function.__globals__[name] for name in sorted(used)},
    )


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


@cache
def _is_library(module: str | None) -> bool:
    if module == "__main__":
        return False
    if str(module).partition(".")[0] in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(str(module)), "__file__", None)
    return file is not None and any(Path(file).is_relative_to(root) for root in _LIBRARIES)


def _version(module: str) -> str:
    package = sys.modules.get(module.partition(".")[0])
    return str(getattr(package, "__dict__", {}).get("__version__"))


def _digest_of_files(paths: list[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
