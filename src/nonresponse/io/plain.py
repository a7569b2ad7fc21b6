"""The fast path for a column that holds only unformatted numbers, as most columns do."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nonresponse.io.number_formats import is_option_list

_DIGITS = b"0123456789"
_ZERO = ord("0")
_NINE = ord("9")
_MAX_EXACT_DIGITS = 15
_PROBE_COUNT = 200
# Temporary arrays are a few times the size of a batch, so long columns are converted in batches.
_BATCH_ROW_COUNT = 1 << 16
_TO_INTEGER = pc.CastOptions(pa.int64())
_TO_FLOAT = pc.CastOptions(pa.float64())
_GROUPED_INTEGER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def parse_plain_numbers(column: Any, separator: str) -> tuple[Any, str | None] | None:
    """Return the chunked string array `column` as numbers, and the decimal mark that it proves (None for integers).

    Return None if a cell needs the general path, which gives the same result wherever this function gives one.
    A long column of short integers is int8, to save memory while other columns are still text.
    """
    batches = []
    marks = set()
    for start in range(0, len(column), _BATCH_ROW_COUNT):
        is_one_batch = column.num_chunks == 1 and len(column) <= _BATCH_ROW_COUNT
        cells = column.chunk(0) if is_one_batch else pa.concat_arrays(column.slice(start, _BATCH_ROW_COUNT).chunks)
        result = _parse_batch(cells, separator)
        if result is None:
            return None
        is_small_integer = not is_one_batch and result[1] is None and np.diff(_get_offsets(cells)).max() <= 2
        batches.append(result[0].cast(pa.int8()) if is_small_integer else result[0])
        marks.add(result[1])
    marks.discard(None)
    if len(marks) > 1 or not batches:
        return None
    if len(batches) == 1:
        return result
    if len({batch.type for batch in batches}) > 1:
        batches = [batch.cast(pa.float64() if marks else pa.int64(), safe=False) for batch in batches]
    return pa.chunked_array(batches), marks.pop() if marks else None


def _get_offsets(cells: Any) -> Any:
    return np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1)


def _parse_batch(cells: Any, separator: str) -> tuple[Any, str | None] | None:
    validity_buffer, offset_buffer, text_buffer = cells.buffers()
    if cells.offset or not text_buffer:
        return None
    offsets = _get_offsets(cells)
    text = text_buffer.to_pybytes()[: offsets[-1]]
    mark = b"," if separator != "," and b"," in text else b"."
    # The cast rejects other symbols by itself, but accepts letters, as in 0x1F and inf.
    has_letters = len(text) > 0 and np.frombuffer(text, np.uint8).max() > _NINE
    if (text if has_letters else text[:_PROBE_COUNT]).translate(None, _DIGITS + b"+-eE" + mark):
        return None
    has_mark = mark in text
    if len(text) > len(cells) - cells.null_count and _has_codes(text, offsets, mark):
        return None
    try:
        if not has_mark:
            return pc.call_function("cast", [cells], _TO_INTEGER), None
        if not _proves_decimal_mark(text, offsets, mark, separator):
            return None
        if mark == b",":
            buffers = [validity_buffer, offset_buffer, pa.py_buffer(text.replace(b",", b"."))]
            cells = pa.Array.from_buffers(cells.type, len(cells), buffers)
        return pc.call_function("cast", [cells], _TO_FLOAT), "comma" if mark == b"," else "point"
    except pa.ArrowInvalid:
        return None


def _proves_decimal_mark(text: bytes, offsets: Any, mark: bytes, separator: str) -> bool:
    """Return whether one of the first cells with `mark` can be neither a grouped integer nor a list of options."""
    end = 0
    for _ in range(_PROBE_COUNT):
        position = text.find(mark, end)
        if position < 0:
            break
        next_index = offsets.searchsorted(np.int32(position), "right")
        end = offsets[next_index]
        cell = text[offsets[next_index - 1] : end].decode()
        if not _GROUPED_INTEGER.fullmatch(cell) and (separator == "," or not is_option_list(cell)):
            return True
    return False


def _has_codes(text: bytes, offsets: Any, mark: bytes) -> bool:
    """Return whether a cell may be a code: zero-padded, too long for a float, or written like +44… or 2E1."""
    characters = np.frombuffer(text + b"  ", np.uint8)
    starts = offsets[:-1]
    lengths = offsets[1:] - starts
    first_characters = characters.take(starts)
    after_zero = characters[starts.compress((first_characters == _ZERO) & (lengths > 1)) + 1]
    if len(after_zero) and ((after_zero >= _ZERO) & (after_zero <= _NINE)).any():
        return True
    if b"+" in text and (first_characters == ord("+")).any():
        return True
    for letter in b"eE":
        if letter in text and (characters[np.flatnonzero(characters == letter) + 1] >= _ZERO).any():
            return True
    if lengths.max() <= _MAX_EXACT_DIGITS:
        return False
    if mark not in text:
        return True
    has_symbol = np.logical_or.reduceat(characters[: len(text) + 1] < _ZERO, offsets)[:-1]
    return bool(((lengths > _MAX_EXACT_DIGITS) & ~has_symbol).any())
