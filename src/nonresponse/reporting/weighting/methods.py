"""The weighting report's description of the methods that the run used."""

import numpy as np

from nonresponse._runtime.messages import format_count, format_quoted_list
from nonresponse.data.suppression import format_case_count, is_small
from nonresponse.models.linear.logit import Logit
from nonresponse.reporting.weighting.disclosure import can_show_stage_counts, find_suppressed_counts
from nonresponse.reporting.weighting.followup import describe_followup_method
from nonresponse.reporting.weighting.tables import ReportedSettings, WeightingTables
from nonresponse.weighting.bias_analysis.diagnostics import StageDiagnostics
from nonresponse.weighting.stages import ELIGIBILITY, RESPONSE
from nonresponse.weighting.weights_directory import describe_variance_method

_MAX_LISTED_PREDICTORS = 100


def describe_methods(tables: WeightingTables, settings: ReportedSettings) -> list[str]:
    """Return paragraphs on the sample, each response stage, the later steps, and the variance."""
    sample = f"{_describe_sample_size(tables)} {_describe_base_weights(settings)}".strip()
    sample = f"{sample} {describe_followup_method(tables, settings.followup_weight)}".strip()
    stages = [_describe_stage(tables, settings, stage) for stage in tables.diagnostics.stages]
    later_steps = tables.diagnostics.calibration
    if settings.selection_weight:
        selection = f"Respondents' weights were multiplied by the selection weight '{settings.selection_weight}'."
        if settings.selection_after not in (None, RESPONSE):
            selection = (
                f"The selection weight '{settings.selection_weight}' was applied after the {settings.selection_after} "
                "stage, so the later stages kept the total of the weights that include it."
            )
        later_steps = f"{selection} {later_steps}".strip()
    variance = [describe_variance_method(tables.stored.metadata)]
    if tables.stored.metadata.replicates:
        variance += _describe_replication(tables.diagnostics.stages, settings)
    variance.append(f"The random seed was {settings.seed}.")
    return [sample, *stages, later_steps, " ".join(variance)]


def _describe_sample_size(tables: WeightingTables) -> str:
    counts = tables.diagnostics.counts
    if "total" in find_suppressed_counts(tables) or is_small(counts["ineligible"]):
        return "Ineligible cases were set aside." if counts["ineligible"] else ""
    text = f"The sample had {format_count(sum(counts.values()), 'case')}"
    if counts["ineligible"]:
        text += f", of which {counts['ineligible']:,} were ineligible and set aside"
    return f"{text}."


def _describe_base_weights(settings: ReportedSettings) -> str:
    if settings.base_weight:
        return f"Base weights came from '{settings.base_weight}'."
    if settings.fpc:
        return f"Base weights were 1 over the sampling fractions from {format_quoted_list(settings.fpc)}."
    return "Every base weight was 1."


def _describe_replication(stages: list[StageDiagnostics], settings: ReportedSettings) -> list[str]:
    keeps_model_structure = any(
        stage.model and not stage.refits_trees and (settings.method == "balanced" or type(stage.model) is not Logit)
        for stage in stages
    )
    exception = ", with any trees and chosen terms kept" if keeps_model_structure else ""
    sentences = [f"Every step was redone in each replicate{exception}."]
    if settings.method == "classes" and not stages[-1].reassigns_classes:
        sentences.append("Cases kept their propensity class.")
    if settings.fpc and not settings.selection_weight:
        fpc = format_quoted_list(settings.fpc)
        sentences.append(f"The finite population correction ({fpc}) was applied to sampling but not to response.")
    return sentences


def _describe_stage(tables: WeightingTables, settings: ReportedSettings, stage: StageDiagnostics) -> str:
    lost_count = len(stage.lost_propensities)
    if not lost_count:
        return ""
    if stage.name == RESPONSE and settings.method == "none":
        return "Nonrespondents were set aside, with no model of who responds."
    event = f"Response ('{settings.response}')"
    sentences = []
    if stage.name == ELIGIBILITY:
        event = "Having a known eligibility"
        unknown = format_case_count(lost_count)
        sentences.append(f"Cases of known eligibility took over the weight of the {unknown} unknown ones.")
    elif len(tables.diagnostics.stages) > 1:
        event = "Passing"
        outcome = "some cases were lost"
        if can_show_stage_counts(tables):
            outcome = f"{len(stage.passed_propensities):,} cases passed and {lost_count:,} were lost"
        sentences.append(f"At the {stage.name} stage, {outcome}.")
    if not stage.method:
        return " ".join([*sentences, "All shared one factor."])

    predictors = format_quoted_list(stage.predictors, _MAX_LISTED_PREDICTORS)
    model = f" by {stage.model.describe()}" if stage.model else ""
    sentences.append(f"{event} was predicted from {predictors}{model}.")
    if stage.model and (settings.base_weight or settings.fpc or settings.followup_weight):
        sentences.append("The model was fitted with the weights.")
    if settings.shift:
        sentences.append("Propensities p were shifted to (1000p + 0.5)/1001.")
    sentences.append(stage.method)
    if np.isfinite(stage.max_factor):
        sentences.append(f"No factor was allowed above {stage.max_factor:.3g}.")
    return " ".join(sentences)
