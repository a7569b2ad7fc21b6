"""The solver's strategies (dense, diagonal block and conjugate gradients), compared with dense algebra."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from nonresponse._linalg.design_matrix import DesignMatrix
from nonresponse._linalg.newton import LOGIT, RAKING
from nonresponse._linalg.solver import solve_coefficients, solve_firth

# The number of numeric columns, and each categorical variable's level count.
SHAPES = {"plain": (1, [3, 5]), "levels": (2, [3, 45, 4]), "wide": (40, [3] * 25), "both": (40, [50, *[2] * 25])}
for_each_shape = pytest.mark.parametrize("shape", SHAPES)


def make_problem(shape, seed, row_count=900):
    """Return a matrix, its dense equivalent, bootstrap weights that leave one level empty, and the generator."""
    numeric_count, level_counts = SHAPES[shape]
    rng = np.random.default_rng(seed)
    numeric_columns = rng.normal(size=(numeric_count, row_count))
    codes = [rng.integers(size, size=row_count) for size in level_counts]
    matrix = DesignMatrix.from_columns(row_count, list(numeric_columns), list(zip(codes, level_counts, strict=True)))
    X = np.column_stack(
        [
            np.ones(row_count),
            *numeric_columns,
            *(np.eye(n)[level_codes] for level_codes, n in zip(codes, level_counts, strict=True)),
        ]
    )
    weights = rng.poisson(1.5, row_count) * (codes[np.argmax(level_counts)] != 1) * 1.0
    return matrix, X, weights, rng


def test_shapes_cover_every_solver_strategy():
    matrices = [make_problem(shape, 0)[0] for shape in SHAPES]
    strategies = [
        (matrix.permuted.dense_block_size < matrix.column_count, matrix.permuted.is_wide) for matrix in matrices
    ]
    assert strategies == [(False, False), (True, False), (False, True), (True, True)]


@for_each_shape
@settings(max_examples=8)
@given(st.integers(0, 10_000))
def test_products_and_inverses_match_dense_algebra(shape, seed):
    matrix, X, weights, rng = make_problem(shape, seed)
    coefficients = rng.normal(size=matrix.column_count)
    gram = X.T @ (X * weights[:, None])
    groups = rng.integers(300, size=len(X))
    assert np.allclose(matrix @ coefficients, X @ coefficients) and np.allclose(
        matrix.compute_totals(weights), weights @ X
    )
    assert np.allclose(matrix.compute_gram(weights), gram)
    all_columns = np.ones(matrix.column_count, bool)
    free = matrix.find_independent_columns(weights, all_columns)
    assert (
        free.sum() == np.linalg.matrix_rank(gram)
        and (free == matrix.unpermuted.find_independent_columns(weights, all_columns)).all()
    )
    inverse = np.zeros_like(gram)
    inverse[np.ix_(free, free)] = np.linalg.inv(gram[np.ix_(free, free)])
    hat = X @ inverse @ X.T
    scores = rng.normal(size=len(X))
    assert np.allclose(matrix.compute_inverse_gram(weights, free), inverse)
    assert np.allclose(
        matrix.compute_inverse_gram(weights, all_columns, 2.0), np.linalg.inv(gram + 2 * np.eye(len(gram)))
    )
    assert np.allclose(matrix.compute_leverage(weights, all_columns), weights * hat.diagonal())
    assert np.allclose(matrix.compute_predictor_variances(inverse), hat.diagonal())
    assert np.allclose(
        matrix.compute_cluster_influence(inverse, scores, groups), (hat * (groups[:, None] == groups)) @ scores
    )


def test_nearly_aliased_columns_get_very_large_variances():
    x = np.linspace(-1, 1, 50)
    matrix = DesignMatrix.from_columns(50, [x, x + 1e-9 * x**2])
    inverse = matrix.compute_inverse_gram(np.ones(50), np.ones(3, bool))
    assert inverse.diagonal()[1:].min() > 1e10


@for_each_shape
@settings(max_examples=8)
@given(st.integers(0, 10_000))
def test_solutions_satisfy_their_estimating_equations(shape, seed):
    matrix, X, weights, rng = make_problem(shape, seed)
    y = (rng.random(len(X)) < expit(X[:, 1])) * 1.0
    ridge = np.append(0.0, np.ones(matrix.column_count - 1))
    coefficients, converged = solve_coefficients(matrix, LOGIT, weights, targets=y, ridge=ridge)
    assert converged and np.allclose(X.T @ (weights * (y - expit(X @ coefficients))), ridge * coefficients, atol=1e-6)

    target_totals = X.T @ (weights * rng.lognormal(0, 0.3, len(X)))
    coefficients, converged = solve_coefficients(matrix, RAKING, weights, target_totals=target_totals)
    assert converged and np.allclose(X.T @ (weights * np.exp(X @ coefficients)), target_totals, atol=1e-6)


@pytest.mark.parametrize(("shape", "row_count"), [*((shape, 900) for shape in SHAPES), ("wide", 250)])
def test_firth_solution_satisfies_the_modified_score_equations(shape, row_count):
    matrix, X, weights, rng = make_problem(shape, 1, row_count)
    y = np.maximum(rng.random(len(X)) < expit(X[:, 1]), X[:, -1]) * 1.0
    p = expit(
        X @ solve_firth(matrix, LOGIT, y, weights, np.ones(matrix.column_count, bool), np.zeros(matrix.column_count))
    )
    information = weights * p * (1 - p)
    leverage = information * np.sum(X @ np.linalg.pinv(X.T @ (X * information[:, None]), 1e-12) * X, axis=1)
    assert np.allclose(X.T @ (weights * (y - p) + leverage * (0.5 - p)), 0, atol=1e-4)
