"""The step that limits the weights, and keeps the control totals."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from nonresponse._linalg.arrays import FloatArray
from nonresponse.exceptions import InputError
from nonresponse.findings import Finding, Findings
from nonresponse.weighting.block import ReplicateBlock
from nonresponse.weighting.calibration.calibrator import NEGATIVE_WEIGHTS, Calibrator
from nonresponse.weighting.calibration.totals import PopulationTotals
from nonresponse.weighting.calibration.trimmer import Trimmer
from nonresponse.weighting.sample import SurveySample
from nonresponse.weighting.stages import TRIMMING
from nonresponse.weighting.steps.calibration import FittedCalibration, PreparedCalibration


@dataclass(frozen=True)
class Trimming:
    """Limit the weights. Directly after a `Calibration` this keeps its totals, and otherwise the weights' sum.

    Parameters
    ----------
    upper : float
        The largest weight.
    lower : float, default 0
        The smallest weight.
    unit : {"mean", "median", "absolute", "percentile"}, default "mean"
        The limits are multiples of the mean or the median weight, are weights, or are percentiles of the weights.

    Examples
    --------
    >>> sample = pd.DataFrame({"w": [1, 1, 1, 9]})
    >>> pipeline = nr.WeightingPipeline([nr.Trimming(2)])
    >>> list(nr.weight(sample, base_weight="w", pipeline=pipeline, replicates=0).weights["weight"].round(6))
    [2.0, 2.0, 2.0, 6.0]
    """

    name: ClassVar[str] = TRIMMING
    upper: float = math.inf
    lower: float = 0.0
    unit: Literal["mean", "median", "absolute", "percentile"] = "mean"

    def __post_init__(self) -> None:
        if self.unit not in ("mean", "median", "absolute", "percentile"):
            raise InputError(
                f"The trimming unit must be 'mean', 'median', 'absolute' or 'percentile', not {self.unit!r}."
            )
        if not 0 <= self.lower < self.upper:
            raise InputError("Write --trim as HIGH, or as LOW,HIGH with 0 <= LOW < HIGH, such as 5 or 0.2,5.")
        if self.unit == "percentile":
            if not self.lower < 50 < self.upper <= 100:
                raise InputError(
                    "With --trim-unit percentile, LOW must be below 50 and HIGH between 50 and 100, such as 99 or 1,99."
                )
        elif self.unit != "absolute" and not self.lower < 1 < self.upper:
            raise InputError(
                f"--trim is in multiples of the {self.unit} weight, not a quantile: HIGH must be above 1 and LOW "
                "below 1. For other limits, add --trim-unit absolute or percentile."
            )

    def fit(self, sample: SurveySample, weights: FloatArray) -> FittedTrimming:
        findings = Findings()
        calibration = sample.previous_step
        follows_calibration = isinstance(calibration, FittedCalibration)
        if not isinstance(calibration, FittedCalibration):
            # The sum of the weights is the only control total.
            rows = sample.rows[sample.active_cases]
            calibrator = Calibrator(PopulationTotals([], None), sample.get_columns(), rows, findings)
            calibration = PreparedCalibration(calibrator, sample.active_cases).fit(sample, weights)
        trimmer = Trimmer(calibration.calibrator, self.lower, self.upper, self.unit)
        trimmed_weights = trimmer.fit(calibration.full_sample, findings)
        return FittedTrimming(trimmer, calibration, follows_calibration, trimmed_weights, tuple(findings))


@dataclass(frozen=True)
class FittedTrimming:
    """A fitted trimming, which solves the problem of `calibration` again with limits on each weight."""

    trimmer: Trimmer
    calibration: FittedCalibration
    follows_calibration: bool
    full_sample_weights: FloatArray
    findings: tuple[Finding, ...]

    def transform(self, block: ReplicateBlock) -> ReplicateBlock:
        cases = self.calibration.cases
        if block.is_full_sample:
            return block.with_case_weights(cases, self.full_sample_weights[None])
        if not self.follows_calibration:
            block = self.calibration.transform(block)
        weights, added = self.trimmer.transform_block(block.details, block.counts.take(cases, axis=1))
        # Trimming may have removed the calibration's negative weights.
        fallbacks = tuple(earlier - {NEGATIVE_WEIGHTS} for earlier in block.fallbacks)
        return replace(block.with_case_weights(cases, weights), fallbacks=fallbacks).with_fallbacks(added)

    def describe(self) -> str:
        return self.trimmer.describe()
