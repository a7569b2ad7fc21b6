"""Wraps any scikit-learn classifier as a cross-fitted propensity model."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.features import Features
from nonresponse.design.folds import FOLD_COUNT
from nonresponse.exceptions import InputError
from nonresponse.models.base import PropensityModel, ReplicateRefitter, clip_propensity
from nonresponse.models.linear.design_info import DesignInfo
from nonresponse.models.training_data import TrainingData
from nonresponse.models.weight_routing import check_sample_weight_support, fit_with_weights, get_final_step


class CrossFittedClassifier(PropensityModel):
    """A scikit-learn classifier that is cross-fitted, so that no case is scored by a fit that included it.

    An estimator that encodes the predictors itself receives them as a data frame. Any other estimator receives
    standardized numbers and dummy variables.
    """

    propensity_kind = "cross-fitted"
    is_tree_only = True

    def __init__(self, estimator: Any, random_state: int | None = None) -> None:
        self.estimator = estimator
        self.random_state = random_state

    def check_parameters(self) -> None:
        if not hasattr(self.estimator, "predict_proba"):
            raise InputError(
                f"The model {self._get_estimator_name()} cannot give propensities. It must be a scikit-learn "
                "classifier with predict_proba whose fit takes sample_weight."
            )
        check_sample_weight_support(self.estimator)

    def describe(self) -> str:
        return f"scikit-learn's {self._get_estimator_name()}, cross-fitted in {FOLD_COUNT} folds"

    def make_replicate_refitter(self, features: Features, refit_trees: bool) -> ReplicateRefitter:
        if not refit_trees:
            return lambda _: self.propensity_
        inputs = self._build_inputs(features)
        return lambda replicate: self._cross_fit(inputs, replicate)[0]

    def _fit(self, features: Features, cases: TrainingData) -> tuple[FloatArray, FloatArray]:
        self.design_info_ = DesignInfo.from_features(features, cases.weights)
        self.folds_ = cases.assign_folds(FOLD_COUNT, self._seed)
        propensity, self.estimators_ = self._cross_fit(self._build_inputs(features), cases)
        return propensity, propensity

    def _score(self, features: Features) -> FloatArray:
        inputs = self._build_inputs(features)
        return np.asarray(np.mean([_predict_propensity(estimator, inputs) for estimator in self.estimators_], axis=0))

    def _get_estimator_name(self) -> str:
        return type(get_final_step(self.estimator)[1]).__name__

    def _build_inputs(self, features: Features) -> Any:
        if _accepts_data_frame(self.estimator):
            return features.to_frame()
        return self.design_info_.build_matrix(features).to_sparse()[:, 1:].toarray()

    def _make_seeded_clone(self) -> Any:
        """Clone the estimator, replacing every nested `random_state` of None by the seed."""
        estimator = clone(self.estimator)
        parameters = estimator.get_params()
        unseeded = [name for name, value in parameters.items() if name.endswith("random_state") and value is None]
        return estimator.set_params(**dict.fromkeys(unseeded, self._seed))

    def _cross_fit(self, inputs: Any, cases: TrainingData) -> tuple[FloatArray, list[Any]]:
        """Return the out-of-fold propensities and the fitted estimators."""
        propensity = np.empty(len(cases.weights))
        estimators = []
        for fold in np.unique(self.folds_):
            is_held_out = self.folds_ == fold
            is_training = ~is_held_out & (cases.weights > 0)
            responded = cases.responded[is_training].astype(int)
            if np.ptp(responded) == 0:
                propensity[is_held_out] = np.average(cases.responded, weights=cases.weights)
                continue
            estimator = self._make_seeded_clone()
            fit_with_weights(estimator, inputs[is_training], responded, cases.weights[is_training])
            propensity[is_held_out] = _predict_propensity(estimator, inputs[is_held_out])
            estimators.append(estimator)
        return propensity, estimators


def _accepts_data_frame(estimator: Any) -> bool:
    """Return whether `estimator`, or the estimator that it wraps, encodes the predictors itself."""
    if isinstance(estimator, Pipeline | PropensityModel):
        return True
    wrapped = getattr(estimator, "estimator", None)
    if isinstance(wrapped, Pipeline) and has_fit_parameter(estimator, "sample_weight"):
        # A pipeline inside a calibrator or an ensemble may expect numbers, unless it has a ColumnTransformer.
        return any(isinstance(step, PropensityModel) or hasattr(step, "transformers") for _, step in wrapped.steps)
    return wrapped is not None and _accepts_data_frame(wrapped)


def _predict_propensity(estimator: Any, inputs: Any) -> FloatArray:
    return clip_propensity(np.asarray(estimator.predict_proba(inputs), float)[:, 1])
