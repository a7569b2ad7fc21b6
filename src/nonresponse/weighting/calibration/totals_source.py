"""Convert control totals, as a Python caller gives them, to plain values."""

import os
from collections.abc import Mapping
from typing import Any

from nonresponse.exceptions import InputError


def normalize_totals(totals: Any) -> Any:
    """Return a path as text, a mapping with plain keys and values, or a data frame as lists by column.

    A job file can hold each of these.
    """
    if totals is None:
        return None
    if isinstance(totals, str | os.PathLike):
        return os.fspath(totals)
    if isinstance(totals, Mapping):
        return _to_plain_value(totals)
    if not hasattr(totals, "columns"):
        raise InputError("give a file, a data frame, or a dict such as {'sex': {'male': 480, 'female': 520}}")
    # Imported here, so that --help does not wait for pandas.
    from nonresponse.data.frames import to_frame

    columns = to_frame(totals).items()
    return {name: column.astype(object).where(column.notna(), "").tolist() for name, column in columns}


def _to_plain_value(value: Any) -> Any:
    if hasattr(value, "items"):
        return {_format_key(key): _to_plain_value(item) for key, item in value.items()}
    is_numpy_scalar = hasattr(value, "item") and not getattr(value, "ndim", 0)
    return value.item() if is_numpy_scalar else value


def _format_key(key: Any) -> str:
    return ":".join(map(str, key)) if isinstance(key, tuple) else str(key)
