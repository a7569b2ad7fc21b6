"""A penalized additive model, whose terms and interactions enter by score tests and get empirical Bayes penalties."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.design.kish import scale_to_effective_size
from nonresponse.models.clustering import compute_score_design_effect
from nonresponse.models.learners.basis import AdditiveBasis, BasisMatrix
from nonresponse.models.learners.target import Target
from nonresponse.models.schema import register_record

_MAX_ROUND_COUNT = 5
# A logit takes further Newton steps until their root mean square is this small.
_MIN_STEP_SIZE = 0.1
_MAX_EXTRA_STEP_COUNT = 4
_PENALTY_ITERATION_COUNT = 3
# A main effect enters if its score statistic exceeds the null mean by this many standard deviations.
_MAIN_EFFECT_THRESHOLD = 3.0
# Variables with this Wald statistic are likelier to interact, so their products are a family of tests of their own.
_MIN_STRONG_STATISTIC = 15.0
_STRONG_FAMILY_DISCOUNT = 8
_MIN_TEST_COUNT = 10
_MAX_NEW_COLUMNS = 140
_MAX_NEW_PRODUCTS = 25
_MAX_INTERACTING_COLUMNS = 300
_MAX_TESTED_PRODUCTS = 150
_MIN_EFFECTIVE_DF = 0.05
_MIN_PENALTY = 1e-6
# This keeps a Gram matrix of collinear columns positive definite, despite its rounding errors.
_GRAM_DAMPING = 1e-5
_MIN_DISPERSION = 1e-8
_FACTOR_COUNT = 3
_EPSILON = 1e-20
_PRESCREENING_SHARE = 0.7


@register_record("additive_model", factors="factors", coefficients="coefficients")
class AdditiveModel(NamedTuple):
    """A coefficient for each row of `factors`, which lists the basis columns to multiply. Column 0 is constant."""

    factors: IntArray
    coefficients: FloatArray

    def predict(self, matrix: BasisMatrix) -> FloatArray:
        return np.asarray(_multiply_columns(matrix, self.factors) @ self.coefficients)


class AdditiveFit(NamedTuple):
    """The model, its fitted values, and the variables' indices from the most important to the least."""

    model: AdditiveModel
    predictions: FloatArray
    ranked_variables: IntArray


def fit_additive_model(basis: AdditiveBasis, matrix: BasisMatrix, target: Target) -> AdditiveFit:
    """Fit the model. All weights of `target` must be positive."""
    target = replace(target, weights=scale_to_effective_size(target.weights))
    fit = _ActiveSet(basis, matrix, target)
    for round_index in range(_MAX_ROUND_COUNT):
        # Until the main effects are fitted, correlated products would stand in for them.
        has_new_products = fit.add_terms(with_products=round_index > 0)
        fit.update_coefficients()
        if round_index and not has_new_products:
            break
    for _ in range(_MAX_EXTRA_STEP_COUNT if target.is_binary else 0):
        if fit.step_size < _MIN_STEP_SIZE:
            break
        fit.update_coefficients()
    ranked_variables = np.lexsort((-fit.score_statistics[1:], -fit.wald_statistics[1:]))
    return AdditiveFit(AdditiveModel(fit.factors, fit.coefficients), fit.predictions, ranked_variables)


def _multiply_columns(matrix: BasisMatrix, factors: IntArray) -> BasisMatrix:
    columns = matrix.take(factors[:, 0], axis=1)
    products = np.flatnonzero(factors[:, 1])
    if len(products):
        columns[:, products] *= matrix.take(factors[products, 1], axis=1) * matrix.take(factors[products, 2], axis=1)
    return columns


class _ActiveSet:
    """The active columns, each with its factors, coefficient, term and ridge penalty. The first is the intercept.

    Each variable has the largest Wald statistic of its active terms, and the largest score statistic of its columns.
    """

    def __init__(self, basis: AdditiveBasis, matrix: BasisMatrix, target: Target) -> None:
        self.basis = basis
        self.matrix = matrix
        self.squares = matrix**2
        self.target = target
        self.factors = np.zeros((1, _FACTOR_COUNT), np.int64)
        self.terms = np.zeros(1, np.int64)
        self.penalties = np.zeros(1)
        self.coefficients = np.array([target.compute_constant_prediction()])
        self.predictions = np.full(len(matrix), self.coefficients[0])
        self.design_effect = 1.0
        self.step_size = np.inf
        self.wald_statistics = self.score_statistics = np.zeros(len(basis.tables) + 1)

    def add_terms(self, with_products: bool) -> bool:
        """Activate the terms that pass a score test on the residuals. Return whether any of them is a product."""
        residuals, weights = self.target.linearize(self.predictions)
        scores = (weights * (residuals - np.average(residuals, weights=weights))).astype(np.float32)
        self.design_effect = compute_score_design_effect(scores, self.target.groups)
        squared_totals = (scores @ self.matrix).astype(float) ** 2
        variances = self.design_effect * (scores**2 @ self.squares).astype(float) + _EPSILON
        columns = self._screen_main_effects(squared_totals, variances)
        self.score_statistics = self._compute_variable_maxima(np.arange(len(variances)), squared_totals / variances)
        products = self._screen_products(scores) if with_products else self.factors[:0]
        main_factors = np.zeros((len(columns), _FACTOR_COUNT), np.int64)
        main_factors[:, 0] = columns
        product_terms = max(self.terms.max(), self.basis.terms[-1]) + 1 + np.arange(len(products))
        self.factors = np.vstack([self.factors, main_factors, products])
        self.terms = np.concatenate([self.terms, self.basis.terms[columns], product_terms])
        new_count = len(columns) + len(products)
        self.penalties = np.append(self.penalties, np.ones(new_count))
        self.coefficients = np.append(self.coefficients, np.zeros(new_count))
        return len(products) > 0

    def update_coefficients(self) -> None:
        """Take a Newton step, with MacKay's updates of each term's penalty, and drop the terms that vanish."""
        residuals, weights = self.target.linearize(self.predictions)
        # Single precision suffices, since only the step from the current coefficients depends on it.
        root_weights = np.sqrt(weights).astype(np.float32)
        columns = _multiply_columns(self.matrix, self.factors)
        columns *= root_weights[:, None]
        weighted_residuals = root_weights * residuals.astype(np.float32)
        gram = (columns.T @ columns).astype(float)
        gram[np.diag_indices_from(gram)] *= 1 + _GRAM_DAMPING
        scores = (weighted_residuals @ columns).astype(float)
        moments = scores + gram @ self.coefficients
        current_squares = weights @ residuals**2
        sample_size = self.target.weights.sum()
        terms = np.unique(self.terms, return_inverse=True)[1]
        penalties = self.penalties
        for _ in range(_PENALTY_ITERATION_COUNT):
            inverse = np.linalg.inv(gram + np.diag(penalties))
            coefficients = inverse @ moments
            effective_df = np.bincount(terms, 1 - penalties * inverse.diagonal()).clip(_MIN_PENALTY)
            dispersion = 1.0
            if not self.target.is_binary:
                step = coefficients - self.coefficients
                residual_squares = current_squares - step @ (2 * scores - gram @ step)
                dispersion = max(residual_squares / max(sample_size - effective_df.sum(), 1), _MIN_DISPERSION)
            squared_norms = np.bincount(terms, coefficients**2) + _MIN_DISPERSION**2
            penalties = (self.design_effect * dispersion * effective_df / squared_norms).clip(_MIN_PENALTY)[terms]
            penalties[0] = 0
        is_kept = effective_df[terms] >= _MIN_EFFECTIVE_DF
        coefficients = np.zeros(len(terms))
        coefficients[is_kept] = np.linalg.solve((gram + np.diag(penalties))[np.ix_(is_kept, is_kept)], moments[is_kept])
        predictions = (columns @ coefficients.astype(np.float32) / root_weights).astype(float)
        self.step_size = float(np.average((predictions - self.predictions) ** 2, weights=weights)) ** 0.5
        self.predictions = predictions
        self.factors = self.factors[is_kept]
        self.terms = self.terms[is_kept]
        self.penalties = penalties[is_kept]
        self.coefficients = coefficients[is_kept]
        statistics = np.bincount(terms, coefficients**2 / inverse.diagonal()) / (dispersion * self.design_effect)
        self.wald_statistics = self._compute_variable_maxima(self.factors, statistics[terms[is_kept], None])

    def _compute_variable_maxima(self, columns: IntArray, statistics: FloatArray) -> FloatArray:
        maxima = np.zeros(len(self.basis.tables) + 1)
        np.maximum.at(maxima, self.basis.variables[columns], statistics)
        return maxima

    def _screen_main_effects(self, squared_totals: FloatArray, variances: FloatArray) -> IntArray:
        """Return the columns of the inactive terms with a significant variance component, the strongest first."""
        terms = self.basis.terms
        excess = np.bincount(terms, squared_totals - variances) / np.sqrt(2 * np.bincount(terms, variances**2))
        excess[self.terms[self.terms < len(excess)]] = 0
        ranked = np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > _MAIN_EFFECT_THRESHOLD)]
        is_selected = np.zeros(len(excess), bool)
        is_selected[ranked[np.cumsum(np.bincount(terms)[ranked]) <= _MAX_NEW_COLUMNS]] = True
        return np.flatnonzero(is_selected[terms])

    def _screen_products(self, scores: BasisMatrix) -> IntArray:
        """Return the factors of the products that are significant after a Bonferroni correction.

        A candidate is a basis column times another, or times an active product of two.
        """
        columns = self._select_interacting_columns()
        if len(columns) < 2:
            return self.factors[:0]
        pairs = self.factors[(self.factors[:, 1] > 0) & (self.factors[:, 2] == 0)]
        right = self.matrix.take(columns, axis=1)
        left = np.hstack([right, _multiply_columns(self.matrix, pairs)])
        left *= scores[:, None]
        squared_totals = (left.T @ right) ** 2
        # The variances of independent factors select the products that are worth an exact test.
        variances = np.outer(np.einsum("ij,ij->j", left, left), np.einsum("ij,ij->j", right, right) / len(right))
        statistics = squared_totals / (variances + _EPSILON)
        left_factors = np.vstack([np.column_stack([columns, np.zeros_like(columns)]), pairs[:, :2]])
        variables = self.basis.variables
        is_candidate = (variables[left_factors][:, :, None] != variables[columns]).all(axis=1)
        is_candidate[: len(columns)] &= columns[:, None] < columns
        is_strong = np.append(True, self.wald_statistics[1:] > _MIN_STRONG_STATISTIC)[variables]
        is_strong_pair = is_strong[left_factors].all(axis=1)[:, None] & is_strong[columns]
        strong_count = np.count_nonzero(is_candidate & is_strong_pair) / _STRONG_FAMILY_DISCOUNT
        test_counts = np.maximum([strong_count, np.count_nonzero(is_candidate)], _MIN_TEST_COUNT)
        threshold = np.where(is_strong_pair, *self.design_effect * 2 * np.log(test_counts))
        left_indices, right_indices = np.nonzero(is_candidate & (statistics > _PRESCREENING_SHARE * threshold))
        ranked = np.argsort(-statistics[left_indices, right_indices], kind="stable")[:_MAX_TESTED_PRODUCTS]
        tested = (left_indices[ranked], right_indices[ranked])
        terms = left.take(tested[0], axis=1) * right.take(tested[1], axis=1)
        exact_statistics = squared_totals[tested] / (np.einsum("ij,ij->j", terms, terms) + _EPSILON)
        ranked = np.argsort(-exact_statistics, kind="stable")
        ranked = ranked[(exact_statistics > threshold[tested])[ranked]]
        candidates = np.column_stack([left_factors[tested[0][ranked]], columns[tested[1][ranked]]])
        active = set(map(tuple, self.factors.tolist()))
        unique = dict.fromkeys(tuple(sorted(factors, reverse=True)) for factors in candidates.tolist())
        new_factors = [factors for factors in unique if factors not in active][:_MAX_NEW_PRODUCTS]
        return np.array(new_factors, np.int64).reshape(-1, _FACTOR_COUNT)

    def _select_interacting_columns(self) -> IntArray:
        """Return the columns that may enter products: if there are too many, those of the most important variables."""
        columns = self.basis.interacting_columns
        variables = self.basis.variables[columns]
        ranked = np.lexsort((-self.score_statistics[variables], -self.wald_statistics[variables]))
        return np.sort(columns[ranked[:_MAX_INTERACTING_COLUMNS]])
