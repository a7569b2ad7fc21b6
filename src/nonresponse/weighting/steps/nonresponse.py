"""The step that transfers the nonrespondents' weight to the respondents."""

from dataclasses import dataclass, field, replace

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.columns import Categories, ColumnValues
from nonresponse.findings import Finding, Findings
from nonresponse.models.base import PropensityModel
from nonresponse.weighting.adjustment import AdjustmentParameters, StageAdjuster, StageOutput
from nonresponse.weighting.block import ReplicateBlock
from nonresponse.weighting.domains import find_known_domains, read_domains
from nonresponse.weighting.exempt_cases import adjust_block, remove_exempt_cases, restore_exempt_cases
from nonresponse.weighting.households.summaries import read_key_outcomes
from nonresponse.weighting.methods.stage_data import StageBlock, StageInput
from nonresponse.weighting.sample import SurveySample
from nonresponse.weighting.stages import RESPONSE, ResponseStage
from nonresponse.weighting.step_parameters import ModelStepParameters


@dataclass(frozen=True, kw_only=True)
class NonresponseAdjustment(ModelStepParameters):
    """Transfer the weight of the cases that are lost at a response stage to those that pass it.

    The response and its predictors are those that `weight` is given.

    Parameters
    ----------
    method : {"balanced", "inverse", "classes", "cells", "none"}, default "balanced"
        How propensities become adjustment factors.
    model : str or estimator, optional
        The propensity model; by default "stack", except for the methods "cells" and "none".
    model_parameters : dict, optional
        Parameters of `model`.
    balance_on : str or list of str, optional
        The key outcomes that the method "balanced" protects; by default the job's outcomes.
    balance_within : str or list of str, optional
        Domains that get balancing margins of their own; by default the job's `by` columns that are known for all
        cases, or none if `balance_on` is given.
    stage : str, optional
        The response stage to adjust; by default all of them, in order.
    max_factor, shift, refit, classes, class_cuts, class_factor, min_cell_size
        As the options of `weight` with these names.

    Examples
    --------
    >>> sample = pd.DataFrame({"sex": ["f", "m"] * 20, "responded": [1, 1, 1, 0] * 10})
    >>> pipeline = nr.WeightingPipeline([nr.NonresponseAdjustment(method="cells")])
    >>> result = nr.weight(sample, response="responded", predictors="sex", pipeline=pipeline, replicates=0)
    >>> list(result.weights["weight"][:4])
    [1.0, 2.0, 1.0, 0.0]
    """

    stage: str | None = None

    def fit(self, sample: SurveySample, weights: FloatArray) -> FittedAdjustment:
        return self.prepare(sample, Findings()).fit(sample, weights)

    def prepare(self, sample: SurveySample, findings: Findings) -> PreparedAdjustment:
        estimator = self._make_estimator(sample)
        key_outcomes = {}
        domains = {}
        if self.method == "balanced":
            names = self._get_key_outcome_names(sample)
            rows = sample.respondent_rows
            key_outcomes = read_key_outcomes(sample.get_columns(), names, rows, findings)
            stage = sample.get_stage(self.stage or RESPONSE)
            domains = read_domains(sample, self._get_domain_names(lambda: find_known_domains(sample, findings)), stage)
        return PreparedAdjustment(self.stage or RESPONSE, self, estimator, key_outcomes, domains)


@dataclass(frozen=True)
class PreparedAdjustment:
    """The adjustment of the stage `name`, with its model built and its key outcomes and domains read.

    Without `keeps_total`, the method "none" leaves the respondents' weights as they are.
    """

    name: str
    parameters: AdjustmentParameters
    model: PropensityModel | None
    key_outcomes: dict[str, ColumnValues]
    domains: dict[str, Categories] = field(default_factory=dict)
    keeps_total: bool = True

    def fit(self, sample: SurveySample, weights: FloatArray) -> FittedAdjustment:
        stage = sample.get_stage(self.name)
        # A calibration would spread the nonrespondents' weight over the exempt cases too.
        adjuster = StageAdjuster(self.parameters, sample.scheme, self.keeps_total or stage.exempt is not None)
        stage_findings = Findings()
        target_weights = weights * stage.reached
        inputs = StageInput(target_weights, target_weights, stage.passed, (target_weights > 0).astype(float))
        output = adjuster.fit(
            stage,
            remove_exempt_cases(inputs, stage.exempt),
            self.model,
            self.key_outcomes,
            self.domains,
            sample.responded,
            sample.design,
            stage_findings,
            seed=sample.seed,
            jobs=sample.jobs,
        )
        output = restore_exempt_cases(output, inputs, stage.exempt)
        findings = Findings()
        prefix = sample.get_finding_prefix(stage.name)
        findings.add_all(stage_findings, prefix)
        return FittedAdjustment(stage, adjuster, output, prefix.lower(), tuple(findings))


@dataclass(frozen=True)
class FittedAdjustment:
    """A fitted stage. It records a `StageBlockOutput` in the block's `details`."""

    stage: ResponseStage
    adjuster: StageAdjuster
    full_sample: StageOutput
    fallback_prefix: str
    findings: tuple[Finding, ...]

    def transform(self, block: ReplicateBlock) -> ReplicateBlock:
        if block.is_full_sample:
            return block.with_weights(self.full_sample.weights[None], self.full_sample.to_block())
        multipliers, passed = block.stack_responses(self.stage.name)
        target_weights = block.weights if self.stage.reached.all() else block.weights * self.stage.reached
        weights = target_weights if multipliers is None else target_weights * multipliers
        inputs = StageBlock(target_weights, weights, passed, block.counts, indices=block.indices)
        output = adjust_block(self.adjuster, inputs, self.stage.exempt)
        fallbacks = [frozenset(self.fallback_prefix + text for text in texts) for texts in output.factors.fallbacks]
        counts = block.counts if multipliers is None else block.counts * multipliers
        return replace(block.with_weights(output.weights, output), counts=counts).with_fallbacks(fallbacks)

    @property
    def is_solved_in_blocks(self) -> bool:
        return self.adjuster.is_solved_in_blocks

    def describe(self) -> str:
        # The report has a paragraph for each stage.
        return ""
