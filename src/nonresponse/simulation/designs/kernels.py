"""Fit the logit to many samples in one call, with the solver of `Logit`."""

from math import exp

import numpy as np

from nonresponse._linalg.algebra import (
    MATRIX_SIGNATURE,
    OneHotIndices,
    compute_column_totals,
    compute_gram,
    invert_gram,
    multiply_coefficients,
)
from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._linalg.firth import fit_firth
from nonresponse._linalg.newton import LOGIT, run_newton
from nonresponse._runtime.jit import jit_inline, jit_kernel, make_array_type

# A sample's status. Only a linear program can tell whether an UNDETERMINED sample is separated.
FINITE, SEPARATED, UNDETERMINED, ALIASED = range(4)
FIT_KIND_COUNT = 3
PLAIN, WEIGHTED, FIRTH = range(FIT_KIND_COUNT)
_MAX_ITERATION_COUNT = 100
_MAX_WARM_START_NORM = 12.0


@jit_inline
def _has_separating_column(
    dense: FloatArray, onehot_indices: OneHotIndices, column_count: int, outcome: FloatArray
) -> bool:
    """Return whether the outcomes do not overlap on a numeric column, or a level has only one outcome."""
    for column in range(1, dense.shape[1]):
        min_0 = min_1 = np.inf
        max_0 = max_1 = -np.inf
        for row in range(len(dense)):
            value = dense[row, column]
            is_one = outcome[row] > 0
            # Conditional operands avoid a branch on the outcome, which is unpredictable.
            min_1 = min(min_1, value if is_one else np.inf)
            max_1 = max(max_1, value if is_one else -np.inf)
            min_0 = min(min_0, np.inf if is_one else value)
            max_0 = max(max_0, -np.inf if is_one else value)
        if max_0 <= min_1 or max_1 <= min_0:
            return True
    if onehot_indices.shape[1]:
        one_counts = compute_column_totals(dense, onehot_indices, column_count, outcome)
        zero_counts = compute_column_totals(dense, onehot_indices, column_count, 1 - outcome)
        for level in range(dense.shape[1], column_count):
            if one_counts[level] == 0 or zero_counts[level] == 0:
                return True
    return False


@jit_inline
def _compute_l1_norm(coefficients: FloatArray) -> float:
    norm = 0.0
    for value in coefficients:
        norm += abs(value)
    return norm


@jit_inline
def _add_sandwich_covariance(
    dense: FloatArray,
    onehot_indices: OneHotIndices,
    bread: FloatArray,
    scores: FloatArray,
    weights: FloatArray,
    cell_codes: IntArray,
    output: FloatArray,
) -> None:
    """Add the stratified sandwich covariance to `output`. Rows must be sorted by cell.

    The score of a cell's only unit is centred on zero.
    """
    column_count = len(bread)
    meat = np.zeros(bread.shape)
    start = 0
    for end in range(1, len(cell_codes) + 1):
        if end < len(cell_codes) and cell_codes[end] == cell_codes[start]:
            continue
        unit_count = end - start
        cell_scores = scores[start:end]
        cell_dense = dense[start:end]
        cell_onehot = onehot_indices[start:end]
        squares = compute_gram(cell_dense, cell_onehot, column_count, column_count, cell_scores * cell_scores)
        sums = compute_column_totals(cell_dense, cell_onehot, column_count, cell_scores)
        factor = (1 - 1 / weights[start]) * unit_count / max(unit_count - 1, 1)
        for i in range(column_count):
            for j in range(column_count):
                centering = sums[i] * sums[j] / unit_count if unit_count > 1 else 0.0
                meat[i, j] += factor * (squares[i, j] - centering)
        start = end
    for i in range(column_count):
        for j in range(column_count):
            left_product = 0.0
            for k in range(column_count):
                left_product += bread[i, k] * meat[k, j]
            for k in range(column_count):
                output[i, k] += left_product * bread[j, k]


@jit_kernel(
    *MATRIX_SIGNATURE,
    make_array_type("float64"),
    make_array_type("int64"),
    make_array_type("float64"),
    make_array_type("int64", 2),
    make_array_type("boolean"),
    make_array_type("float64"),
    make_array_type("boolean"),
    "float64",
    "float64",
)
def fit_samples(
    population_dense: FloatArray,
    population_onehot_indices: OneHotIndices,
    population_outcome: FloatArray,
    population_cell_codes: IntArray,
    cell_weights: FloatArray,
    samples: IntArray,
    is_estimable: BoolArray,
    initial_coefficients: FloatArray,
    is_kind_requested: BoolArray,
    tolerance: float,
    variance_threshold: float,
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return each sample's status, and the coefficients and covariances indexed by kind of fit and sample.

    A plain fit shows that a sample is not separated only if every fitted variance exceeds `variance_threshold`.
    """
    sample_count, row_count = samples.shape
    column_count = len(initial_coefficients)
    status = np.zeros(sample_count, np.int64)
    estimates = np.zeros((FIT_KIND_COUNT, sample_count, column_count))
    covariances = np.zeros((FIT_KIND_COUNT, sample_count, column_count, column_count))

    # Buffers that all samples reuse.
    dense = np.empty((row_count, population_dense.shape[1]))
    onehot_indices = np.empty((row_count, population_onehot_indices.shape[1]), np.uint32)
    outcome = np.empty(row_count)
    design_weights = np.empty(row_count)
    cell_codes = np.empty(row_count, np.int64)
    information = np.empty(row_count)
    scores = np.empty(row_count)
    warm_start = np.empty(column_count)

    ones = np.ones(row_count)
    offset = np.zeros(row_count)
    zeros = np.zeros(column_count)
    empty = np.zeros((0, 0))
    for sample_index in range(sample_count):
        for row in range(row_count):
            unit_index = samples[sample_index, row]
            for column in range(dense.shape[1]):
                dense[row, column] = population_dense[unit_index, column]
            for column in range(onehot_indices.shape[1]):
                onehot_indices[row, column] = population_onehot_indices[unit_index, column]
            outcome[row] = population_outcome[unit_index]
            cell_codes[row] = population_cell_codes[unit_index]
            design_weights[row] = cell_weights[cell_codes[row]]
        if _has_separating_column(dense, onehot_indices, column_count, outcome):
            status[sample_index] = SEPARATED
        # A single numeric predictor on which the outcomes overlap cannot be constant.
        if column_count > 2 or status[sample_index] == SEPARATED:
            gram = compute_gram(dense, onehot_indices, column_count, column_count, ones)
            inverse = invert_gram(gram, is_estimable, True)
            for column in range(column_count):
                if is_estimable[column] and inverse[column, column] == 0:
                    status[sample_index] = ALIASED
        if status[sample_index] == ALIASED:
            continue
        for column in range(column_count):
            warm_start[column] = initial_coefficients[column]
        for kind in range(FIT_KIND_COUNT):
            if not is_kind_requested[kind] or (status[sample_index] == SEPARATED and kind != FIRTH):
                continue
            weights = design_weights if kind == WEIGHTED else ones
            coefficients = estimates[kind, sample_index]
            # At large coefficients the information vanishes, and Newton's method is slow or stalls.
            uses_warm_start = _compute_l1_norm(warm_start) < _MAX_WARM_START_NORM
            for column in range(column_count):
                coefficients[column] = warm_start[column] if uses_warm_start else 0.0
            converged = True
            if kind == FIRTH:
                fit_firth(
                    dense,
                    onehot_indices,
                    False,
                    column_count,
                    LOGIT,
                    outcome,
                    ones,
                    is_estimable,
                    coefficients,
                    tolerance,
                )
            else:
                converged = run_newton(
                    dense,
                    onehot_indices,
                    empty,
                    column_count,
                    LOGIT,
                    0.0,
                    0.0,
                    empty,
                    outcome,
                    weights,
                    offset,
                    zeros,
                    zeros,
                    empty,
                    is_estimable,
                    coefficients,
                    _MAX_ITERATION_COUNT,
                    tolerance,
                )
            linear_predictor = multiply_coefficients(dense, onehot_indices, coefficients)
            min_variance = 1.0
            for row in range(row_count):
                mean = 1 / (1 + exp(-linear_predictor[row]))
                information[row] = weights[row] * mean * (1 - mean)
                scores[row] = weights[row] * (outcome[row] - mean)
                min_variance = min(min_variance, mean * (1 - mean))
            gram = compute_gram(dense, onehot_indices, column_count, column_count, information)
            inverse = invert_gram(gram, is_estimable, True)
            covariance = covariances[kind, sample_index]
            if kind == WEIGHTED:
                _add_sandwich_covariance(dense, onehot_indices, inverse, scores, weights, cell_codes, covariance)
            else:
                for i in range(column_count):
                    for j in range(column_count):
                        covariance[i, j] = inverse[i, j]
            if kind == PLAIN:
                # With one numeric predictor, the test of overlap is conclusive.
                if column_count > 2 and not (converged and min_variance > variance_threshold):
                    status[sample_index] = UNDETERMINED
                for column in range(column_count):
                    warm_start[column] = coefficients[column]
    return status, estimates, covariances
