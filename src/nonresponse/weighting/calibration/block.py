"""Solve the calibration problems of a block of replicates together."""

from functools import cached_property

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse._linalg.block_solver import BlockProblem, BlockSolver, compute_curvatures
from nonresponse._linalg.newton import BOUNDED_LOGIT, RAKING
from nonresponse.weighting.calibration.problem import CALIBRATION_TOLERANCE, CalibrationProblem, CalibrationSolution

# Newton's method ends far inside the tolerance, but L-BFGS would stop just within it.
_TOLERANCE_SHARE = 0.1


class BlockCalibration:
    """Solves replicates of the full sample's `problem`, starting from its `solution`."""

    def __init__(self, problem: CalibrationProblem, solution: CalibrationSolution) -> None:
        self.problem = problem
        self.solution = solution

    @cached_property
    def _solver(self) -> BlockSolver:
        problem = self.problem
        low, high = problem.bounds
        factors = self.solution.factors
        scale = problem.target_totals[0] / problem.weights.sum()
        slopes = factors / scale if problem.family == RAKING else np.ones(len(factors))
        if problem.family == BOUNDED_LOGIT:
            slopes = np.abs((factors - low) * (high - factors)) / (high - low) / scale
        is_within_bounds = ~(np.isclose(factors, low) | np.isclose(factors, high))
        if len(problem.limits):
            is_within_bounds &= ~np.isclose(factors[:, None], problem.limits).any(axis=1)
        curvatures = compute_curvatures(slopes, is_within_bounds)
        shares = problem.weights / problem.weights.sum()
        return BlockSolver(problem.matrix, shares, curvatures, self.solution.coefficients, free=problem.free)

    def solve(
        self, weights: FloatArray, target_totals: FloatArray, limits: tuple[FloatArray, ...] = ()
    ) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Return each replicate's factors and coefficients, and whether they meet its totals. If not, they are invalid.

        The problems are scaled as in `CalibrationProblem`, so that either solver can start from the coefficients.
        """
        problem = self.problem
        if problem.has_one_margin and not limits:
            ratios = target_totals / problem.matrix.compute_totals(weights)
            factors = ratios.take(problem.matrix.onehot_indices[:, 0], axis=1)
            is_valid = (factors.min(axis=1) > problem.bounds[0]) & (factors.max(axis=1) < problem.bounds[1])
            return factors, np.zeros_like(target_totals), is_valid & (factors.min(axis=1) > 0)
        weight_totals = weights.sum(axis=1, keepdims=True)
        scales = target_totals[:, :1] / weight_totals
        target_shares = target_totals / target_totals[:, :1]
        lower_limits, upper_limits = (limit / scales for limit in limits) if limits else (None, None)
        # A total that rounded margins determine keeps its whole tolerance, since no solver can narrow its gap.
        tolerance_shares = np.where(problem.tolerances > CALIBRATION_TOLERANCE, 1.0, _TOLERANCE_SHARE)
        block_problem = BlockProblem(
            problem.matrix.block_matrix,
            problem.family,
            weights * (1 / weight_totals),
            target_totals=target_shares,
            tolerances=tolerance_shares * problem.compute_absolute_tolerances(target_shares),
            bounds=np.divide(problem.bounds, scales),
            lower_limits=lower_limits,
            upper_limits=upper_limits,
        )
        coefficients, _, factors, converged = self._solver.solve(block_problem)
        factors[~converged] = 1
        factors *= scales
        return factors, coefficients, converged
