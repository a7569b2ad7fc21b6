"""Score-based parameter instability tests, by which CTree and MOB select the split variable."""

from math import ceil

import numpy as np

from nonresponse._linalg.algebra import cholesky_factorize
from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse._linalg.design_matrix import DesignMatrix
from nonresponse.models.trees.binning import RankedFeatures
from nonresponse.models.trees.single.p_values import compute_chi_square_log_p, compute_sup_lm_log_p
from nonresponse.models.trees.single.score_kernels import (
    compute_level_statistic,
    compute_sup_lm_statistic,
    project_rows,
)


def make_dense_matrix(values: FloatArray) -> DesignMatrix:
    return DesignMatrix(values, np.empty((len(values), 0), np.uint32), values.shape[1])


def standardize_scores(scores: FloatArray, weights: FloatArray) -> FloatArray:
    """Return uncorrelated weighted scores with the variance `weights**2`, without linearly dependent columns."""
    # Cases with the largest weights have high leverage, so their residuals would understate the variance.
    cap_rank = int(0.95 * (len(weights) - 1))
    capped_weights = weights
    if weights.min() != weights.max():
        capped_weights = np.minimum(weights, np.partition(weights, cap_rank)[cap_rank])
    squared_weights = capped_weights**2
    factor = make_dense_matrix(scores).compute_gram(squared_weights) / squared_weights.sum()
    cholesky_factorize(factor, np.ones(len(factor), bool))
    is_independent = factor.diagonal() > 0
    whitening = np.zeros((np.count_nonzero(is_independent), len(factor)))
    whitening[:, is_independent] = np.linalg.inv(np.tril(factor)[is_independent][:, is_independent])
    return project_rows(scores, whitening) * weights[:, None]


def compute_instability_log_p(
    ranked: RankedFeatures,
    column: int,
    rows: IntArray,
    scores: FloatArray,
    weights: FloatArray,
    min_leaf_size: float,
    design_effect: float,
) -> float:
    """Return the log p-value of a chi-square test (categorical `column`) or supLM test, or NaN if none applies."""
    codes = ranked.codes[column]

    def compute_level_log_p(code_count: int) -> float:
        statistic, df = compute_level_statistic(codes, code_count, rows, scores, weights)
        return compute_chi_square_log_p(statistic / design_effect, df)

    if not ranked.is_ordered[column]:
        return compute_level_log_p(ranked.code_counts[column])
    missingness_log_p = compute_level_log_p(2)
    node_codes = codes[rows]
    missing_count = len(node_codes) - np.count_nonzero(node_codes)
    order = np.argsort(node_codes, kind="stable")[missing_count:]
    trim_count = ceil(max(len(order) * 0.1, min_leaf_size * design_effect))
    if len(order) < 2 * trim_count or node_codes[order[0]] == node_codes[order[-1]]:
        return missingness_log_p
    statistic = compute_sup_lm_statistic(node_codes, trim_count, order, scores, weights)
    if np.isnan(statistic):
        return missingness_log_p
    sup_lm_log_p = compute_sup_lm_log_p(statistic / design_effect, scores.shape[1], trim_count / len(order))
    if np.isnan(missingness_log_p):
        return sup_lm_log_p
    # Fisher's combination of two independent tests.
    return compute_chi_square_log_p(-2 * (sup_lm_log_p + missingness_log_p), 4)
