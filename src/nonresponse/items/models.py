"""The two models of a doubly robust item adjustment: of who answers, and of the answer."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse._linalg.block_solver import BlockProblem, BlockSolver
from nonresponse._linalg.newton import LOGIT
from nonresponse._linalg.solver import solve_coefficients
from nonresponse.data.columns import Categories, ColumnValues
from nonresponse.data.features import Features
from nonresponse.data.leakage import MIN_RESPONDENT_COUNT
from nonresponse.design.folds import FOLD_COUNT
from nonresponse.models.learners.cross_fit import cross_fit_learners
from nonresponse.models.learners.inputs import LearnerInputs
from nonresponse.models.learners.target import Target
from nonresponse.models.trees.binning import FeatureBinner
from nonresponse.weighting.methods.margins import BalancingMargins
from nonresponse.weighting.methods.outcome_models import OutcomeModels
from nonresponse.weighting.methods.stage_data import StageBlock, StageInput

_MIN_PROPENSITY = 1e-4
# A replicate may hold no missing answer, and would then have no finite intercept.
_INTERCEPT_RIDGE = 1e-2
_KNOT_SHARES = (1 / 3, 2 / 3)


def take_values(values: ColumnValues, rows: IntArray) -> ColumnValues:
    """Return `values` at `rows`. Categories keep all their levels."""
    return replace(values, codes=values.codes[rows]) if isinstance(values, Categories) else values[rows]


def predict_answer_log_odds(features: Features, inputs: StageInput, seed: int, jobs: int | None) -> list[FloatArray]:
    """Return a column of centered, cross-fitted log-odds of answering, or none if too few answers are missing."""
    has_weight = inputs.weights > 0
    if np.count_nonzero(has_weight & ~inputs.responded) < MIN_RESPONDENT_COUNT:
        return []
    cases = inputs.get_training_data()
    binned = FeatureBinner.from_features(features).transform(features)
    learner_inputs = LearnerInputs(features, binned, has_weight, cases.assign_folds(FOLD_COUNT, seed))
    target = Target(cases.responded, cases.weights, is_binary=True, groups=cases.groups)
    log_odds = cross_fit_learners(learner_inputs, target, [seed, 26], jobs).boosted_predictions
    return [log_odds - log_odds[has_weight].mean()]


class AnswerLogit:
    """A logit of answering on the balancing margins and on `log_odds`. Standard normal priors keep it finite."""

    def __init__(self, features: Features, inputs: StageInput, log_odds: list[FloatArray]) -> None:
        self._matrix = matrix = BalancingMargins(features, inputs.weights, inputs.responded).build_matrix(log_odds)
        self._targets = inputs.responded.astype(float)
        self._ridge = np.append(_INTERCEPT_RIDGE, np.ones(matrix.column_count - 1))
        weights = inputs.weights / inputs.weights.mean()
        coefficients = self._solve(weights)
        self.propensity = propensity = self._predict(coefficients)
        self._solver = BlockSolver(matrix, weights, propensity * (1 - propensity), coefficients, self._ridge)

    def refit_block(self, block: StageBlock) -> FloatArray:
        """Return each replicate's propensities."""
        weights = block.weights / block.weights.mean(axis=1, keepdims=True)
        solution = self._solver.solve(BlockProblem(self._matrix.block_matrix, LOGIT, weights, block.responded))
        propensity = solution.fitted
        for row in np.flatnonzero(~solution.converged):
            propensity[row] = self._predict(self._solve(weights[row]))
        return np.maximum(propensity, _MIN_PROPENSITY, dtype=float)

    def _solve(self, weights: FloatArray) -> FloatArray:
        return solve_coefficients(self._matrix, LOGIT, weights, targets=self._targets, ridge=self._ridge).coefficients

    def _predict(self, coefficients: FloatArray) -> FloatArray:
        return np.asarray(np.maximum(expit(self._matrix @ coefficients), _MIN_PROPENSITY))


class ItemOutcomeModels(OutcomeModels):
    """Adds spline terms of a numeric outcome's prediction, since its quantiles depend on more than its mean."""

    def predict(self, inputs: StageInput) -> list[FloatArray]:
        predictions = super().predict(inputs)
        if len(self.targets) != 1 or len(np.unique(self.targets[0].values[self.targets[0].is_observed])) <= 2:
            return predictions
        terms = [np.minimum(predictions[0], knot) for knot in np.quantile(predictions[0], _KNOT_SHARES)]
        return [*predictions, *(term - term.mean() for term in terms)]

    def compute_residual_variance(self, predictions: list[FloatArray]) -> float:
        return super().compute_residual_variance(predictions[: len(self.targets)])
