"""Block products and the block solver, against their one-by-one twins."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

from nonresponse._linalg.block_links import apply_link
from nonresponse._linalg.block_solver import BlockProblem, BlockSolver
from nonresponse._linalg.design_matrix import DesignMatrix
from nonresponse._linalg.newton import LOGIT, RAKING
from nonresponse._linalg.solver import solve_coefficients


def make_matrix(rng, case_count, level_counts=(2, 5, 3)):
    levels = [(rng.integers(count, size=case_count), count) for count in level_counts]
    return DesignMatrix.from_columns(case_count, list(rng.normal(size=(2, case_count))), levels)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 3000), st.lists(st.integers(1, 70), max_size=6), st.sampled_from([np.float32, np.float64]))
def test_block_products_equal_those_of_the_dense_matrix(case_count, level_counts, dtype):
    rng = np.random.default_rng(case_count)
    matrix = make_matrix(rng, case_count, level_counts)
    dense = matrix.to_sparse().toarray()
    coefficients = rng.normal(size=(3, matrix.column_count))
    values = rng.random((3, case_count)).astype(dtype)
    tolerance = 100 * np.finfo(dtype).eps
    assert_allclose(matrix.block_matrix.multiply(coefficients, dtype), coefficients @ dense.T, atol=tolerance)
    assert_allclose(matrix.block_matrix.compute_totals(values), values @ dense, atol=tolerance * case_count)


@pytest.mark.parametrize("spread", [1.0, 0.001], ids=["bootstrap", "jackknife"])
def test_block_logits_equal_the_newton_solvers(spread):
    rng = np.random.default_rng(0)
    matrix = make_matrix(rng, 1500)
    responded = 1.0 * (rng.random(1500) < expit(matrix.dense[:, 1]))
    ones = np.ones(1500)
    start = solve_coefficients(matrix, LOGIT, ones, targets=responded).coefficients
    propensity = expit(matrix @ start)
    weights = 1 + spread * (rng.poisson(1, (10, 1500)) - 1.0)
    solver = BlockSolver(matrix, ones, propensity * (1 - propensity), start)
    solution = solver.solve(BlockProblem(matrix.block_matrix, LOGIT, weights, np.tile(responded, (10, 1))))
    expected = [expit(matrix @ solve_coefficients(matrix, LOGIT, row, targets=responded)[0]) for row in weights]
    assert solution.converged.all()
    assert_allclose(solution.fitted, expected, atol=max(2e-5 * spread, 3e-7))


def test_an_infeasible_replicate_fails_alone():
    rng = np.random.default_rng(1)
    matrix = make_matrix(rng, 800)
    ones = np.ones(800)
    weights = rng.poisson(1, (5, 800)).astype(float)
    weights[2, matrix.onehot_indices[:, 1] == matrix.onehot_indices[0, 1]] = 0
    totals = np.tile(matrix.compute_totals(ones), (5, 1))
    problem = BlockProblem(matrix.block_matrix, RAKING, weights, target_totals=totals, tolerances=np.full((5, 1), 1e-8))
    solution = BlockSolver(matrix, ones, ones, np.zeros(matrix.column_count)).solve(problem)
    assert solution.converged.tolist() == [True, True, False, True, True]
    for row in (0, 1, 3, 4):
        expected = solve_coefficients(matrix, RAKING, weights[row], target_totals=totals[row]).coefficients
        assert_allclose(solution.fitted[row], np.exp(matrix @ expected), rtol=1e-7)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-7), (np.float64, 1e-13)])
def test_the_vectorized_exponential_equals_numpys(dtype, tolerance):
    exponents = np.linspace(-79, 79, 10_001, dtype=dtype)[None]
    values = exponents.copy()
    apply_link(RAKING, values, np.array([[0, np.inf]], dtype), np.ones_like(values), None, None, None, None)
    assert_allclose(values, np.exp(exponents.astype(float)), rtol=tolerance)
