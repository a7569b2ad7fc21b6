"""Recovers PSUs and strata from replicate weights, for files that have no design columns.

A case's deviations are its replicate factors less 1. The cases of one PSU deviate together, and the deviations of one
stratum's PSUs sum to zero. Nonresponse adjustment and calibration add noise to both, hence the tolerances.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse.design.psu_layout import CERTAINTY, UNKNOWN_SIZE, PsuLayout

type Deviations = NDArray[np.float32]

# A jackknife replicate deletes a case whose factor is below the first, and upweights one above the second.
MAX_DELETED_FACTOR = 0.1
_MIN_UPWEIGHTED_FACTOR = 1.3
# A bootstrap leaves out 1 / e of the PSUs, or more.
_MIN_UNDRAWN_SHARE = 0.25
# Refitting alone gives a certainty case's factors less than this variance. Sampling gives them 1 - f.
_MAX_CERTAINTY_VARIANCE = 0.03
# Different PSUs of successive difference replicates correlate at 0.5.
_MIN_PSU_CORRELATION = 0.75
_HASH_BIT_COUNT = 256
_SORT_KEY_BYTE_COUNT = 4
_SORT_COUNT = 16
# Two hashes differ in the share arccos(correlation) / pi of their bits: 0.23 at the minimum correlation.
_MAX_HASH_DISTANCE = 0.3 * _HASH_BIT_COUNT
# The PSUs of a stratum of n correlate at -1 / (n - 1). These limits lie between those of n = 2, 3, 4 and so on.
_STRATUM_CORRELATIONS = (-0.7, -0.41, -0.29, -0.22, -0.15, -0.1, -0.05)
_MAX_STRATUM_RESIDUAL = 0.1
# The search for strata is quadratic in the PSUs.
_MAX_STRATIFIED_PSU_COUNT = 5_000
_BLOCK_CASE_COUNT = 8_192


def infer_psu_layout(factors: FloatArray, kind: str, generated_psu_count: int | None = None) -> PsuLayout:
    """Infer the layout from `factors`, which has a row for each replicate and a column for each case.

    `generated_psu_count` is the design's number of PSUs, if this package drew the replicates.
    """
    deviations = np.subtract(factors.T, 1, dtype=np.float32, order="C")
    if kind == "jackknife":
        psu = find_jackknife_psus(factors)
    elif generated_psu_count:
        psu = _find_generated_psus(deviations, generated_psu_count)
    else:
        psu = _cluster_cases(deviations, kind)
    is_sampled = psu != CERTAINTY
    codes, psu[is_sampled] = np.unique(psu[is_sampled], return_inverse=True)
    if not 1 < len(codes) <= _MAX_STRATIFIED_PSU_COUNT:
        return PsuLayout.from_psus(psu)
    stratum, psu_counts = _find_strata(average_by_psu(deviations, psu, len(codes)))
    return PsuLayout(psu, stratum[psu], psu_counts[psu])


def find_jackknife_psus(factors: FloatArray) -> IntArray:
    """Code each case by the first replicate that deletes it.

    The half of a pair that is never deleted gets the replicate count plus the index of the replicate that upweights it.
    """
    is_deleted = factors < MAX_DELETED_FACTOR
    is_upweighted = factors.max(axis=0) > _MIN_UPWEIGHTED_FACTOR
    kept_psu = np.where(is_upweighted, len(factors) + factors.argmax(axis=0), CERTAINTY)
    return np.where(is_deleted.any(axis=0), is_deleted.argmax(axis=0), kept_psu)


def average_by_psu(values: NDArray[Any], psu: IntArray, psu_count: int) -> FloatArray:
    """Average the rows of `values` within each PSU code from 0 to `psu_count` - 1. Other codes are left out."""
    cases = np.flatnonzero((psu >= 0) & (psu < psu_count))
    shares = 1 / np.bincount(psu[cases])[psu[cases]]
    averaging = sparse.csr_array((shares.astype(values.dtype), (psu[cases], cases)), (psu_count, len(psu)))
    return np.asarray(averaging @ values, float)


def _find_generated_psus(deviations: Deviations, psu_count: int) -> IntArray:
    """Return each case's PSU code in bootstrap replicates that this package drew.

    Without a finite population correction, a factor of 0 marks a PSU that was not drawn. With one, it marks a single
    case whose response was redrawn, and so is noise.
    """
    is_zero = deviations == -1
    if is_zero.mean() > _MIN_UNDRAWN_SHARE:
        patterns, psu = np.unique(np.packbits(is_zero, axis=1), axis=0, return_inverse=True)
        if len(patterns) <= psu_count:
            return psu
    nonzero_counts = np.maximum((~is_zero).sum(axis=1, keepdims=True), 1)
    means = deviations.sum(axis=1, keepdims=True, where=~is_zero) / nonzero_counts
    centred = np.where(is_zero, 0, deviations - means.astype(np.float32))
    variances = np.einsum("cr,cr->c", centred, centred) / np.square(1 + means.ravel()) / nonzero_counts.ravel()
    centred[variances < _MAX_CERTAINTY_VARIANCE] = 0
    return _cluster_cases(centred, "bootstrap")


def _cluster_cases(deviations: Deviations, kind: str) -> IntArray:
    """Link cases whose deviations correlate, and return each case's connected component.

    Comparing all pairs would be quadratic. Sorting by a locality-sensitive hash puts correlated cases side by side.
    """
    case_count, replicate_count = deviations.shape
    norms = np.sqrt(np.einsum("cr,cr->c", deviations, deviations))
    is_moved = norms > 1e-3
    min_correlation = _MIN_PSU_CORRELATION
    if kind == "bootstrap":
        # Independent draws correlate by chance. This is the largest such correlation, by Fisher's transformation.
        chance_z = np.sqrt(4 * np.log(case_count + 1) / max(replicate_count - 3, 1))
        min_correlation = max(min_correlation, min(np.tanh(chance_z), 0.97))

    rng = np.random.default_rng(0)
    directions = rng.standard_normal((replicate_count, _HASH_BIT_COUNT), dtype=np.float32)
    blocks = np.array_split(deviations, case_count // _BLOCK_CASE_COUNT + 1)
    hashes = np.vstack([np.packbits(block @ directions > 0, axis=1) for block in blocks])
    component = np.arange(case_count)
    for _ in range(_SORT_COUNT):
        key_bytes = rng.choice(hashes.shape[1], _SORT_KEY_BYTE_COUNT, replace=False)
        order = np.argsort(np.ascontiguousarray(hashes[:, key_bytes]).view(">u4").ravel(), kind="stable")
        order = order[is_moved[order]]
        left, right = order[:-1], order[1:]
        distances = np.bitwise_count((hashes[left] ^ hashes[right]).view(np.uint64)).sum(axis=1)
        is_candidate = (component[left] != component[right]) & (distances < _MAX_HASH_DISTANCE)
        left, right = left[is_candidate], right[is_candidate]
        products = np.einsum("cr,cr->c", deviations[left], deviations[right])
        is_linked = products > min_correlation * norms[left] * norms[right]
        component = _find_components(component[left[is_linked]], component[right[is_linked]], case_count)[component]
    return np.where(is_moved, component, CERTAINTY)


def _find_strata(psu_deviations: FloatArray) -> tuple[IntArray, IntArray]:
    """Return each PSU's stratum and that stratum's PSU count. A stratum is a linked set that sums to zero."""
    psu_count = len(psu_deviations)
    norms = np.linalg.norm(psu_deviations, axis=1, keepdims=True)
    directions = (psu_deviations / np.maximum(norms, 1e-12)).astype(np.float32)
    correlations = directions @ directions.T
    stratum = np.arange(psu_count)
    psu_counts = np.full(psu_count, UNKNOWN_SIZE)
    for max_correlation in _STRATUM_CORRELATIONS:
        is_unassigned: BoolArray = psu_counts == UNKNOWN_SIZE
        left, right = np.nonzero(correlations < max_correlation)
        is_open_edge = is_unassigned[left] & is_unassigned[right]
        component = _find_components(left[is_open_edge], right[is_open_edge], psu_count)
        _, first_psus, sizes = np.unique(component, return_index=True, return_counts=True)
        sums = average_by_psu(directions, component, len(sizes)) * sizes[:, None]
        is_stratum = (sizes > 1) & (np.square(sums).sum(axis=1) < _MAX_STRATUM_RESIDUAL * sizes)
        is_assigned = is_stratum[component]
        stratum[is_assigned] = first_psus[component[is_assigned]]
        psu_counts[is_assigned] = sizes[component[is_assigned]]
    return stratum, psu_counts


def _find_components(left: IntArray, right: IntArray, node_count: int) -> IntArray:
    graph = sparse.coo_array((np.ones(len(left), bool), (left, right)), (node_count, node_count))
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1], np.int64)
