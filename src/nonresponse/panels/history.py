"""Features of each unit that use only the waves before the one to be predicted."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray, safe_divide
from nonresponse._runtime.messages import format_quoted_list
from nonresponse.data.columns import Categories, ColumnValues, parse_numbers
from nonresponse.data.frames import get_column, normalize_name
from nonresponse.data.typed import TypedColumns
from nonresponse.exceptions import InputError
from nonresponse.findings import Findings
from nonresponse.panels.calls import summarize_calls
from nonresponse.panels.parameters import PanelParameters
from nonresponse.panels.roster import PanelRoster

LAST_WAVE = "last_wave"
_LAST_WAVE_LEVELS = ("responded", "missed one", "missed more")
_DECAY_PER_WAVE = 0.8
_RELATIVE_TOLERANCE = 1e-9

# Pairs of a wave index and unit indices. Their rows are stacked in order.
type WaveBlocks = Sequence[tuple[int, IntArray]]


class PanelHistory:
    """The predictors and response history of each unit at each wave.

    Matrices have shape (wave_count, unit_count). Row t summarizes the waves up to t, and so predicts wave t + 1.

    Attributes
    ----------
    missed : ndarray
        The number of consecutive waves missed.
    feature_matrices : dict of str to ndarray
        The numeric history features, which include `call_features` and `departures`.
    """

    def __init__(
        self,
        columns: TypedColumns,
        roster: PanelRoster,
        item_names: list[str],
        settings: PanelParameters,
        findings: Findings,
    ) -> None:
        self.roster = roster
        self.columns = columns
        self.settings = settings
        self._latest_cache: dict[str, tuple[TypedColumns, IntArray]] = {}
        self._latest_rows_by_mask: dict[bytes, IntArray] = {}

        responded = roster.responded
        wave_indices = np.arange(len(roster.wave_labels))[:, None]
        waves_in_panel = np.maximum(wave_indices - roster.first_response + 1, 0)
        response_count = responded.cumsum(axis=0)
        last_response = np.maximum.accumulate(np.where(responded, wave_indices, -1))
        last_nonresponse = np.maximum.accumulate(np.where(responded, -1, wave_indices))
        recent_share = safe_divide(_compute_decayed_count(responded), _compute_decayed_count(waves_in_panel > 0))
        self.missed_wave_count = np.minimum(wave_indices - last_response, waves_in_panel)
        self.feature_matrices: dict[str, FloatArray] = {
            "log_waves_missed": np.log1p(self.missed_wave_count),
            "log_unbroken_run": np.log1p(wave_indices - last_nonresponse),
            "ever_missed": (response_count < waves_in_panel).astype(float),
            "response_share": safe_divide(response_count, waves_in_panel - self.missed_wave_count),
            "recent_share": recent_share.round(9),
            "waves_in_panel": waves_in_panel.astype(float),
            "item_nonresponse": self._compute_item_nonresponse(item_names),
        }
        if settings.household and settings.unit == "person":
            self.feature_matrices |= self._compute_household_features(waves_in_panel, response_count)
        self.call_features: dict[str, FloatArray] = {}
        if settings.calls is not None:
            self.call_features = summarize_calls(columns.frame, roster, settings, findings)
        departures = {
            f"{name}_departure": self._compute_departure(name)
            for name in settings.predictors
            if normalize_name(name) not in columns.categorical
        }
        self.departures = {name: matrix for name, matrix in departures.items() if matrix.any()}
        self.feature_matrices |= self.call_features | self.departures
        self._check_name_conflicts([*settings.predictors, *settings.key_outcomes])

    def get_latest_column(self, name: str, role: str) -> tuple[TypedColumns, IntArray]:
        """Return column `name` and, by wave and unit, the row of its last observed value.

        The row is -1 if there is none, and the column ends with an extra missing cell for that index to select.
        """
        if name not in self._latest_cache:
            cells = self.columns.get_analysis_cells(name, role)
            padded = cells.reindex(range(len(cells) + 1)).to_frame()
            if pd.api.types.is_numeric_dtype(cells):
                is_observed = cells.notna().to_numpy()
            else:
                is_observed = Categories.from_column(cells).codes >= 0
            # Columns with the same missing cells, as complete ones are, share their rows.
            mask_key = np.packbits(is_observed).tobytes()
            if mask_key not in self._latest_rows_by_mask:
                self._latest_rows_by_mask[mask_key] = self.roster.find_latest_rows(is_observed)
            self._latest_cache[name] = self.columns.with_frame(padded), self._latest_rows_by_mask[mask_key]
        return self._latest_cache[name]

    def get_last_observed(self, names: Sequence[str], blocks: WaveBlocks) -> dict[str, ColumnValues]:
        """Return each column's last values before each block's wave. Types are inferred from those values alone."""
        values = {}
        for name in names:
            column, rows = self.get_latest_column(name, "a predictor")
            block_rows = np.concatenate([rows[wave - 1, units] for wave, units in blocks])
            values[name] = column.get_values(name, "a predictor", block_rows, few_values_are_codes=True)
        return values

    def get_last_numbers(self, name: str, wave: int, units: IntArray) -> FloatArray:
        """Return the last values of column `name` before `wave` as numbers, however few are distinct."""
        column, rows = self.get_latest_column(name, "a predictor")
        return column.get_numbers(name, "a predictor", rows[wave - 1, units])

    def get_last_codes(self, name: str, role: str) -> IntArray:
        """Return, by wave and unit, the category code of the last observed value, or -1."""
        column, rows = self.get_latest_column(name, role)
        return Categories.from_column(get_column(column.frame, name, role)).codes[rows]

    def get_history_features(self, blocks: WaveBlocks, without: Sequence[str] = ()) -> dict[str, ColumnValues]:
        """Return the history features for `blocks`, except those named in `without`."""

        def take_previous_wave(matrix: FloatArray | IntArray) -> FloatArray:
            return np.concatenate([matrix[wave - 1, units] for wave, units in blocks]).astype(float)

        last_wave_codes = np.minimum(take_previous_wave(self.missed_wave_count), 2).astype(np.int64)
        features: dict[str, ColumnValues] = {LAST_WAVE: Categories(last_wave_codes, _LAST_WAVE_LEVELS)}
        features |= {name: take_previous_wave(matrix) for name, matrix in self.feature_matrices.items()}
        return {name: values for name, values in features.items() if name not in without}

    def get_prediction_features(self, blocks: WaveBlocks) -> dict[str, ColumnValues]:
        """Return the predictors for `blocks`, with the history features if the settings include them."""
        features = self.get_last_observed(self.settings.predictors, blocks)
        if self.settings.history == "all":
            features |= self.get_history_features(blocks)
        return features

    def get_training_features(self, blocks: WaveBlocks) -> dict[str, ColumnValues]:
        """Return the prediction features, without the departures that are nonzero only in later waves."""
        return {
            name: values
            for name, values in self.get_prediction_features(blocks).items()
            if name not in self.departures or np.asarray(values).any()
        }

    def _check_name_conflicts(self, names: Sequence[str]) -> None:
        conflicts = [name for name in names if normalize_name(name) in (LAST_WAVE, *self.feature_matrices)]
        if conflicts:
            raise InputError(f"{format_quoted_list(conflicts)} has the name of a history feature. Rename the column.")

    def _compute_departure(self, name: str) -> FloatArray:
        """Return the last observed value minus the unit's running mean, net of each wave's mean change."""
        numbers = parse_numbers(self.columns.get_analysis_cells(name, "a predictor"))[0]
        if not np.isfinite(numbers).any():
            return np.zeros(self.roster.responded.shape)
        values_by_wave = np.append(numbers, np.nan)[self.roster.find_rows(np.isfinite(numbers))]
        last_values, totals, counts = np.zeros((3, values_by_wave.shape[1]))
        departures = np.zeros(values_by_wave.shape)
        for wave, values in enumerate(values_by_wave):
            is_observed = ~np.isnan(values)
            changes = (values - last_values)[is_observed & (counts > 0)]
            mean_change = changes.mean() if len(changes) else 0
            last_values[is_observed] = values[is_observed] - mean_change
            totals += last_values * is_observed
            counts += is_observed
            departures[wave] = last_values - safe_divide(totals, counts, 0.0)
        # A constant, or an age that rises equally for all units, leaves only rounding error.
        tolerance = _RELATIVE_TOLERANCE * np.abs(np.nan_to_num(values_by_wave[0])).max(initial=1)
        return np.where(np.abs(departures) > tolerance, departures, 0)

    def _compute_item_nonresponse(self, item_names: list[str]) -> FloatArray:
        """Return the share of items missing at the last response, among those that anyone answered in that wave."""
        roster = self.roster
        missing_counts = np.zeros(len(roster.row_units))
        asked_counts = np.zeros(len(roster.row_units))
        has_respondents = (roster.waves.count_cases(roster.row_responded) > 0)[roster.waves.codes]
        for name in item_names:
            has_answer: BoolArray = self.columns.get_analysis_cells(name, "named in --items").notna().to_numpy()
            if has_answer.all():
                asked_counts += has_respondents
                continue
            is_asked = (roster.waves.count_cases(has_answer & roster.row_responded) > 0)[roster.waves.codes]
            missing_counts += is_asked & ~has_answer
            asked_counts += is_asked
        shares = safe_divide(missing_counts, asked_counts, 0.0)
        return np.append(shares, np.nan)[roster.find_latest_rows(roster.row_responded)]

    def _compute_household_features(self, waves_in_panel: IntArray, response_count: IntArray) -> dict[str, FloatArray]:
        """Return the count and response rates of the household's other eligible members, NaN for rates of none."""
        households = self.get_last_codes(str(self.settings.household), "the household")
        is_member = (waves_in_panel > 0) & self.roster.eligible & (households >= 0)

        def sum_over_others(values: FloatArray | BoolArray) -> FloatArray:
            waves = zip(households + 1, np.where(is_member, values, 0.0), strict=True)
            return np.array([np.bincount(codes, wave_values)[codes] - wave_values for codes, wave_values in waves])

        other_count = sum_over_others(is_member)
        response_share = safe_divide(response_count, waves_in_panel, 0.0)
        return {
            "household_others": other_count,
            "household_last_wave": safe_divide(sum_over_others(self.roster.responded), other_count),
            # Rounded, so that the result does not depend on the order of summation.
            "household_share": safe_divide(sum_over_others(response_share), other_count).round(9),
        }


def _compute_decayed_count(indicators: BoolArray) -> FloatArray:
    """Return the exponentially weighted running count of `indicators` along the waves."""
    counts = accumulate(indicators.astype(float), lambda previous, current: _DECAY_PER_WAVE * previous + current)
    return np.array(list(counts))
