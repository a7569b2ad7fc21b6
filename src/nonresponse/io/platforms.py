"""Headers of survey platforms' exports: column names, question wording and the number of header rows."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from nonresponse.data.columns import MISSING_NUMBER_TOKENS, format_label
from nonresponse.data.frames import make_unique_name, normalize_name
from nonresponse.exceptions import InputError
from nonresponse.io.header import Header, find_header_index

type Row = list[str]

_MAX_EXTRA_HEADER_ROWS = 3
_MIN_BODY_VALUES = 3
_QUALTRICS_IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']\s*:""")
_QUALTRICS_FIELDS = {"responseid", "startdate", "enddate", "recordeddate", "durationinseconds"}
_SURVEYMONKEY_FIELDS = {"respondentid", "collectorid"}
_SURVEYMONKEY_PLACEHOLDERS = {"Response", "Open-Ended Response"}
_LIMESURVEY_FIELDS = {"submitdate", "datesubmitted", "lastpage", "startlanguage"}
_LIMESURVEY_HEADING = re.compile(r"(?P<code>[A-Za-z]\w*(?:\[[^\]\s]+\])*)\.(?: (?P<wording>.*))?")
_LIMESURVEY_UNANSWERED = "N/A"
_HXL_TAG = re.compile(r"#[a-z]\w+( ?\+\w+)*")
# A number, date or time in any notation, with at most one word such as a unit or a month.
_VALUE = re.compile(r"[\W_]*\d[\W\d_]*([^\W\d_]+[\W\d_]*)?([AP]M|Z)?")
_NONANSWER = re.compile(
    r"refus\w+|declined|(do ?n.?t|do not) know|dk|unknown|missing|none|no (answer|response|data)|skipped|other"
    r"|not (applicable|available|asked|stated|known|sure)|prefer not to \w+|[\W_]+|\.[a-z]|-?inf",
    re.IGNORECASE,
)


def parse_header(rows: Sequence[Sequence[str]], expected_names: Sequence[str]) -> Header:
    """Return the header of a table whose first rows are `rows`. `expected_names` are columns that the job uses.

    Raise `InputError` if the row below the names may be either a label row or a case.
    """
    header_index = find_header_index(rows, expected_names)
    width = max(map(len, rows))
    cells = [[*map(str.strip, row), *[""] * (width - len(row))] for row in rows]
    # The second header row is the one found if it has more filled cells, or more of `expected_names`.
    for index in range(max(header_index - 1, 0), min(header_index + 1, len(cells) - 1)):
        if _is_surveymonkey_header(cells[index], cells[index + 1]):
            return _parse_surveymonkey_header(cells[index], cells[index + 1], index + 2)
    if header_index and _is_qualtrics_wording(cells[header_index - 1], cells[header_index]):
        header_index -= 1

    column_count = len(rows[header_index])
    names, *following_rows = (row[:column_count] for row in cells[header_index:])
    extra_rows = following_rows[: _count_extra_header_rows(names, following_rows)]
    wording = next((row for row in extra_rows if any(row) and not _is_tag_row(row)), [""] * column_count)
    header = Header(names, header_index + 1 + len(extra_rows), list(map(format_label, wording)))
    return _parse_limesurvey_header(header, expected_names)


def is_repeat_sheet(first_rows: Sequence[Sequence[object]]) -> bool:
    """Return whether a sheet holds a Kobo repeat group, whose rows belong to the cases of another sheet."""
    return any("_parent_index" in row for row in first_rows)


def _normalize_field(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).casefold()


def _is_tag_row(row: Row) -> bool:
    """Return whether `row` holds Qualtrics import ids or the HXL tags of a Kobo export."""
    filled_cells = [cell for cell in row if cell]
    has_import_id = any(map(_QUALTRICS_IMPORT_ID.match, filled_cells))
    return has_import_id or (bool(filled_cells) and all(map(_HXL_TAG.fullmatch, filled_cells)))


def _is_qualtrics_wording(names: Row, row: Row) -> bool:
    """Return whether `row` restates a Qualtrics field name. The legacy format names those fields V1 to V10."""
    return any(
        (field := _normalize_field(cell)) in _QUALTRICS_FIELDS and _normalize_field(name) in (field, "v1")
        for name, cell in zip(names, row, strict=True)
    )


def _is_surveymonkey_header(questions: Row, options: Row) -> bool:
    id_cells = [
        option
        for question, option in zip(questions, options, strict=True)
        if _normalize_field(question) in _SURVEYMONKEY_FIELDS
    ]
    if any(id_cells):
        return False
    if id_cells:
        return len(id_cells) > 1 or not _SURVEYMONKEY_PLACEHOLDERS.isdisjoint(options)
    return all(questions[:1]) and "Open-Ended Response" in options


def _parse_surveymonkey_header(questions: Row, options: Row, data_start: int) -> Header:
    """Name each column 'question - option'. A question is written only above the first of its columns."""
    names: Row = []
    labels: Row = []
    name_keys: set[str] = set()
    question = ""
    for heading, option in zip(map(format_label, questions), map(format_label, options), strict=True):
        question = heading or (question if option else "")
        label = question if not option or option in _SURVEYMONKEY_PLACEHOLDERS else f"{question} - {option}"
        # The command line separates column names with commas.
        name = make_unique_name(label.replace(",", ""), "", name_keys) if label else ""
        name_keys.add(normalize_name(name))
        names.append(name)
        labels.append(label)
    return Header(names, data_start, labels)


def _parse_limesurvey_header(header: Header, expected_names: Sequence[str]) -> Header:
    """Split 'code. wording' headings, unless one is in `expected_names`. Return other headers unchanged."""
    matches = [_LIMESURVEY_HEADING.fullmatch(format_label(name)) for name in header.names]
    codes = [match["code"] if match else name for name, match in zip(header.names, matches, strict=True)]
    has_id_heading = any(match and match["code"] == "id" for match in matches)
    has_fields = len(_LIMESURVEY_FIELDS.intersection(map(_normalize_field, codes))) >= 2
    if not (has_id_heading or has_fields or any("[SQ0" in code for code in codes)):
        return header
    full_headings = {normalize_name(match[0]) for match in matches if match}
    if not full_headings.isdisjoint(map(normalize_name, expected_names)):
        return replace(header, unanswered_text=_LIMESURVEY_UNANSWERED)
    labels = [(match and match["wording"]) or label for match, label in zip(matches, header.labels, strict=True)]
    return Header(codes, header.data_start, labels, _LIMESURVEY_UNANSWERED)


def _count_extra_header_rows(names: Row, rows: list[Row]) -> int:
    """Count the leading `rows` that hold wording or tags."""
    if len(rows) > 1 and any(map(_QUALTRICS_IMPORT_ID.match, rows[1])):
        return 2
    text_rows = list(takewhile(lambda row: not any(map(_VALUE.fullmatch, row)), rows[:_MAX_EXTRA_HEADER_ROWS]))
    body = rows[len(text_rows) :]
    header_row_count = 0
    for index, row in enumerate(rows[:_MAX_EXTRA_HEADER_ROWS]):
        if not any(row):
            continue
        is_known_row = _is_tag_row(row) or _is_qualtrics_wording(names, row)
        if not is_known_row and not (index < len(text_rows) and _is_label_row(names, row, body)):
            break
        header_row_count = index + 1
    return header_row_count


def _is_label_row(names: Row, row: Row, body: list[Row]) -> bool:
    """Return whether `row`, which has no number or date, describes the columns of `body`."""
    misplaced_texts = set()
    supporting_count = 0
    for column_index, (name, cell) in enumerate(zip(names, row, strict=True)):
        if cell.casefold() in MISSING_NUMBER_TOKENS or _NONANSWER.fullmatch(cell):
            continue
        values = [other[column_index] for other in body if other[column_index].casefold() not in MISSING_NUMBER_TOKENS]
        if _get_shape(cell) in map(_get_shape, values):
            return False
        if len(values) < _MIN_BODY_VALUES:
            continue
        answers = [value for value in values if not _NONANSWER.fullmatch(value)]
        is_numeric = bool(answers) and all(map(_VALUE.fullmatch, answers))
        is_categorical = len(set(values)) <= len(values) / 2
        is_question = cell.endswith("?") and " " in cell
        restates_name = len(name) > 1 and name.casefold() in re.findall(r"\w+", cell.casefold())
        if is_numeric or (is_categorical and is_question):
            misplaced_texts.add(cell)
        supporting_count += (is_categorical and not is_numeric) + 2 * (is_question or restates_name)
    # A row of units has a dash in each column without a unit.
    if "-" in row and set(row) <= {"", "-", *misplaced_texts}:
        misplaced_texts.add("-")
    if not misplaced_texts or len(names) == 1:
        return False
    if len(misplaced_texts) + supporting_count < 3:
        raise InputError(
            f"the row below the column names has text ('{min(misplaced_texts)}') in a column of numbers, so it may be "
            "a second header row or a case. Remove it if it is a header row, or move it down if it is a case."
        )
    return True


def _get_shape(cell: str) -> str:
    """Return `cell` with each run of digits replaced, so that ids such as R_001 and R_002 compare equal."""
    return re.sub(r"\d+", "0", cell.casefold())
