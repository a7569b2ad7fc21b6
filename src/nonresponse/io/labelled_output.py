"""Keep the value labels of a labelled input file in a table that is written as input for other jobs."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from nonresponse.data.codebook import get_codebook_entry
from nonresponse.data.columns import Categories
from nonresponse.data.frames import normalize_name
from nonresponse.data.imputation_flags import FLAG_SUFFIX
from nonresponse.data.settings import ColumnSettings
from nonresponse.data.typed import TypedColumns
from nonresponse.exceptions import InputError
from nonresponse.findings import Findings
from nonresponse.io.formats import check_format_limits, make_valid_names
from nonresponse.io.read import ORIGIN_ATTRIBUTE

_SUFFIX_BY_INPUT_SUFFIX = {".sav": ".sav", ".zsav": ".sav", ".dta": ".dta"}


def select_labelled_format(frame: pd.DataFrame) -> str | None:
    """Return the suffix of a format that holds the labels and the names of `frame`, or None if it has no labels.

    That is the format of its file if possible, and otherwise Parquet.
    """
    entries = (get_codebook_entry(frame, name) for name in frame.columns)
    if not any(entry.get("label") or entry.get("values") for entry in entries):
        return None
    suffix = _SUFFIX_BY_INPUT_SUFFIX.get(Path(frame.attrs.get(ORIGIN_ATTRIBUTE, "")).suffix.lower(), ".parquet")
    try:
        check_format_limits(frame, 0, suffix)
    except InputError:
        return ".parquet"
    # A truncated name would separate an imputation flag from its column.
    names = list(map(str, frame.columns))
    return suffix if make_valid_names(names, suffix, []) == names else ".parquet"


def format_category_labels(
    frame: pd.DataFrame, settings: ColumnSettings, excluded_names: Iterable[str]
) -> dict[str, pd.Series]:
    """Return the label of each cell, for the columns with value labels that are categories as outcomes.

    Imputation flags and `excluded_names` are omitted, since other jobs read their codes.
    """
    columns = TypedColumns(frame, settings, Findings())
    excluded_keys = set(map(normalize_name, excluded_names))
    texts = {}
    for name in frame.columns:
        key = normalize_name(str(name))
        is_excluded = key in excluded_keys or key.endswith(FLAG_SUFFIX)
        if not is_excluded and get_codebook_entry(frame, name).get("values") and _is_category(columns, name):
            categories = Categories.from_column(frame[name])
            labels = pd.array(categories.labels, "str").take(categories.codes, allow_fill=True)
            texts[name] = pd.Series(labels, frame.index, name=name)
    return texts


def _is_category(columns: TypedColumns, name: str) -> bool:
    try:
        values = columns.get_values(name, "", np.arange(len(columns.frame)), few_values_are_codes=False)
    except InputError:
        # The column is numeric with undeclared missing codes, which a job that uses it reports.
        return False
    return isinstance(values, Categories)
