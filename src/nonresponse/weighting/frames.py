"""The tables of weights and of factors, with a row for each input row."""

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray, IntArray, safe_divide
from nonresponse.data.dispositions import INELIGIBLE, STATUSES
from nonresponse.weighting.pipeline import FittedPipeline
from nonresponse.weighting.stages import ELIGIBILITY


def build_weights_frame(pipeline: FittedPipeline) -> pd.DataFrame:
    """Return each row's id, status, response propensity over all stages, and final weight."""
    sample = pipeline.sample
    stage_propensities = [stage.propensity for stage in pipeline.full_sample.stages.values()]
    propensity = _scatter_to_rows(np.prod(stage_propensities, axis=0), sample.rows, len(sample.status))
    has_propensity = (sample.status != INELIGIBLE) & pipeline.adjusts_nonresponse
    return sample.ids.to_frame().assign(
        status=pd.Series(STATUSES).take(sample.status).reset_index(drop=True),
        propensity=np.where(has_propensity, propensity, np.nan),
        weight=_get_final_weights(pipeline),
    )


def build_factors_frame(pipeline: FittedPipeline) -> pd.DataFrame:
    """Return each step's factor. A case's factor is 0 at the step that loses it, and missing after that."""
    sample = pipeline.sample
    output = pipeline.full_sample
    row_count = len(sample.status)
    is_ineligible = sample.status == INELIGIBLE
    factors = {ELIGIBILITY: np.ones(row_count)} if is_ineligible.any() else {}
    previous_weights = sample.base_weights
    for name, weights in output.case_weights.items():
        if name in output.stages:
            stage = sample.get_stage(name)
            cases = np.flatnonzero(stage.reached)
            step_factors = output.stages[name].factors.values * stage.passed
        else:
            cases = pipeline.active_cases[name]
            step_factors = safe_divide(weights, previous_weights, 1.0)
        factors[name] = _scatter_to_rows(step_factors[cases], sample.rows[cases], row_count)
        previous_weights = weights
    if is_ineligible.any():
        factors[ELIGIBILITY][is_ineligible] = 0
    columns = {"base_weight": sample.all_base_weights, **factors, "weight": _get_final_weights(pipeline)}
    return pd.concat([sample.ids, pd.DataFrame(columns)], axis=1)


def _get_final_weights(pipeline: FittedPipeline) -> FloatArray:
    sample = pipeline.sample
    return _scatter_to_rows(pipeline.full_sample.final_weights, sample.respondent_rows, len(sample.status), 0.0)


def _scatter_to_rows(values: FloatArray, rows: IntArray, row_count: int, fill_value: float = np.nan) -> FloatArray:
    column = np.full(row_count, fill_value)
    column[rows] = values
    return column
