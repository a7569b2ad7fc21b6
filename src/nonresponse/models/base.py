"""The base class of the propensity models: a scikit-learn classifier that is implemented on encoded features."""

import warnings
from collections.abc import Callable
from copy import copy
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.messages import format_count, format_list, format_quoted_list
from nonresponse._runtime.option_spelling import translate_errors
from nonresponse._runtime.parallel import run_tasks
from nonresponse.data.columns import Categories
from nonresponse.data.features import ColumnPredictorFactory, Features
from nonresponse.data.frames import get_column, to_frame
from nonresponse.data.ranges import ValueRange
from nonresponse.data.weights import validate_weights
from nonresponse.design.folds import FOLD_COUNT
from nonresponse.design.sample_design import SampleDesign
from nonresponse.exceptions import InputError
from nonresponse.findings import Findings
from nonresponse.models.archive import save_model
from nonresponse.models.parameters import is_count
from nonresponse.models.training_data import ReplicateTrainingData, TrainingBlock, TrainingData
from nonresponse.models.unseen import Marginalizer, compute_marginal, is_valid_marginal

# The stored keys that every model has in model.zip, and their attributes. Per-case attributes are never stored.
COMMON_FIELDS = {
    "classes": "classes_",
    "variables": "variables_",
    "feature_count": "n_features_in_",
    "feature_names": "feature_names_in_",
    "has_missing": "has_missing_",
    "ranges": "ranges_",
    "marginals": "marginals_",
    "has_estimated_marginals": "has_estimated_marginals_",
    "training_metadata": "training_metadata_",
    "importances": "_importances",
}


ReplicateRefitter = Callable[[ReplicateTrainingData], FloatArray]
BlockRefitter = Callable[[TrainingBlock], FloatArray]
FoldPredictor = Callable[[Any, TrainingData, BoolArray], FloatArray]


class PropensityModel(ClassifierMixin, BaseEstimator):
    """Base class of the propensity models.

    A subclass implements `check_parameters`, `describe`, `make_replicate_refitter`, `_fit` and `_score`.

    Attributes
    ----------
    propensity_ : ndarray of shape (n_samples,)
        The response propensities of the training cases.
    oof_propensity_ : ndarray of shape (n_samples,) or None
        Their out-of-fold propensities, if the fit produces them at no extra cost.
    feature_importances_ : ndarray of shape (n_features,)
        The model's native importance of each predictor, scaled to sum to 1.
    classes_, feature_names_in_, n_features_in_
        As in scikit-learn.
    """

    # True if a replicate that does not refit trees has nothing else to refit.
    is_tree_only: ClassVar[bool] = False
    propensity_: FloatArray
    oof_propensity_: FloatArray | None
    # The id column, missing codes and threshold that `compare` passes on to `predict`.
    training_metadata_: dict[str, Any]
    # Each variable's training values and their shares. They are estimated if the model's file lacked them.
    marginals_: list[FloatArray]
    has_estimated_marginals_: bool

    @property
    def propensity_kind(self) -> str:
        """The method behind `propensity_`, such as "out-of-bag", for the report."""
        return "in-sample"

    @translate_errors()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The predictors. Non-numeric columns are categorical, and values may be missing.
        y : array-like of shape (n_samples,)
            Two distinct values, of which the one that sorts last means response.
        sample_weight : array-like of shape (n_samples,), optional
            Sampling weights. Their scale does not matter.

        Returns
        -------
        self
        """
        return self.fit_encoded(*self._encode_training(X, y, sample_weight))

    def fit_encoded(self, features: Features, cases: TrainingData) -> Self:
        """Fit the model to features that are already encoded."""
        self.check_parameters()
        if not hasattr(self, "classes_"):
            self.classes_ = np.array([0, 1])
        self.variables_ = features.variables
        self.n_features_in_ = len(features.variables)
        self.feature_names_in_ = np.array([variable.name for variable in features.variables], dtype=object)
        is_training = cases.weights > 0
        self.has_missing_ = np.array([np.isnan(column[is_training]).any() for column in features.columns])
        self.ranges_ = np.array(
            [
                ValueRange.from_values(np.asarray(column[is_training], float))
                if variable.levels is None
                else ValueRange()
                for variable, column in zip(features.variables, features.columns, strict=True)
            ]
        )
        self.propensity_, self.oof_propensity_ = self._fit(features, cases)
        self.marginals_ = self._compute_marginals(features, cases)
        self.has_estimated_marginals_ = False
        self.training_metadata_ = {}
        # Most fits never need importances, which cost a pass over the data, so they are computed on first use.
        self._training_data = (features, cases)
        self.__dict__.pop("_importances", None)
        return self

    @property
    def feature_importances_(self) -> FloatArray:
        """The model's native importance of each predictor, scaled to sum to 1. All are 0 if it uses no predictor."""
        check_is_fitted(self)
        if self._importances is None:
            raise AttributeError("This model has no feature_importances_. If it was loaded from a file, fit it again.")
        return self._importances

    @cached_property
    def _importances(self) -> FloatArray | None:
        importances = self.compute_native_importance(*self._training_data)
        if np.isnan(importances).any():
            return None
        return importances / importances.sum() if importances.any() else importances

    @property
    def _seed(self) -> int:
        """`random_state`, or 0 if it is None, so that a fit is always reproducible."""
        return 0 if self.random_state is None else int(self.random_state)

    def __getstate__(self) -> dict[str, Any]:
        """Replace the training data by the importances, so that a pickle holds no predictor values."""
        state = dict(super().__getstate__())
        if state.pop("_training_data", None) is not None:
            state["_importances"] = self._importances
        return state

    def __copy__(self) -> Self:
        # The default would call `__getstate__`, and so compute the importances.
        model = object.__new__(type(self))
        model.__dict__.update(self.__dict__)
        return model

    def get_stored_overrides(self) -> dict[str, Any]:
        """Return the values that model.zip stores instead of the attributes of the same names."""
        return {}

    def check_fitted_state(self) -> None:
        """Raise `ValueError` if the attributes that were loaded from a model file are inconsistent."""
        if not all(is_valid_marginal(*pair) for pair in zip(self.variables_, self.marginals_, strict=True)):
            raise ValueError("its training distributions are invalid")

    def _compute_marginals(self, features: Features, cases: TrainingData) -> list[FloatArray]:
        is_training = cases.weights > 0
        pairs = zip(features.variables, features.columns, strict=True)
        return [compute_marginal(variable, column[is_training]) for variable, column in pairs]

    def predict_out_of_fold(self, features: Features, cases: TrainingData, seed: int, jobs: int | None) -> FloatArray:
        """Return the out-of-fold propensities of the training cases, cross-fitting if the fit did not give them."""
        if self.oof_propensity_ is not None:
            return self.oof_propensity_
        folds = cases.assign_folds(FOLD_COUNT, seed)
        predictions = np.empty(len(features))
        predict_fold = self.make_fold_predictor(features)

        def fill_fold(is_held_out: BoolArray) -> None:
            training = TrainingData.from_weights(cases.responded, cases.weights * ~is_held_out, cases.groups)
            response_rate = np.average(training.responded, weights=training.weights)
            has_both_classes = 0 < response_rate < 1
            predictions[is_held_out] = predict_fold(self, training, is_held_out) if has_both_classes else response_rate

        masks = [folds == fold for fold in np.unique(folds)]
        list(run_tasks(fill_fold, masks, jobs, "Cross-validation"))
        return predictions

    def get_out_of_fold_assignment(self, cases: TrainingData, seed: int) -> IntArray | None:
        """Return the folds that `predict_out_of_fold` uses, or None if its predictions are not cross-fitted."""
        if self.oof_propensity_ is None:
            return cases.assign_folds(FOLD_COUNT, seed)
        return getattr(self, "folds_", None)

    def make_fold_predictor(self, features: Features) -> FoldPredictor:
        """Return a function that fits a model to the cases of positive weight and scores the held-out cases."""

        def predict_fold(model: PropensityModel, cases: TrainingData, is_held_out: BoolArray) -> FloatArray:
            is_training = cases.weights > 0
            fitted: PropensityModel = clone(model).fit_encoded(features.take(is_training), cases.take(is_training))
            return fitted.score_encoded(features.take(is_held_out))

        return predict_fold

    def score_encoded(self, features: Features) -> FloatArray:
        """Return the propensities. An unseen value gets the mean propensity over its variable's training values."""
        return self.make_marginalizer().average(features, self._score)

    def make_marginalizer(self) -> Marginalizer:
        return Marginalizer(self.variables_, self.marginals_, self.has_missing_, self._score)

    def impute_unseen_missing(self, features: Features) -> Features:
        """Replace each unseen value by one training value of average effect, where a mean cannot be taken."""
        return self.make_marginalizer().impute(features)

    def describe_unseen_levels(self, features: Features, get_categories: Callable[[str], Categories]) -> list[str]:
        """Return a message for each column that has unseen levels. `get_categories` gives a column's input labels."""
        messages = []
        for variable, is_unseen in zip(self.variables_, self.make_marginalizer().find_unseen(features), strict=True):
            if variable.levels is None or not is_unseen.any():
                continue
            categories = get_categories(variable.name).with_missing_level()
            labels = [categories.labels[code] for code in np.unique(categories.codes[is_unseen])]
            message = (
                f"Column '{variable.name}' has levels that the model has not seen ({format_quoted_list(labels)}) in "
                f"{format_count(is_unseen.sum(), 'case')}. They get the mean propensity over the training levels."
            )
            if self.has_estimated_marginals_:
                message += " The model file lacks those levels' exact frequencies; fit the model again to store them."
            messages.append(message)
        return messages

    def with_n_jobs(self, jobs: int | None) -> Self:
        """Return a shallow copy of this fitted model in which every `n_jobs` is `jobs`."""
        model = copy(self)
        for name, value in vars(self).items():
            if name == "n_jobs":
                setattr(model, name, jobs)
            elif isinstance(value, PropensityModel):
                setattr(model, name, value.with_n_jobs(jobs))
        return model

    def make_column_predictor(self, features: Features) -> ColumnPredictorFactory:
        """Return a function that maps a column index to a function from that column's values to the propensities.

        `features` must have no unseen values. Subclasses override this to share work between the calls.
        """
        return lambda column: lambda values: self._score(features.with_column(column, values))

    def compute_native_importance(self, features: Features, cases: TrainingData) -> FloatArray:
        """Return each variable's importance by the model's native measure, given its training data; NaN if none."""
        return np.full(len(features.variables), np.nan)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model as a zip of JSON and arrays, for `nonresponse.load`.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing file is replaced.
        """
        check_is_fitted(self)
        save_model(self, Path(path))

    def use_design(self, features: Features, cases: TrainingData, design: SampleDesign) -> Self:
        """Make the model's standard errors, if it has any, design-based."""
        return self

    def get_findings(self) -> Findings:
        """Return the notes and warnings about the fit."""
        return Findings()

    def predict_proba(self, X: Any) -> FloatArray:
        """Predict the probabilities of nonresponse and of response.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The predictors. A data frame's columns are matched by name, and its levels by label.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The second column is the response propensity.
        """
        propensity = self.score_encoded(self.encode(X))
        return np.column_stack([1 - propensity, propensity])

    def encode(self, X: Any) -> Features:
        """Encode new cases, and warn of unseen levels. Only `score_encoded` and a `Marginalizer` accept those."""
        check_is_fitted(self)
        frame = _to_predictor_frame(X)
        if not _is_frame(X):
            if frame.shape[1] != self.n_features_in_:
                raise InputError(
                    f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            frame = frame.set_axis(list(self.feature_names_in_), axis=1)
        features = Features.from_schema(self.variables_, frame)

        def get_categories(name: str) -> Categories:
            variable = next(variable for variable in self.variables_ if variable.name == name)
            return Categories.from_column(
                variable.mask_missing_codes(get_column(frame, name, "a predictor of the model"))
            )

        for message in self.describe_unseen_levels(features, get_categories):
            warnings.warn(message, stacklevel=3)
        return features

    def predict(self, X: Any) -> Any:
        """Predict the more probable class.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The predictors.

        Returns
        -------
        ndarray of shape (n_samples,)
            Values of `classes_`.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def check_parameters(self) -> None:
        """Raise `InputError` if a parameter is invalid."""
        raise NotImplementedError

    def describe(self) -> str:
        """Describe the fitted model in a phrase, for the report's methods section."""
        raise NotImplementedError

    def describe_scoring(self) -> str:
        """Describe the model as it scores new cases, which need not be held out."""
        return self.describe()

    def make_replicate_refitter(self, features: Features, refit_trees: bool) -> ReplicateRefitter:
        """Return a function that refits this model to a replicate and returns its propensities.

        Unless `refit_trees` is true, the trees' out-of-fold predictions are reused.
        """
        raise NotImplementedError

    def make_block_refitter(self, features: Features, refit_trees: bool) -> BlockRefitter:
        """Return a function that refits this model to a block of replicates, by default one at a time."""
        refit = self.make_replicate_refitter(features, refit_trees)
        return lambda block: np.array([refit(block.get_replicate(row)) for row in range(len(block.weights))])

    def _fit(self, features: Features, cases: TrainingData) -> tuple[FloatArray, FloatArray | None]:
        """Fit the model. Return `propensity_`, which includes cases of weight 0, and `oof_propensity_`."""
        raise NotImplementedError

    def _score(self, features: Features) -> FloatArray:
        raise NotImplementedError

    def _encode_training(self, X: Any, y: Any, sample_weight: Any) -> tuple[Features, TrainingData]:
        frame = _to_predictor_frame(X)
        if frame.columns.has_duplicates:
            raise InputError(
                f"X has several columns called {format_quoted_list(set(frame.columns[frame.columns.duplicated()]))}."
            )
        response = column_or_1d(np.asarray(y) if isinstance(y, pd.Series) else y, warn=True)
        raw_weights = np.ones(len(frame)) if sample_weight is None else column_or_1d(sample_weight)
        if not len(frame) == len(response) == len(raw_weights) or frame.empty:
            raise InputError(
                f"X has {len(frame)} rows and {frame.shape[1]} columns, y has {len(response)} values and "
                f"sample_weight {len(raw_weights)}. Give at least one predictor, and one of each for every case."
            )
        if pd.isna(response).any():
            raise InputError("y has missing values (NaN). Every case must have responded or not.")
        weights = (
            raw_weights if sample_weight is None else validate_weights(pd.Series(raw_weights, name="sample_weight"))
        )
        self.classes_, responded = np.unique(response, return_inverse=True)
        if len(self.classes_) != 2 or np.ptp(responded[weights > 0]) == 0:
            raise InputError(
                "Only binary classification is supported. y must have two classes among the cases of positive "
                f"weight, but has {format_list(np.unique(response[weights > 0]))} (one class, more, or continuous)."
            )
        return Features.from_frame(frame), TrainingData.from_weights(responded.astype(float), weights)

    def _check_parameter(self, name: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise InputError(f"{type(self).__name__}'s {name} must be {expected}, not {getattr(self, name)!r}.")

    def _check_jobs_and_seed(self) -> None:
        self._check_parameter("n_jobs", self.n_jobs is None or is_count(self.n_jobs, -1), "a number of cores or None")
        is_valid_seed = self.random_state is None or is_count(self.random_state, 0)
        self._check_parameter("random_state", is_valid_seed, "a non-negative integer or None")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def clip_propensity(propensity: FloatArray) -> FloatArray:
    """Clip `propensity` to [0.0005, 0.9995], so that unanimous trees give neither 0 nor 1."""
    return np.clip(propensity, 0.0005, 0.9995)


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns")


def _to_predictor_frame(X: Any) -> pd.DataFrame:
    frame = X if _is_frame(X) else pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False))
    return to_frame(frame, index_is_data=False)
