"""Read and check the column of follow-up weights."""

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse.data.columns import format_row_numbers, to_float_array
from nonresponse.data.dispositions import INELIGIBLE, RESPONDENT
from nonresponse.data.leakage import MIN_RESPONDENT_COUNT
from nonresponse.data.suppression import format_case_count
from nonresponse.data.typed import TypedColumns
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.weighting.followup import FollowupDesign

_CODING = (
    "It must be empty for a case that was closed in phase 1, 0 for one that was not selected for the follow-up, and "
    "otherwise 1 over the selection probability."
)
# The selected cases' weights estimate the number of open cases. A gap must exceed both limits: a ratio and a z-score.
_WARNING_LIMITS = (1.05, 3.0)
_ERROR_LIMITS = (1.5, 5.0)


def read_followup_weights(columns: TypedColumns, name: str | None, status: IntArray) -> FloatArray:
    """Return every row's follow-up weight, which is NaN for all rows if `name` is None."""
    if name is None:
        return np.full(len(status), np.nan)
    column = columns.get_cells(name, "the follow-up weight")
    weights = to_float_array(column, _CODING)
    is_respondent = status == RESPONDENT
    _check_rows(column, weights < 0, "is negative", _CODING)
    _check_rows(column, (weights > 0) & (weights < 1), "is between 0 and 1", _CODING)
    if not (weights > 0).any():
        raise InputError(f"The follow-up weight '{name}' selects no case. {_CODING}")
    if not np.isnan(weights[is_respondent]).any():
        raise InputError(f"The follow-up weight '{name}' shows no respondent in phase 1. {_CODING}")
    _check_rows(
        column,
        (weights == 0) & is_respondent,
        "is 0 for respondents",
        "Leave it empty for those who responded before the draw. Code one who responded later, though not selected, "
        "as a nonrespondent: the selected cases already represent it.",
    )
    return weights


def has_open_ineligible_cases(weights: FloatArray, status: IntArray) -> bool:
    """Return whether cases that were open at the draw are ineligible, so that the selected ones represent others."""
    return bool((~np.isnan(weights) & (status == INELIGIBLE)).any())


def build_followup_design(
    name: str, weights: FloatArray, base_weights: FloatArray, responded: BoolArray, psu: IntArray, findings: Findings
) -> FollowupDesign:
    """Return the second phase, checked against the rest of the sample. Each array has a value for each case."""
    followup = FollowupDesign(name, weights)
    is_deselected = ~followup.is_retained
    if is_deselected.any() and not base_weights[is_deselected].any():
        raise InputError(
            f"--base-weight is 0 wherever the follow-up weight '{name}' is, so it seems to include that weight "
            "already. Name the base weight of phase 1."
        )
    respondent_count = np.count_nonzero(followup.is_selected & responded & (base_weights > 0))
    if not respondent_count:
        raise InputError(
            f"No case that '{name}' selects for the follow-up responded, so nobody can represent the nonrespondents "
            "of phase 1. Leave out --followup-weight to let the respondents of phase 1 represent them."
        )
    _check_open_count(followup, psu, findings)
    if respondent_count < MIN_RESPONDENT_COUNT:
        findings.add_warning(
            FindingCode.FEW_FOLLOWUP_RESPONDENTS,
            f"The follow-up has {format_case_count(respondent_count, 'respondent')}, who represent all nonrespondents "
            "of phase 1. With so few, the estimates are unstable and their intervals too narrow.",
        )
    return followup


def _check_rows(column: pd.Series, is_invalid: BoolArray, problem: str, remedy: str) -> None:
    if is_invalid.any():
        rows = format_row_numbers(column, is_invalid)
        raise InputError(f"The follow-up weight '{column.name}' {problem} in {rows}. {remedy}")


def _check_open_count(followup: FollowupDesign, psu: IntArray, findings: Findings) -> None:
    """Compare the sum of the follow-up weights with the number of open cases, which it estimates."""
    weights = followup.weights[~followup.is_closed]
    ratio = weights.sum() / len(weights)
    gap = abs(weights.sum() - len(weights))
    # Each is a unit's term in the standard error under Poisson sampling. A PSU that was selected whole is one unit.
    terms = np.sqrt(weights * (weights - 1))
    deselected_psus = psu[~followup.is_retained]
    if len(deselected_psus) and not np.isin(deselected_psus, psu[followup.is_selected]).any():
        terms = np.bincount(psu[~followup.is_closed], terms)

    def exceeds_limits(max_ratio: float, max_z_score: float) -> bool:
        return bool(max(ratio, 1 / ratio) > max_ratio and gap > max_z_score * np.linalg.norm(terms))

    text = f"The follow-up weights in '{followup.column_name}' sum to {ratio:.2f} times the number of open cases."
    if exceeds_limits(*_ERROR_LIMITS):
        raise InputError(f"{text} The two should be about equal. {_CODING} It must not include the base weight.")
    if exceeds_limits(*_WARNING_LIMITS):
        findings.add_warning(
            FindingCode.FOLLOWUP_WEIGHTS_INCONSISTENT,
            f"{text} They were scaled to the open cases' weight, but the weighted response rate takes them as they "
            "are. Check that the file holds every case that was not selected, with a 0.",
        )
