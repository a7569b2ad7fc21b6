"""Pools published effects into a prior by random-effects meta-analysis."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.messages import format_count
from nonresponse.data.columns import MISSING_LABEL
from nonresponse.exceptions import InputError
from nonresponse.fieldwork.priors.entries import check_rows, to_labels
from nonresponse.findings import FindingCode, Findings
from nonresponse.models.linear.prior import Prior


class PooledEffects(NamedTuple):
    """One variable's means, their predictive covariance for a new study, and the sd between studies or NaN."""

    table: pd.DataFrame
    covariance: FloatArray
    between_sd: float


def pool_studies(effects: pd.DataFrame, findings: Findings) -> tuple[Prior, pd.DataFrame]:
    """Return the prior, and `effects` grouped by variable with a column `between_sd`."""
    variable_effects = [_identify_samples(rows, findings) for _, rows in effects.groupby("variable", sort=False)]
    results = [pool_variable_effects(rows) for rows in variable_effects]
    variable_indices = np.repeat(np.arange(len(results)), [len(result.table) for result in results])
    is_same_variable = variable_indices[:, None] == variable_indices
    covariance = np.zeros(is_same_variable.shape)
    covariance[is_same_variable] = np.concatenate([result.covariance.ravel() for result in results])
    sd = np.sqrt(covariance.diagonal())
    correlation = (covariance + covariance.T) / 2 / np.outer(sd, sd)
    source = format_count(len(effects), "published effect")
    if study_count := effects["study"][effects["study"] != ""].nunique():
        source += f" in {format_count(study_count, 'study', 'studies')}"
    prior = Prior.of(
        pd.concat([result.table for result in results]).assign(sd=sd),
        None if np.allclose(correlation, np.eye(len(sd))) else correlation,
        source,
    )
    studies = pd.concat(
        [rows.assign(between_sd=result.between_sd) for rows, result in zip(variable_effects, results, strict=True)]
    )
    return prior, studies.drop(columns=["location", "sample"]).reset_index(drop=True)


def pool_variable_effects(rows: pd.DataFrame) -> PooledEffects:
    """Pool one variable's effects. Each is a contrast of two levels, so one regression combines any references."""
    variable = rows["variable"].iloc[0]
    reference = rows["reference"].iloc[0]
    if reference:
        all_levels = pd.concat([rows["level"], rows["reference"]]).unique()
        levels = np.array([level for level in all_levels if level != reference])
    else:
        levels = np.array(rows["level"].unique(), object)
    design = (rows["level"].to_numpy(object)[:, None] == levels).astype(float)
    if reference:
        design -= rows["reference"].to_numpy(object)[:, None] == levels
    if np.linalg.matrix_rank(design) < len(levels):
        raise InputError(
            f"The studies of '{variable}' share no level by which to compare them. Spell the levels alike, or keep "
            "one set."
        )
    effects = rows["coefficient"].to_numpy()
    variances = rows["se"].to_numpy() ** 2
    samples = rows["sample"].to_numpy()
    # A study's levels have independent random effects, so contrasts with one reference have a correlation of 0.5.
    correlation = (np.eye(len(rows)) + (samples[:, None] == samples)) / 2
    df = len(rows) - len(levels)
    between_variance = 0.0
    min_between_variance = 0.0
    if df:
        fixed_weights = design / variances[:, None]
        projection = fixed_weights @ np.linalg.solve(design.T @ fixed_weights, fixed_weights.T)
        residual_precision = np.diag(1 / variances) - projection
        moment_scale = float(np.sum(residual_precision * correlation))
        between_variance = max(float(effects @ residual_precision @ effects - df) / moment_scale, 0.0)
        # An estimate of 0 does not prove homogeneity: the floor is half its standard error under homogeneity.
        min_between_variance = math.sqrt(2 * df) / moment_scale / 2
    random_weights = np.linalg.solve(np.diag(variances) + between_variance * correlation, design)
    covariance = np.linalg.inv(design.T @ random_weights)
    sample_sizes = [rows["n"][is_used].groupby(samples[is_used]).max().sum(skipna=False) for is_used in (design != 0).T]
    means = covariance @ random_weights.T @ effects
    new_study_covariance = max(between_variance, min_between_variance) * (np.eye(len(levels)) + 1) / 2
    # The variance between studies is estimated on `df` degrees of freedom, so the predictive distribution is t.
    sd_multiplier = stdtrit(df, 0.975) / ndtri(0.975) if df else 1.0
    return PooledEffects(
        pd.DataFrame({"variable": variable, "level": levels, "reference": reference, "n": sample_sizes, "mean": means}),
        np.asarray(sd_multiplier**2 * (covariance + new_study_covariance)),
        between_variance**0.5 if df else np.nan,
    )


def _identify_samples(rows: pd.DataFrame, findings: Findings) -> pd.DataFrame:
    """Validate one variable's effects, unify the spelling of its levels, and add a code for each one's `sample`."""
    labels = to_labels(pd.concat([rows["level"], rows["reference"]], ignore_index=True)).to_numpy()
    rows = rows.assign(level=labels[: len(rows)], reference=labels[len(rows) :])
    has_level = ~rows["level"].isin(["", MISSING_LABEL])
    has_reference = rows["reference"] != ""
    if (has_level | has_reference).any():
        check_rows(rows, rows["level"] == "", "A variable with levels has a row without one", "Name the level.")
    check_rows(
        rows, has_reference & (rows["level"] == rows["reference"]), "A level is its own reference", "Correct it."
    )
    is_duplicate = rows.duplicated(["study", "level"]) & (rows["study"] != "")
    is_duplicate |= rows.duplicated(["study", "level", "coefficient", "se"])
    check_rows(rows, is_duplicate, "One study has an effect twice", "Keep one, or tell them apart in a column 'study'.")
    occurrences = rows.groupby(["study", "level", "reference"]).cumcount()
    if occurrences.any():
        findings.add_note(
            FindingCode.UNNAMED_STUDIES, "Repeated effects with no 'study' were taken to come from different studies."
        )
    rows = rows.assign(sample=rows.groupby([rows["study"], rows["reference"], occurrences]).ngroup())
    level_sets_differ = rows[has_level].groupby("sample")["level"].agg(frozenset).nunique() > 1
    if level_sets_differ or has_reference.any():
        check_rows(
            rows,
            ~has_reference,
            "Studies may have different reference levels, and some do not say",
            "Name it in a column 'reference'.",
        )
    return rows
