"""Reshaping and joining of panel files, and encoding of their wave column."""

import re
from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from nonresponse._runtime.messages import format_count, format_list, format_quoted_list, format_suggestion
from nonresponse.data.codebook import CODEBOOK_ATTRIBUTE, Codebook
from nonresponse.data.codes import match_codes
from nonresponse.data.columns import Categories, format_row_numbers, holds_numbers
from nonresponse.data.frames import get_column, has_column, to_frame
from nonresponse.data.ids import match_repeated_ids, normalize_ids
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.io.read import read
from nonresponse.panels.wave_order import AmbiguousOrderError, NoPatternError, infer_wave_order

MAX_WAVE_COUNT = 200


def wide_to_long(data: Any, id: str, waves: Sequence[Any], wave: str = "wave") -> pd.DataFrame:
    """Reshape a panel from one row per person to one row per person and wave.

    Parameters
    ----------
    data : DataFrame
        A pandas or polars frame. A wave's columns end or start with its label, as `income_2020` or `w1_income` do.
        Other columns are repeated in every wave.
    id : str
        The column of unique person ids.
    waves : sequence
        The wave labels in time order.
    wave : str, default "wave"
        The name of the new wave column.

    Returns
    -------
    DataFrame
        The long frame. It has no row for a wave in which all of a person's wave-specific columns are missing.

    Examples
    --------
    >>> wide = pd.DataFrame({"id": [1, 2], "income_2020": [30.0, 40.0], "income_2021": [31.0, None]})
    >>> nr.wide_to_long(wide, "id", [2020, 2021])
       id  wave  income
    0   1  2020    30.0
    1   1  2021    31.0
    2   2  2020    40.0
    """
    frame = to_frame(data)
    labels = [str(label) for label in waves]
    normalize_ids(get_column(frame, id, "the id"))
    if has_column(frame, wave):
        raise InputError(f"The wide file has a column '{wave}' already. Give the wave another name.")
    stems_by_wave = _find_column_stems(list(frame.columns.drop(id, errors="ignore")), labels)
    stem_by_column = {name: stem for stems in stems_by_wave.values() for name, stem in stems.items()}
    is_time_invariant = ~frame.columns.isin([*stem_by_column, *stem_by_column.values()])
    wave_frames = []
    for label, stems in stems_by_wave.items():
        answers = frame[list(stems)].rename(columns=stems).dropna(how="all")
        time_invariant = frame.loc[answers.index, is_time_invariant].assign(**{wave: label})
        wave_frames.append(pd.concat([time_invariant, answers], axis=1))
    long_frame = pd.concat(wave_frames).sort_index(kind="stable").reset_index(drop=True)
    long_frame[wave] = pd.Categorical(long_frame[wave], labels, ordered=True)

    codebook = frame.attrs.get(CODEBOOK_ATTRIBUTE, {})
    stem_entries = {
        stem.casefold(): codebook[name.casefold()]
        for name, stem in stem_by_column.items()
        if name.casefold() in codebook
    }
    long_frame.attrs = {CODEBOOK_ATTRIBUTE: Codebook(codebook | stem_entries)}
    return long_frame


def _find_column_stems(names: Sequence[str], labels: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return, for each wave label, a mapping from its columns to their names without the label."""
    stems_by_wave: dict[str, dict[str, str]] = {label: {} for label in labels}
    for name in names:
        for label in sorted(labels, key=len, reverse=True):
            escaped = re.escape(label)
            separator = r"(?:[_. -]|(?<!\d))" if label[0].isdigit() else "[_. -]"
            if match := re.fullmatch(rf"(.+?){separator}{escaped}|{escaped}[_. -](.+)", name, re.IGNORECASE):
                stems_by_wave[label][name] = match[1] or match[2]
                break
    if unmatched := [label for label in labels if not stems_by_wave[label]]:
        raise InputError(
            f"No column's name ends or starts with the wave {format_quoted_list(unmatched)}, as in "
            f"income_{unmatched[0]}."
        )
    return stems_by_wave


def load_table(source: Any, columns: Sequence[str], id: str) -> pd.DataFrame:
    """Return `source` as a pandas frame. If it is a path, read only `id`, as text, and `columns`."""
    if isinstance(source, str | PathLike):
        return read(source, columns=[id, *columns], text=[id])
    return to_frame(source)


def join_persons(frame: pd.DataFrame, persons: pd.DataFrame, id: str, findings: Findings) -> pd.DataFrame:
    """Left-join to `frame` the columns of `persons` that it lacks."""
    ids = get_column(frame, id, "the id")
    rows = match_repeated_ids(ids, get_column(persons, id, "the id, in --persons"))
    if (rows < 0).all():
        raise InputError(f"No '{id}' of the panel is in --persons.")
    if unmatched_count := ids[rows < 0].nunique():
        findings.add_warning(
            FindingCode.UNMATCHED_PERSONS,
            f"{format_count(unmatched_count, 'person is', 'people are')} not in --persons, and so missing on its "
            "variables.",
        )
    new_columns = persons[[name for name in persons.columns if not has_column(frame, name)]].reindex(rows)
    joined = pd.concat([frame, new_columns.reset_index(drop=True)], axis=1)
    codebook = persons.attrs.get(CODEBOOK_ATTRIBUTE, {}) | frame.attrs.get(CODEBOOK_ATTRIBUTE, {})
    joined.attrs = {CODEBOOK_ATTRIBUTE: Codebook(codebook)}
    return joined


def read_waves(column: pd.Series, order: Sequence[str], findings: Findings) -> Categories:
    """Encode the wave column with its levels in time order, which is inferred if `order` is empty."""
    waves = Categories.from_column(column)
    if (waves.codes < 0).any():
        raise InputError(f"The wave '{column.name}' is missing in {format_row_numbers(column, waves.codes < 0)}.")
    if not 2 <= len(waves.labels) <= MAX_WAVE_COUNT:
        raise InputError(
            f"'{column.name}' has {format_count(len(waves.labels), 'wave')}. A panel may have 2 to {MAX_WAVE_COUNT}."
        )
    if order:
        indices = [find_wave_index(label, waves, "--waves") for label in order]
        if unlisted := [label for index, label in enumerate(waves.labels) if index not in indices]:
            raise InputError(f"--waves must list every wave, but lacks {format_quoted_list(unlisted)}.")
    else:
        try:
            indices = _infer_order(column, waves)
        except AmbiguousOrderError as error:
            raise InputError(
                f"The order of the waves {format_quoted_list(waves.labels)} in '{column.name}' is ambiguous: {error}. "
                "List all of them with --waves, the earliest first."
            ) from None
    labels = tuple(waves.labels[index] for index in indices)
    if not order and (not holds_numbers(column) or indices != sorted(indices)):
        findings.add_note(
            FindingCode.INFERRED_WAVE_ORDER,
            f"The waves were taken in the order {format_list(labels, 30)}. --waves sets another.",
        )
    values = tuple(waves.values[index] for index in indices) if waves.values else ()
    return Categories(np.argsort(indices)[waves.codes], labels, values=values)


def find_wave_index(label: str, waves: Categories, option: str) -> int:
    """Return the index of wave `label`, or raise an `InputError` that names `option`."""
    is_match = match_codes([label], waves)[:-1]
    if not is_match.any():
        raise InputError(
            f"{option} names the wave '{label}', which the file lacks. {format_suggestion(label, waves.labels)}"
        )
    return int(is_match.argmax())


def _infer_order(column: pd.Series, waves: Categories) -> list[int]:
    """Return the indices of the waves in time order. Ordered categories, and the codes behind labels, declare one."""
    declared_order = None
    if getattr(column.dtype, "ordered", False):
        declared_order = list(range(len(waves.labels)))
    elif waves.values:
        with suppress(AmbiguousOrderError):
            declared_order = infer_wave_order(waves.values)
    if declared_order is None:
        return infer_wave_order(waves.labels)
    # Stata's `encode`, R's `ordered` and pandas declare the alphabetical order by default: W1, W10, W2.
    declared_labels = [waves.labels[index] for index in declared_order]
    default_orders = [sorted(declared_labels), sorted(declared_labels, key=str.casefold)]
    if all(map(str.isdecimal, declared_labels)):
        default_orders.append(sorted(declared_labels, key=int))
    if declared_labels not in default_orders:
        return declared_order
    try:
        label_order = infer_wave_order(waves.labels)
    except NoPatternError:
        return declared_order
    if label_order != declared_order:
        raise AmbiguousOrderError("their codes or categories are in alphabetical order, which the labels contradict")
    return declared_order
