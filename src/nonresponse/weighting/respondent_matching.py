"""Matching of stored weights to the rows of another file."""

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import IntArray
from nonresponse._runtime.messages import format_count, format_quoted_list
from nonresponse.data.columns import Categories
from nonresponse.data.frames import get_column, has_column
from nonresponse.data.ids import match_ids
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.weighting.row_order import compare_row_order
from nonresponse.weighting.weights_directory import ReplicateMetadata, StoredWeights, compute_response_checksum

_ROW_ORDER_REQUIREMENT = (
    "The weights were made without --id, so they fit only a file with the same rows in the same order"
)


def match_respondent_rows(
    stored: StoredWeights, frame: pd.DataFrame, id_column: str | None, findings: Findings
) -> IntArray:
    """Return the row of `frame` for each respondent of `stored`: by id or, if the weights have none, by position."""
    metadata = stored.metadata
    if id_column and not metadata.id and id_column != stored.ids.name:
        raise InputError("--id does not apply: the weights were made without one, so rows are matched by position.")
    id_column = id_column or metadata.id
    if not id_column:
        _check_row_order(metadata, frame, findings)
        return stored.ids.to_numpy(np.int64) - 1
    rows = match_ids(stored.ids, get_column(frame, id_column, "the id of the weights"))
    unmatched_ids = stored.ids[rows < 0]
    if len(unmatched_ids):
        raise InputError(
            f"{format_count(len(unmatched_ids), 'respondent')} of {len(rows):,} cannot be found by '{id_column}', such "
            f"as {format_quoted_list(unmatched_ids.head(3))}. The file must hold every respondent, with the ids as "
            "they were written. For a part of the sample, use --by."
        )
    return rows


def _check_row_order(metadata: ReplicateMetadata, frame: pd.DataFrame, findings: Findings) -> None:
    if len(frame) != metadata.rows:
        raise InputError(f"{_ROW_ORDER_REQUIREMENT}. That had {metadata.rows:,} rows, and this has {len(frame):,}.")
    matches = compare_row_order(frame, metadata.column_checksums)
    if metadata.response and has_column(frame, metadata.response):
        codes = Categories.from_column(get_column(frame, metadata.response, "")).codes
        matches[metadata.response] = compute_response_checksum(codes) == metadata.response_sha256
    reordered = [column for column, is_same_order in matches.items() if not is_same_order]
    if reordered:
        raise InputError(
            f"{_ROW_ORDER_REQUIREMENT}. This file's {format_quoted_list(reordered[:1])} shows that its rows differ."
        )
    if not matches:
        findings.add_warning(
            FindingCode.ROW_ORDER_UNCHECKED,
            f"{_ROW_ORDER_REQUIREMENT}. This file shares no column with that one, so the order could not be checked.",
        )
