"""Permutation importance and partial dependence, on encoded features."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse._runtime.messages import format_suggestion
from nonresponse._runtime.parallel import run_tasks
from nonresponse.data.columns import format_label
from nonresponse.data.features import UNKNOWN_LEVEL, Features
from nonresponse.data.rounding import get_trimmed_range, round_significant
from nonresponse.evaluation.scores import compute_metric, negate_losses
from nonresponse.exceptions import InputError
from nonresponse.models.base import PropensityModel

_MAX_LEVEL_COUNT = 20
_TAIL_SHARE = 0.05
_DEPENDENCE_COLUMNS = ["variable", "value", "level", "second", "second_value", "second_level", "propensity"]


def compute_permutation_importance(
    model: PropensityModel,
    features: Features,
    responded: BoolArray,
    weights: FloatArray,
    metric: str,
    repeat_count: int,
    seed: int,
    jobs: int | None,
) -> pd.DataFrame:
    """Return the mean and standard deviation of the deterioration of `metric` when each variable is permuted."""
    # Averaging over an unseen level's training levels in every permutation would multiply the cost.
    features = model.impute_unseen_missing(features)
    baseline_score = compute_metric(metric, model.score_encoded(features), responded, weights)
    rng = np.random.default_rng([seed, 9])
    permutations = [rng.permutation(len(features)) for _ in range(repeat_count)]
    make_predictor = model.make_column_predictor(features)

    def compute_score_decreases(column_index: int) -> FloatArray:
        predict = make_predictor(column_index)
        values = features.columns[column_index]
        scores = [compute_metric(metric, predict(values[order]), responded, weights) for order in permutations]
        return negate_losses(metric, baseline_score - np.array(scores))

    decreases = np.array(list(run_tasks(compute_score_decreases, range(len(features.variables)), jobs, "Importance")))
    names = [variable.name for variable in features.variables]
    return pd.DataFrame({"variable": names, "importance": decreases.mean(axis=1), "sd": decreases.std(axis=1)})


def sort_by_importance(importance: pd.DataFrame, model_name: str) -> pd.DataFrame:
    """Return one model's rows of `importance` in descending order, indexed by the variable's position."""
    # A tree leaves most variables tied at 0, so the mean over all models breaks ties.
    overall = importance.groupby("variable")["importance"].transform("mean")
    rows = importance.assign(overall=overall)[importance["model"] == model_name].reset_index(drop=True)
    return rows.sort_values(["importance", "overall"], ascending=False)


def get_dependence_indices(names: list[str], predictors: list[str]) -> tuple[int, ...]:
    """Return the indices in `predictors` of one or two distinct `names`, or raise `InputError`."""
    for name in names:
        if name not in predictors:
            raise InputError(
                f"Partial dependence needs a predictor, which '{name}' is not. {format_suggestion(name, predictors)}"
            )
    if len(names) not in (1, 2) or len(set(names)) < len(names):
        raise InputError(f"Partial dependence takes one predictor or two different ones, not '{':'.join(names)}'.")
    return tuple(map(predictors.index, names))


def _make_grid(features: Features, column_index: int, point_count: int, min_count: int) -> pd.DataFrame:
    """Return a column's grid: its most frequent levels, or values between its 5th and 95th percentiles."""
    values = features.columns[column_index]
    levels = features.variables[column_index].levels
    if levels is not None:
        counts = np.bincount(np.asarray(values[values != UNKNOWN_LEVEL], np.int64))
        level_count = min(_MAX_LEVEL_COUNT, np.count_nonzero(counts >= min_count))
        codes = np.sort(np.argsort(-counts, kind="stable")[:level_count])
        return pd.DataFrame({"encoded": codes, "value": np.nan, "level": [levels[code] for code in codes]})
    grid = _make_numeric_grid(np.sort(values[~np.isnan(values)]), point_count, min_count)
    step = np.diff(grid).min() if len(grid) > 1 else 0.0
    labels = [format_label(round_significant(value, step, 3)) for value in grid]
    return pd.DataFrame({"encoded": grid, "value": grid, "level": labels})


def _make_numeric_grid(sorted_values: FloatArray, point_count: int, min_count: int) -> FloatArray:
    """Return a discrete variable's values that at least `min_count` cases have, or else rounded, equal steps."""
    unique_values, counts = np.unique(sorted_values, return_counts=True)
    frequent_values = unique_values[counts >= min_count]
    is_discrete = len(unique_values) <= point_count and len(frequent_values) > len(unique_values) / 2
    if is_discrete or len(sorted_values) < 2 * min_count:
        return frequent_values
    low, high = get_trimmed_range(sorted_values, _TAIL_SHARE, min_count)
    if low == high:
        low, high = get_trimmed_range(sorted_values, 0, min_count)
    if low == high:
        return frequent_values
    step = (high - low) / (point_count - 1)
    return np.unique([round_significant(value, step) for value in np.linspace(low, high, point_count)])


def compute_partial_dependence(
    model: PropensityModel,
    features: Features,
    weights: FloatArray,
    column_indices: Sequence[int],
    point_count: int,
    jobs: int | None,
    min_count: int = 1,
) -> pd.DataFrame:
    """Return the mean propensity at each grid value of one column, or at each pair of grid values of two.

    The grids omit any level or exact value that fewer than `min_count` cases have.
    """
    grids = [_make_grid(features, index, point_count, min_count) for index in column_indices]
    names = [features.variables[index].name for index in column_indices]
    features, row_indices, shares = model.make_marginalizer().expand(features)
    weights = weights[row_indices] * shares

    def compute_curve(curve_features: Features) -> list[float]:
        predict = model.make_column_predictor(curve_features)(column_indices[0])
        propensities = (predict(np.full(len(features), value)) for value in grids[0]["encoded"])
        return [float(np.sum(propensity * weights) / weights.sum()) for propensity in propensities]

    def compute_conditional_curve(second_value: float) -> list[float]:
        return compute_curve(features.with_column(column_indices[1], np.full(len(features), second_value)))

    table = grids[0].assign(variable=names[0])
    if len(column_indices) == 1:
        table = table.assign(second="", second_value=np.nan, second_level="", propensity=compute_curve(features))
    else:
        second_grid = grids[1].add_prefix("second_").assign(second=names[1])
        curves = list(run_tasks(compute_conditional_curve, list(grids[1]["encoded"]), jobs))
        table = second_grid.merge(table, how="cross").assign(propensity=np.ravel(curves))
    return table[_DEPENDENCE_COLUMNS]
