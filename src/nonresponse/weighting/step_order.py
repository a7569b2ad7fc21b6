"""Complete a pipeline's steps with those that the sample implies."""

from collections.abc import Iterable
from dataclasses import replace

from nonresponse._runtime.messages import format_quoted_list
from nonresponse.exceptions import InputError
from nonresponse.weighting.sample import SurveySample
from nonresponse.weighting.steps.base import WeightingStep
from nonresponse.weighting.steps.followup import FollowupWeighting
from nonresponse.weighting.steps.nonresponse import NonresponseAdjustment, PreparedAdjustment
from nonresponse.weighting.steps.selection import SelectionWeighting


def complete_steps(steps: Iterable[WeightingStep], sample: SurveySample) -> list[WeightingStep]:
    """Return `steps` with exactly one adjustment for each response stage, in order, and with the selection weight."""
    stage_names = [stage.name for stage in sample.stages]
    completed: list[WeightingStep] = []
    adjusted_count = 0
    insertion_index = 0
    for step in _expand_adjustments(steps, stage_names):
        stage_name = _get_stage_name(step)
        if stage_name is not None:
            if stage_name not in stage_names[adjusted_count:]:
                raise InputError(
                    f"The pipeline adjusts the stage '{stage_name}' twice or out of order, or it does not exist. The "
                    f"stages are {format_quoted_list(stage_names)}."
                )
            stage_index = stage_names.index(stage_name)
            completed += _make_uniform_adjustments(stage_names[adjusted_count:stage_index])
            adjusted_count = stage_index + 1
            insertion_index = len(completed) + 1
        completed.append(step)
    completed[insertion_index:insertion_index] = _make_uniform_adjustments(stage_names[adjusted_count:])

    if sample.followup and not any(isinstance(step, FollowupWeighting) for step in completed):
        completed.insert(list(map(_get_stage_name, completed)).index(stage_names[0]), FollowupWeighting())

    has_selection = any(isinstance(step, SelectionWeighting) for step in completed)
    if sample.selection_weights is not None and not has_selection:
        selection_index = list(map(_get_stage_name, completed)).index(sample.selection_stage)
        completed.insert(selection_index + 1, SelectionWeighting())
    return completed


def _expand_adjustments(steps: Iterable[WeightingStep], stage_names: list[str]) -> list[WeightingStep]:
    """Replace an adjustment that names no stage by one for each stage."""
    expanded: list[WeightingStep] = []
    for step in steps:
        if isinstance(step, NonresponseAdjustment) and step.stage is None:
            expanded += [replace(step, stage=name) for name in stage_names]
        else:
            expanded.append(step)
    return expanded


def _get_stage_name(step: WeightingStep) -> str | None:
    if isinstance(step, NonresponseAdjustment):
        return step.stage
    return step.name if isinstance(step, PreparedAdjustment) else None


def _make_uniform_adjustments(stage_names: list[str]) -> list[WeightingStep]:
    return [NonresponseAdjustment(method="none", stage=name) for name in stage_names]
