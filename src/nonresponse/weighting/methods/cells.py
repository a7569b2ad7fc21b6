"""Weighting within cells: the crossed predictors, or the leaves of a tree."""

from typing import SupportsIndex

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray, safe_divide
from nonresponse._runtime.messages import format_count, format_list, format_quoted_list
from nonresponse.data.features import Features
from nonresponse.data.grouping import BIN_COUNT, group_all_variables, needs_binning
from nonresponse.findings import FindingCode, Findings
from nonresponse.weighting.methods.groups import (
    GroupDistance,
    GroupedAdjustment,
    MinGroupSize,
    compute_group_ratios,
    find_merged_groups,
)
from nonresponse.weighting.methods.stage_data import AdjustmentFactors, StageInput


class TreeLeafCells(GroupedAdjustment):
    """A tree's leaves as cells. In place of propensities it takes each case's leaf, numbered from left to right."""

    def fit(self, inputs: StageInput, propensity: FloatArray, findings: Findings) -> AdjustmentFactors:
        leaves = propensity.astype(np.int64)
        merged = self.fit_groups(inputs, leaves, int(leaves.max()) + 1, _make_rate_distance(inputs, leaves))
        merges = [f"leaf {index + 1} with leaf {merged[index] + 1}" for index in find_merged_groups(merged)]
        if merges:
            findings.add_warning(
                FindingCode.GROUPS_MERGED,
                f"Leaves with {self.describe_merge_cause()}, or with a factor over {self.limit:.3g}, were merged with "
                f"the leaf beside them that has the nearer rate: {format_list(merges)}.",
            )
        return self(inputs, propensity)

    def __call__(self, inputs: StageInput, propensity: FloatArray) -> AdjustmentFactors:
        leaves = propensity.astype(np.int64)
        merged = self.merge_groups(inputs, leaves, int(leaves.max()) + 1, _make_rate_distance(inputs, leaves))
        return _compute_cell_factors(inputs, merged[leaves], self.get_merge_fallbacks(merged))

    def describe(self) -> str:
        text = "The leaves were the cells, and weights were divided by the cell's weighted response rate."
        return text + self.describe_min_size("Leaves")

    def format_group(self, group: SupportsIndex) -> str:
        return f"leaf {int(group) + 1}"


class WeightingCells(GroupedAdjustment):
    """Cells are sorted by the predictors in the order given, so a merge gives up the last predictors first."""

    def __init__(
        self, max_factor: float | None, min_size: MinGroupSize, features: Features, findings: Findings
    ) -> None:
        super().__init__(max_factor, min_size)
        self._variable_names = [variable.name for variable in features.variables]
        binned_names = [variable.name for variable, values in features.iter_numeric() if needs_binning(values)]
        if binned_names:
            findings.add_note(
                FindingCode.PREDICTORS_BINNED,
                f"For the cells, {format_quoted_list(binned_names)} was cut into {BIN_COUNT} groups of equal size.",
            )
        variables = group_all_variables(features).values()
        self._level_labels = [categories.labels for categories in variables]
        level_codes = np.column_stack([categories.codes for categories in variables])
        self._cell_levels, case_cells = np.unique(level_codes, axis=0, return_inverse=True)
        self.case_cells = case_cells.ravel()

    def compute_leave_one_out_rates(self, inputs: StageInput) -> FloatArray:
        """Return, for each case, the response rate of the other cases in its cell."""
        cells = self.case_cells
        respondent_totals = np.bincount(cells, inputs.respondent_weights)[cells] - inputs.respondent_weights
        totals = np.bincount(cells, inputs.weights)[cells] - inputs.weights
        return safe_divide(respondent_totals, totals, 1 / inputs.mean_factor)

    def fit(self, inputs: StageInput, propensity: FloatArray, findings: Findings) -> AdjustmentFactors:
        merged = self.fit_groups(inputs, self.case_cells, len(self._cell_levels), self._compute_distance)
        merged_cells = find_merged_groups(merged)
        if len(merged_cells):
            merges = (f"({self.format_group(cell)}) with ({self.format_group(merged[cell])})" for cell in merged_cells)
            # A minimum size merges the smallest cells, whose definitions would describe a few cases.
            details = "see cells.csv" if self.min_size.respondent_count > 1 else format_list(merges, 3)
            findings.add_warning(
                FindingCode.GROUPS_MERGED,
                f"{format_count(len(merged_cells), 'cell')} of {len(merged):,} had {self.describe_merge_cause()}, or "
                f"a factor over {self.limit:.3g}, and merged with the nearest neighbour: {details}.",
            )
        return self(inputs, propensity)

    def __call__(self, inputs: StageInput, propensity: FloatArray) -> AdjustmentFactors:
        merged = self.merge_groups(inputs, self.case_cells, len(self._cell_levels), self._compute_distance)
        return _compute_cell_factors(inputs, merged[self.case_cells], self.get_merge_fallbacks(merged))

    def describe(self) -> str:
        return (
            f"The predictors were crossed into {format_count(len(self._cell_levels), 'cell')}, and weights were "
            f"divided by the cell's weighted response rate.{self.describe_min_size('Cells')}"
        )

    def _compute_distance(self, left: IntArray, right: IntArray) -> FloatArray:
        """Rank pairs of cells by the first predictor in which they differ, and then by the difference there."""
        differences = np.abs(self._cell_levels[left] - self._cell_levels[right])
        first_index = (differences > 0).argmax(axis=1)
        first_difference = differences[np.arange(len(differences)), first_index]
        distance = len(self._variable_names) - first_index - 1 / (1 + first_difference)
        return np.where(first_difference > 0, distance, 0.0)

    def format_group(self, group: SupportsIndex) -> str:
        parts = zip(self._variable_names, self._level_labels, self._cell_levels[group], strict=True)
        return ", ".join(f"{name} = {labels[code]}" for name, labels, code in parts)


def _make_rate_distance(inputs: StageInput, leaves: IntArray) -> GroupDistance:
    rates = safe_divide(np.bincount(leaves, inputs.respondent_weights), np.bincount(leaves, inputs.weights), 0.0)
    return lambda left, right: np.abs(rates[left] - rates[right])


def _compute_cell_factors(inputs: StageInput, case_cells: IntArray, fallbacks: frozenset[str]) -> AdjustmentFactors:
    factors = compute_group_ratios(case_cells, inputs.target_weights, inputs.respondent_weights)
    return AdjustmentFactors(inputs.scale_to_total(factors), fallbacks)
