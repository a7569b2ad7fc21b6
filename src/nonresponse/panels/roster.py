"""Each unit's eligibility and response at each wave."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, IntArray
from nonresponse._runtime.messages import format_count, format_list, format_quoted_list
from nonresponse.data.columns import Categories, format_row_numbers
from nonresponse.data.dispositions import INELIGIBLE, RESPONDENT, UNKNOWN, read_response_codes, read_status
from nonresponse.data.frames import get_column
from nonresponse.data.ids import normalize_ids
from nonresponse.data.typed import TypedColumns
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.panels.layout import find_wave_index, read_waves
from nonresponse.panels.parameters import PanelParameters

MAX_PERSON_WAVES = 100_000_000
# A mass exit loses this many units, this share of the respondents, and this multiple of the other waves' median share.
_MIN_MASS_EXIT_COUNT = 20
_MIN_MASS_EXIT_SHARE = 0.05
_MIN_MASS_EXIT_RATIO = 3


@dataclass(frozen=True)
class PanelRoster:
    """The units of a panel, with their status at each wave.

    Attributes
    ----------
    ids : Series of shape (unit_count,)
        The units' ids, sorted.
    row_units, waves, row_responded : of shape (row_count,)
        The unit index, wave and response indicator of each input row.
    row_precedence : ndarray of shape (row_count,)
        Row indices in increasing order of precedence, to choose among a household's rows in one wave.
    responded, eligible : ndarray of shape (wave_count, unit_count)
        The status of each unit at each wave.
    baseline : int
        The index of the wave whose respondents are followed.
    """

    ids: pd.Series
    row_units: IntArray
    waves: Categories
    row_responded: BoolArray
    row_precedence: IntArray
    responded: BoolArray
    eligible: BoolArray
    baseline: int

    @property
    def wave_labels(self) -> tuple[str, ...]:
        """The wave labels in time order."""
        return self.waves.labels

    @cached_property
    def first_response(self) -> IntArray:
        """Each unit's first responding wave, or the wave count if it has none."""
        return np.where(self.responded.any(axis=0), self.responded.argmax(axis=0), len(self.wave_labels))

    @cached_property
    def entry_wave(self) -> IntArray:
        """Each unit's entry wave: the baseline, a later first response, or the wave count if it is not followed."""
        later_entry = np.where(self.first_response > self.baseline, self.first_response, len(self.wave_labels))
        return np.where(self.responded[self.baseline], self.baseline, later_entry)

    @cached_property
    def answer_rows(self) -> IntArray:
        """By wave and unit, the input row that holds the answers, or -1."""
        return self.find_rows(self.row_responded)

    def find_units_at_risk(self, wave: int) -> IntArray:
        """Return the followed units that can respond at `wave`, which may be the next, unobserved one."""
        return np.flatnonzero((self.entry_wave < wave) & self.eligible[min(wave, len(self.wave_labels) - 1)])

    def find_rows(self, row_mask: BoolArray) -> IntArray:
        """Return, by wave and unit, the input row of highest precedence in `row_mask`, or -1."""
        rows = np.full(self.responded.shape, -1)
        candidates = self.row_precedence[row_mask[self.row_precedence]]
        rows[self.waves.codes[candidates], self.row_units[candidates]] = candidates
        return rows

    def find_latest_rows(self, row_mask: BoolArray) -> IntArray:
        """Return the result of `find_rows`, carried forward to the waves that have no row."""
        rows = self.find_rows(row_mask)
        for wave in range(1, len(rows)):
            rows[wave] = np.where(rows[wave] < 0, rows[wave - 1], rows[wave])
        return rows


def read_roster(columns: TypedColumns, settings: PanelParameters, findings: Findings) -> PanelRoster:
    """Build the roster from a frame with one row per person and wave."""
    if columns.frame.empty:
        raise InputError("The data have no rows.")
    id_column = get_column(columns.frame, settings.id, "the id")
    waves = read_waves(get_column(columns.frame, settings.wave, "the wave"), settings.waves, findings)
    row_persons, ids = _encode_ids(id_column)
    if len(ids) * len(waves.labels) > MAX_PERSON_WAVES:
        raise InputError(
            f"{len(ids):,} people in {len(waves.labels)} waves are over the limit of {MAX_PERSON_WAVES:,} person-waves."
        )
    _check_unique_within_wave(id_column, settings.id, row_persons, waves)
    status = _read_row_status(columns, settings, row_persons, waves.codes, findings)
    row_units = row_persons
    if settings.unit == "household" and settings.household:
        households = columns.get_cells(settings.household, "the household")
        row_units, ids = _encode_ids(_fill_households(households, row_persons, waves))

    def any_by_wave_and_unit(row_mask: BoolArray) -> BoolArray:
        matrix = np.zeros((len(waves.labels), len(ids)), bool)
        matrix[waves.codes[row_mask], row_units[row_mask]] = True
        return matrix

    row_responded = status == RESPONDENT
    responded = any_by_wave_and_unit(row_responded)
    remains_eligible = any_by_wave_and_unit(status != INELIGIBLE) | ~any_by_wave_and_unit(status == INELIGIBLE)
    eligible = np.ones_like(responded)
    for wave in range(len(eligible)):
        eligible[wave] = responded[wave] | (eligible[max(wave - 1, 0)] & remains_eligible[wave])
    for label in settings.exit:
        wave = find_wave_index(label, waves, "--exit")
        eligible[wave:, _find_design_exits(responded, wave, waves.labels[wave], findings)] = False

    baseline = 0 if settings.baseline is None else find_wave_index(settings.baseline, waves, "--baseline")
    if baseline == len(eligible) - 1 or not responded[baseline].any():
        raise InputError(
            f"The baseline '{waves.labels[baseline]}' must have respondents, and a later wave to learn dropout from."
        )
    row_precedence = np.lexsort((-row_persons, row_responded))
    roster = PanelRoster(ids, row_units, waves, row_responded, row_precedence, responded, eligible, baseline)
    _report_mass_exits(roster, findings)
    return roster


def _encode_ids(column: pd.Series) -> tuple[IntArray, pd.Series]:
    """Return each row's code and the distinct ids. The ids are sorted, so that row order does not affect results."""
    missing_mask = column.isna().to_numpy()
    if missing_mask.any():
        raise InputError(f"'{column.name}' is missing in {format_row_numbers(column, missing_mask)}.")
    if isinstance(column.dtype, pd.StringDtype):
        column = column.str.strip()
    codes, distinct = pd.factorize(column)
    ids = pd.Series(distinct, name=column.name)
    keys = normalize_ids(ids)
    order = np.lexsort((keys.to_numpy(str), keys.str.len().to_numpy(int)))
    return np.argsort(order)[codes], ids.iloc[order].reset_index(drop=True)


def _check_unique_within_wave(id_column: pd.Series, id_name: str, row_persons: IntArray, waves: Categories) -> None:
    keys = pd.Series(row_persons * len(waves.labels) + waves.codes)
    is_repeated = keys.duplicated(keep=False).to_numpy()
    if is_repeated.any():
        first_label = waves.labels[waves.codes[is_repeated][0]]
        raise InputError(
            f"The id '{id_name}' is repeated within a wave in {format_row_numbers(id_column, is_repeated)}, such as "
            f"{format_quoted_list(id_column[is_repeated][:1])} in wave '{first_label}'. The file must have "
            "one row per person and wave."
        )


def _fill_households(households: pd.Series, row_persons: IntArray, waves: Categories) -> pd.Series:
    """Fill a missing household, as is common in a missed wave, with the person's previous or else next one."""
    in_time_order = households.iloc[np.argsort(waves.codes, kind="stable")]
    by_person = in_time_order.groupby(row_persons[in_time_order.index])
    return by_person.ffill().fillna(by_person.bfill()).sort_index()


def _read_row_status(
    columns: TypedColumns, settings: PanelParameters, row_persons: IntArray, row_waves: IntArray, findings: Findings
) -> IntArray:
    """Return each row's status. Empty responses before a person's first recorded one mean not yet in the panel."""
    is_blank = read_response_codes(columns, settings).codes < 0
    first_waves = pd.Series(np.where(is_blank, np.inf, row_waves)).groupby(row_persons).transform("min").to_numpy()
    rows = np.flatnonzero(row_waves >= first_waves)
    if not len(rows):
        raise InputError(f"The response '{settings.response}' is empty.")
    status = np.full(len(row_persons), UNKNOWN)
    status[rows] = read_status(columns.with_frame(columns.frame.iloc[rows]), settings, findings)[0]
    return status


def _find_design_exits(responded: BoolArray, wave: int, label: str, findings: Findings) -> BoolArray:
    """Return the mask of units whose last response immediately precedes `wave`."""
    if not 0 < wave < len(responded) - 1:
        raise InputError("--exit cannot name the first wave, or the last, where a miss cannot be told from an exit.")
    is_exit: BoolArray = responded[wave - 1] & ~responded[wave:].any(axis=0)
    findings.add_note(
        FindingCode.DESIGN_EXIT,
        f"{format_count(is_exit.sum(), 'respondent')} of the wave before '{label}' never responded again, and "
        "count as ineligible.",
    )
    return is_exit


def _report_mass_exits(roster: PanelRoster, findings: Findings) -> None:
    """Warn of waves with far more permanent dropout than the others, which suggests an undeclared sample cut."""
    responds_again = np.logical_or.accumulate(roster.responded[::-1])[::-1]
    is_at_risk = roster.responded[:-2] & roster.eligible[1:-1]
    exit_counts = (is_at_risk & ~responds_again[1:-1]).sum(axis=1)
    exit_shares = exit_counts / np.maximum(is_at_risk.sum(axis=1), 1)
    if len(exit_shares) < 2:
        return
    descriptions = {}
    for index in range(roster.baseline, len(exit_shares)):
        typical_share = np.median(np.delete(exit_shares, index))
        min_share = max(_MIN_MASS_EXIT_SHARE, _MIN_MASS_EXIT_RATIO * typical_share)
        if exit_counts[index] >= _MIN_MASS_EXIT_COUNT and exit_shares[index] > min_share:
            label = roster.wave_labels[index + 1]
            descriptions[label] = f"{label} ({exit_counts[index]:,}, or {exit_shares[index]:.0%})"
    if descriptions:
        labels = list(descriptions)
        findings.add_warning(
            FindingCode.MASS_EXIT,
            f"Far more respondents than usual left permanently at {format_list(descriptions.values())}. They count as "
            f"dropouts. If that was a cut by design, give them an --ineligible code, use --exit {','.join(labels)}, "
            f"or start after it with --baseline {labels[-1]}.",
        )
