"""Intraclass correlations and design effects, for groups whose members share predictors and response."""

import numpy as np
from numpy.typing import NDArray

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.data.features import Features
from nonresponse.design.kish import scale_to_effective_size
from nonresponse.models.bins import compute_bin_codes, compute_bin_edges
from nonresponse.models.training_data import TrainingData

# In larger groups, the intraclass correlation is taken as 0.
MAX_HOUSEHOLD_SIZE = 20


def compute_intraclass_correlation(features: Features, groups: IntArray | None) -> FloatArray:
    """Return each variable's correlation within `groups`: 1 for a household-level variable, and 0 without groups."""
    correlations = np.zeros(len(features.variables))
    if groups is None or not 1 < len(groups) / len(np.unique(groups)) < MAX_HOUSEHOLD_SIZE:
        return correlations
    pair_count = _count_matching_pairs(groups)
    for index, (variable, column) in enumerate(zip(features.variables, features.columns, strict=True)):
        edges = compute_bin_edges(np.asarray(column, float)) if variable.levels is None else None
        codes = compute_bin_codes(column, edges).astype(np.int64)
        if codes.min() == codes.max():
            continue
        if edges is None:
            agreement = _count_matching_pairs(groups * (codes.max() + 1) + codes) / pair_count
            chance_agreement = np.sum((np.bincount(codes) / len(codes)) ** 2)
            correlations[index] = (agreement - chance_agreement) / (1 - chance_agreement)
        else:
            # Compare half the mean squared difference within groups with that of any two cases, which is the variance.
            group_sums = np.bincount(groups, codes)
            within_squares = np.sum(np.bincount(groups) * np.bincount(groups, codes**2.0) - group_sums**2)
            correlations[index] = 1 - within_squares / pair_count / codes.var()
    return correlations.clip(0, 1)


def compute_design_effects(
    cases: TrainingData, rows: IntArray | slice, residuals: FloatArray, correlations: FloatArray
) -> FloatArray:
    """Return the factor by which clustering inflates the variance of each variable's association with `residuals`.

    This is Moulton's factor, from the variables' intraclass `correlations` and the design effect of the residuals,
    which belong to the cases in `rows`.
    """
    if cases.groups is None or not correlations.any():
        return np.ones(len(correlations))
    return 1 + correlations * (compute_score_design_effect(cases.weights[rows] * residuals, cases.groups[rows]) - 1)


def compute_score_design_effect(scores: NDArray[np.floating], groups: IntArray | None) -> float:
    """Return the factor, at least 1, by which `groups` inflate the variance of the sum of `scores`."""
    if groups is None:
        return 1.0
    independent_variance = np.sum(scores**2)
    clustered_variance = np.sum(np.bincount(groups, scores) ** 2)
    return float(clustered_variance / independent_variance) if clustered_variance > independent_variance else 1.0


def compute_root_design_effects(cases: TrainingData, correlations: FloatArray) -> FloatArray:
    """Return the design effects at a tree's root: for all cases, with residuals from the overall response rate."""
    residuals = cases.responded - np.average(cases.responded, weights=cases.weights)
    return compute_design_effects(cases, slice(None), residuals, correlations)


def compute_effective_weights(cases: TrainingData, correlations: FloatArray) -> FloatArray:
    """Scale the weights to sum to the effective sample size. With a larger sum, trees would overfit."""
    return np.asarray(scale_to_effective_size(cases.weights) / compute_root_design_effects(cases, correlations).max())


def _count_matching_pairs(labels: IntArray) -> float:
    """Count the ordered pairs of cases that have the same label."""
    sizes = np.unique(labels, return_counts=True)[1]
    return float(np.sum(sizes * (sizes - 1)))
