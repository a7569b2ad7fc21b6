"""Rolling-origin prediction of panel dropout: each wave is predicted by models fitted to the earlier waves."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.parallel import run_tasks
from nonresponse.data.columns import Categories
from nonresponse.data.features import Features, Variable, encode_levels
from nonresponse.evaluation.scores import METRICS, MetricScorer
from nonresponse.models.base import PropensityModel
from nonresponse.models.training_data import TrainingData
from nonresponse.panels.history import PanelHistory, WaveBlocks

PREVIOUS_RESPONDENTS = "previous respondents"
ALL_ELIGIBLE = "all eligible"
EVALUATION_GROUPS = (PREVIOUS_RESPONDENTS, ALL_ELIGIBLE)
_RECENT_WAVE_COUNT = 4
_MIN_OUTCOME_COUNT_TO_SPLIT = 50

# Maps a wave index, units and their features to response propensities, with a row per model.
type WavePredictor = Callable[[int, IntArray, Features], FloatArray]
# Units by their response to the previous wave.
type _Group = Literal["all", "respondents", "absentees"]


class _TrainingSet(NamedTuple):
    """The units of `group` that are at risk in each of `waves`."""

    group: _Group
    waves: tuple[int, ...]


@dataclass(frozen=True)
class DropoutForecaster:
    """Fits and evaluates dropout models. `weights` and `groups` have one value per unit; a group shares a fold."""

    history: PanelHistory
    models: dict[str, PropensityModel]
    weights: FloatArray
    groups: IntArray

    def predict_waves(
        self, schemes: list[str], jobs: int | None, cluster: str | None = None
    ) -> dict[int, pd.DataFrame]:
        """Return the propensities at each wave that follows a training wave, including the next, unobserved one.

        Each frame has a row per unit at risk, and a column per pair of model name and training scheme.
        """
        roster = self.history.roster
        first_wave = roster.baseline + 1
        features_by_wave = {
            wave: Features.from_values(self.history.get_prediction_features([(wave, units)]), screened=False)
            for wave in range(first_wave + 1, len(roster.wave_labels) + 1)
            if len(units := roster.find_units_at_risk(wave))
        }
        # For each wave and scheme, the training sets of each member of the average.
        members_by_target = {
            (wave, scheme): [self._split_cases(waves) for waves in _list_training_ranges(scheme, first_wave, wave)]
            for wave, scheme in product(reversed(features_by_wave), schemes)
        }
        waves_by_set: dict[_TrainingSet, set[int]] = {}
        for (wave, _), members in members_by_target.items():
            for training_set in chain.from_iterable(members):
                waves_by_set.setdefault(training_set, set()).add(wave)

        # One task encodes a training set, fits every model to it and scores all waves that use those fits, so that
        # neither training data nor fitted models are kept in memory.
        def fit_and_predict(training_set: _TrainingSet) -> dict[int, FloatArray]:
            predict = self._fit_models(self._get_blocks(training_set))
            propensities = {}
            for wave in sorted(waves_by_set[training_set]):
                units = roster.find_units_at_risk(wave)
                mask = self._find_group_members(training_set.group, wave, units)
                propensities[wave] = np.zeros((len(self.models), len(units)))
                if mask.any():
                    propensities[wave][:, mask] = predict(wave, units[mask], features_by_wave[wave].take(mask))
            return propensities

        results = run_tasks(fit_and_predict, list(waves_by_set), jobs, "Predicting each wave", cluster)
        result_by_set = dict(zip(waves_by_set, results, strict=True))

        def average_members(wave: int, scheme: str, model_index: int) -> FloatArray:
            # The sets of a member cover disjoint units, and each gives 0 for the others.
            members = members_by_target[wave, scheme]
            parts = [result_by_set[training_set][wave][model_index] for training_set in chain.from_iterable(members)]
            return np.asarray(np.sum(parts, axis=0) / len(members))

        return {
            wave: pd.DataFrame(
                {
                    (name, scheme): average_members(wave, scheme, model_index)
                    for (model_index, name), scheme in product(enumerate(self.models), schemes)
                }
            )
            for wave in features_by_wave
        }

    def evaluate_predictions(self, predictions: dict[int, pd.DataFrame]) -> pd.DataFrame:
        """Return the metrics of `predictions` by observed wave, model, training scheme and evaluation group."""
        roster = self.history.roster
        rows = []
        for wave, frame in predictions.items():
            if wave == len(roster.wave_labels):
                continue
            units = roster.find_units_at_risk(wave)
            responded = roster.responded[wave, units]
            weights = self.weights[units]
            masks: dict[str, BoolArray] = {
                PREVIOUS_RESPONDENTS: roster.responded[wave - 1, units] & (weights > 0),
                ALL_ELIGIBLE: weights > 0,
            }
            for key, (group, mask) in product(frame.columns, masks.items()):
                metrics = [np.nan] * len(METRICS)
                if mask.any():
                    metrics = list(MetricScorer(frame[key].to_numpy()[mask], responded[mask])(weights[mask]))
                rows.append([roster.wave_labels[wave], *key, group, *metrics, mask.sum(), (mask & ~responded).sum()])
        return pd.DataFrame(rows, columns=["wave", "model", "training", "group", *METRICS, "n", "dropouts"])

    def _split_cases(self, waves: range) -> list[_TrainingSet]:
        """Return separate sets for dropping out and for returning, or a single one if either has too few cases."""
        groups: tuple[_Group, ...] = ("respondents", "absentees")
        blocks_by_group = {group: self._get_blocks(_TrainingSet(group, tuple(waves))) for group in groups}
        min_outcome_count = min(
            np.bincount(self._get_responses(blocks), minlength=2).min() for blocks in blocks_by_group.values()
        )
        if self.history.settings.history == "none" or min_outcome_count < _MIN_OUTCOME_COUNT_TO_SPLIT:
            return [_TrainingSet("all", tuple(waves))]
        # Without their empty waves, equal sets have equal keys and are fitted once. The first wave has no absentees.
        return [
            _TrainingSet(group, tuple(wave for wave, units in blocks if len(units)))
            for group, blocks in blocks_by_group.items()
        ]

    def _get_blocks(self, training_set: _TrainingSet) -> WaveBlocks:
        blocks = [(wave, self.history.roster.find_units_at_risk(wave)) for wave in training_set.waves]
        return [(wave, units[self._find_group_members(training_set.group, wave, units)]) for wave, units in blocks]

    def _find_group_members(self, group: _Group, wave: int, units: IntArray) -> BoolArray:
        if group == "all":
            return np.ones(len(units), bool)
        responded_last_wave: BoolArray = self.history.roster.responded[wave - 1, units]
        return responded_last_wave if group == "respondents" else ~responded_last_wave

    def _fit_models(self, blocks: WaveBlocks) -> WavePredictor:
        """Fit every model to `blocks`. If their outcome is constant, predict the smoothed response rate instead."""
        units = np.concatenate([block_units for _, block_units in blocks])
        responded = self._get_responses(blocks)
        outcomes = responded[self.weights[units] > 0]
        if outcomes.all() or not outcomes.any():
            smoothed_rate = (outcomes.sum() + 0.5) / (len(outcomes) + 1)
            return lambda wave, units, features: np.full((len(self.models), len(units)), smoothed_rate)
        training_data = TrainingData.from_weights(responded.astype(float), self.weights[units], self.groups[units])
        features = Features.from_values(self.history.get_training_features(blocks), screened=False)
        models = [clone(model).fit_encoded(features, training_data) for model in self.models.values()]
        variables = features.variables

        def predict(wave: int, units: IntArray, wave_features: Features) -> FloatArray:
            recoded = self._recode_features(wave_features, variables, wave, units)
            return np.array([model.score_encoded(recoded) for model in models])

        return predict

    def _recode_features(
        self, features: Features, training_variables: tuple[Variable, ...], wave: int, units: IntArray
    ) -> Features:
        """Return the `features` of `units` at `wave` with the types and level codes of `training_variables`."""
        numbers = {variable.name: values for variable, values in features.iter_numeric()}
        categories = {
            variable.name: replace(values, values=variable.codes) for variable, values in features.iter_categorical()
        }

        def recode(variable: Variable) -> FloatArray | IntArray:
            name = variable.name
            if variable.levels is None:
                # A numeric predictor with few distinct values in this wave was inferred to be categorical.
                return numbers[name] if name in numbers else self.history.get_last_numbers(name, wave, units)
            return encode_levels(variable, categories.get(name) or Categories.from_column(pd.Series(numbers[name])))

        return Features(training_variables, tuple(map(recode, training_variables)))

    def _get_responses(self, blocks: WaveBlocks) -> BoolArray:
        return np.concatenate([self.history.roster.responded[wave, units] for wave, units in blocks])


def _list_training_ranges(scheme: str, first_wave: int, target_wave: int) -> list[range]:
    """Return the training waves of each model whose predictions `scheme` averages."""
    if scheme == "pooled":
        return [range(first_wave, target_wave)]
    if scheme == "last":
        return [range(target_wave - 1, target_wave)]
    return [range(wave, wave + 1) for wave in range(first_wave, target_wave)]


def make_household_groups(history: PanelHistory) -> IntArray:
    """Return a zero-based code for each unit's household at entry. A unit without one forms a group alone."""
    roster = history.roster
    settings = history.settings
    units = np.arange(len(roster.ids))
    if not settings.household or settings.unit == "household":
        return units
    entry_waves = np.minimum(roster.entry_wave, len(roster.wave_labels) - 1)
    households = history.get_last_codes(settings.household, "the household")[entry_waves, units]
    return np.unique(np.where(households < 0, units - len(units), households), return_inverse=True)[1]


def select_best_model(evaluation: pd.DataFrame) -> tuple[str, str] | None:
    """Return the model and training scheme with the lowest recent log loss among previous respondents, if any."""
    recent_waves = evaluation["wave"].unique()[-_RECENT_WAVE_COUNT:]
    recent = evaluation[evaluation["wave"].isin(recent_waves) & (evaluation["group"] == PREVIOUS_RESPONDENTS)]
    losses = recent.groupby(["model", "training"], sort=False)["log_loss"].mean().dropna()
    if losses.empty:
        return None
    model_name, scheme = losses.index[int(losses.argmin())]
    return model_name, scheme
