"""The stack's main-effects logit and its held-out log-odds, in the full sample and in blocks of replicates."""

import numpy as np

from nonresponse._linalg.arrays import FloatArray, safe_divide
from nonresponse._linalg.block_matrix import BlockArray
from nonresponse._linalg.block_solver import BlockProblem, BlockSolver
from nonresponse._linalg.design_matrix import DesignMatrix
from nonresponse._linalg.solver import solve_coefficients
from nonresponse.models.blend import make_ridge_penalty
from nonresponse.models.linear.binary import LINKS, compute_held_out_predictor, compute_one_step_loo
from nonresponse.models.training_data import TrainingBlock, TrainingData

_LOGIT = LINKS["logit"]


class HeldOutLogit:
    """A ridge logit. Its `log_odds` leave each case out, with its whole group if there are groups, by one Newton step.

    A replicate takes that step with the full sample's Hessian and, for a case's group, with its residuals too.
    """

    def __init__(self, matrix: DesignMatrix, cases: TrainingData) -> None:
        self.matrix = matrix
        self.cases = cases
        self._ridge = make_ridge_penalty(matrix.column_count)
        self.coefficients = self._solve(cases, None)
        eta = matrix @ self.coefficients
        self._curvatures = _LOGIT.compute_curvature(eta)
        is_free = np.ones(matrix.column_count, bool)
        information = cases.weights * self._curvatures
        leverage = matrix.compute_leverage(information, is_free, self._ridge)
        self.log_odds = loo_eta = compute_one_step_loo(_LOGIT, cases.responded, eta, leverage)
        if cases.groups is not None:
            covariance = matrix.compute_inverse_gram(information, is_free, self._ridge)
            self.log_odds = compute_held_out_predictor(matrix, _LOGIT, cases, eta, covariance)
        # The changes in a case's log-odds per unit of its weight: for its own residual of 1, and for its group.
        scores = cases.weights * (cases.responded - _LOGIT.cdf(eta))
        self._own_influence = safe_divide(eta - loo_eta, scores, 0.0).astype(np.float32)
        self._group_influence = safe_divide(loo_eta - self.log_odds, cases.weights, 0.0).astype(np.float32)

    def make_solver(self) -> BlockSolver:
        return BlockSolver(self.matrix, self.cases.weights, self._curvatures, self.coefficients, self._ridge)

    def refit(self, solver: BlockSolver, block: TrainingBlock) -> BlockArray:
        """Return each replicate's held-out log-odds."""
        problem = BlockProblem(self.matrix.block_matrix, _LOGIT.family, block.weights, block.responded)
        coefficients, _, propensity, converged = solver.solve(problem)
        for row in np.flatnonzero(~converged).tolist():
            coefficients[row] = self._solve(block.get_replicate(row), self.coefficients)
            propensity[row] = _LOGIT.cdf(self.matrix @ coefficients[row])
        shifts = block.responded - propensity
        shifts *= self._own_influence
        shifts += self._group_influence
        shifts *= block.weights
        # The Hessian is proportional to the sum of the weights.
        shifts *= np.float32(self.cases.weights.sum()) / block.weights.sum(axis=1, keepdims=True)
        return np.asarray(self.matrix.block_matrix.multiply(coefficients, np.float32) - shifts)

    def _solve(self, cases: TrainingData, start: FloatArray | None) -> FloatArray:
        return solve_coefficients(
            self.matrix, _LOGIT.family, cases.weights, targets=cases.responded, ridge=self._ridge, start=start
        ).coefficients
