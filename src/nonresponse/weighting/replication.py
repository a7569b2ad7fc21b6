"""Choose the replicate scheme that a job asks for."""

import numpy as np
import pandas as pd

from nonresponse._runtime.memory import check_memory
from nonresponse.data.case_columns import read_design_weights
from nonresponse.data.columns import to_float_array
from nonresponse.data.typed import TypedColumns
from nonresponse.design.bootstrap import BootstrapScheme
from nonresponse.design.half_samples import HalfSampleScheme
from nonresponse.design.jackknife import JackknifeScheme
from nonresponse.design.replicate_scheme import ReplicateScheme, limit_df
from nonresponse.design.supplied import SuppliedReplicates, SuppliedReplicateSpec
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.weighting.defaults import MAX_REPLICATE_COUNT
from nonresponse.weighting.parameters import SampleParameters
from nonresponse.weighting.sample import SurveySample

MAX_REPLICATE_WEIGHT_COUNT = 1_000_000_000
# Eight bytes for the weight, and a quarter as much again while it is estimated from and written.
_BYTES_PER_WEIGHT = 10


def plan_replicates(
    columns: TypedColumns, sample: SurveySample, parameters: SampleParameters, findings: Findings
) -> ReplicateScheme:
    if sample.replicate_columns:
        replicates: ReplicateScheme = _read_supplied_replicates(columns, sample, parameters, findings)
    else:
        replicates = _generate_replicates(sample, parameters, findings)
    if parameters.df and replicates.df < parameters.df:
        findings.add_note(
            FindingCode.DF_LOWERED,
            f"--df was lowered to {replicates.df:,}, the most that {len(replicates):,} replicates have.",
        )
    return replicates


def _read_supplied_replicates(
    columns: TypedColumns, sample: SurveySample, parameters: SampleParameters, findings: Findings
) -> SuppliedReplicates:
    names = sample.replicate_columns
    _check_size(len(names), sample)
    supplied = np.empty((len(names), len(sample.rows)))
    for row, name in zip(supplied, names, strict=True):
        column = columns.get_cells(name, "named in --replicate-weights", sample.rows)
        # No model can be fitted with a negative weight, but calibration can carry one.
        signs = np.where(to_float_array(column) < 0, -1, 1) if parameters.method == "none" else 1
        row[:] = signs * read_design_weights(
            pd.Series(to_float_array(column) * signs, column.index, name=name), sample.responded, zero_is_absent=False
        )
    max_df = len(names) - (parameters.variance != "jackknife")
    declared = SuppliedReplicateSpec(
        names=names,
        kind=str(parameters.variance),
        fay=parameters.fay,
        scales=parameters.replicate_scale,
        df=parameters.df,
        design_df=min(sample.design.df, max_df) if parameters.psu else None,
        layout=sample.design.layout if parameters.psu else None,
        strata=sample.design.layout.stratum if parameters.strata else None,
    )
    return SuppliedReplicates(supplied, sample.base_weights, declared, findings)


def _generate_replicates(sample: SurveySample, parameters: SampleParameters, findings: Findings) -> ReplicateScheme:
    first_stage = sample.design.stages[0]
    has_weight = sample.responded & (sample.base_weights > 0)
    if (
        parameters.replicates
        and np.ptp(first_stage.unit[has_weight]) == 0
        and first_stage.share_by_case[has_weight].any()
    ):
        raise InputError(
            "All respondents lie in one PSU, so no standard error can be estimated. Check --psu, or use --replicates 0."
        )
    replicates: ReplicateScheme
    if parameters.variance == "jackknife" and parameters.replicates:
        replicates = JackknifeScheme(
            sample.design, parameters.replicates, not sample.responded.all(), parameters.seed, findings
        )
    elif parameters.variance in ("brr", "fay") and parameters.replicates:
        replicates = HalfSampleScheme(
            sample.design, parameters.replicates, parameters.fay, not sample.responded.all(), parameters.seed, findings
        )
    else:
        replicates = BootstrapScheme(sample.design, parameters.replicates or 0)
    replicates.df = limit_df(parameters.df or replicates.df, replicates.kind, len(replicates))
    _check_size(len(replicates), sample)
    return replicates


def _check_size(count: int, sample: SurveySample) -> None:
    respondents = len(sample.respondents)
    description = f"{count:,} replicates of {respondents:,} respondents"
    if count > MAX_REPLICATE_COUNT or count * respondents > MAX_REPLICATE_WEIGHT_COUNT:
        raise InputError(
            f"{description} are over the limit of {MAX_REPLICATE_COUNT:,} replicates and "
            f"{MAX_REPLICATE_WEIGHT_COUNT:,} weights. Use a bootstrap with fewer --replicates."
        )
    check_memory(_BYTES_PER_WEIGHT * count * respondents, description, "Use fewer --replicates.")
