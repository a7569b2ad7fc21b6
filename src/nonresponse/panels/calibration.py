"""Calibrate and trim each wave's weights, with the steps of `weight`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray, expand_columns
from nonresponse.data.dispositions import RESPONDENT
from nonresponse.design.bootstrap import BootstrapScheme
from nonresponse.design.sample_design import SampleDesign
from nonresponse.panels.history import PanelHistory
from nonresponse.weighting.block import ReplicateBlock
from nonresponse.weighting.calibration.perturbation import TotalsPerturbation
from nonresponse.weighting.pipeline import WeightingPipeline
from nonresponse.weighting.sample import SurveySample
from nonresponse.weighting.steps.base import WeightingStep
from nonresponse.weighting.steps.calibration import Calibration
from nonresponse.weighting.steps.normalization import Normalization


class WaveCalibration:
    """Apply `steps` to one wave's `weights`, which have a value for every unit in the roster.

    The totals describe the population at the baseline, so each unit counts with its values at entry. Members who have
    since become ineligible are calibrated too, with their `exit_weights`, and are then dropped.
    """

    def __init__(
        self,
        history: PanelHistory,
        steps: Sequence[WeightingStep],
        weights: FloatArray,
        exit_weights: FloatArray,
        design: SampleDesign,
        design_indices: IntArray,
        totals_perturbation: TotalsPerturbation,
    ) -> None:
        roster = history.roster
        settings = history.settings
        has_totals = any(isinstance(step, Calibration) for step in steps)
        self._exit_weights = exit_weights if has_totals else np.zeros(len(weights))
        self._units = np.flatnonzero(weights + self._exit_weights)
        self._is_respondent = weights[self._units] > 0
        design = design.take(design_indices[self._units])
        scheme = BootstrapScheme(design, settings.replicates)
        input_weights = (weights + self._exit_weights)[self._units]
        sample = replace(
            SurveySample.from_arrays(input_weights, (), design, scheme, seed=settings.seed, jobs=settings.jobs),
            rows=roster.answer_rows[roster.entry_wave[self._units], self._units],
            status=np.full(len(history.columns.frame), RESPONDENT),
            columns=history.columns,
            totals_perturbation=totals_perturbation,
        )
        self.pipeline = WeightingPipeline(step for step in steps if not isinstance(step, Normalization)).fit(sample)
        blocks = list(self.pipeline.full_sample_blocks.values())
        calibrated = (blocks[-1].weights[0] if blocks else input_weights) * self._is_respondent
        self._normalizations = [step.fit(sample, calibrated) for step in steps if isinstance(step, Normalization)]
        self.weights = self._expand_weights(ReplicateBlock.from_factors(calibrated, np.ones((1, 1)), [None]))[0]

    def transform_block(self, weights: FloatArray, counts: FloatArray, indices: range) -> FloatArray:
        """Return the replicates' calibrated weights. `counts` has each unit's factor in each replicate."""
        input_weights = (weights + counts * self._exit_weights).take(self._units, axis=1)
        block = ReplicateBlock.from_factors(np.ones(1), counts.take(self._units, axis=1), indices)
        block = block.with_weights(input_weights)
        return self._expand_weights([block, *self.pipeline.transform(block).values()][-1])

    def describe(self) -> str:
        return " ".join([self.pipeline.describe(), *(step.describe() for step in self._normalizations)]).strip()

    def _expand_weights(self, block: ReplicateBlock) -> FloatArray:
        for step in self._normalizations:
            block = step.transform(block)
        return expand_columns(block.weights * self._is_respondent, self._units, len(self._exit_weights))
