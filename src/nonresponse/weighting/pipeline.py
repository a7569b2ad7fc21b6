"""The sequence of steps from base weights to final weights, applied to the full sample and to every replicate."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse._runtime.parallel import single_threaded_blas
from nonresponse._runtime.progress import track_progress
from nonresponse.design.replicate_scheme import ReplicateScheme, ResponseDraw
from nonresponse.exceptions import InputError
from nonresponse.findings import Findings
from nonresponse.weighting.adjustment import StageAdjuster, StageBlockOutput, StageOutput
from nonresponse.weighting.block import ReplicateBlock
from nonresponse.weighting.margin_shares import add_shares
from nonresponse.weighting.sample import SurveySample
from nonresponse.weighting.stages import ELIGIBILITY, RESPONSE
from nonresponse.weighting.step_order import complete_steps
from nonresponse.weighting.steps.base import FittedStep, PreparableStep, WeightingStep
from nonresponse.weighting.steps.calibration import FittedCalibration, PreparedCalibration
from nonresponse.weighting.steps.nonresponse import FittedAdjustment, PreparedAdjustment
from nonresponse.weighting.steps.normalization import FittedNormalization

# Columns of the tables that also have a column for each step.
_RESERVED_NAMES = ("base_weight", "weight", "outcome", "statistic", "level", "n", ELIGIBILITY, RESPONSE)


class WeightingPipeline:
    """A sequence of weighting steps, for the keyword `pipeline` of `weight`.

    Each step is fitted to the full sample, and applied again in every replicate. Steps may come in any order, be
    repeated, or be your own; see `WeightingStep`. At a response stage that no step adjusts, all cases that pass share
    one factor. A selection weight is applied directly after the response stage.

    Parameters
    ----------
    steps : iterable of WeightingStep
        The steps, in the order in which they are applied.

    Examples
    --------
    >>> sample = pd.DataFrame({"sex": ["f", "m"] * 20, "responded": [1, 1, 1, 0] * 10})
    >>> steps = [nr.NonresponseAdjustment(method="cells"), nr.Calibration({"sex": {"f": 60, "m": 40}}), nr.Trimming(3)]
    >>> result = nr.weight(sample, response="responded", predictors="sex", pipeline=nr.WeightingPipeline(steps))
    >>> list(result.factors.columns)
    ['row', 'base_weight', 'response', 'calibration', 'trimming', 'weight']
    """

    def __init__(self, steps: Iterable[WeightingStep]) -> None:
        self.steps = tuple(steps)
        for step in self.steps:
            if isinstance(step, type) or not callable(getattr(step, "fit", None)):
                raise InputError(
                    f"A weighting step must be an object with a method fit(sample, weights), not {step!r}."
                )

    def __repr__(self) -> str:
        return f"WeightingPipeline({list(self.steps)!r})"

    def prepare(self, sample: SurveySample, findings: Findings) -> WeightingPipeline:
        """Return the pipeline with the steps that `sample` implies, and with every step's inputs read and checked."""
        prepared: list[WeightingStep] = []
        for step in complete_steps(self.steps, sample):
            if isinstance(step, PreparableStep):
                step = step.prepare(sample, findings)
            sample = _advance_sample(sample, step)
            prepared.append(step)
        return WeightingPipeline(_leave_total_to_calibration(prepared))

    @single_threaded_blas
    def fit(self, sample: SurveySample, progress_label: str | None = None) -> FittedPipeline:
        """Fit each step to the full sample's weights after the previous one."""
        findings = Findings()
        steps = self.prepare(sample, findings).steps
        block = make_full_sample_block(sample)
        fitted_steps: dict[str, FittedStep] = {}
        active_cases = {}
        blocks = {}
        step_sample = sample
        named_steps = list(zip(_make_step_names(steps, sample), steps, strict=True))
        for name, step in track_progress(named_steps, progress_label, len(steps)) if progress_label else named_steps:
            fitted_step = step.fit(step_sample, block.weights[0])
            findings.add_all(fitted_step.findings)
            block = _apply_step(name, fitted_step, block)
            fitted_steps[name] = fitted_step
            active_cases[name] = step_sample.active_cases
            blocks[name] = block
            step_sample = replace(_advance_sample(step_sample, step), previous_step=fitted_step)
        # Workers get a copy of the fitted pipeline, and do not need the input columns.
        sample = replace(sample, columns=None, reference=None)
        return FittedPipeline(sample, fitted_steps, active_cases, blocks, findings)


@dataclass(frozen=True)
class PipelineOutput:
    """The full sample after every step. Arrays have a value for each case, unless stated."""

    base_weights: FloatArray
    responses: Mapping[str, ResponseDraw]
    stages: dict[str, StageOutput]
    case_weights: dict[str, FloatArray]
    respondents: IntArray

    @cached_property
    def steps(self) -> dict[str, FloatArray]:
        """The respondents' weights after each step."""
        return {name: weights[self.respondents] for name, weights in self.case_weights.items()}

    @cached_property
    def final_weights(self) -> FloatArray:
        """The respondents' weights after the last step."""
        return next(reversed(self.case_weights.values()))[self.respondents]


@dataclass(frozen=True)
class BlockOutput:
    """A block of replicates, or the full sample as a block of one, after each step."""

    blocks: dict[str, ReplicateBlock]
    respondents: IntArray

    @property
    def last_block(self) -> ReplicateBlock:
        return next(reversed(self.blocks.values()))

    @cached_property
    def final_weights(self) -> FloatArray:
        """The respondents' weights after the last step."""
        return self.last_block.weights.take(self.respondents, axis=1)

    def get_stage(self, name: str) -> StageBlockOutput:
        output: StageBlockOutput = self.blocks[name].details
        return output

    def keep_responding(self, weights: FloatArray, first_stage: str | None = None) -> FloatArray:
        """Return `weights` for the cases that pass `first_stage` and all later stages, and 0 for the others."""
        stages = list(self.last_block.responses[0])
        for stage in stages[stages.index(first_stage) if first_stage else 0 :]:
            multipliers, passed = self.last_block.stack_responses(stage)
            weights = weights * (passed if multipliers is None else passed * multipliers)
        return weights


@dataclass(frozen=True)
class FittedPipeline:
    """Fitted steps by name, each with the cases that it applied to and the full sample's block after it."""

    sample: SurveySample
    steps: dict[str, FittedStep]
    active_cases: dict[str, IntArray]
    full_sample_blocks: dict[str, ReplicateBlock]
    findings: Findings

    def transform(self, block: ReplicateBlock) -> dict[str, ReplicateBlock]:
        """Apply every step to `block`, and return the block after each."""
        blocks = {}
        for name, step in self.steps.items():
            block = blocks[name] = _apply_step(name, step, block)
        return blocks

    @cached_property
    def full_sample(self) -> PipelineOutput:
        output = self.full_sample_block
        stages = {name: output.get_stage(name).get_replicate(0) for name in self.adjustments}
        case_weights = {name: block.weights[0] for name, block in output.blocks.items()}
        block = output.last_block
        return PipelineOutput(block.base_weights[0], block.responses[0], stages, case_weights, output.respondents)

    @property
    def full_sample_block(self) -> BlockOutput:
        return BlockOutput(self.full_sample_blocks, self.sample.respondents)

    @property
    def is_solved_in_blocks(self) -> bool:
        """Whether large blocks pay. They do not if a step regrows trees in each replicate."""
        return all(getattr(step, "is_solved_in_blocks", True) for step in self.steps.values())

    @property
    def scheme(self) -> ReplicateScheme:
        return self.sample.scheme

    @cached_property
    def adjustments(self) -> dict[str, StageAdjuster]:
        """The adjuster of each response stage."""
        return {name: step.adjuster for name, step in self.steps.items() if isinstance(step, FittedAdjustment)}

    @property
    def adjusts_nonresponse(self) -> bool:
        return self.adjustments[RESPONSE].parameters.method != "none"

    @property
    def has_estimated_totals(self) -> bool:
        calibrations = (step for step in self.steps.values() if isinstance(step, FittedCalibration))
        return any(step.calibrator.totals.has_errors for step in calibrations)

    def describe(self) -> str:
        """Return the report's sentences on the steps other than the response stages and the selection weight."""
        sentences = [
            step.describe() if hasattr(step, "describe") else f"The weights went through the step '{name}'."
            for name, step in self.steps.items()
        ]
        return " ".join(filter(None, sentences))

    def build_margins_table(self) -> pd.DataFrame:
        """Return each calibration's control totals, beside the weighted totals before it and after the last step."""
        # Normalized weights would not compare with the totals.
        last_name = [name for name, step in self.steps.items() if not isinstance(step, FittedNormalization)][-1]
        final_weights = self.full_sample_blocks[last_name].weights[0]
        tables = [
            add_shares(step.calibrator.controls.make_table(step.full_sample.input_weights, final_weights[step.cases]))
            for step in self.steps.values()
            if isinstance(step, FittedCalibration)
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def make_full_sample_block(sample: SurveySample) -> ReplicateBlock:
    responses = {stage.name: ResponseDraw(1.0, stage.passed) for stage in sample.stages}
    return ReplicateBlock.from_factors(sample.base_weights, np.ones((1, len(sample.rows))), [None], [responses])


def _apply_step(name: str, step: FittedStep, block: ReplicateBlock) -> ReplicateBlock:
    """Return `step.transform(block)`. Raise `InputError` for weights that would give wrong estimates unnoticed."""
    result = step.transform(block)
    if not isinstance(result, ReplicateBlock) or result.weights.shape != block.weights.shape:
        raise InputError(f"The step '{name}' must return block.with_weights(weights), with weights of the same shape.")
    if not np.isfinite(result.weights.sum()):
        raise InputError(f"The step '{name}' returned a missing or infinite weight.")
    if not getattr(step, "restores_cases", False) and np.any((block.weights == 0) & (result.weights != 0)):
        raise InputError(
            f"The step '{name}' gave weight to a case that had none. Such a case is a nonrespondent or is absent from "
            "the replicate, so its weight must stay 0."
        )
    return result


def _advance_sample(sample: SurveySample, step: WeightingStep) -> SurveySample:
    """Return `sample` as the step after `step` sees it."""
    if isinstance(step, PreparedAdjustment):
        return replace(sample, is_active=sample.get_stage(step.name).passed)
    return sample


def _leave_total_to_calibration(steps: list[WeightingStep]) -> list[WeightingStep]:
    """Let a later calibration raise the total where the response is not adjusted, so its bounds are on base weights."""
    result = list(steps)
    has_later_total = False
    for index, step in reversed(list(enumerate(steps))):
        if isinstance(step, PreparedCalibration) and step.calibrator.totals.population_size:
            has_later_total = True
        elif isinstance(step, PreparedAdjustment) and step.name == RESPONSE and step.parameters.method == "none":
            result[index] = replace(step, keeps_total=not has_later_total)
    return result


def _make_step_names(steps: Iterable[WeightingStep], sample: SurveySample) -> list[str]:
    """Return a unique name for each step. A repeated name gets a number, as in calibration_2."""
    used_names = {*_RESERVED_NAMES, str(sample.ids.name), *(stage.name for stage in sample.stages)}
    names = []
    for step in steps:
        stem = getattr(step, "name", None) or re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", type(step).__name__).lower()
        name = stem
        occurrence = 1
        while name in used_names and not isinstance(step, PreparedAdjustment):
            occurrence += 1
            name = f"{stem}_{occurrence}"
        used_names.add(name)
        names.append(name)
    return names
