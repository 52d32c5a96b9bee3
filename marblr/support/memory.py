"""Refuses a job that cannot fit in memory before it starts."""

import psutil


def require_memory(size: float, what: str, remedy: str) -> None:
    """Raise unless `size` bytes fit in two thirds of the memory that is free."""
    free = psutil.virtual_memory().available
    if size > free * 2 / 3:
        raise ValueError(
            f"{what} would take {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free: {remedy}"
        )
