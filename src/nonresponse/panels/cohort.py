"""One cohort's weights at every wave, from a weighting pipeline with a step for each wave."""

from dataclasses import replace

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse.design.bootstrap import BootstrapScheme
from nonresponse.design.sample_design import SampleDesign
from nonresponse.findings import Findings
from nonresponse.models.base import PropensityModel
from nonresponse.panels.history import PanelHistory
from nonresponse.panels.wave_step import FittedWave, WaveAdjustment
from nonresponse.weighting.adjustment import AdjustmentParameters
from nonresponse.weighting.block import ReplicateBlock
from nonresponse.weighting.pipeline import FittedPipeline, WeightingPipeline
from nonresponse.weighting.sample import SurveySample

WAVE_WEIGHT_COLUMN = "weight"
ALL_WAVES_WEIGHT_COLUMN = "all_waves_weight"


class Cohort:
    """The units that entered at the wave `entry`. Only the baseline cohort has all-waves weights.

    `weights[kind]` has a row for each wave from `entry` on. `direct` has each later wave's share of direct weight.
    """

    def __init__(
        self,
        history: PanelHistory,
        entry: int,
        base_weights: FloatArray,
        design: SampleDesign,
        model: PropensityModel,
        domain_names: list[str],
    ) -> None:
        settings = history.settings
        roster = history.roster
        self.entry = entry
        self.units = np.flatnonzero(roster.entry_wave == entry)
        self.waves = range(entry + 1, len(roster.wave_labels))
        self._baseline = roster.baseline
        scheme = BootstrapScheme(design, settings.replicates)
        self.sample = SurveySample.from_arrays(base_weights, (), design, scheme, seed=settings.seed, jobs=settings.jobs)

        parameters = AdjustmentParameters(method=settings.method, max_factor=settings.max_factor)
        steps = [WaveAdjustment(history, self.units, wave, parameters, model, domain_names) for wave in self.waves]
        self._pipelines = {WAVE_WEIGHT_COLUMN: WeightingPipeline(steps).fit(self.sample, "Weighting each wave")}
        fitted_waves = _get_fitted_waves(self._pipelines[WAVE_WEIGHT_COLUMN])
        if entry == roster.baseline:
            steps = [replace(step, cross_sectional=twin) for step, twin in zip(steps, fitted_waves, strict=True)]
            self._pipelines[ALL_WAVES_WEIGHT_COLUMN] = WeightingPipeline(steps).fit(
                self.sample, "Weighting those in all waves"
            )
        self.direct = {wave: step.wave_cases.direct_share for wave, step in zip(self.waves, fitted_waves, strict=True)}
        self.weights = {
            kind: np.array([base_weights, *(step.weights for step in _get_fitted_waves(pipeline))])
            for kind, pipeline in self._pipelines.items()
        }

    def get_findings(self, wave: int) -> Findings:
        """Return the findings on the weights of `wave`."""
        findings = Findings()
        for pipeline in self._pipelines.values():
            findings.add_all(_get_fitted_waves(pipeline)[self.waves.index(wave)].findings)
        return findings

    def is_solved_in_blocks(self, kind: str) -> bool:
        return self._pipelines[kind].is_solved_in_blocks

    def compute_replicates(self, kind: str, indices: range) -> FloatArray:
        """Return the weights of the replicates `indices`, by replicate, wave and unit."""
        sample = self.sample
        # All cohorts use one random stream, so a PSU that they share gets the same factor in each.
        rngs = (np.random.default_rng([sample.seed, 14, self._baseline, index]) for index in indices)
        factors = np.array([sample.scheme.draw_factors(index, rng) for index, rng in zip(indices, rngs, strict=True)])
        entry_block = ReplicateBlock.from_factors(sample.base_weights, factors, indices)
        blocks = [entry_block, *self._pipelines[kind].transform(entry_block).values()]
        return np.stack([block.weights for block in blocks], axis=1)


def _get_fitted_waves(pipeline: FittedPipeline) -> list[FittedWave]:
    return [step for step in pipeline.steps.values() if isinstance(step, FittedWave)]
