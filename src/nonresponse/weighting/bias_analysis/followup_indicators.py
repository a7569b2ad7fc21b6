"""The R-indicator of a sample with a follow-up, which describes response in either phase."""

from typing import Self

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.columns import Categories
from nonresponse.data.features import Features
from nonresponse.data.leakage import check_target_leakage
from nonresponse.exceptions import InputError
from nonresponse.findings import Findings
from nonresponse.models.linear.logit import Logit
from nonresponse.weighting.adjustment import AdjustmentParameters, StageAdjuster
from nonresponse.weighting.bias_analysis.indicators import RepresentativenessAnalysis
from nonresponse.weighting.methods.stage_data import StageBlock, StageInput
from nonresponse.weighting.pipeline import BlockOutput, FittedPipeline
from nonresponse.weighting.stages import RESPONSE, ResponseStage


class FollowupRepresentativeness(RepresentativenessAnalysis):
    """The weights' propensities apply only to the nonrespondents of phase 1, so this fits a logit of its own."""

    def __init__(
        self, pipeline: FittedPipeline, stages: list[str], variables: dict[str, Categories], features: Features
    ) -> None:
        super().__init__(pipeline, stages, variables)
        sample = pipeline.sample
        weights = pipeline.full_sample.stages[stages[0]].inputs.target_weights
        adjuster = StageAdjuster(AdjustmentParameters(method="inverse"), sample.scheme, keeps_total=True)
        self.adjusters = [adjuster]
        self._full_sample = adjuster.fit(
            ResponseStage(RESPONSE, weights > 0, sample.responded, features),
            StageInput(weights, weights, sample.responded, (weights > 0).astype(float)),
            Logit(),
            {},
            {},
            sample.responded,
            sample.design,
            Findings(),
            seed=sample.seed,
            jobs=sample.jobs,
        )

    @classmethod
    def from_features(
        cls, pipeline: FittedPipeline, stages: list[str], variables: dict[str, Categories], features: Features
    ) -> Self | None:
        """Return the analysis of the `features` in `variables`, or None if one of them reveals the phase."""
        pairs = [pair for pair in zip(features.variables, features.columns, strict=True) if pair[0].name in variables]
        predictors = Features(*zip(*pairs, strict=True))
        sample = pipeline.sample
        reached = sample.get_stage(stages[0]).reached
        try:
            check_target_leakage(predictors.take(reached), sample.responded[reached], [], Findings())
        except InputError:
            return None
        return cls(pipeline, stages, variables, predictors)

    def _compute_propensity(self, output: BlockOutput) -> tuple[FloatArray, FloatArray]:
        inputs = output.get_stage(self.stages[0]).inputs
        target_weights = inputs.target_weights
        if output.last_block.is_full_sample:
            return self._full_sample.propensity[None], target_weights
        respondent_weights = output.keep_responding(target_weights, self.stages[0])
        responded = respondent_weights > 0
        weights = np.where(responded, respondent_weights, target_weights)
        block = StageBlock(target_weights, weights, responded, inputs.counts, indices=inputs.indices)
        return self.adjusters[0].transform_block(block).propensity, target_weights
