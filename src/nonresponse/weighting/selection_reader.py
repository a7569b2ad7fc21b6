"""Read the selection weight of the cases that pass the stage after which it applies."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.columns import format_row_numbers, parse_numbers, to_float_array
from nonresponse.data.weights import validate_weights
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.weighting.sample import SurveySample
from nonresponse.weighting.stages import ELIGIBILITY, RESPONSE

_ROLE = "the selection weight"
_MAX_MISSING_SHARE = 0.005


def add_selection_weights(sample: SurveySample, name: str, stage_name: str | None, findings: Findings) -> SurveySample:
    """Return `sample` with the selection weights in the column `name`, to be applied after the stage `stage_name`."""
    if stage_name is None:
        _report_earlier_stage(sample, name, findings)
    stage_name = stage_name or RESPONSE
    if stage_name not in (stage.name for stage in sample.stages):
        raise InputError(f"--selection-after {stage_name} does not apply: no case has an unknown eligibility.")
    cases = np.flatnonzero(sample.get_stage(stage_name).passed & sample.eligible)
    column = sample.get_columns().get_cells(name, _ROLE, sample.rows[cases])
    values = to_float_array(column)
    is_lost = ~sample.responded[cases]
    # A weight of 0 for a nonrespondent is a placeholder, and would remove it from the later stages unnoticed.
    is_absent = is_lost & (values == 0)
    if np.isnan(values).mean() > _MAX_MISSING_SHARE:
        is_absent |= is_lost & np.isnan(values)
    if is_absent.any():
        raise InputError(
            f"--selection-after {stage_name} needs the selection weight '{name}' of every case that passed that stage, "
            f"but it is missing or 0 for nonrespondents in {format_row_numbers(column, is_absent)}. Fill it in, or "
            "name a later stage."
        )
    factors = np.ones(len(sample.rows))
    factors[cases] = _impute_missing_weights(column, values, findings)
    return replace(sample, selection_factors=factors, selection_stage=stage_name)


def _impute_missing_weights(column: pd.Series, values: FloatArray, findings: Findings) -> FloatArray:
    """Return the validated selection weights. Interviewers record them, so a few missing ones get the median."""
    is_missing = np.isnan(values)
    if 0 < is_missing.mean() <= _MAX_MISSING_SHARE:
        findings.add_warning(
            FindingCode.SELECTION_WEIGHTS_IMPUTED,
            f"The selection weight '{column.name}' is missing in {format_row_numbers(column, is_missing)}. The other "
            "cases' median is used there.",
        )
        column = pd.Series(np.where(is_missing, np.nanmedian(values), values), column.index, name=column.name)
    return validate_weights(column)


def _report_earlier_stage(sample: SurveySample, name: str, findings: Findings) -> None:
    """Report a selection weight that the last stage's nonrespondents have too, since it was then made before it."""
    if len(sample.stages) < 2 or sample.stages[-2].name == ELIGIBILITY:
        return
    rows = sample.rows[sample.stages[-1].reached & ~sample.responded]
    if len(rows) and np.mean(parse_numbers(sample.get_columns().get_cells(name, _ROLE, rows))[0] > 0) > 0.9:
        stage_name = sample.stages[-2].name
        findings.add_warning(
            FindingCode.SELECTION_AFTER_LAST_STAGE,
            f"The selection weight '{name}' was applied after the last stage, but nonrespondents who passed the stage "
            f"'{stage_name}' have one too. If they were selected before they failed to respond, add "
            f"--selection-after {stage_name}, or else the weight total may be biased.",
        )
