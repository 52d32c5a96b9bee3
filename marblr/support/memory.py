"""Refuses a job that cannot fit in memory before it starts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_TOO_SMALL_TO_ASK = 1e6
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of Linux's control groups: the limit, the use, and the part that can be freed.
_GROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def require_memory(size: float, what: str, remedy: str) -> None:
    """Raise unless `size` bytes fit in two thirds of the memory that is free."""
    if size > _TOO_SMALL_TO_ASK and size > (free := free_memory()) * 2 / 3:
        raise ValueError(
            f"{what} would take {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free: {remedy}"
        )


def free_memory() -> int:
    """The bytes that the machine, this process's limits and its container all allow."""
    return max(0, min(psutil.virtual_memory().available, *_under_ulimit(), *_in_container(), 2**62))


def _under_ulimit() -> Iterator[int]:
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - taken


def _in_container() -> Iterator[int]:
    """A group is also held to the limits of those above it."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, own = line.split(":", 2)
        if controller not in _GROUP_FILES:
            continue
        limit, use, spare = _GROUP_FILES[controller]
        for group in (Path(own.lstrip("/")), *Path(own.lstrip("/")).parents):
            folder = _GROUPS / controller / group
            with suppress(OSError, ValueError):  # not mounted here, or its limit is "max"
                room = int((folder / limit).read_text()) - int((folder / use).read_text())
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield room + int(counts.get(spare, 0))
