"""Long runs: their progress bars, and the short compiled calls that let Ctrl-C be heard."""

import math
import sys
from typing import NoReturn

from tqdm import tqdm

# Arithmetic operations that take about a tenth of a second.
WORK_PER_CALL = 2e8


def items_per_call(work_each: float) -> int:
    """How many items one compiled call should take, if each needs so many operations."""
    return math.ceil(WORK_PER_CALL / work_each)


def short_calls(items: int, work_each: float) -> list[slice]:
    size = items_per_call(work_each)
    return [slice(first, first + size) for first in range(0, items, size)]


def progress_bar(total: float, label: str, *, show: bool = True) -> "tqdm[NoReturn]":
    """A bar on standard error that appears after two seconds, and is sparing in a log file."""
    return tqdm(
        total=total,
        desc=label,
        bar_format="{l_bar}{bar}| {remaining} left",
        delay=2,
        leave=False,
        disable=not show,
        mininterval=0.2 if sys.stderr.isatty() else 10,
    )
