"""Size limits for input files."""

from nonresponse.exceptions import InputError

MAX_ROW_COUNT = 10_000_000
MAX_COLUMN_COUNT = 20_000
MAX_CELL_COUNT = 1_000_000_000
MAX_BYTE_COUNT = 2_000_000_000


def check_size(row_count: int = 0, column_count: int = 0, byte_count: int = 0) -> None:
    """Raise `InputError` if a count exceeds its limit."""
    for count, limit, unit in (
        (row_count, MAX_ROW_COUNT, "rows"),
        (column_count, MAX_COLUMN_COUNT, "columns"),
        (row_count * column_count, MAX_CELL_COUNT, "cells"),
        (byte_count, MAX_BYTE_COUNT, "bytes of text"),
    ):
        if count > limit:
            raise InputError(f"it has over {limit:,} {unit}, which is the limit. Keep only what the job needs.")
