"""The training data of each wave for the Bayesian updating."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse.data.features import Features
from nonresponse.design.folds import draw_random_subset
from nonresponse.models.training_data import TrainingData
from nonresponse.panels.calls import CALL_COUNT
from nonresponse.panels.history import LAST_WAVE, PanelHistory

# These features are constant among the previous wave's respondents.
_CONSTANT_FEATURES = (LAST_WAVE, "log_waves_missed")


@dataclass(frozen=True)
class WaveData:
    """The previous wave's respondents who are still eligible, with their features before this wave.

    Each wave is encoded separately, so a variable's levels, and rarely its type, may differ between waves. Responses
    are correlated within `groups`. `call_counts` has each case's number of calls in this wave, NaN if unknown.
    """

    label: str
    features: Features
    responded: BoolArray
    weights: FloatArray
    groups: IntArray
    call_counts: FloatArray | None


@dataclass(frozen=True)
class WaveTrainingData:
    """One wave's cases of positive weight. `outcome` is false for the event: dropout, or a long call sequence."""

    features: Features
    outcome: BoolArray
    weights: FloatArray
    groups: IntArray

    @property
    def has_both_outcomes(self) -> bool:
        return bool(self.outcome.any() and not self.outcome.all())

    @cached_property
    def training_data(self) -> TrainingData:
        return TrainingData.from_weights(self.outcome.astype(float), self.weights)

    def take(self, mask: BoolArray) -> WaveTrainingData:
        """Return the cases in `mask`."""
        return WaveTrainingData(self.features.take(mask), self.outcome[mask], self.weights[mask], self.groups[mask])

    def select_features(self, names: Sequence[str]) -> Features:
        """Return the features in `names`, or a constant column if there are none, as `Features` cannot be empty."""
        variables = self.features.variables
        indices = [index for index, variable in enumerate(variables) if variable.name in names]
        if not indices:
            return Features.from_values({"constant": np.zeros(len(self.outcome))})
        columns = self.features.columns
        return Features(tuple(variables[index] for index in indices), tuple(columns[index] for index in indices))

    def draw_subset(self, share: float, seed: int) -> BoolArray:
        """Return the mask of a random `share` of the groups, not stratified by outcome."""
        return draw_random_subset(np.zeros(len(self.outcome), bool), share, seed, self.groups)


def collect_wave_data(history: PanelHistory, weights: FloatArray, groups: IntArray) -> list[WaveData]:
    """Return the data of each wave after the baseline that has cases. `weights` and `groups` are by unit."""
    roster = history.roster
    waves = []
    for wave in range(roster.baseline + 1, len(roster.wave_labels)):
        units = roster.find_units_at_risk(wave)
        units = units[roster.responded[wave - 1, units] & (weights[units] > 0)]
        if not len(units):
            continue
        all_values = history.get_prediction_features([(wave, units)])
        values = {name: column for name, column in all_values.items() if name not in _CONSTANT_FEATURES}
        waves.append(
            WaveData(
                label=roster.wave_labels[wave],
                features=Features.from_values(values, screened=False),
                responded=roster.responded[wave, units],
                weights=weights[units],
                groups=groups[units],
                call_counts=history.call_features[CALL_COUNT][wave, units] if history.call_features else None,
            )
        )
    return waves
