"""Find the parts of the reference's population that the sample hardly covers, and the reverse."""

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse._runtime.messages import format_list
from nonresponse.data.features import Features
from nonresponse.data.grouping import group_all_variables
from nonresponse.data.leakage import MIN_RESPONDENT_COUNT
from nonresponse.data.rounding import MIN_DISCLOSED_COUNT
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.weighting.reference.matching import StackedWeights

_MIN_NOTABLE_SHARE = 0.02
_MAX_SHARE_RATIO = 10
_MAX_SHARE_RATIO_OF_RARE_LEVEL = 3
_MAX_OUTSIDE_SHARE = 0.5
# By chance, the share outside the range of n cases exceeds this number over n in about 1 sample in 2,000.
_CHANCE_OUTSIDE_COUNT = 10
_TAIL_SHARE = 0.01
_MAX_UNCOVERED_SHARE = 0.15
_MIN_NAMED_EXCESS = 0.2
_MAX_NAMED_LEVEL_COUNT = 3


def check_marginal_overlap(features: Features, weights: StackedWeights, findings: Findings) -> None:
    """Warn of each predictor with poor overlap. Raise `InputError` for a number whose ranges hardly meet."""
    descriptions = [*_describe_ranges(features, weights), *_describe_levels(features, weights)]
    if descriptions:
        findings.add_warning(
            FindingCode.POOR_OVERLAP,
            f"The files overlap poorly: {format_list(descriptions)}. A few cases get much weight or many get little, "
            "and bias may remain. Merge levels, or limit both files to the population that they share.",
        )


def _describe_ranges(features: Features, weights: StackedWeights) -> list[str]:
    descriptions = []
    files = {"reference": weights.reference, "sample": weights.sample}
    for variable, values in features.iter_numeric():
        for name, other_name in (("reference", "sample"), ("sample", "reference")):
            other_values = values[(files[other_name] > 0) & ~np.isnan(values)]
            is_outside = ((values < other_values.min()) | (values > other_values.max())) & (files[name] > 0)
            share = files[name][is_outside].sum()
            chance_share = _CHANCE_OUTSIDE_COUNT / len(other_values)
            if share < max(_MIN_NOTABLE_SHARE, chance_share) or is_outside.sum() < MIN_DISCLOSED_COUNT:
                continue
            description = f"{share:.0%} of the {name} lies outside the {other_name}'s range of '{variable.name}'"
            if share > _MAX_OUTSIDE_SHARE:
                raise InputError(f"{description}. Give it the same unit and coding in both files, or leave it out.")
            descriptions.append(description)
    return descriptions


def _describe_levels(features: Features, weights: StackedWeights) -> list[str]:
    descriptions = []
    for variable, categories in features.iter_as_categorical():
        sample_shares = categories.count_cases(weights.sample)
        reference_shares = categories.count_cases(weights.reference)
        is_rare = categories.count_cases(weights.sample > 0) < MIN_RESPONDENT_COUNT
        max_ratios = np.where(is_rare, _MAX_SHARE_RATIO_OF_RARE_LEVEL, _MAX_SHARE_RATIO)
        for name, is_short in (
            ("sample", reference_shares > np.maximum(max_ratios * sample_shares, _MIN_NOTABLE_SHARE)),
            ("reference", sample_shares > np.maximum(_MAX_SHARE_RATIO * reference_shares, _MIN_NOTABLE_SHARE)),
        ):
            descriptions += [
                f"{variable.name} = {categories.labels[level]} is far rarer in the {name}"
                for level in np.flatnonzero(is_short)
            ]
    return descriptions


def check_joint_overlap(
    features: Features, propensity: FloatArray, weights: StackedWeights, findings: Findings
) -> None:
    """Warn if much of the reference has a lower out-of-fold `propensity` than nearly all of the sample."""
    sample_propensity = propensity[weights.sample > 0]
    is_uncovered = (propensity < np.quantile(sample_propensity, _TAIL_SHARE)) & (weights.reference > 0)
    share = weights.reference[is_uncovered].sum()
    if share > _MAX_UNCOVERED_SHARE and is_uncovered.sum() >= MIN_DISCLOSED_COUNT:
        levels = _find_typical_levels(features, is_uncovered, weights.reference)
        typical = f", above all those with {format_list(levels)}" if levels else ""
        findings.add_warning(
            FindingCode.POOR_OVERLAP,
            f"The files overlap poorly: {share:.0%} of the reference is of kinds that make up at most "
            f"{_TAIL_SHARE:.0%} of the sample{typical}. The estimates for that part rest on very few cases.",
        )


def _find_typical_levels(features: Features, is_member: BoolArray, weights: FloatArray) -> list[str]:
    """Return the levels whose share among the cases `is_member` most exceeds their share among all cases."""
    excesses = {}
    for name, categories in group_all_variables(features).items():
        excess = categories.count_cases(weights * is_member) / weights[is_member].sum() - categories.count_cases(
            weights
        )
        level = excess.argmax()
        if excess[level] > _MIN_NAMED_EXCESS and categories.count_cases(is_member)[level] >= MIN_DISCLOSED_COUNT:
            excesses[f"{name} = {categories.labels[level]}"] = excess[level]
    return sorted(excesses, key=excesses.__getitem__, reverse=True)[:_MAX_NAMED_LEVEL_COUNT]
