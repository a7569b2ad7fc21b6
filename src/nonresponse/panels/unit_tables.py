"""The panel's unit-level output tables: the risk list, past predictions and weights."""

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse.panels.roster import PanelRoster

# The cumulative share of the last wave's respondents at which each group ends.
RISK_GROUPS = {"highest 5%": 0.05, "next 15%": 0.2, "next 30%": 0.5, "lower half": 1.0}


def make_long_table(roster: PanelRoster, mask: BoolArray, matrices: dict[str, FloatArray]) -> pd.DataFrame:
    """Return a row for each cell in `mask`. It and `matrices` are indexed by wave, from the baseline, and by unit."""
    waves, units = np.nonzero(mask)
    table = _make_key_table(roster, units, waves + roster.baseline)
    for name, matrix in matrices.items():
        table[name] = matrix[mask]
    return table


def make_replicate_table(roster: PanelRoster, name: str, weights: FloatArray, replicates: np.ndarray) -> pd.DataFrame:
    """Return each positive value of `weights`, in column `name`, with its replicate weights."""
    replicate_names = [f"rep_{index + 1}" for index in range(len(replicates))]
    replicate_columns = pd.DataFrame(replicates.T, columns=replicate_names, copy=False)
    return pd.concat([make_long_table(roster, weights > 0, {name: weights}), replicate_columns], axis=1)


def make_risk_list(
    roster: PanelRoster, wave: int, predictions: dict[int, pd.DataFrame], model_key: tuple[str, str]
) -> pd.DataFrame:
    """Rank the units at risk at `wave` by propensity, with the previous wave's respondents first. Index by unit."""
    units = roster.find_units_at_risk(wave)
    responded_last_wave = roster.responded[wave - 1, units]
    table: pd.DataFrame = roster.ids.iloc[units].to_frame()
    table["propensity"] = predictions[wave][model_key].to_numpy() if len(units) else np.empty(0)
    table["responded_last_wave"] = responded_last_wave.astype(int)
    table = table.sort_values(["responded_last_wave", "propensity"], ascending=[False, True], kind="stable")
    relative_ranks = np.arange(len(table)) / max(responded_last_wave.sum(), 1)
    group_indices = np.searchsorted(list(RISK_GROUPS.values()), relative_ranks, side="right")
    group_names = np.array([*RISK_GROUPS, "missed the last wave"])
    return table.assign(risk_rank=np.arange(1, len(table) + 1), risk_group=group_names[group_indices])


def make_past_prediction_table(roster: PanelRoster, predictions: dict[int, pd.DataFrame]) -> pd.DataFrame:
    """Return the response and every model's propensity for each unit at risk in each observed wave."""
    tables = []
    for wave, propensities in predictions.items():
        if wave == len(roster.wave_labels):
            continue
        units = roster.find_units_at_risk(wave)
        table = _make_key_table(roster, units, np.full(len(units), wave))
        table["responded"] = roster.responded[wave, units].astype(int)
        column_names = [" ".join(key) for key in propensities.columns]
        tables.append(table.join(propensities.set_axis(column_names, axis=1)))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def compute_past_dropout_rates(
    roster: PanelRoster, predictions: dict[int, pd.DataFrame], model_key: tuple[str, str]
) -> pd.Series:
    """Return the last wave's nonresponse rate in each risk group, with the groups formed before that wave."""
    last_wave = len(roster.wave_labels) - 1
    if last_wave not in predictions:
        return pd.Series(dtype=float)
    risk_list = make_risk_list(roster, last_wave, predictions, model_key)
    is_missed = pd.Series(~roster.responded[last_wave, risk_list.index])
    return is_missed.groupby(risk_list["risk_group"].to_numpy()).mean()


def _make_key_table(roster: PanelRoster, units: IntArray, waves: IntArray) -> pd.DataFrame:
    """Return the id and wave columns. The wave labels become integers if all of them are."""
    labels: pd.Series = pd.Series(roster.wave_labels)
    if labels.str.fullmatch(r"0|[1-9]\d{0,8}").all():
        labels = labels.astype(int)
    table: pd.DataFrame = roster.ids.iloc[units].to_frame().reset_index(drop=True)
    table["wave"] = labels.iloc[waves].reset_index(drop=True)
    return table
