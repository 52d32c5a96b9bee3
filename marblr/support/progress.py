"""Progress bars that only long runs show."""

import sys
from typing import NoReturn

from tqdm import tqdm


def progress_bar(total: int, label: str, *, show: bool = True) -> "tqdm[NoReturn]":
    """A bar on standard error that appears after two seconds, and is sparing in a log file."""
    return tqdm(
        total=total,
        desc=label,
        delay=2,
        leave=False,
        disable=not show,
        mininterval=0.2 if sys.stderr.isatty() else 10,
    )
