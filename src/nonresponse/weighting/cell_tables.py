"""The table of the weighting cells or classes, and each case's cell."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import IntArray, safe_divide
from nonresponse.weighting.adjustment import StageOutput
from nonresponse.weighting.methods.groups import GroupedAdjustment
from nonresponse.weighting.pipeline import FittedPipeline
from nonresponse.weighting.reference.step import FittedReferenceAdjustment


class _GroupedStage(NamedTuple):
    """The `cases` that a step adjusts by groups, and the number of each one's merged cell.

    With a reference, its rows follow the sample's cases.
    """

    name: str
    method: GroupedAdjustment
    output: StageOutput
    cases: IntArray
    numbers: IntArray


def build_cells_table(pipeline: FittedPipeline) -> pd.DataFrame:
    """Return a row for each cell as defined. Cells that were merged share their number `cell`, rate and factor."""
    tables = []
    for name, method, output, cases, numbers in _iter_grouped_stages(pipeline):
        groups, first_indices, case_groups = np.unique(method.case_groups[cases], True, True)
        weights = output.inputs.target_weights[cases]
        passed = output.inputs.responded[cases]
        is_in_sample = cases < len(pipeline.sample.rows)
        rates = safe_divide(np.bincount(numbers, weights * passed), np.bincount(numbers, weights))
        table = {
            "stage": name,
            "cell": numbers[first_indices],
            "definition": [method.format_group(group) for group in groups],
            "cases": np.bincount(case_groups, is_in_sample).astype(int),
            "respondents": np.bincount(case_groups, passed).astype(int),
            "weight_total": np.bincount(case_groups, weights),
            "response_rate": rates[numbers[first_indices]] if is_in_sample.all() else np.nan,
            "factor": output.factors.values[cases[first_indices]],
        }
        tables.append(pd.DataFrame(table).sort_values("cell", kind="stable"))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def build_case_cells_frame(pipeline: FittedPipeline) -> pd.DataFrame:
    """Return each input row's cell at each stage that has cells. It is missing for a case that is in none."""
    sample = pipeline.sample
    columns = {}
    for stage in _iter_grouped_stages(pipeline):
        is_in_sample = stage.cases < len(sample.rows)
        numbers = pd.Series(stage.numbers[is_in_sample], sample.rows[stage.cases[is_in_sample]], dtype="Int64")
        columns[stage.name] = numbers.reindex(range(len(sample.status)))
    return pd.concat([sample.ids, pd.DataFrame(columns)], axis=1) if columns else pd.DataFrame()


def _iter_grouped_stages(pipeline: FittedPipeline) -> Iterator[_GroupedStage]:
    for name, step in pipeline.steps.items():
        if isinstance(step, FittedReferenceAdjustment):
            method, output = step.adjuster.method, step.stacked_output
            is_adjusted = output.inputs.weights > 0
        elif name in pipeline.adjustments:
            method, output = pipeline.adjustments[name].method, pipeline.full_sample.stages[name]
            is_adjusted = pipeline.sample.get_stage(name).adjusted & (output.inputs.weights > 0)
        else:
            continue
        if isinstance(method, GroupedAdjustment):
            cases = np.flatnonzero(is_adjusted)
            _, indices = np.unique(method.merged_groups[method.case_groups[cases]], return_inverse=True)
            yield _GroupedStage(name, method, output, cases, indices + 1)
