"""Inverse propensity weights."""

from nonresponse._linalg.arrays import FloatArray
from nonresponse.findings import Findings
from nonresponse.weighting.methods.base import AdjustmentMethod
from nonresponse.weighting.methods.stage_data import AdjustmentFactors, BlockFactors, StageBlock, StageInput


class InversePropensity(AdjustmentMethod):
    def fit(self, inputs: StageInput, propensity: FloatArray, findings: Findings) -> AdjustmentFactors:
        self.fit_limit(inputs, 1 / propensity)
        factors = self.transform_block(inputs.to_block(), propensity[None]).get_replicate(0)
        self.report_capped_factors(inputs, factors.values, findings)
        return factors

    def transform_block(self, block: StageBlock, propensity: FloatArray) -> BlockFactors:
        return BlockFactors.from_values(self.cap_factors(block, 1 / propensity))

    def describe(self) -> str:
        return "Weights were divided by the propensities and scaled to keep the weight total."
