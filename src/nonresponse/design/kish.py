"""Kish's design effect due to weighting, and his effective sample size."""

import numpy as np

from nonresponse._linalg.arrays import FloatArray


def compute_kish_effect(weights: FloatArray) -> float:
    """Return the design effect due to weighting, 1 + CV², of the nonzero `weights`."""
    nonzero_weights = weights[weights != 0]
    return float(np.mean((nonzero_weights / nonzero_weights.mean()) ** 2))


def scale_to_effective_size(weights: FloatArray) -> FloatArray:
    """Scale `weights` to sum to Kish's effective sample size, so that a likelihood does not overstate precision."""
    return np.asarray(weights * (weights.sum() / np.square(weights).sum()))
