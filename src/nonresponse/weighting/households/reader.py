"""Group a sample's rows into households, each with one response status."""

import numpy as np

from nonresponse._linalg.arrays import IntArray
from nonresponse._runtime.messages import format_count
from nonresponse.data.columns import format_row_numbers
from nonresponse.data.dispositions import INELIGIBLE, RESPONDENT, StatusParameters, read_status
from nonresponse.data.households import HOUSEHOLD_ROLE, HouseholdColumns, Households, encode_household_ids
from nonresponse.data.typed import TypedColumns
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings

_UNIQUE_ID_ADVICE = "If household numbers restart in each PSU or stratum, make them unique."


def read_households(
    columns: TypedColumns, name: str, parameters: StatusParameters, findings: Findings
) -> tuple[HouseholdColumns, IntArray]:
    """Return the households' columns, and each row's status. An eligible household's members are eligible."""
    ids = columns.get_cells(name, HOUSEHOLD_ROLE)
    codes = encode_household_ids(ids)
    status_findings = Findings()
    status, _ = read_status(columns, parameters, status_findings)
    # The other finding recurs, with a count of households, when their status is read.
    findings.add_all(finding for finding in status_findings if finding.code is not FindingCode.MISSING_ELIGIBILITY)
    is_ineligible = status == INELIGIBLE
    member_rows = np.flatnonzero(~is_ineligible | (np.bincount(codes, ~is_ineligible) == 0)[codes])
    households = Households.from_members(name, len(codes), member_rows, codes[member_rows])

    member_codes = households.codes[member_rows]
    is_mixed = np.bincount(member_codes, status[member_rows] != status[households.first_rows][member_codes]) > 0
    if is_mixed.any():
        raise InputError(
            f"With --household, a household responds or not as a whole, but the members of "
            f"{format_count(is_mixed.sum(), 'household')} of '{name}' differ in status: "
            f"{format_row_numbers(ids.iloc[member_rows], is_mixed[member_codes])}. Give them one status, and leave "
            "the answers of a member who did not take part empty. For a weight of each person's own, name the "
            f"household in --psu instead. {_UNIQUE_ID_ADVICE}"
        )
    if households.sizes[status[households.first_rows] == RESPONDENT].max(initial=0) == 1:
        findings.add_warning(
            FindingCode.SINGLE_MEMBER_HOUSEHOLDS,
            f"Every responding household of '{name}' has one row. --household needs a row for every member. If one "
            "person was selected in each household, use --selection-weight instead.",
        )
    return HouseholdColumns(columns, households, f"Correct those rows. {_UNIQUE_ID_ADVICE}"), status
