"""Gradient boosting on XGBoost, with cross-fitted propensities."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xgboost
from numpy.typing import NDArray

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse._runtime.parallel import run_tasks, split_into_blocks
from nonresponse.data.features import ColumnPredictorFactory, Features
from nonresponse.design.folds import FOLD_COUNT
from nonresponse.models.base import COMMON_FIELDS, PropensityModel, ReplicateRefitter, clip_propensity
from nonresponse.models.clustering import compute_effective_weights, compute_intraclass_correlation
from nonresponse.models.parameters import is_count, is_number
from nonresponse.models.schema import register_estimator
from nonresponse.models.training_data import TrainingData

_ROUNDS_BETWEEN_CHECKS = 10
# XGBoost's defaults change between releases (`max_cat_to_onehot` did in 3.5), so none that affects a fit is relied on.
FIXED_PARAMETERS = {
    "objective": "binary:logistic",
    "booster": "gbtree",
    "device": "cpu",
    "tree_method": "hist",
    "grow_policy": "depthwise",
    "max_bin": 256,
    "max_leaves": 0,
    "max_cat_to_onehot": 4,
    "max_cat_threshold": 64,
    "min_split_loss": 0,
    "max_delta_step": 0,
    "reg_alpha": 0,
    "sampling_method": "uniform",
    "colsample_bytree": 1,
    "colsample_bylevel": 1,
    "num_parallel_tree": 1,
    "scale_pos_weight": 1,
    # One thread per booster fixes the order of summation, and a seed per round fixes the draws, on any machine.
    "nthread": 1,
    "seed_per_iteration": True,
}
_NON_XGBOOST_PARAMETERS = ("n_estimators", "early_stopping_rounds", "n_jobs", "random_state")


class _FoldBooster(NamedTuple):
    """One fold's booster, with the XGBoost matrices of its training cases and of its held-out cases."""

    booster: Any
    training_matrix: Any
    held_out_matrix: Any
    is_held_out: BoolArray

    def add_trees(self, rounds: range) -> Any:
        """Add one tree per round, and return the propensities of the held-out cases."""
        for round_index in rounds:
            self.booster.update(self.training_matrix, round_index)
        return self.booster.predict(self.held_out_matrix, validate_features=False)


class _BoostingResult(NamedTuple):
    """The out-of-fold propensities at the best `tree_count`, and the held-out loss by number of trees."""

    propensity: FloatArray
    tree_count: int
    losses: dict[int, float]
    boosters: list[Any]


@register_estimator(
    "boosting",
    parameters=(
        "n_estimators learning_rate max_depth min_child_weight subsample colsample_bynode "
        "reg_lambda early_stopping_rounds n_jobs random_state"
    ),
    fitted={
        **COMMON_FIELDS,
        "response_rate": "response_rate_",
        "tree_count": "n_estimators_",
        "loss_curve": "curve_",
        "boosters": "boosters_",
    },
)
class Boosting(PropensityModel):
    """Gradient-boosted trees, with one booster for each of five folds. New cases get the mean of the five.

    Parameters
    ----------
    n_estimators : int, default 1000
        The maximum number of trees in a booster.
    learning_rate, max_depth, min_child_weight, subsample, colsample_bynode, reg_lambda
        As in XGBoost, with the weights scaled to the effective sample size.
    early_stopping_rounds : int or None, default 30
        Stop when the held-out loss has not decreased for this many trees. None grows all trees.
    n_jobs : int, optional
        The number of threads; all cores by default. The result does not depend on it.
    random_state : int, optional
        The seed. None means a job's `seed`, or else 0.

    Attributes
    ----------
    propensity_ : ndarray of shape (n_samples,)
        The cross-fitted propensities of the training cases.
    n_estimators_ : int
        The number of trees that each booster keeps.
    curve_ : DataFrame
        The held-out `log_loss` by number of `trees`.
    feature_importances_ : ndarray of shape (n_features,)
        Each predictor's share of XGBoost's total gain.

    Examples
    --------
    >>> X = pd.DataFrame({"age": np.arange(200) % 50 + 20})
    >>> nr.Boosting(n_estimators=20).fit(X, X["age"] > 40).n_estimators_
    20
    """

    propensity_kind = "cross-fitted"
    is_tree_only = True

    def __init__(
        self,
        n_estimators: int = 1000,
        learning_rate: float = 0.05,
        max_depth: int = 3,
        min_child_weight: float = 5.0,
        subsample: float = 0.8,
        colsample_bynode: float = 0.8,
        reg_lambda: float = 10.0,
        early_stopping_rounds: int | None = 30,
        n_jobs: int | None = None,
        random_state: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.min_child_weight = min_child_weight
        self.subsample = subsample
        self.colsample_bynode = colsample_bynode
        self.reg_lambda = reg_lambda
        self.early_stopping_rounds = early_stopping_rounds
        self.n_jobs = n_jobs
        self.random_state = random_state

    def check_parameters(self) -> None:
        self._check_parameter("n_estimators", is_count(self.n_estimators, 1, 100_000), "from 1 to 100,000")
        self._check_parameter("max_depth", is_count(self.max_depth, 1, 30), "from 1 to 30")
        for name in ("learning_rate", "subsample", "colsample_bynode"):
            self._check_parameter(name, is_number(getattr(self, name), 1e-6, 1), "above 0 and at most 1")
        for name in ("min_child_weight", "reg_lambda"):
            self._check_parameter(name, is_number(getattr(self, name), 0, 1e9), "a number from 0")
        is_valid = self.early_stopping_rounds is None or is_count(self.early_stopping_rounds)
        self._check_parameter("early_stopping_rounds", is_valid, "a positive integer or None")
        self._check_jobs_and_seed()

    def describe(self) -> str:
        return (
            f"gradient boosting (XGBoost; {self.n_estimators_:,} trees of depth {self.max_depth}, learning rate "
            f"{self.learning_rate:g}, cross-fitted in {FOLD_COUNT} folds)"
        )

    def make_replicate_refitter(self, features: Features, refit_trees: bool) -> ReplicateRefitter:
        if not refit_trees:
            return lambda _: self.propensity_
        X = _to_float32_matrix(features)
        return lambda replicate: self._boost(X, replicate, [self._seed, replicate.replicate_index + 1]).propensity

    def _fit(self, features: Features, cases: TrainingData) -> tuple[FloatArray, FloatArray]:
        self.folds_ = cases.assign_folds(FOLD_COUNT, self._seed)
        self.intraclass_correlation_ = compute_intraclass_correlation(features, cases.groups)
        self.response_rate_ = float(np.average(cases.responded, weights=cases.weights))
        result = self._boost(_to_float32_matrix(features), cases, [self._seed, 0])
        self.n_estimators_ = result.tree_count
        self.curve_ = pd.DataFrame({"trees": list(result.losses), "log_loss": list(result.losses.values())})
        boosters = result.boosters if result.tree_count else []
        self.boosters_ = [np.frombuffer(booster[: result.tree_count].save_raw(), np.uint8) for booster in boosters]
        return result.propensity, result.propensity

    def _score(self, features: Features) -> FloatArray:
        return self._make_scorer()(features)

    def make_column_predictor(self, features: Features) -> ColumnPredictorFactory:
        score_features = self._make_scorer()
        return lambda column_index: lambda values: score_features(features.with_column(column_index, values))

    def compute_native_importance(self, features: Features, cases: TrainingData) -> FloatArray:
        total_gains = np.zeros(self.n_features_in_)
        for serialized in self.boosters_:
            gains = _load_booster(serialized).get_score(importance_type="total_gain")
            total_gains += [gains.get(f"f{index}", 0.0) for index in range(self.n_features_in_)]
        return total_gains

    def _make_scorer(self) -> Callable[[Features], FloatArray]:
        """Deserialize the boosters once, and return a function that averages their predictions."""
        boosters = [_load_booster(serialized) for serialized in self.boosters_]

        def score_features(features: Features) -> FloatArray:
            if not boosters:
                return clip_propensity(np.full(len(features), self.response_rate_))
            matrix = self._make_dmatrix(_to_float32_matrix(features))
            return clip_propensity(np.mean([booster.predict(matrix) for booster in boosters], axis=0, dtype=float))

        return score_features

    def _make_dmatrix(self, X: NDArray[np.float32], **labels: Any) -> Any:
        feature_types = ["q" if variable.levels is None else "c" for variable in self.variables_]
        return xgboost.DMatrix(X, feature_types=feature_types, enable_categorical=True, nthread=1, **labels)

    def _make_xgboost_parameters(self, base_rate: float, seed: list[int]) -> dict[str, Any]:
        parameters = {key: value for key, value in self.get_params().items() if key not in _NON_XGBOOST_PARAMETERS}
        xgboost_seed = int(np.random.SeedSequence(seed).generate_state(1)[0] >> 12)
        return parameters | FIXED_PARAMETERS | {"base_score": base_rate, "seed": xgboost_seed}

    def _boost(self, X: NDArray[np.float32], cases: TrainingData, seed: list[int]) -> _BoostingResult:
        """Train all folds in step, so that one number of trees is chosen from all held-out cases."""
        # On this scale, XGBoost's sums of weights count effective cases.
        weights = compute_effective_weights(cases, self.intraclass_correlation_)
        base_rate = float(clip_propensity(np.average(cases.responded, weights=weights, keepdims=True))[0])
        parameters = self._make_xgboost_parameters(base_rate, seed)

        def make_fold(is_held_out: BoolArray) -> _FoldBooster:
            is_training = ~is_held_out & (weights > 0)
            training = self._make_dmatrix(
                X[is_training], label=cases.responded[is_training], weight=weights[is_training]
            )
            held_out = self._make_dmatrix(X[is_held_out])
            return _FoldBooster(xgboost.Booster(parameters, [training, held_out]), training, held_out, is_held_out)

        def compute_log_loss(propensity: FloatArray) -> float:
            likelihood = np.where(cases.responded > 0, propensity, 1 - propensity)
            return float(-np.average(np.log(likelihood), weights=weights))

        masks = [self.folds_ == fold for fold in np.unique(self.folds_)]
        folds = list(run_tasks(make_fold, [mask for mask in masks if weights[~mask].any()], self.n_jobs))
        best_propensity = np.full(len(weights), base_rate)
        best_tree_count = 0
        losses = {0: compute_log_loss(best_propensity)}
        for rounds in split_into_blocks(self.n_estimators, _ROUNDS_BETWEEN_CHECKS):
            propensity = np.full(len(weights), base_rate)
            predictions = run_tasks(partial(_FoldBooster.add_trees, rounds=rounds), folds, self.n_jobs)
            for fold, fold_propensity in zip(folds, predictions, strict=True):
                propensity[fold.is_held_out] = fold_propensity
            propensity = clip_propensity(propensity)
            tree_count = rounds.stop
            losses[tree_count] = compute_log_loss(propensity)
            if self.early_stopping_rounds is None or losses[tree_count] < losses[best_tree_count]:
                best_propensity = propensity
                best_tree_count = tree_count
            elif tree_count - best_tree_count >= self.early_stopping_rounds:
                break
        return _BoostingResult(best_propensity, best_tree_count, losses, [fold.booster for fold in folds])


def _load_booster(serialized: NDArray[np.uint8]) -> Any:
    return xgboost.Booster({"nthread": 1}, model_file=bytearray(serialized.tobytes()))


def _to_float32_matrix(features: Features) -> NDArray[np.float32]:
    max_value = np.finfo(np.float32).max
    return np.column_stack(features.columns).clip(-max_value, max_value).astype(np.float32)
