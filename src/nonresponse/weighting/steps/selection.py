"""The step that applies a selection weight, which only the cases that pass a response stage have."""

from dataclasses import dataclass
from typing import ClassVar

from nonresponse._linalg.arrays import FloatArray
from nonresponse.findings import Finding
from nonresponse.weighting.block import ReplicateBlock
from nonresponse.weighting.sample import SurveySample
from nonresponse.weighting.stages import SELECTION


@dataclass(frozen=True)
class SelectionWeighting:
    name: ClassVar[str] = SELECTION

    def fit(self, sample: SurveySample, weights: FloatArray) -> FittedSelectionWeighting:
        assert sample.selection_factors is not None
        return FittedSelectionWeighting(sample.selection_factors)


@dataclass(frozen=True)
class FittedSelectionWeighting:
    factors: FloatArray
    findings: tuple[Finding, ...] = ()

    def transform(self, block: ReplicateBlock) -> ReplicateBlock:
        return block.with_weights(block.weights * self.factors)

    def describe(self) -> str:
        # The report words this step itself, with the column's name.
        return ""
