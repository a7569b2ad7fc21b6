"""Join the respondents' answers, from a second file, to the sample."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from typing import Any, Protocol

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, IntArray
from nonresponse._runtime.messages import format_count, format_list, format_quoted_list
from nonresponse.data.codebook import CODEBOOK_ATTRIBUTE, rename_columns
from nonresponse.data.frames import get_column, make_unique_name, normalize_name, to_frame
from nonresponse.data.ids import match_ids, normalize_ids
from nonresponse.data.source_text import add_joined_sources, get_source_texts
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.io.read import read

ANSWERS_SUFFIX = "_answers"
_NULLABLE_DTYPES = {"i": "Int64", "u": "UInt64", "b": "boolean"}


class AnswersOptions(Protocol):
    """The answers, as a path or a data frame, and the settings for reading them."""

    @property
    def answers(self) -> Any: ...
    @property
    def answers_id(self) -> str | None: ...
    @property
    def answers_sheet(self) -> str | None: ...
    @property
    def answers_decimal(self) -> str | None: ...


@dataclass(frozen=True)
class JoinedAnswers:
    """`row_indices` has each case's row in `table`, or -1. `file_names` maps joined names to those in `table`."""

    table: pd.DataFrame
    row_indices: IntArray
    file_names: dict[str, str]

    def get_source_texts(self, names: Iterable[str]) -> dict[str, pd.Series]:
        """Return those of the joined columns `names` that are known as written, with a row for each case."""
        joined_names = {self.file_names[name]: name for name in names if name in self.file_names}
        texts = get_source_texts(self.table, joined_names)
        return {
            joined_names[name]: pd.Series(text.array.take(self.row_indices, allow_fill=True))
            for name, text in texts.items()
        }


def join_answers(
    frame: pd.DataFrame, id: str | None, settings: AnswersOptions, findings: Findings
) -> tuple[pd.DataFrame, JoinedAnswers | None]:
    """Return the sample with the answers' columns added, and the answers as they were joined."""
    if settings.answers is None:
        return frame, None
    if not id:
        raise InputError("--answers needs --id, the column to join the two files on.")
    sample_ids = get_column(frame, id, "the id")
    # Invalid ids in the sample must not be reported as a fault of the answers.
    normalize_ids(sample_ids)
    answers_id = settings.answers_id or id
    try:
        answers = _read_answers(settings, answers_id)
        answer_ids = get_column(answers, answers_id, "their id; name it with --answers-id")
        row_indices = match_ids(sample_ids, answer_ids)
    except InputError as error:
        raise InputError(f"In the answers: {error}".replace("--sheet", "--answers-sheet")) from None
    match_count = int(np.count_nonzero(row_indices >= 0))
    if not match_count:
        raise InputError(
            f"No id of the answers is in the sample. The answers have {format_quoted_list(answer_ids[:3])} in "
            f"'{answers_id}', and the sample has {format_quoted_list(sample_ids[:3])} in '{id}'. Check --id and "
            "--answers-id."
        )
    _report_matches(match_count, len(answers), findings)

    is_id = np.array([normalize_name(name) == normalize_name(answers_id) for name in answers.columns])
    renamed = _rename_conflicting_columns(answers.loc[:, ~is_id], frame, findings)
    added = _take_rows(renamed, row_indices).set_axis(frame.index)
    joined = pd.concat([frame, added], axis=1)
    joined.attrs = dict(frame.attrs)
    if added.attrs.get(CODEBOOK_ATTRIBUTE):
        joined.attrs[CODEBOOK_ATTRIBUTE] = added.attrs[CODEBOOK_ATTRIBUTE].with_entries_from(frame)
    file_names = dict(zip(added.columns, answers.columns[~is_id], strict=True))
    add_joined_sources(joined, answers, file_names)
    return joined, JoinedAnswers(answers, row_indices, file_names)


def report_unmatched_answers(answers: JoinedAnswers | None, is_respondent: BoolArray, findings: Findings) -> None:
    """Warn of respondents without a row of answers, and of nonrespondents with one."""
    if answers is None:
        return
    is_matched = answers.row_indices >= 0
    unmatched_count = (is_respondent & ~is_matched).sum()
    if unmatched_count:
        findings.add_warning(
            FindingCode.RESPONDENTS_WITHOUT_ANSWERS,
            f"The answers have no row for {unmatched_count:,} of {format_count(is_respondent.sum(), 'respondent')}. "
            "They keep their weights, and count as missing on every answer. If they did not respond, correct their "
            "codes.",
        )
    unused_count = (is_matched & ~is_respondent).sum()
    if unused_count:
        findings.add_warning(
            FindingCode.ANSWERS_OF_NONRESPONDENTS,
            f"The answers have {format_count(unused_count, 'row')} for cases that are not respondents. No estimate "
            "uses them.",
        )


def _read_answers(settings: AnswersOptions, id_name: str) -> pd.DataFrame:
    if not isinstance(settings.answers, str | PathLike):
        return to_frame(settings.answers)
    return read(
        settings.answers,
        columns=[id_name],
        text=[id_name],
        sheet=settings.answers_sheet,
        decimal=settings.answers_decimal,
    )


def _report_matches(match_count: int, row_count: int, findings: Findings) -> None:
    findings.add_note(
        FindingCode.ANSWERS_MATCHED,
        f"{match_count:,} of {format_count(row_count, 'row')} of answers matched a case of the sample.",
    )
    if match_count < row_count:
        findings.add_warning(
            FindingCode.ANSWERS_WITHOUT_CASE,
            f"{format_count(row_count - match_count, 'row')} of answers matched no id in the sample and could not be "
            "used.",
        )


def _rename_conflicting_columns(answers: pd.DataFrame, sample: pd.DataFrame, findings: Findings) -> pd.DataFrame:
    sample_keys = set(map(normalize_name, sample.columns))
    used_keys = sample_keys | set(map(normalize_name, answers.columns))
    new_names = {
        name: make_unique_name(name, ANSWERS_SUFFIX, used_keys)
        for name in answers.columns
        if normalize_name(name) in sample_keys
    }
    if new_names:
        findings.add_warning(
            FindingCode.ANSWER_COLUMNS_RENAMED,
            f"Both files have {format_quoted_list(new_names)}. That name means the sample's column; for the answers' "
            f"column, use {format_list(new_names.values())}.",
        )
    return rename_columns(answers, [new_names.get(name, name) for name in answers.columns])


def _take_rows(answers: pd.DataFrame, row_indices: IntArray) -> pd.DataFrame:
    """Return the rows at `row_indices`, with missing values for -1. Integers and booleans become nullable."""
    nullable_dtypes = {
        name: _NULLABLE_DTYPES[dtype.kind]
        for name, dtype in answers.dtypes.items()
        if isinstance(dtype, np.dtype) and dtype.kind in _NULLABLE_DTYPES
    }
    return answers.astype(nullable_dtypes).reindex(row_indices)
