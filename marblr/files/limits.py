"""How large a table may be."""

from marblr.support.memory import require_memory

MAX_ROWS = 20_000_000
MAX_COLUMNS = 5_000


def check_size(name: str, rows: int, columns: int, most_rows: int) -> None:
    for count, limit, what in ((rows, most_rows, "rows"), (columns, MAX_COLUMNS, "columns")):
        if count > limit:
            raise ValueError(f"{name} has more than {limit:,} {what}, which is the limit")


def check_memory(name: str, size: float) -> None:
    require_memory(size, f"reading {name}", "keep only the rows and columns that are needed")
