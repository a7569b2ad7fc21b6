"""The linearization covariance of totals, such as a model's score."""

from typing import Any

import numpy as np
from scipy import sparse

from nonresponse._linalg.arrays import FloatArray
from nonresponse.design.sample_design import SampleDesign

# From this share of nonzero entries on, dense blocks of rows multiply faster than a sparse matrix.
_MIN_DENSE_SHARE = 0.08
_BLOCK_ROW_COUNT = 2000


def compute_total_covariance(design: SampleDesign, contributions: Any) -> FloatArray:
    """Return the covariance of the column totals of the sparse `contributions`, for PSUs drawn with replacement."""
    # A response model describes a process and not one finite population, so no correction applies.
    stage = design.stages[0]
    stratum = stage.stratum
    psu_totals = _make_summation_matrix(stage.unit, len(stratum)) @ contributions
    stratum_totals = _make_summation_matrix(stratum, len(stage.sizes)) @ psu_totals
    stratum_df = np.maximum(stage.sizes - 1, 1)
    psu_products = _compute_weighted_gram(psu_totals, stage.expand_to_units(stage.sizes / stratum_df))
    return psu_products - _compute_weighted_gram(stratum_totals, 1 / stratum_df)


def _compute_weighted_gram(matrix: Any, weights: FloatArray) -> FloatArray:
    """Return `matrix.T @ diag(weights) @ matrix` for a sparse `matrix`."""
    scaled = sparse.csr_array(sparse.diags_array(np.sqrt(weights)) @ matrix)
    row_count, column_count = scaled.shape
    if scaled.nnz < _MIN_DENSE_SHARE * row_count * column_count:
        return np.asarray((scaled.T @ scaled).toarray())
    blocks = (scaled[start : start + _BLOCK_ROW_COUNT].toarray() for start in range(0, row_count, _BLOCK_ROW_COUNT))
    return np.asarray(sum(block.T @ block for block in blocks))


def _make_summation_matrix(group: Any, group_count: int) -> Any:
    row_count = len(group)
    return sparse.csr_array((np.ones(row_count), (group, np.arange(row_count))), shape=(group_count, row_count))
