"""Retention by wave, and the frequency of each response pattern."""

import numpy as np
import pandas as pd

from nonresponse.design.kish import compute_kish_effect
from nonresponse.panels.cohort import ALL_WAVES_WEIGHT_COLUMN, WAVE_WEIGHT_COLUMN
from nonresponse.panels.roster import PanelRoster
from nonresponse.panels.weights import PanelWeights

# A response pattern has the first kind whose regular expression it contains.
_PATTERN_KINDS = {"returned after a miss": "o-*x", "dropped out": "o", "became ineligible": "-$"}


def make_retention_table(roster: PanelRoster, weights: PanelWeights) -> pd.DataFrame:
    """Return counts and Kish effects by wave. All counts but `entered` are of the baseline sample."""
    is_member = roster.entry_wave == roster.baseline
    responded_always = is_member.copy()
    responded_before = is_member
    rows = []
    for offset, wave in enumerate(range(roster.baseline, len(roster.wave_labels))):
        eligible = roster.eligible[wave] & is_member
        responded = roster.responded[wave] & is_member
        responded_always &= responded
        row = {
            "wave": roster.wave_labels[wave],
            "eligible": eligible.sum(),
            "respondents": responded.sum(),
            "in_all_waves": responded_always.sum(),
            "lost": (responded_before & eligible & ~responded).sum(),
            "returned": (responded & ~responded_before).sum(),
            "entered": np.count_nonzero((roster.entry_wave == wave) & ~is_member),
        }
        for column, kind in (("kish", WAVE_WEIGHT_COLUMN), ("all_waves_kish", ALL_WAVES_WEIGHT_COLUMN)):
            wave_weights = weights.full[kind][offset]
            row[column] = compute_kish_effect(wave_weights) if wave_weights.any() else np.nan
        rows.append(row)
        responded_before = responded
    table = pd.DataFrame(rows)
    return table.assign(
        retention=table["respondents"] / table["eligible"],
        all_waves_retention=table["in_all_waves"] / table["eligible"],
    )


def make_pattern_table(roster: PanelRoster) -> pd.DataFrame:
    """Return the response patterns by decreasing frequency: x is a response, o a miss, and - not in the panel."""
    is_followed = roster.entry_wave < len(roster.wave_labels)
    waves = np.arange(roster.baseline, len(roster.wave_labels))
    is_at_risk = roster.eligible[waves] & (waves[:, None] > roster.entry_wave)
    symbols = np.where(roster.responded[waves], b"x", np.where(is_at_risk, b"o", b"-"))
    patterns = np.ascontiguousarray(symbols[:, is_followed].T).view(f"S{len(waves)}").ravel().astype(str)
    table = pd.Series(patterns, name="pattern").value_counts().rename("units").reset_index()
    matches = [table["pattern"].str.contains(regex) for regex in _PATTERN_KINDS.values()]
    kinds = np.select(matches, list(_PATTERN_KINDS), "never missed")
    return table.assign(share=table["units"] / is_followed.sum(), kind=kinds)
