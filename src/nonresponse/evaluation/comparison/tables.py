"""The importance, partial dependence and prediction tables of a model comparison."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.rounding import MIN_DISCLOSED_COUNT
from nonresponse.evaluation.comparison.parameters import ComparisonParameters
from nonresponse.evaluation.comparison.split import DataSplit, Partition
from nonresponse.evaluation.comparison.tuning import TuningResult
from nonresponse.evaluation.explanations import (
    compute_partial_dependence,
    compute_permutation_importance,
    sort_by_importance,
)
from nonresponse.models.base import PropensityModel

_PERMUTATION_COUNT = 5
_MAX_PERMUTED_CASES = 10_000
_MAX_DEPENDENCE_CASES = 1000
_MAX_DEPENDENCE_VARIABLES = 6
_GRID_POINT_COUNT = 20
_PAIR_GRID_POINT_COUNT = 10


def concat_by_model(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `tables`, with their keys in a first column, `model`."""
    return pd.concat(tables, names=["model"]).reset_index(0).reset_index(drop=True)


def _draw_subsample(partition: Partition, max_size: int, seed: int) -> Partition:
    return partition.take(np.random.default_rng([seed, 10]).permutation(len(partition.rows)) < max_size)


def compute_importance_table(
    models: Mapping[str, PropensityModel], split: DataSplit, settings: ComparisonParameters
) -> pd.DataFrame:
    """Return each model's permutation importances in the test part, and its native ones with a maximum of 100."""
    test = _draw_subsample(split.test, _MAX_PERMUTED_CASES, settings.seed)
    tables = {}
    for name, model in models.items():
        table = compute_permutation_importance(
            model,
            test.features,
            test.responded,
            test.weights,
            settings.metric,
            _PERMUTATION_COUNT,
            settings.seed,
            settings.jobs,
        )
        native = model.compute_native_importance(split.training.features, split.training.to_training_data())
        tables[name] = table.assign(own=100 * native / native.max() if native.max() > 0 else native)
    return concat_by_model(tables)


def choose_dependence_indices(importance: pd.DataFrame, model_name: str) -> list[tuple[int, ...]]:
    """Return the column indices of a model's most important predictors, followed by its top pair."""
    order = sort_by_importance(importance, model_name).index.tolist()
    indices: list[tuple[int, ...]] = [(index,) for index in order[:_MAX_DEPENDENCE_VARIABLES]]
    if len(order) > 1:
        indices.append(tuple(order[:2]))
    return indices


def compute_dependence_table(
    models: Mapping[str, PropensityModel],
    dependence_indices: list[tuple[int, ...]],
    training: Partition,
    settings: ComparisonParameters,
) -> pd.DataFrame:
    """Return each model's partial dependence on each column, or pair of columns, in `dependence_indices`."""
    cases = _draw_subsample(training, _MAX_DEPENDENCE_CASES, settings.seed)

    def compute_dependence(model: PropensityModel, column_indices: tuple[int, ...]) -> pd.DataFrame:
        point_count = _GRID_POINT_COUNT if len(column_indices) == 1 else _PAIR_GRID_POINT_COUNT
        return compute_partial_dependence(
            model, cases.features, cases.weights, column_indices, point_count, settings.jobs, MIN_DISCLOSED_COUNT
        )

    return concat_by_model(
        {
            name: pd.concat([compute_dependence(model, indices) for indices in dependence_indices])
            for name, model in models.items()
        }
    )


def make_prediction_table(
    split: DataSplit, tuning_results: Mapping[str, TuningResult], test_propensities: Mapping[str, FloatArray]
) -> pd.DataFrame:
    """Return every model's propensity for each case, from a fit that excluded the case."""
    oof_propensities = {name: result.oof_propensity for name, result in tuning_results.items()}
    training = pd.DataFrame(
        {"part": "training", "fold": split.folds + 1, "responded": split.training.responded.astype(int)}
        | oof_propensities,
        split.training.rows,
    )
    test = pd.DataFrame(
        {"part": "test", "fold": 0, "responded": split.test.responded.astype(int), **test_propensities}, split.test.rows
    )
    table = pd.concat([training, test]).sort_index()
    return pd.concat([split.ids[table.index], table], axis=1).reset_index(drop=True)
