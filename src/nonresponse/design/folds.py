"""Stratified random folds for cross-fitting, and random test sets."""

import numpy as np

from nonresponse._linalg.arrays import BoolArray, IntArray

FOLD_COUNT = 5


def _rank_groups(is_positive: BoolArray, groups: IntArray | None, rng: np.random.Generator) -> IntArray:
    """Return the rank of each case's group by share of positive cases, then by size, with random ties."""
    groups = np.arange(len(is_positive)) if groups is None else np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(groups)
    positive_shares = np.bincount(groups, is_positive) / sizes
    shuffled = rng.permutation(len(sizes))
    order = shuffled[np.lexsort((sizes[shuffled], positive_shares[shuffled]))]
    return np.argsort(order)[groups]


def assign_folds(is_positive: BoolArray, fold_count: int, seed: int, groups: IntArray | None = None) -> IntArray:
    """Return each case's fold, stratified by `is_positive`. The cases of a group share a fold."""
    return _rank_groups(is_positive, groups, np.random.default_rng([seed, 3])) % fold_count


def draw_random_subset(is_positive: BoolArray, share: float, seed: int, groups: IntArray | None = None) -> BoolArray:
    """Return the mask of a systematic sample of `share` of the cases or groups, stratified by `is_positive`."""
    rng = np.random.default_rng([seed, 7])
    positions = _rank_groups(is_positive, groups, rng) + rng.random()
    return np.asarray(np.floor((positions + 1) * share) > np.floor(positions * share))
