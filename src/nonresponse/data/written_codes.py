"""Columns that the reader parsed as decimal numbers, but whose cells are codes or lists of answers."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from nonresponse.data.columns import format_label, normalize_label
from nonresponse.data.frames import normalize_name
from nonresponse.data.source_text import get_source_text

_TRAILING_ZERO = re.compile(r"\d+[.,]\d*[1-9]0+")
_MAX_OPTION = 30
_PROBED_ROWS = 1000


class WrittenCodes:
    """Restores such columns of one frame to their text. The file is read again at most once for each column."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self._texts: dict[str, pd.Series | None] = {}

    def restore_levels(self, column: pd.Series, known_levels: Sequence[str]) -> pd.Series:
        """Return `column` as written if its spellings, or `known_levels`, distinguish codes such as 1.1 and 1.10."""
        if column.dtype != np.float64 or not (column % 1 > 0).any():
            return column
        text = self._get_text(column)
        if text is None:
            return column
        has_distinct_spellings = (
            len({normalize_label(spelling) for spelling in text.dropna().unique()}) > column.nunique()
        )
        if has_distinct_spellings or any(map(_TRAILING_ZERO.fullmatch, known_levels)):
            return text
        return self.restore_multiple_choice(column)

    def restore_multiple_choice(self, column: pd.Series) -> pd.Series:
        """Return `column` as written if its decimal commas separate answer options, as in 1,2 and 1,3 and 2,3."""
        if column.dtype != np.float64:
            return column
        numbers = column.to_numpy()
        if ((numbers < 1) | (numbers > _MAX_OPTION)).any():
            return column
        if column.iloc[:_PROBED_ROWS].nunique() > _MAX_OPTION**2 / 2:
            return column
        parts = [format_label(value).split(".") for value in column.dropna().unique()]
        pairs = [(int(part[0]), int(part[1])) for part in parts if len(part) == 2]
        second_options = {second for _, second in pairs}
        # An option also occurs alone or first in a list. Half points are numbers.
        shared_options = second_options & {int(part[0]) for part in parts}
        if second_options == {5} or len(shared_options) <= len(second_options) / 2:
            return column
        if not all(first < second <= _MAX_OPTION for first, second in pairs):
            return column
        text = self._get_text(column)
        if text is None or not text.dropna().str.fullmatch(r"\d+(,[1-9]\d?)?").all():
            return column
        return text

    def _get_text(self, column: pd.Series) -> pd.Series | None:
        key = normalize_name(str(column.name))
        if key not in self._texts:
            frame_name = next(name for name in self._frame.columns if normalize_name(name) == key)
            self._texts[key] = get_source_text(self._frame, frame_name)
        text = self._texts[key]
        if text is None:
            return None
        return text.reindex(column.index).str.strip().where(column.notna()).rename(str(column.name))
