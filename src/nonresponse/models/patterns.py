"""Average scores over the cases that are equal on every predictor."""

import numpy as np

from nonresponse._linalg.arrays import safe_divide
from nonresponse._linalg.block_matrix import BlockArray, sum_by_code
from nonresponse.data.features import Features


def average_by_pattern(scores: BlockArray, features: Features, weights: BlockArray) -> BlockArray:
    """Average `scores`, or each of its rows, by pattern. Within one, held-out scores would rank cases by response."""
    patterns = features.patterns
    pattern_count = int(patterns.max()) + 1
    if pattern_count == len(patterns):
        return scores
    weights = np.atleast_2d(weights).astype(float)
    sums = sum_by_code(weights * scores, patterns, pattern_count)
    means = safe_divide(sums, sum_by_code(weights, patterns, pattern_count))
    case_means = means.astype(scores.dtype).take(patterns, axis=1).reshape(scores.shape)
    return np.where(np.isnan(case_means), scores, case_means)
