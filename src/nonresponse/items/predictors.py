"""Checks of whether an item's answers and predictors can stand in for its missing answers."""

import numpy as np

from nonresponse._linalg.arrays import BoolArray
from nonresponse.data.features import Features
from nonresponse.data.leakage import find_sparse_levels
from nonresponse.data.rounding import MIN_DISCLOSED_COUNT
from nonresponse.findings import FindingCode, Findings

# Shares of the missing answers that lie at a predictor's values with hardly any answer.
_MIN_REPORTED_SHARE = 0.1
_MIN_OMITTED_SHARE = 0.9
_LOW_RESPONSE_RATE = 0.5


def select_item_features(name: str, features: Features, answered: BoolArray, findings: Findings) -> Features:
    """Return the `features` that vary, less those that only show whether the item `name` was `answered`."""
    if not features.variables:
        return features
    missing_count = np.count_nonzero(~answered)
    min_reported_count = max(_MIN_REPORTED_SHARE * missing_count, MIN_DISCLOSED_COUNT)
    _report_extrapolation(name, features, answered, min_reported_count, findings)
    omitted_names = set()
    for variable, categories in features.iter_as_categorical():
        is_sparse = find_sparse_levels(categories, answered, np.ones(len(answered), bool))
        unmatched_count = np.count_nonzero(is_sparse[categories.codes] & ~answered)
        if unmatched_count < min_reported_count:
            continue
        consequence = "Those cases are assumed to be like the others in it"
        if unmatched_count >= _MIN_OMITTED_SHARE * missing_count:
            omitted_names.add(variable.name)
            consequence = "So it was not used as a predictor"
        findings.add_warning(
            FindingCode.ITEM_LEVELS_WITHOUT_ANSWERS,
            f"Hardly anyone answered '{name}' at some values of '{variable.name}', or where that is missing. "
            f"{consequence}. If they were not asked, name who was with --universe.",
        )
    indices = [
        index
        for index, (variable, column) in enumerate(zip(features.variables, features.columns, strict=True))
        if variable.name not in omitted_names and len(np.unique(column)) > 1
    ]
    variables = tuple(features.variables[index] for index in indices)
    return Features(variables, tuple(features.columns[index] for index in indices))


def _report_extrapolation(
    name: str, features: Features, answered: BoolArray, min_count: float, findings: Findings
) -> None:
    """Warn if at least `min_count` missing answers lie beyond the answers' range of a numeric predictor."""
    for variable, values in features.iter_numeric():
        known_values = values[answered & ~np.isnan(values)]
        if len(known_values) and np.sum((values < known_values.min()) | (values > known_values.max())) >= min_count:
            findings.add_warning(
                FindingCode.ITEM_LEVELS_WITHOUT_ANSWERS,
                f"Nobody answered '{name}' at the lowest or highest values of '{variable.name}', so the results are "
                "extrapolated there. If they were not asked, name who was with --universe.",
            )


def report_low_item_response(name: str, answered: BoolArray, findings: Findings) -> None:
    """Warn if most of those who were asked the item `name` have not `answered` it."""
    if answered.mean() < _LOW_RESPONSE_RATE:
        findings.add_warning(
            FindingCode.LOW_ITEM_RESPONSE,
            f"Under half of those asked answered '{name}', so its results rest largely on the predictors. If some "
            "were not asked, name who was with --universe.",
        )
