"""The sample and the reference as one response stage, in which the sample responds and the reference is the target."""

from dataclasses import dataclass, replace

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.design.kish import compute_kish_effect
from nonresponse.design.paired_replicates import PairedReplicates
from nonresponse.design.sample_design import SampleDesign, SamplingStage
from nonresponse.findings import Findings
from nonresponse.weighting.methods.stage_data import StageBlock
from nonresponse.weighting.reference.reader import ReferenceSample

# Trees cannot resolve propensities near 0 or 1, so neither file may outweigh the other by more in the model.
_MAX_WEIGHT_RATIO = 4


@dataclass(frozen=True)
class StackedCases:
    """The sample's cases, and then the reference's `reference_rows`.

    In the model, the reference has `weight_ratio` times the sample's total weight.
    """

    sample_size: int
    reference_rows: IntArray
    reference_weights: FloatArray
    weight_ratio: float
    replicates: PairedReplicates | None

    @classmethod
    def from_reference(cls, reference: ReferenceSample, sample_weights: FloatArray) -> StackedCases:
        weights = reference.weights
        copy_counts = np.ones(len(weights), np.int64)
        if reference.is_population:
            # A row may count a whole cell. Held out whole, it would make its cell seem absent from the population.
            case_weight = weights.sum() / max(len(weights), len(sample_weights))
            copy_counts = np.maximum(np.rint(weights / case_weight), 1).astype(np.int64)
        rows = np.repeat(np.arange(len(weights)), copy_counts)
        weights = (weights / copy_counts)[rows]
        ratio = _compute_effective_size(weights) / _compute_effective_size(sample_weights)
        ratio = float(np.clip(ratio, 1 / _MAX_WEIGHT_RATIO, _MAX_WEIGHT_RATIO))
        return cls(len(sample_weights), rows, weights, ratio, reference.replicates)

    def __len__(self) -> int:
        return self.sample_size + len(self.reference_rows)

    @property
    def rows(self) -> IntArray:
        """Each case's position among the rows of both files."""
        return np.concatenate([np.arange(self.sample_size), self.sample_size + self.reference_rows])

    def make_block(self, weights: FloatArray, counts: FloatArray, indices: tuple[int | None, ...]) -> StageBlock:
        """Return the stage's input, given the sample's rows. They are scaled so that the mean factor is 1."""
        factors = np.ones((len(indices), len(self.reference_rows)))
        if self.replicates and indices[0] is not None:
            factors = self.replicates.draw_factors([index for index in indices if index is not None])
        reference_weights = self.reference_weights * factors
        scales = reference_weights.sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
        return StageBlock(
            target_weights=np.hstack([np.zeros(weights.shape), reference_weights]),
            weights=np.hstack([weights * scales, reference_weights * self.weight_ratio]),
            responded=np.tile(np.arange(len(self)) < self.sample_size, (len(indices), 1)),
            counts=np.hstack([counts, factors]),
            indices=indices,
        )

    def make_design(self, sample_design: SampleDesign, reference: ReferenceSample) -> SampleDesign:
        """Return the design in which each file keeps its own strata and PSUs."""
        reference_design = reference.design
        if reference.is_population:
            reference_design = SampleDesign.from_columns(len(self.reference_rows), None, None, [], Findings())
        first = sample_design.stages[0]
        second = reference_design.stages[0]
        stage = SamplingStage(
            np.concatenate([first.unit, second.unit + first.sizes.sum()]),
            np.concatenate([first.sizes, second.sizes]),
            np.concatenate([first.variance_share, second.variance_share]),
        )
        return replace(
            sample_design,
            stages=(stage,),
            stratum_count=sample_design.stratum_count + reference_design.stratum_count,
            psu_count=sample_design.psu_count + reference_design.psu_count,
            df=min(sample_design.df, reference_design.df),
            inclusion_probability=np.ones(len(self)),
        )


def _compute_effective_size(weights: FloatArray) -> float:
    return int(np.count_nonzero(weights)) / compute_kish_effect(weights[weights > 0])
