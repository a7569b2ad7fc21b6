"""Columns that pass from an input file into an output file with their original spelling."""

from collections.abc import Container, Mapping

import numpy as np
import pandas as pd

from nonresponse._runtime.messages import format_quoted_list
from nonresponse.data.frames import normalize_name
from nonresponse.findings import FindingCode, Findings


def select_csv_texts(
    frame: pd.DataFrame, source_texts: Mapping[str, pd.Series], findings: Findings
) -> dict[str, pd.Series]:
    """Return the text to write to a CSV file for each column of `source_texts`.

    Decimal commas become points. Beside the weights, which have decimal points, 1.234 would be read as a fraction.
    """
    converted_names = [name for name, text in source_texts.items() if _has_decimal_comma(frame[name], text)]
    if converted_names:
        findings.add_note(
            FindingCode.DECIMAL_COMMA_CONVERTED,
            f"The numbers of {format_quoted_list(converted_names)} are written with a decimal point, "
            "as the weights are.",
        )
    return dict(source_texts) | {name: _convert_decimal_comma(source_texts[name]) for name in converted_names}


def select_typed_texts(
    frame: pd.DataFrame, source_texts: Mapping[str, pd.Series], numeric_keys: Container[str], findings: Findings
) -> dict[str, pd.Series]:
    """Return the columns of `source_texts` that are text in a typed format, with missing cells still missing.

    These are text columns, and numbers that differ only in spelling, unless their name key is in `numeric_keys`.
    """
    selected = {}
    code_names = []
    for name, text in source_texts.items():
        column = frame[name]
        is_code = normalize_name(name) not in numeric_keys and _has_colliding_spellings(column, text)
        if is_code:
            code_names.append(name)
        if is_code or pd.api.types.is_string_dtype(column):
            selected[name] = text.where(column.notna())
    if code_names:
        findings.add_note(
            FindingCode.NUMBERS_KEPT_AS_TEXT,
            f"The release has {format_quoted_list(code_names)} as text, to keep spellings such as 1.1 and 1.10 apart. "
            "--numeric makes them numbers.",
        )
    return selected


def replace_columns(frame: pd.DataFrame, replacements: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Return a copy of `frame` in which its columns that `replacements` names are replaced, aligned by index."""
    result = frame.copy(deep=False)
    for name in replacements.keys() & set(frame.columns):
        result[name] = replacements[name]
    return result


def _has_colliding_spellings(column: pd.Series, text: pd.Series) -> bool:
    """Return whether one number occurs with two counts of decimals, as 1.1 and 1.10 do. 2 and 2.0 do not count."""
    if not pd.api.types.is_float_dtype(column):
        return False
    spellings = pd.DataFrame({"number": column, "text": text}).dropna().drop_duplicates()
    spellings = spellings[spellings["number"].duplicated(keep=False)]
    decimals = spellings["text"].str.extract(r"^\s*\d+[.,](\d+)\s*$", expand=False)
    is_fractional = decimals.notna()
    return bool((decimals[is_fractional].groupby(spellings["number"][is_fractional]).nunique() > 1).any())


def _has_decimal_comma(column: pd.Series, text: pd.Series) -> bool:
    """Return whether `text` gives the numbers in `column` with a decimal comma, but not with a decimal point."""
    if column.dtype.kind not in "iuf":
        return False
    is_marked = column.notna() & text.str.contains("[.,]", na=False)
    digits = text[is_marked].str.replace(r"[eE][+-]?\d+", "", regex=True).str.replace(r"[^\d.,]", "", regex=True)
    magnitudes = column[is_marked].abs().to_numpy(float)

    def count_matches(point_text: pd.Series) -> int:
        numbers = pd.to_numeric(point_text, errors="coerce").to_numpy(float, na_value=np.nan)
        return int(np.isclose(numbers, magnitudes, rtol=1e-9, atol=0).sum())

    point_match_count = count_matches(digits.str.replace(",", ""))
    return point_match_count < len(digits) and count_matches(_convert_decimal_comma(digits)) > point_match_count


def _convert_decimal_comma(text: pd.Series) -> pd.Series:
    return text.str.replace(r"(\d)\.", r"\1", regex=True).str.replace(",", ".")
