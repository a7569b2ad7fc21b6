"""Build the weighting pipeline from the job's settings, or reconcile the settings with a given pipeline."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from nonresponse._runtime.settings import format_cli_flag
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.jobs.weight.calibration_settings import CalibrationSettings
from nonresponse.jobs.weight.calibration_steps import build_calibration_steps
from nonresponse.jobs.weight.settings import WeightSettings
from nonresponse.models.registry import get_name_and_parameters
from nonresponse.weighting.adjustment import AdjustmentParameters
from nonresponse.weighting.domains import find_known_domains
from nonresponse.weighting.pipeline import WeightingPipeline
from nonresponse.weighting.reference.domains import find_common_domains
from nonresponse.weighting.reference.step import ReferenceAdjustment
from nonresponse.weighting.sample import SurveySample
from nonresponse.weighting.stages import RESPONSE
from nonresponse.weighting.steps.base import WeightingStep
from nonresponse.weighting.steps.nonresponse import NonresponseAdjustment

_ADJUSTMENT_OPTIONS = tuple(field.name for field in fields(AdjustmentParameters))
_STEP_OPTIONS = (
    *_ADJUSTMENT_OPTIONS,
    "model",
    "set",
    "prior",
    "balance_on",
    "balance_within",
    *CalibrationSettings.model_fields,
)


def resolve_model_settings(settings: WeightSettings, findings: Findings) -> WeightSettings:
    """Return `settings` with an estimator replaced by its name and parameters, and with all defaults written out."""
    model, parameters = get_name_and_parameters(settings.model)
    parameters |= settings.set
    if settings.prior is not None and model != "bayes":
        raise InputError("--prior applies only to --model bayes.")
    prior = parameters.pop("prior", settings.prior) if model == "bayes" else None
    settings = settings.model_copy(update={"model": model, "set": parameters, "prior": prior}).with_defaults()
    if model == "mob" and settings.method == "cells":
        if settings.set["regressors"] in ("none", None, []):
            message = "Cells cannot carry a regressor's effect, so MOB had no regressors and split on every predictor."
            findings.add_note(FindingCode.MOB_REGRESSORS_DROPPED, message)
        else:
            message = "Cells do not correct for MOB's regressors. Use --method inverse, or --set regressors=none."
            findings.add_warning(FindingCode.MOB_REGRESSORS_IGNORED, message)
    return settings


def resolve_domain_settings(settings: WeightSettings, sample: SurveySample, findings: Findings) -> WeightSettings:
    """Return `settings` with the default of --balance-within, which depends on the data, written out."""
    if settings.method != "balanced" or settings.balance_within is not None:
        return settings
    find_domains = find_known_domains if sample.reference is None else find_common_domains
    return settings.model_copy(update={"balance_within": find_domains(sample, findings) or ["none"]})


def build_pipeline(settings: WeightSettings) -> WeightingPipeline:
    """Return the steps that `settings` describe: the adjustment of every stage, then calibration and trimming."""
    options = {name: getattr(settings, name) for name in _ADJUSTMENT_OPTIONS if getattr(settings, name) is not None}
    prior = {} if settings.prior is None else {"prior": settings.prior}
    adjustment_class = NonresponseAdjustment if settings.reference is None else ReferenceAdjustment
    steps: list[WeightingStep] = [
        adjustment_class(
            **options,
            model=settings.model,
            model_parameters=settings.set | prior,
            balance_on=settings.key_outcomes,
            balance_within=settings.balanced_domains,
        )
    ]
    return WeightingPipeline(steps + build_calibration_steps(settings))


def parse_pipeline_settings(keywords: Mapping[str, Any], pipeline: WeightingPipeline) -> WeightSettings:
    """Return the settings of a job that has its own `pipeline`, with the method of that pipeline's last adjustment."""
    if not isinstance(pipeline, WeightingPipeline):
        raise InputError(f"pipeline must be a nonresponse.WeightingPipeline, not {type(pipeline).__name__}.")
    for name in _STEP_OPTIONS:
        if keywords.get(name) is not None:
            raise InputError(f"{format_cli_flag(name)} does not apply beside a pipeline. Give it to the step instead.")
    adjustments = [step for step in pipeline.steps if isinstance(step, NonresponseAdjustment)]
    adjustment = adjustments[-1] if adjustments else NonresponseAdjustment(method="none")
    if any(step.method != "none" for step in adjustments) and (
        adjustment.stage not in (None, RESPONSE) or adjustment.method == "none"
    ):
        raise InputError(f"A pipeline that adjusts an earlier stage must also adjust the stage '{RESPONSE}'.")
    # The report words the response stage from these two.
    described = {"method": adjustment.method, "shift": adjustment.shift or None}
    return WeightSettings.parse({**keywords, **described}).with_defaults()
