"""The Rao-Wu bootstrap."""

from functools import reduce

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse.design.replicate_scheme import ReplicateScheme, limit_df
from nonresponse.design.sample_design import SampleDesign, SamplingStage


class _StageResampler:
    """Resamples n - 1 of the n units in each stratum of one sampling stage."""

    def __init__(self, stage: SamplingStage, variance_share: FloatArray) -> None:
        draw_counts = stage.sizes - 1
        self.unit = stage.unit
        self.first_unit_by_draw = np.repeat(np.cumsum(stage.sizes) - stage.sizes, draw_counts)
        self.stratum_size_by_draw = np.repeat(stage.sizes, draw_counts)
        self.rescaling = np.sqrt(variance_share)
        self.undrawn_factor = 1 - self.rescaling
        self.factor_per_draw = self.rescaling * stage.expand_to_units(stage.sizes / np.maximum(draw_counts, 1))

    def draw_factors(self, rng: np.random.Generator) -> FloatArray:
        """Return each case's factor: 1 - λ + λ r n / (n - 1) if its unit is drawn r times, where λ is `rescaling`."""
        offsets = (rng.random(len(self.stratum_size_by_draw)) * self.stratum_size_by_draw).astype(np.int64)
        draw_counts = np.bincount(self.first_unit_by_draw + offsets, minlength=len(self.rescaling))
        return np.asarray(self.undrawn_factor + self.factor_per_draw * draw_counts).take(self.unit)


class BootstrapScheme(ReplicateScheme):
    """Rao-Wu rescaled bootstrap replicates of the sampling stages from `first_stage` on.

    With `multiplies_first_stage`, the caller multiplies the factors by its own for the first stage.
    """

    kind = "bootstrap"

    def __init__(
        self, design: SampleDesign, replicate_count: int, first_stage: int = 0, *, multiplies_first_stage: bool = False
    ) -> None:
        self.scales = np.full(replicate_count, 1 / max(replicate_count, 1))
        self.df = limit_df(design.df, self.kind, replicate_count)
        self.layout = design.layout
        self._case_count = len(design.stages[0].unit)
        self._resamplers = []
        # Independent factors multiply, so each stage's variance is divided by the mean square of the earlier factors.
        mean_square = 1 + multiplies_first_stage * design.stages[0].share_by_case
        for stage in design.stages[first_stage:]:
            inflation = np.ones(len(stage.variance_share))
            inflation[stage.unit] = mean_square
            self._resamplers.append(_StageResampler(stage, stage.variance_share / inflation))
            mean_square = mean_square + stage.share_by_case
        self.mean_square = mean_square
        self.fpc_variance_share = design.corrected_share

    def draw_factors(self, replicate_index: int, rng: np.random.Generator) -> FloatArray:
        stage_factors = [resampler.draw_factors(rng) for resampler in self._resamplers]
        return reduce(np.multiply, stage_factors) if stage_factors else np.ones(self._case_count)

    def is_random(self, replicate_index: int) -> bool:
        return True
