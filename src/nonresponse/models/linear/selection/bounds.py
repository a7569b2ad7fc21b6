"""Lower bounds on a logit's deviance after adding or dropping one term, without refitting.

One Newton step on the probability scale gives probabilities that match the response's totals in the changed model's
columns. By duality their entropy is a tight lower bound on that model's deviance.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from nonresponse._linalg.algebra import cholesky_factorize
from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse._linalg.newton import LOGIT
from nonresponse.models.linear.selection import kernels
from nonresponse.models.linear.selection.fits import SubsetFit, SubsetFitter
from nonresponse.models.linear.terms import Effect

# Any positive curvature gives a valid bound. The minimum keeps the Gram matrix well conditioned under separation.
_MIN_CURVATURE = 1e-4
# By its residual fraction of the sum of squares, a column is aliased below the first and independent above the second.
_ALIASING_TOLERANCE = 1e-12
_INDEPENDENCE_TOLERANCE = 1e-8
_DAMPED_STEP_SIZE = 0.3


class DevianceBound(NamedTuple):
    """A lower bound on the changed model's deviance, and its rank, which is None if rounding leaves it uncertain."""

    deviance: float
    rank: int | None


_NO_BOUND = DevianceBound(-np.inf, None)


def _factorize_independent(gram: FloatArray, free: BoolArray) -> tuple[FloatArray, BoolArray]:
    """Return the Cholesky factor of the `free` columns that are not aliased, and a mask of those columns."""
    factor = gram.copy()
    cholesky_factorize(factor, free)
    is_kept = factor.diagonal() > 0
    return np.tril(factor[is_kept][:, is_kept]), is_kept


class DevianceBounder:
    """Bounds the deviance of the models that differ from `fit` by one term."""

    def __init__(self, fitter: SubsetFitter, fit: SubsetFit) -> None:
        self.fitter = fitter
        self.fit = fit
        self.probabilities = fitter.link.cdf(fit.eta)
        self.curvature = np.maximum(self.probabilities * (1 - self.probabilities), _MIN_CURVATURE)
        self.information = fitter.weights * self.curvature
        self.residuals = fitter.weights * (fitter.responded - self.probabilities)
        self.gram = fit.matrix.compute_gram(self.information)
        factor, is_kept = _factorize_independent(self.gram, fit.free)
        self.is_applicable = fitter.link.family == LOGIT and np.array_equal(is_kept, fit.free)
        # inverse_factor' inverse_factor is the inverse of the Gram matrix.
        self.inverse_factor = np.zeros((len(factor), len(is_kept)))
        self.inverse_factor[:, is_kept] = solve_triangular(factor, np.eye(len(factor)), lower=True)
        # Only an aliased column that has cases can substitute for a dropped one.
        self.is_aliased = fit.estimable & ~fit.free & (self.gram.diagonal() > 0)

    def compute_drop_bound(self, effect: Effect) -> DevianceBound:
        fit = self.fit
        if not self.is_applicable:
            return _NO_BOUND
        is_in_effect = np.zeros(len(fit.free), bool)
        is_in_effect[fit.columns[effect]] = True
        is_dropped = is_in_effect & fit.free
        is_substitute = self.is_aliased & ~is_in_effect
        dropped_factor = self.inverse_factor[:, is_dropped]
        if (
            np.abs(dropped_factor.T @ (self.inverse_factor @ self.gram[:, is_substitute])).max(initial=0)
            > _INDEPENDENCE_TOLERANCE
        ):
            return _NO_BOUND
        step = -self.inverse_factor.T @ (
            dropped_factor @ np.linalg.lstsq(dropped_factor.T @ dropped_factor, fit.coefficients[is_dropped])[0]
        )
        eta_change = fit.matrix @ step
        rank = fit.rank - int(is_dropped.sum())
        # The current probabilities also match the smaller model's totals, so any step size gives a valid bound.
        bound = self._compute_bound(eta_change)
        if np.abs(eta_change).max() >= 1:
            bound = max(bound, self._compute_bound(_DAMPED_STEP_SIZE * eta_change))
        return DevianceBound(bound, rank)

    def compute_add_bound(self, effect: Effect) -> DevianceBound:
        if not self.is_applicable:
            return _NO_BOUND
        matrix = self.fit.matrix
        codes, is_contrast, values = self.fitter.build_block(effect)
        codes = np.zeros(len(matrix), np.int64) if codes is None else codes
        values = np.ones((len(matrix), 1)) if values is None else values
        cross_gram, block_gram, score = kernels.compute_block_products(
            matrix.dense,
            matrix.onehot_indices,
            matrix.column_count,
            codes,
            values,
            len(is_contrast),
            self.information,
            self.residuals,
        )
        projection = cross_gram @ self.inverse_factor.T
        residual_gram = block_gram - projection @ projection.T
        sums_of_squares = block_gram.diagonal()
        factor, is_kept = _factorize_independent(
            residual_gram,
            np.repeat(is_contrast, values.shape[1])
            & (residual_gram.diagonal() > _ALIASING_TOLERANCE * sums_of_squares),
        )
        if (factor.diagonal() ** 2 < _INDEPENDENCE_TOLERANCE * sums_of_squares[is_kept]).any():
            return _NO_BOUND
        if not is_kept.any():
            return DevianceBound(self.fit.deviance, self.fit.rank)
        block_step = np.zeros(len(score))
        block_step[is_kept] = cho_solve((factor, True), score[is_kept], check_finite=False)
        eta_change = matrix @ -(block_step @ projection @ self.inverse_factor)
        kernels.add_block_product(codes, values, block_step, eta_change)
        return DevianceBound(self._compute_bound(eta_change), self.fit.rank + len(factor))

    def _compute_bound(self, eta_change: FloatArray) -> float:
        return kernels.compute_deviance_bound(self.probabilities + self.curvature * eta_change, self.fitter.weights)
