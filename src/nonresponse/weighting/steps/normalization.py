"""The step that scales the weights to a mean of 1."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse.findings import Finding
from nonresponse.weighting.block import ReplicateBlock
from nonresponse.weighting.sample import SurveySample
from nonresponse.weighting.stages import NORMALIZATION


@dataclass(frozen=True)
class Normalization:
    """Scale the positive weights to a mean of 1. Replicates get the full sample's factor.

    Examples
    --------
    >>> pipeline = nr.WeightingPipeline([nr.Normalization()])
    >>> list(nr.weight(pd.DataFrame({"w": [10, 30]}), base_weight="w", pipeline=pipeline, replicates=0).weights.weight)
    [0.5, 1.5]
    """

    name: ClassVar[str] = NORMALIZATION

    def fit(self, sample: SurveySample, weights: FloatArray) -> FittedNormalization:
        unit_weights = sample.expand_to_units(weights[sample.respondents])
        return FittedNormalization(np.count_nonzero(unit_weights) / unit_weights.sum())


@dataclass(frozen=True)
class FittedNormalization:
    factor: float
    findings: tuple[Finding, ...] = ()

    def transform(self, block: ReplicateBlock) -> ReplicateBlock:
        return block.with_weights(block.weights * self.factor)

    def describe(self) -> str:
        return "The weights were scaled to a mean of 1."
