"""Diagnostics of each response stage and of the final weights, for the report."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.dispositions import count_statuses
from nonresponse.design.kish import compute_kish_effect
from nonresponse.evaluation.metrics import compute_auc, compute_reliability_table
from nonresponse.findings import FindingCode, Findings
from nonresponse.models.base import PropensityModel
from nonresponse.models.patterns import average_by_pattern
from nonresponse.weighting.pipeline import FittedPipeline
from nonresponse.weighting.stages import ResponseStage

_MAX_PLAUSIBLE_AUC = 0.95


@dataclass(frozen=True)
class StageDiagnostics:
    """The fit of one response stage.

    `method` describes the adjustment, and is empty if all cases shared one factor. `auc` is NaN without a model.
    """

    name: str
    passed_propensities: FloatArray
    lost_propensities: FloatArray
    predictors: list[str]
    model: PropensityModel | None
    auc: float
    groups: pd.DataFrame
    method: str
    max_factor: float
    refits_trees: bool
    reassigns_classes: bool


@dataclass(frozen=True)
class WeightingDiagnostics:
    """`base_weights` and `final_weights` are the respondents'. `titles` has the variables' names with their labels."""

    counts: dict[str, int]
    stages: list[StageDiagnostics]
    base_weights: FloatArray
    final_weights: FloatArray
    calibration: str
    titles: dict[str, str]
    has_estimated_totals: bool

    @property
    def factors(self) -> FloatArray:
        return self.final_weights / self.base_weights

    @property
    def kish_before(self) -> float:
        return compute_kish_effect(self.base_weights)

    @property
    def kish_after(self) -> float:
        return compute_kish_effect(self.final_weights)


def compute_diagnostics(pipeline: FittedPipeline, titles: dict[str, str], findings: Findings) -> WeightingDiagnostics:
    """Return the diagnostics of the full sample, and warn of a stage whose response is almost perfectly predicted."""
    sample = pipeline.sample
    final_weights = pipeline.full_sample.final_weights
    return WeightingDiagnostics(
        counts=count_statuses(sample.status),
        stages=[_compute_stage_diagnostics(pipeline, stage, findings) for stage in sample.stages],
        base_weights=sample.base_weights[sample.respondents][final_weights != 0],
        final_weights=final_weights[final_weights != 0],
        calibration=pipeline.describe(),
        titles=titles,
        has_estimated_totals=pipeline.has_estimated_totals,
    )


def _compute_stage_diagnostics(pipeline: FittedPipeline, stage: ResponseStage, findings: Findings) -> StageDiagnostics:
    output = pipeline.full_sample.stages[stage.name]
    adjustment = pipeline.adjustments[stage.name]
    features = stage.features
    weights = output.inputs.weights * stage.adjusted
    model = adjustment.model
    method = adjustment.method
    auc = np.nan
    plotted_propensity = output.propensity
    if model and features:
        oof_propensity = adjustment.oof_propensity
        folds = adjustment.folds
        auc = compute_auc(oof_propensity, stage.passed, weights, features.patterns, folds)
        plotted_propensity = average_by_pattern(oof_propensity, features, weights) if folds is None else oof_propensity
    if auc > _MAX_PLAUSIBLE_AUC:
        prefix = pipeline.sample.get_finding_prefix(stage.name)
        findings.add_warning(
            FindingCode.NEAR_PERFECT_AUC,
            f"{prefix}The predictors tell respondents from nonrespondents almost without "
            f"error (AUC {auc:.2f}). Check that all were known before fieldwork. If so, some kinds of case have no "
            "respondents to stand for them.",
        )
    return StageDiagnostics(
        name=stage.name,
        passed_propensities=output.propensity[stage.passed & stage.adjusted],
        lost_propensities=output.propensity[stage.reached & ~stage.passed],
        predictors=[variable.name for variable in features.variables] if features else [],
        model=model,
        auc=auc,
        groups=compute_reliability_table(plotted_propensity, stage.passed, weights),
        method=method.describe() if method else "",
        max_factor=method.limit if method else np.inf,
        reassigns_classes=adjustment.reassigns_classes,
        refits_trees=adjustment.refits_trees,
    )
