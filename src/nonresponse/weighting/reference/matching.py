"""Stack a column of the sample on the reference's column of that name, with levels matched by label."""

from copy import copy
from dataclasses import dataclass

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.messages import format_quoted_list
from nonresponse.data.columns import Categories, ColumnValues, is_answered, normalize_label
from nonresponse.data.features import UNKNOWN_LEVEL, Variable, check_level_count
from nonresponse.data.typed import TypedColumns
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.weighting.reference.messages import attribute_to_reference


@dataclass(frozen=True)
class StackedWeights:
    """Each file's weights over the stacked cases, which are the sample's and then the reference's. Each sums to 1."""

    sample: FloatArray
    reference: FloatArray
    is_sample: BoolArray

    @classmethod
    def from_files(cls, sample: FloatArray, reference: FloatArray) -> StackedWeights:
        is_sample = np.arange(len(sample) + len(reference)) < len(sample)
        shares = np.concatenate([sample / sample.sum(), reference / reference.sum()])
        return cls(shares * is_sample, shares * ~is_sample, is_sample)


def stack_column(
    name: str, role: str, values: ColumnValues, reference: TypedColumns, weights: StackedWeights, findings: Findings
) -> ColumnValues:
    """Return the sample's `values`, followed by the column `name` of `reference`, read as the same type."""
    rows = np.arange(len(reference.frame))
    with attribute_to_reference(findings) as reference_findings:
        columns = copy(reference)
        columns.findings = reference_findings
        if isinstance(values, Categories):
            categories = columns.get_categories(name, role, rows, values.labels)
            stacked: ColumnValues = _stack_categories(name, values, categories, findings)
        else:
            stacked = np.concatenate([values, columns.get_numbers(name, role, rows)])
    for file_name, file_weights in (("sample", weights.sample), ("reference", weights.reference)):
        if not file_weights[is_answered(stacked)].any():
            raise InputError(f"'{name}' is missing for every case of the {file_name}. Leave it out.")
    if isinstance(stacked, Categories):
        _check_common_level(name, stacked, weights)
        check_level_count(name, stacked)
    return stacked


def _stack_categories(name: str, sample: Categories, reference: Categories, findings: Findings) -> Categories:
    """Return both files' codes. The levels are the sample's, and then those that only the reference has."""
    if reference.values and not sample.values:
        sample_levels = Variable(name, reference.labels, codes=reference.values).match_levels(sample)
        is_matched = sample_levels != UNKNOWN_LEVEL
        levels = np.full(len(reference.labels), UNKNOWN_LEVEL)
        levels[sample_levels[is_matched]] = np.flatnonzero(is_matched)
    else:
        levels = Variable(name, sample.labels, codes=sample.values).match_levels(reference)
    pairs = [(sample.labels[level], label) for level, label in zip(levels, reference.labels, strict=True) if level >= 0]
    if any(normalize_label(left) != normalize_label(right) for left, right in pairs):
        findings.add_note(
            FindingCode.REFERENCE_MATCHED_BY_CODE,
            f"Only one file has value labels for '{name}', so its levels were matched by their codes. Check that both "
            "files use the same codes.",
        )
    new_levels = np.flatnonzero(levels == UNKNOWN_LEVEL)
    levels[new_levels] = len(sample.labels) + np.arange(len(new_levels))
    codes: IntArray = np.concatenate([sample.codes, np.append(levels, -1)[reference.codes]])
    return Categories(codes, (*sample.labels, *(reference.labels[level] for level in new_levels)))


def _check_common_level(name: str, stacked: Categories, weights: StackedWeights) -> None:
    labels = np.array(stacked.labels, object)
    in_sample = stacked.count_cases(weights.sample) > 0
    in_reference = stacked.count_cases(weights.reference) > 0
    if not (in_sample & in_reference).any():
        raise InputError(
            f"The two files have no level of '{name}' in common: the sample has "
            f"{format_quoted_list(labels[in_sample], 5)}, and the reference has "
            f"{format_quoted_list(labels[in_reference], 5)}. Give both files the same labels."
        )
