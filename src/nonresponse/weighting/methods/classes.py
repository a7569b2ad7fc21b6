"""Weighting within classes of similar response propensity."""

from typing import NamedTuple, SupportsIndex

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse._runtime.messages import format_count, format_list
from nonresponse.data.features import Features
from nonresponse.data.leakage import MIN_RESPONDENT_COUNT
from nonresponse.findings import FindingCode, Findings
from nonresponse.weighting.methods.groups import (
    GroupedAdjustment,
    MinGroupSize,
    compute_group_ratios,
    find_merged_groups,
)
from nonresponse.weighting.methods.stage_data import AdjustmentFactors, StageInput

_FACTOR_DESCRIPTIONS = {
    "weighted": "weighted response rate",
    "unweighted": "unweighted response rate",
    "propensity": "mean propensity",
}


class ClassAssignment(NamedTuple):
    """Each case's class, and each class's mean propensity."""

    case_classes: IntArray
    mean_propensities: FloatArray

    def compute_distance(self, left: IntArray, right: IntArray) -> FloatArray:
        return np.abs(self.mean_propensities[left] - self.mean_propensities[right])


class PropensityClasses(GroupedAdjustment):
    """Without `reassigns_classes`, cases keep their full-sample class in every replicate."""

    def __init__(
        self,
        max_factor: float | None,
        min_size: MinGroupSize,
        features: Features,
        *,
        class_count: int,
        cut_rule: str,
        factor_rule: str,
        reassigns_classes: bool,
    ) -> None:
        super().__init__(max_factor, min_size)
        self.class_count = class_count
        self.cut_rule = cut_rule
        self.factor_rule = factor_rule
        self.reassigns_classes = reassigns_classes
        self._patterns = features.patterns
        self._has_frequent_pattern = np.bincount(self._patterns)[self._patterns] >= MIN_RESPONDENT_COUNT

    def fit(self, inputs: StageInput, propensity: FloatArray, findings: Findings) -> AdjustmentFactors:
        self.assignment = self.assign_classes(inputs, propensity)
        merged = self.fit_groups(
            inputs, self.assignment.case_classes, self.class_count, self.assignment.compute_distance
        )
        self._filled_count = len(np.unique(self.assignment.case_classes[inputs.counts > 0]))
        if self._filled_count < self.class_count:
            cause = "Propensities are tied" if self.cut_rule == "quantile" else "Some classes hold no case"
            findings.add_note(
                FindingCode.FEWER_CLASSES,
                f"{cause}, so there are {format_count(self._filled_count, 'class', 'classes')} and not "
                f"{self.class_count}.",
            )
        merges = [f"class {index + 1} with class {merged[index] + 1}" for index in find_merged_groups(merged)]
        if merges:
            findings.add_warning(
                FindingCode.GROUPS_MERGED,
                f"Classes with {self.describe_merge_cause()}, or with a factor over {self.limit:.3g}, were merged with "
                f"their nearest neighbour: {format_list(merges)}.",
            )
        return self(inputs, propensity)

    def __call__(self, inputs: StageInput, propensity: FloatArray) -> AdjustmentFactors:
        assignment = self.assign_classes(inputs, propensity) if self.reassigns_classes else self.assignment
        merged = self.merge_groups(inputs, assignment.case_classes, self.class_count, assignment.compute_distance)
        counts = inputs.counts
        if self.factor_rule == "weighted":
            numerators = inputs.target_weights
            denominators = inputs.respondent_weights
        elif self.factor_rule == "unweighted":
            # Where response is redrawn, a respondent counts by the multiplier of its weight.
            multipliers = np.zeros(len(counts))
            np.divide(inputs.respondent_weights, inputs.target_weights, out=multipliers, where=counts > 0)
            numerators = counts
            denominators = counts * multipliers
        else:
            numerators = counts
            denominators = counts * propensity
        factors = compute_group_ratios(merged[assignment.case_classes], numerators, denominators)
        return AdjustmentFactors(
            self.cap_factors(inputs.to_block(), factors[None])[0], self.get_merge_fallbacks(merged)
        )

    def describe(self) -> str:
        return (
            f"Cases were sorted into {format_count(self._filled_count, 'propensity class', 'propensity classes')} of "
            f"equal {'size' if self.cut_rule == 'quantile' else 'width'}. Weights were divided by the class's "
            f"{_FACTOR_DESCRIPTIONS[self.factor_rule]} and scaled to keep the weight total."
        ) + self.describe_min_size("Classes")

    def format_group(self, group: SupportsIndex) -> str:
        return f"class {int(group) + 1}"

    def assign_classes(self, inputs: StageInput, propensity: FloatArray) -> ClassAssignment:
        counts = inputs.counts
        # Out-of-fold propensities of identical cases differ by their own response, which must not separate them.
        pattern_means = compute_group_ratios(self._patterns, counts * propensity, counts)
        propensity = np.where(self._has_frequent_pattern, pattern_means, propensity).round(12)
        drawn_propensities = propensity[counts > 0]
        shares = np.arange(1, self.class_count) / self.class_count
        if self.cut_rule == "quantile":
            cuts = np.quantile(drawn_propensities, shares, weights=counts[counts > 0], method="inverted_cdf")
        else:
            cuts = drawn_propensities.min() + np.ptp(drawn_propensities) * shares
        case_classes = np.searchsorted(cuts, propensity)
        mean_propensities = np.zeros(self.class_count)
        mean_propensities[case_classes] = compute_group_ratios(case_classes, counts * propensity, counts)
        return ClassAssignment(case_classes, mean_propensities)
