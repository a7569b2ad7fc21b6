"""Sampling fractions from the finite population correction, and their agreement with the base weights."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.messages import format_quoted_list
from nonresponse.data.columns import format_row_numbers, to_float_array
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings

# Base weights that differ from the implied ones by less than this, or than their own variation explains, agree.
_RELATIVE_TOLERANCE = 0.05
_STANDARD_ERROR_TOLERANCE = 3
# Ignoring a second stage below this first-stage fraction lowers a standard error by 1% at most.
_NEGLIGIBLE_FRACTION = 0.02


def read_fractions(column: pd.Series, stratum: IntArray, unit: IntArray) -> FloatArray:
    """Return each case's sampling fraction. Values above 1 make the column one of population sizes."""
    values = to_float_array(column)
    name = f"The finite population correction '{column.name}'"
    if not (values > 0).all():
        raise InputError(f"{name} is missing, zero or negative in {format_row_numbers(column, ~(values > 0))}.")
    are_sizes = values.max() > 1 + 1e-9
    group, group_name = (stratum, "stratum") if are_sizes else (unit, "PSU")
    varies = ~np.isclose(values, pd.Series(values).groupby(group).transform("first"), rtol=1e-6)
    if varies.any():
        raise InputError(
            f"{name} varies within a {group_name}, in {format_row_numbers(column, varies)}. Give the number of units "
            "that the sample was drawn from, or each unit's sampling fraction."
        )
    if not are_sizes:
        return np.where(values > 1 - 1e-9, 1.0, values)
    sampled = pd.Series(unit).groupby(stratum).transform("nunique").to_numpy()
    if (sampled > values).any():
        raise InputError(
            f"{name} is smaller than the number of units sampled, in {format_row_numbers(column, sampled > values)}. "
            "Give the number of units that the sample was drawn from, or the sampling fraction."
        )
    return np.asarray(sampled / values)


def infer_second_stage_fractions(
    first_fractions: FloatArray, base_weights: FloatArray, stratum: IntArray, psu: IntArray, findings: Findings
) -> FloatArray | None:
    """Return the fractions within PSUs if the base weights show subsampling, whose variance must not be corrected."""
    ratios = base_weights * first_fractions
    is_above, _ = _compare_strata_with_one(ratios, stratum, psu)
    is_subsampled = is_above[stratum] & (first_fractions > _NEGLIGIBLE_FRACTION)
    if not is_subsampled.any():
        return None
    findings.add_note(
        FindingCode.SUBSAMPLING_INFERRED,
        "The base weights exceed what --fpc implies, so cases were taken as subsampled within PSUs, at the rate that "
        "the weights show. A second --fpc column states that rate.",
    )
    return np.where(is_subsampled, 1 / np.fmax(ratios, 1), 1.0)


def check_base_weights(
    ratios: FloatArray,
    stratum: IntArray,
    psu: IntArray,
    labels: Sequence[str],
    may_be_subsampled: bool,
    findings: Findings,
) -> None:
    """Warn of strata in which `ratios`, the base weights times the sampling fractions, do not average 1."""
    is_above, is_below = _compare_strata_with_one(ratios, stratum, psu)
    is_contradicted = is_below if may_be_subsampled else is_above | is_below
    if not is_contradicted.any():
        return
    named_strata = format_quoted_list(labels[index] for index in np.flatnonzero(is_contradicted).tolist())
    location = f" in the strata {named_strata}" if len(labels) > 1 else ""
    findings.add_warning(
        FindingCode.BASE_WEIGHT_CONTRADICTS_FPC,
        f"The base weight contradicts --fpc{location}: it does not average the population size over the sample size. "
        "The base weight was used, so totals refer to its population. Leave out --base-weight to derive it from --fpc.",
    )


def _compare_strata_with_one(ratios: FloatArray, stratum: IntArray, psu: IntArray) -> tuple[BoolArray, BoolArray]:
    """Return whether each stratum's mean ratio is above 1, and whether it is below."""
    by_psu = pd.Series(np.where(ratios > 0, ratios, np.nan)).groupby([stratum, psu]).mean()
    by_stratum = by_psu.groupby(level=0).agg(["mean", "sem"]).reindex(range(stratum.max() + 1))
    tolerances = _RELATIVE_TOLERANCE + _STANDARD_ERROR_TOLERANCE * by_stratum["sem"].fillna(0).to_numpy()
    differences = by_stratum["mean"].to_numpy() - 1
    return differences > tolerances, differences < -tolerances
