"""Read a sampling frame's auxiliary columns, and assemble the tables of a sample drawn from it."""

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse._runtime.messages import format_count, format_quoted_list
from nonresponse.data.codebook import get_codebook_entry, is_user_missing, rename_columns, with_missing_codes
from nonresponse.data.columns import Categories, format_label, format_row_numbers
from nonresponse.data.frames import get_column, has_column, make_unique_name, normalize_name, stack_columns
from nonresponse.data.rounding import MIN_DISCLOSED_COUNT
from nonresponse.data.typed import TypedColumns
from nonresponse.data.weights import validate_weights
from nonresponse.design.sampling_plan import SamplingPlan
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.io.changes import FormatChange
from nonresponse.io.formats import find_format_changes

DESIGN_COLUMNS = ("stratum", "stratum_size", "inclusion_probability", "base_weight")


def read_first_phase_weights(frame: pd.DataFrame, name: str | None, findings: Findings) -> FloatArray | None:
    """Return the weights of a frame that is itself a sample, or None for a complete population."""
    if name is None and has_column(frame, "base_weight"):
        name = "base_weight"
    if name is None and has_column(frame, "inclusion_probability"):
        raise InputError(
            "The frame has the column 'inclusion_probability', so it may itself be a sample. Name its weight with "
            "--base-weight COL or, if it is a whole population, give --base-weight none."
        )
    if name is None or name.casefold() == "none":
        return None
    try:
        weights = validate_weights(get_column(frame, name, "the frame's own weight"))
    except InputError as error:
        raise InputError(f"{error} If the frame is a whole population, give --base-weight none.") from None
    findings.add_note(
        FindingCode.SECOND_PHASE_SAMPLE,
        f"The frame was taken to be a sample: base_weight in sample.csv is the frame's '{name}' divided by this draw's "
        "inclusion_probability. --base-weight none leaves the frame's weight out.",
    )
    return weights


def read_neyman_proxy(columns: TypedColumns, name: str) -> FloatArray:
    """Return the numeric or binary column `name`, whose standard deviations determine the Neyman allocation."""
    row_indices = np.arange(len(columns.frame))
    values = columns.get_values(name, "for Neyman's allocation", row_indices, few_values_are_codes=False)
    if isinstance(values, Categories):
        if len(values.labels) > 2:
            raise InputError(f"Neyman's allocation needs numbers or two categories, but '{name}' has more.")
        values = np.where(values.codes < 0, np.nan, values.codes)
    if np.isnan(values).any():
        row_numbers = format_row_numbers(columns.get_cells(name, ""), np.isnan(values))
        raise InputError(
            f"Neyman's allocation needs '{name}' for the whole frame, but it is missing in {row_numbers}. Impute those "
            "values, or name another column."
        )
    return values


def build_allocation_table(plan: SamplingPlan, unit_indices: IntArray) -> pd.DataFrame:
    """Return a row for each cell of `plan`, with its `DESIGN_COLUMNS` and its count among `unit_indices`."""
    cells = plan.cells
    return pd.DataFrame(
        {
            "stratum": cells.labels,
            "stratum_size": cells.sizes,
            "drawn": np.bincount(cells.codes[unit_indices], minlength=len(cells.labels)),
            "inclusion_probability": plan.probabilities,
            "base_weight": cells.sizes / plan.expected_counts,
        }
    )


def build_sample_table(
    units: pd.DataFrame, cell_codes: IntArray, allocation: pd.DataFrame, findings: Findings
) -> pd.DataFrame:
    """Return the columns of `units`, in order, followed by the `DESIGN_COLUMNS` of each unit's cell."""
    units = _rename_conflicting_columns(units, findings)
    units.index = pd.RangeIndex(len(units))
    _report_missing_codes(units, findings)
    design_columns = pd.DataFrame({name: allocation[name].array.take(cell_codes) for name in DESIGN_COLUMNS})
    table = pd.concat([units, design_columns], axis=1)
    table.attrs = units.attrs
    return table


def list_missing_codes(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the row number, column, code and label of each user-missing number in `frame`."""
    parts = []
    for name, column in frame.items():
        row_indices = np.flatnonzero(is_user_missing(column))
        if not len(row_indices):
            continue
        codes = [format_label(code) for code in with_missing_codes(column.iloc[row_indices])]
        value_labels = get_codebook_entry(frame, name).get("values", {})
        labels = [value_labels.get(code, "") for code in codes]
        parts.append({"row": row_indices + 1, "column": [name] * len(codes), "code": codes, "label": labels})
    return stack_columns(parts, ["row", "column", "code", "label"])


def report_allocation_limits(plan: SamplingPlan, size: int, requested_min_count: int, findings: Findings) -> None:
    """Report certainty strata, and a minimum per stratum that is below `requested_min_count`."""
    sizes = plan.cells.sizes
    is_certain = plan.expected_counts == sizes
    if is_certain.any() and not is_certain.all():
        labels = np.array(plan.cells.labels)[is_certain & (sizes >= MIN_DISCLOSED_COUNT)]
        examples = f" ({format_quoted_list(labels, 3)})" if len(labels) else ""
        findings.add_note(
            FindingCode.CERTAINTY_STRATA,
            f"{format_count(is_certain.sum(), 'stratum was', 'strata were')} selected with certainty{examples}. The "
            "rest of the sample was allocated to the others.",
        )
    if plan.min_count < requested_min_count and len(sizes) > 1:
        consequence = f"the minimum is {plan.min_count}" if plan.min_count else "some get none, at random"
        findings.add_warning(
            FindingCode.MIN_ALLOCATION_LOWERED,
            f"{size:,} units cannot give {requested_min_count} to each of {len(sizes):,} strata, so {consequence}. "
            "Standard errors need two in each. Use fewer strata, or a larger --size.",
        )


def _rename_conflicting_columns(units: pd.DataFrame, findings: Findings) -> pd.DataFrame:
    used_keys = set(map(normalize_name, units.columns))
    new_names = {
        name: make_unique_name(name, "_frame", used_keys)
        for name in units.columns
        if normalize_name(name) in DESIGN_COLUMNS
    }
    for old_name, new_name in new_names.items():
        findings.add_note(
            FindingCode.FRAME_COLUMN_RENAMED, f"The frame's column '{old_name}' is '{new_name}' in the sample."
        )
    renamed = rename_columns(units, [new_names.get(name, name) for name in units.columns])
    renamed.attrs = units.attrs | renamed.attrs
    return renamed


def _report_missing_codes(units: pd.DataFrame, findings: Findings) -> None:
    changes = find_format_changes(units, ".csv")
    if coded_names := changes.get(FormatChange.MISSING_CODES_DROPPED):
        findings.add_note(
            FindingCode.OUTPUT_FORMAT_CHANGE,
            "sample.csv cannot mark codes as missing, so the user-missing numbers of "
            f"{format_quoted_list(coded_names)} are empty cells there. missing_codes.csv has each code and its label.",
        )
    for change in (FormatChange.MISSING_TEXT_UNDECLARED, FormatChange.MISSING_DATE_CODES_DROPPED):
        if change in changes:
            message = change.value.format(file="sample.csv", columns=format_quoted_list(changes[change]))
            findings.add_note(FindingCode.OUTPUT_FORMAT_CHANGE, message)
