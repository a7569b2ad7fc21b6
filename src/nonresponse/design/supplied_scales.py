"""The variance coefficients of supplied replicates.

Public-use replicates have been adjusted and calibrated, which moves their factors. A coefficient is therefore always a
standard one that the factors identify, never a number fitted to them.
"""

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.design.psu_inference import average_by_psu, find_jackknife_psus
from nonresponse.design.psu_layout import CERTAINTY
from nonresponse.exceptions import InputError

_STANDARD_FAY_COEFFICIENTS = np.array([0.1, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.9])
_MAX_FAY_DISTANCE = 0.035
_EXACT_TOLERANCE = 0.02
# Taking a stratified jackknife for an unstratified one within this ratio overstates a standard error by 7% at most.
_MIN_UNSTRATIFIED_RATIO = 0.88
# Rounding the weights moves their total by less than this share of an average PSU's.
_MAX_ROUNDING_SHARE = 0.05
# Calibration and rounding move some of a deleted PSU's weight out of its stratum.
_MIN_WITHIN_STRATUM_SHARE = 0.75
_MIN_PAIRED_SHARE = 0.5
_MIN_UNDELETED_SHARE = 0.25
_PAIR_FACTOR_RANGE = (1.7, 2.3)


def infer_fay_coefficient(factors: FloatArray) -> float:
    """Return rho of replicates whose factors were rho and 2 - rho before any adjustment."""
    if not ((factors < 1).any() and (factors > 1).any()):
        raise InputError("The --replicate-weights do not move as Fay's do. Check --variance.")
    distances = np.abs(factors - 1)
    lower, median, upper = np.quantile(distances, [0.1, 0.5, 0.9])
    if upper - lower < 1e-4 and 0.01 < median < 1 + 1e-6:
        return max(round(1 - float(median), 5), 0.0)
    # Adjustment multiplies both factors alike, so their ratio survives it better than either does.
    low_factor = np.median(factors[factors < 1])
    high_factor = np.median(factors[factors > 1])
    estimate = 2 * low_factor / (low_factor + high_factor)
    nearest = _STANDARD_FAY_COEFFICIENTS[np.abs(_STANDARD_FAY_COEFFICIENTS - estimate).argmin()]
    if lower < 0.2 * median or not 0.01 < median < 1:
        raise InputError("The --replicate-weights do not move as Fay's do. Check --variance.")
    if abs(nearest - estimate) > _MAX_FAY_DISTANCE:
        raise InputError(
            "The --replicate-weights were adjusted or calibrated, and show no standard Fay coefficient. Give the one "
            "in the survey's documentation with --fay."
        )
    return float(nearest)


def infer_jackknife_scales(factors: FloatArray, base_weights: FloatArray, strata: IntArray | None) -> FloatArray:
    """Return each replicate's coefficient: (n - 1) / n in a stratum of n PSUs, or 1 where a pair has one replicate.

    `strata` are the cases' stratum codes, if the user named them.
    """
    replicate_count = len(factors)
    psu = find_jackknife_psus(factors)
    is_deleted = (psu != CERTAINTY) & (psu < replicate_count)
    deleting = np.unique(psu[is_deleted])
    is_moving = np.abs(factors - 1).max(axis=1) > _EXACT_TOLERANCE
    if len(deleting) < max(is_moving.sum() / 2, 1):
        raise InputError(
            "The --replicate-weights delete no cases, as a jackknife would. Check --variance, or give the "
            "coefficients with --replicate-scale."
        )
    if np.mean(psu[psu != CERTAINTY] >= replicate_count) > _MIN_UNDELETED_SHARE:
        return np.ones(replicate_count)

    # Row k holds how the other replicates move the PSU that replicate k deletes: by 1 / (n - 1) in its stratum.
    increases = average_by_psu(factors.T, psu, replicate_count)[deleting] - 1
    increases[np.arange(len(deleting)), deleting] = 0
    square_sums = np.square(increases).sum(axis=1)
    largest = increases.max(axis=1)
    stratum_sizes = 1 + np.round(1 / np.maximum(largest, 1 / replicate_count)).clip(min=1)
    unstratified_scale = (len(deleting) - 1) / len(deleting)
    stratified_scales = np.full(replicate_count, np.median(1 - 1 / stratum_sizes))
    stratified_scales[deleting] = 1 - 1 / stratum_sizes

    is_exact = np.allclose(increases.sum(axis=1), 1, atol=_EXACT_TOLERANCE)
    is_exact &= np.allclose(square_sums, largest, rtol=_EXACT_TOLERANCE)
    # Post-stratifying an unstratified jackknife can give exactly a stratified one's factors, but it fixes the total.
    totals = factors @ base_weights
    has_fixed_total = np.ptp(totals) < _MAX_ROUNDING_SHARE * totals.mean() / replicate_count
    paired_share = np.mean((largest > _PAIR_FACTOR_RANGE[0] - 1) & (largest < _PAIR_FACTOR_RANGE[1] - 1))
    if (is_exact and not has_fixed_total) or paired_share > _MIN_PAIRED_SHARE:
        return stratified_scales
    if strata is not None:
        codes, first_cases = np.unique(psu, return_index=True)
        replicate_strata = strata[first_cases[np.isin(codes, deleting)]]
        if _is_reweighted_within_strata(increases[:, deleting], replicate_strata):
            stratified_scales[deleting] = 1 - 1 / np.bincount(replicate_strata)[replicate_strata].clip(min=2)
            return stratified_scales
    if np.median(1 / (1 + square_sums)) >= _MIN_UNSTRATIFIED_RATIO * unstratified_scale:
        return np.full(replicate_count, unstratified_scale)
    raise InputError(
        "The --replicate-weights may be a calibrated unstratified jackknife (JK1) or a stratified one (JKn), whose "
        f"scales differ. See the survey's documentation. For JK1, give --replicate-scale {unstratified_scale:.12g}. "
        "For JKn, name the --strata, or give (n - 1)/n for each replicate's stratum of n PSUs."
    )


def _is_reweighted_within_strata(increases: FloatArray, replicate_strata: IntArray) -> bool:
    """Return whether a PSU's `increases` sum to 1 within its stratum, as they do only in a stratified jackknife."""
    is_same_stratum = replicate_strata[:, None] == replicate_strata
    unstratified_sums = (is_same_stratum.sum(axis=1) - 1) / max(len(replicate_strata) - 1, 1)
    excess = increases.sum(where=is_same_stratum) - unstratified_sums.sum()
    return not is_same_stratum.all() and bool(excess > _MIN_WITHIN_STRATUM_SHARE * (1 - unstratified_sums).sum())
