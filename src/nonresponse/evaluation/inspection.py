"""The public functions that assess any propensities and inspect a fitted model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse._runtime.messages import format_suggestion
from nonresponse.data.columns import to_float_array
from nonresponse.data.weights import validate_weights
from nonresponse.evaluation.curves import ScoreRanking
from nonresponse.evaluation.explanations import (
    compute_partial_dependence,
    compute_permutation_importance,
    get_dependence_indices,
)
from nonresponse.evaluation.metric_names import SELECTION_METRICS, SelectionMetric
from nonresponse.evaluation.scores import METRICS, MetricScorer
from nonresponse.exceptions import InputError
from nonresponse.models.base import PropensityModel
from nonresponse.models.parameters import is_count, is_number


class Assessment(NamedTuple):
    """The result of `assess`.

    Attributes
    ----------
    metrics : Series
        `auc_roc`, `auc_pr`, `log_loss`, `brier`, `calibration_gap` and `calibration_slope`.
    classification : Series
        The `threshold` on the risk of nonresponse, and the classification metrics at it.
    targeting : DataFrame
        The share of nonrespondents `caught` in each riskiest `share` of the cases, with `precision` and `lift`.

    Examples
    --------
    >>> nr.assess([0, 0, 1, 1], [0.2, 0.6, 0.4, 0.8]).targeting["share"].tolist()
    [0.05, 0.1, 0.2]
    """

    metrics: pd.Series
    classification: pd.Series
    targeting: pd.DataFrame


def _to_series(values: Any, name: str) -> pd.Series:
    array = np.asarray(values)
    if array.ndim != 1:
        raise InputError(f"{name} must have one value for each case, but has the shape {array.shape}.")
    return pd.Series(array, name=name)


def _validate_sample_weight(sample_weight: Any, case_count: int) -> FloatArray:
    if sample_weight is None:
        return np.ones(case_count)
    weights = validate_weights(_to_series(sample_weight, "sample_weight"))
    if len(weights) != case_count:
        raise InputError(f"sample_weight has {len(weights):,} values for {case_count:,} cases.")
    return weights


def _encode_response(y: Any, classes: Sequence[Any], case_count: int) -> BoolArray:
    values = np.asarray(y)
    if values.shape != (case_count,) or set(values.tolist()) != set(classes):
        raise InputError(
            f"The response must have {case_count:,} values, of which some are {classes[0]!r} and the rest "
            f"{classes[1]!r}."
        )
    return np.asarray(values == classes[1])


def assess(
    responded: Any, propensity: Any, sample_weight: Any = None, *, prevalence: float | None = None, cost: float = 1.0
) -> Assessment:
    """Compute the accuracy metrics, the best threshold and the targeting table of any propensities.

    Parameters
    ----------
    responded : array-like of shape (n_samples,)
        1 for a respondent and 0 for a nonrespondent.
    propensity : array-like of shape (n_samples,)
        Response propensities, above 0 and below 1.
    sample_weight : array-like of shape (n_samples,), optional
        Sampling weights.
    prevalence : float, optional
        The nonresponse rate that the threshold assumes. By default, the weighted rate of these cases.
    cost : float, default 1.0
        The cost of a false negative, relative to a false positive. Nonresponse is the positive class.

    Returns
    -------
    Assessment
        Its threshold is chosen and evaluated on the same cases.

    Examples
    --------
    >>> float(nr.assess([0, 0, 1, 1], [0.2, 0.6, 0.4, 0.8]).metrics["auc_roc"])
    0.75
    """
    propensity = to_float_array(_to_series(propensity, "propensity"))
    if not ((propensity > 0) & (propensity < 1)).all():
        raise InputError("propensity must have one value for each case, above 0 and below 1.")
    is_valid_prevalence = prevalence is None or is_number(prevalence, 1e-12, 1 - 1e-12)
    if not (is_valid_prevalence and is_number(cost, 1e-12, 1e12)):
        raise InputError("prevalence must be between 0 and 1, and cost above 0.")
    is_respondent = _encode_response(responded, (0, 1), len(propensity))
    weights = _validate_sample_weight(sample_weight, len(propensity))
    if not (weights[is_respondent].any() and weights[~is_respondent].any()):
        raise InputError("sample_weight must be above 0 for at least one respondent and one nonrespondent.")
    if prevalence is None:
        prevalence = float(np.average(~is_respondent, weights=weights))
    curve = ScoreRanking(propensity, is_respondent)(weights)
    threshold = curve.choose_threshold(prevalence, cost)
    return Assessment(
        pd.Series(MetricScorer(propensity, is_respondent)(weights), list(METRICS)),
        pd.Series({"threshold": threshold} | curve.compute_classification_metrics(threshold)),
        curve.compute_targeting(),
    )


def permutation_importance(
    model: PropensityModel,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    metric: SelectionMetric = "auc_roc",
    n_repeats: int = 5,
    random_state: int | None = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Compute how much a metric deteriorates when each predictor is permuted.

    Parameters
    ----------
    model : estimator
        One of this package's models, fitted.
    X : data frame
        The predictors, preferably of cases that the model was not fitted to.
    y : array-like of shape (n_samples,)
        The response, with the values that the model was fitted to.
    sample_weight : array-like of shape (n_samples,), optional
        Sampling weights.
    metric : {"auc_roc", "auc_pr", "log_loss", "brier"}, default "auc_roc"
        The metric.
    n_repeats : int, default 5
        The number of permutations.
    random_state : int or None, default 0
        The seed. None means 0.
    n_jobs : int, optional
        The number of threads; all cores by default.

    Returns
    -------
    DataFrame
        For each `variable`, the mean deterioration (`importance`) and its `sd` over the permutations.

    Examples
    --------
    >>> X = pd.DataFrame({"age": np.arange(200) % 50 + 20, "floor": np.arange(200) % 3})
    >>> y = X["age"] + np.arange(200) % 31 > 55
    >>> table = nr.permutation_importance(nr.Logit().fit(X, y), X, y)
    >>> table.set_index("variable")["importance"].idxmax()
    'age'
    """
    if metric not in SELECTION_METRICS:
        raise InputError(f"There is no metric '{metric}'. {format_suggestion(metric, SELECTION_METRICS)}")
    if not is_count(n_repeats, 1, 1000):
        raise InputError(f"n_repeats must be from 1 to 1,000, not {n_repeats!r}.")
    features = model.encode(X)
    responded = _encode_response(y, model.classes_.tolist(), len(features))
    weights = _validate_sample_weight(sample_weight, len(features))
    seed = random_state or 0
    return compute_permutation_importance(model, features, responded, weights, metric, n_repeats, seed, n_jobs)


def partial_dependence(
    model: PropensityModel,
    X: Any,
    variables: str | Sequence[str],
    sample_weight: Any = None,
    *,
    grid_resolution: int = 20,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Compute the mean propensity if every case had each value of one predictor, or each pair of values of two.

    Parameters
    ----------
    model : estimator
        One of this package's models, fitted.
    X : data frame
        The cases to average over.
    variables : str or sequence of str
        One predictor or two.
    sample_weight : array-like of shape (n_samples,), optional
        Sampling weights.
    grid_resolution : int, default 20
        The maximum number of values of a numeric predictor.
    n_jobs : int, optional
        The number of threads; all cores by default.

    Returns
    -------
    DataFrame
        The `propensity` by `variable`, `value` and `level`, and by `second`, `second_value` and `second_level`.

    Examples
    --------
    >>> X = pd.DataFrame({"sex": ["female"] * 4 + ["male"] * 4})
    >>> model = nr.Logit().fit(X, [1, 1, 1, 0, 1, 0, 0, 0])
    >>> nr.partial_dependence(model, X, "sex")["propensity"].round(2).tolist()
    [0.75, 0.25]
    """
    if not is_count(grid_resolution, 2, 1000):
        raise InputError(f"grid_resolution must be from 2 to 1,000, not {grid_resolution!r}.")
    features = model.encode(X)
    names = [variables] if isinstance(variables, str) else list(variables)
    column_indices = get_dependence_indices(names, list(model.feature_names_in_))
    weights = _validate_sample_weight(sample_weight, len(features))
    return compute_partial_dependence(model, features, weights, column_indices, grid_resolution, n_jobs)
