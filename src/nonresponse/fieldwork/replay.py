"""Keeps the case file, whose columns have no dates, from revealing what happened after the as-of date."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray
from nonresponse._runtime.messages import format_list, format_quoted_list
from nonresponse.data.codes import BLANK, match_codes
from nonresponse.data.columns import Categories, parse_numbers
from nonresponse.data.leakage import check_target_leakage
from nonresponse.data.typed import TypedColumns
from nonresponse.exceptions import InputError
from nonresponse.fieldwork.call_outcomes import COMPLETE
from nonresponse.fieldwork.calls import CallLog
from nonresponse.fieldwork.caseload import Caseload
from nonresponse.fieldwork.options import RecordOptions
from nonresponse.findings import FindingCode, Findings

_MIN_CASES_TO_COMPARE = 30
_MIN_SHARE_OF_EQUAL_COUNTS = 0.9


def apply_closures(
    columns: TypedColumns, caseload: Caseload, calls: CallLog, options: RecordOptions, findings: Findings
) -> Caseload:
    """Return `caseload` with `is_withdrawn` set for the cases that the case file closes by the as-of date."""
    is_withdrawn = caseload.do_not_contact
    if is_withdrawn[calls.later_cases].any():
        is_withdrawn = np.zeros_like(is_withdrawn)
        findings.add_warning(
            FindingCode.LATE_DO_NOT_CONTACT_FLAGS,
            f"Cases flagged in '{options.do_not_contact}' have calls after --as-of, so flags were set later. Flagged "
            "cases stay off the list, but the forecast treats them as open.",
        )
    if options.final_status:
        column = columns.get_cells(options.final_status, "the final status", caseload.rows)
        if len(calls.later_cases):
            findings.add_warning(
                FindingCode.FINAL_STATUS_IGNORED,
                "Some calls are dated after --as-of, so this run is a replay. The final statuses in "
                f"'{options.final_status}' have no dates, and were ignored for all cases.",
            )
        else:
            is_withdrawn = is_withdrawn | _has_final_status(column, options.open, findings)
    return replace(caseload, is_withdrawn=is_withdrawn)


def _has_final_status(column: pd.Series, open_codes: list[str], findings: Findings) -> BoolArray:
    status = Categories.from_column(column)
    is_closing = ~match_codes([BLANK, *(open_codes or ["0", "false", "no"])], status)
    if is_closing[status.codes].all() and not open_codes:
        raise InputError(
            f"Every case has a final status in '{column.name}' ({format_quoted_list(status.labels)}). Name the values "
            "that mean still open with --open."
        )
    closing_values = [f"'{status.labels[index]}'" for index in np.flatnonzero(is_closing[:-1])]
    if closing_values:
        findings.add_note(
            FindingCode.CLOSING_STATUSES,
            f"These values of '{column.name}' close a case: {format_list(closing_values, 20)}.",
        )
    return is_closing[status.codes]


def check_predictor_leakage(
    columns: TypedColumns, caseload: Caseload, calls: CallLog, options: RecordOptions, findings: Findings
) -> None:
    """Raise `InputError` for a predictor that records a case's outcome or its number of calls."""
    if not caseload.features.variables:
        return
    case_count = len(caseload.rows)
    responded = np.zeros(case_count, bool)
    responded[calls.case[calls.outcome == COMPLETE]] = True
    called = np.unique(calls.case)
    if len(called):
        check_target_leakage(caseload.features.take(called), responded[called], options.allow_leak, findings)

    call_counts = np.bincount(np.concatenate([calls.case, calls.later_cases]), minlength=case_count)
    called = np.flatnonzero(call_counts)
    if len(calls.later_cases):
        # Early in a replay, too few cases have responded to expose a column that was filled in at the interview.
        responded[calls.later_interviews] = True
        check_target_leakage(caseload.features.take(called), responded[called], options.allow_leak, Findings())

    # A count of 1 would also match a column that is mostly 1 for another reason.
    recalled = np.flatnonzero(call_counts > 1)
    if len(recalled) < _MIN_CASES_TO_COMPARE or np.ptp(call_counts[recalled]) == 0:
        return
    for name in options.all_predictors:
        values = parse_numbers(columns.get_analysis_cells(name, "a predictor", caseload.rows))[0]
        is_equal = values == call_counts
        share = min(is_equal[called].mean(), is_equal[recalled].mean())
        if share >= _MIN_SHARE_OF_EQUAL_COUNTS and name not in options.allow_leak:
            raise InputError(
                f"The predictor '{name}' equals each case's total number of calls, which was unknown at its earlier "
                "attempts and reveals when calling stopped. Leave it out: the model has the attempt's number. If it "
                f"truly was known beforehand, use --allow-leak {name}."
            )
