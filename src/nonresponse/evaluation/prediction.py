"""Encodes and scores a new sample, and reports where it differs from a model's training data."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse._runtime.messages import format_count, format_quoted_list
from nonresponse.data.columns import MISSING_LABEL, Categories, format_label
from nonresponse.data.features import Features, Variable, encode_levels
from nonresponse.data.frames import get_column, normalize_name
from nonresponse.data.ranges import ValueRange
from nonresponse.data.typed import TypedColumns
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.models.base import PropensityModel
from nonresponse.models.intervals import BayesianModel, compute_intervals

OUTPUT_COLUMNS = ("propensity", "risk_rank", "flagged", "ci_low", "ci_high")
_MAX_MEAN_SHIFT = 0.15
_MIN_CASES_FOR_MEAN_SHIFT = 100
_OUTLIER_SIGNIFICANCE_LEVEL = 0.001
_COLUMN_ROLE = "a predictor of the model"


def mask_training_missing_codes(
    frame: pd.DataFrame, model: PropensityModel, exempt_names: Iterable[str], findings: Findings
) -> pd.DataFrame:
    """Return a copy of `frame` without the codes that the training file declared missing, except in `exempt_names`."""
    frame = frame.copy(deep=False)
    exempt_keys = set(map(normalize_name, exempt_names))
    for variable in model.variables_:
        column = get_column(frame, variable.name, _COLUMN_ROLE)
        if normalize_name(variable.name) in exempt_keys:
            continue
        masked = variable.mask_missing_codes(column)
        if masked is not column:
            frame[column.name] = masked
            masked_count = masked.isna().sum() - column.isna().sum()
            findings.add_note(
                FindingCode.TRAINING_MISSING_CODES,
                f"In {format_count(masked_count, 'case')}, '{variable.name}' has a code that the training file "
                "declared missing, and is taken as missing.",
            )
    return frame


def encode_new_cases(columns: TypedColumns, model: PropensityModel, findings: Findings) -> Features:
    """Encode `columns` as the model's training data were, and warn of unseen and extreme values."""
    rows = np.arange(len(columns.frame))
    encoded: list[FloatArray | IntArray] = []
    categories_by_name: dict[str, Categories] = {}
    for variable, had_missing, value_range in zip(model.variables_, model.has_missing_, model.ranges_, strict=True):
        name = variable.name
        if variable.levels is None:
            values = columns.get_numbers(name, _COLUMN_ROLE, rows)
            _check_numeric_values(name, values, had_missing, ValueRange(*value_range), findings)
            encoded.append(values)
        else:
            categories = columns.get_categories(name, _COLUMN_ROLE, rows, variable.levels).with_missing_level()
            _check_levels_overlap(variable, categories)
            categories_by_name[name] = categories
            encoded.append(encode_levels(variable, categories))
    features = Features(model.variables_, tuple(encoded))
    for message in model.describe_unseen_levels(features, categories_by_name.__getitem__):
        findings.add_warning(FindingCode.UNSEEN_PREDICTOR_LEVELS, message)
    return features


def score_new_cases(model: PropensityModel, features: Features, ids: pd.Series, findings: Findings) -> pd.DataFrame:
    """Return `ids` with those of the `OUTPUT_COLUMNS` that `model` can provide."""
    metadata = model.training_metadata_
    propensity = model.score_encoded(features)
    predictions = ids.to_frame().assign(propensity=propensity)
    predictions["risk_rank"] = predictions["propensity"].rank(method="min").astype(int)
    if "threshold" in metadata:
        predictions["flagged"] = (1 - propensity > metadata["threshold"]).astype(int)
        if "prevalence" not in metadata:
            findings.add_warning(
                FindingCode.THRESHOLD_PREVALENCE_UNKNOWN,
                "The model file does not record the prevalence behind its threshold, which was 0.1 unless --prevalence "
                "was given. Run 'compare' again to flag cases by the observed prevalence.",
            )
    if isinstance(model, BayesianModel):
        predictions[["ci_low", "ci_high"]] = compute_intervals(model, features)[["ci_low", "ci_high"]]
    training_rate = metadata.get("response_rate", np.nan)
    if len(propensity) >= _MIN_CASES_FOR_MEAN_SHIFT and abs(propensity.mean() - training_rate) > _MAX_MEAN_SHIFT:
        findings.add_warning(
            FindingCode.MEAN_PROPENSITY_SHIFT,
            f"The mean propensity is {propensity.mean():.1%}, but {training_rate:.1%} of the training cases responded. "
            "Check that the predictors have the same units and codes.",
        )
    return predictions


def _check_levels_overlap(variable: Variable, categories: Categories) -> None:
    """Raise `InputError` if `categories` has several levels, none of which is a training level of `variable`."""
    is_observed = np.array([label != MISSING_LABEL for label in categories.labels])
    is_known = (variable.match_levels(categories) >= 0) & is_observed
    if len(categories.labels) > 1 and not is_known.any():
        raise InputError(
            f"No value of '{variable.name}' is one that the model knows: the file has "
            f"{format_quoted_list(categories.labels, 5)}, and the model "
            f"{format_quoted_list(variable.levels or (), 5)}. Use the same codes or labels."
        )


def _check_numeric_values(
    name: str, values: FloatArray, had_missing: bool, training_range: ValueRange, findings: Findings
) -> None:
    missing_count = np.count_nonzero(np.isnan(values))
    if missing_count and not had_missing:
        findings.add_warning(
            FindingCode.UNSEEN_MISSING_VALUES,
            f"'{name}' is missing for {format_count(missing_count, 'case')}, but for no training case. They get the "
            "mean propensity over its training values.",
        )
    outlier_count = np.count_nonzero(training_range.is_far_outside(values))
    if not outlier_count:
        return
    # The binomial test accepts a long tail if the training data had one too.
    p_value = bdtrc(outlier_count - 1, len(values), training_range.far_share)
    if p_value < _OUTLIER_SIGNIFICANCE_LEVEL:
        findings.add_warning(
            FindingCode.OUT_OF_RANGE_VALUES,
            f"In {format_count(outlier_count, 'case')}, '{name}' lies far beyond the training cases, which were nearly "
            f"all from {format_label(training_range.low)} to {format_label(training_range.high)}. Check its unit and "
            "its missing codes.",
        )
