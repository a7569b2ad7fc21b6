"""Each wave's call sequence, summarised for each unit."""

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray, IntArray, safe_divide
from nonresponse._runtime.messages import format_count
from nonresponse.data.columns import Categories, normalize_label
from nonresponse.data.frames import get_column, has_column
from nonresponse.exceptions import InputError
from nonresponse.fieldwork.call_outcomes import (
    APPOINTMENT,
    COMPLETE,
    CONTACT,
    NONCONTACT,
    REFUSAL,
    classify_call_outcomes,
    read_call_results,
)
from nonresponse.findings import FindingCode, Findings
from nonresponse.panels.layout import load_table
from nonresponse.panels.parameters import PanelParameters
from nonresponse.panels.roster import PanelRoster

CALL_COUNT = "calls"
_OUTCOME_GROUPS = {
    "noncontact": (NONCONTACT,),
    "contact": (CONTACT, REFUSAL),
    "appointment": (APPOINTMENT,),
    "interview": (COMPLETE,),
}


def summarize_calls(
    frame: pd.DataFrame, roster: PanelRoster, settings: PanelParameters, findings: Findings
) -> dict[str, FloatArray]:
    """Return the call count and the share of each outcome, by wave and unit. They are NaN where there is no call."""
    calls = load_table(settings.calls, [settings.wave, *settings.result], settings.id)
    key = settings.id if has_column(calls, settings.id) or not settings.household else settings.household
    cases = Categories.from_column(get_column(frame, key, "the id or household"))
    call_cases = _match_levels(get_column(calls, key, "the id or household, in --calls"), cases)
    call_waves = _match_levels(get_column(calls, settings.wave, "the wave, in --calls"), roster.waves)
    is_matched = (call_cases >= 0) & (call_waves >= 0)
    if not is_matched.any():
        raise InputError(f"No call's '{key}' and '{settings.wave}' are in the panel.")
    if not is_matched.all():
        findings.add_warning(
            FindingCode.UNMATCHED_PANEL_CALLS,
            f"{format_count((~is_matched).sum(), 'call was', 'calls were')} left out, since their '{key}' or "
            f"'{settings.wave}' is not in the panel.",
        )
    results = read_call_results(calls, settings.result, np.flatnonzero(is_matched))
    outcomes = classify_call_outcomes(results, settings.get_outcome_codes(), findings)

    wave_count = len(roster.wave_labels)
    unit_cases: IntArray
    if settings.unit == "household" and key == settings.id:
        call_cases = _map_persons_to_units(cases, roster)[call_waves, call_cases]
        case_count = len(roster.ids)
        unit_cases = np.broadcast_to(np.arange(case_count), roster.responded.shape)
    else:
        # Units with no row so far map to an extra case, which has no calls.
        rows = roster.find_latest_rows(cases.codes >= 0)
        case_count = len(cases.labels) + 1
        unit_cases = np.where(rows < 0, len(cases.labels), cases.codes[rows])
    cell_indices = (call_waves * case_count + call_cases)[is_matched]

    def count_calls(indicators: FloatArray | None = None) -> FloatArray:
        counts = np.bincount(cell_indices, indicators, wave_count * case_count).reshape(wave_count, case_count)
        return np.take_along_axis(counts.astype(float), unit_cases, axis=1)

    call_counts = count_calls()
    shares = {
        f"{name}_share": safe_divide(count_calls(np.isin(outcomes, group).astype(float)), call_counts)
        for name, group in _OUTCOME_GROUPS.items()
    }
    return {
        CALL_COUNT: np.where(call_counts > 0, call_counts, np.nan),
        **shares,
        "other_call_share": 1 - np.sum(list(shares.values()), axis=0),
    }


def _match_levels(column: pd.Series, reference: Categories) -> IntArray:
    """Return each cell's index among the labels or values of `reference`, or -1."""
    categories = Categories.from_column(column)
    index_by_label = {
        normalize_label(text): index
        for texts in (reference.labels, reference.values)
        for index, text in enumerate(texts)
    }
    indices = [index_by_label.get(normalize_label(text), -1) for text in categories.values or categories.labels]
    return np.array([*indices, -1])[categories.codes]


def _map_persons_to_units(persons: Categories, roster: PanelRoster) -> IntArray:
    """Return the unit by wave and person. A wave without a row takes the previous unit, or else the first."""
    units = np.full((len(roster.wave_labels), len(persons.labels)), np.nan)
    units[roster.waves.codes, persons.codes] = roster.row_units
    return pd.DataFrame(units).ffill().bfill().to_numpy(np.int64)
