"""Build the steps that follow the nonresponse adjustment, for `weight` and `panel`."""

from nonresponse.jobs.weight.calibration_settings import CalibrationSettings
from nonresponse.weighting.steps.base import WeightingStep
from nonresponse.weighting.steps.calibration import Calibration
from nonresponse.weighting.steps.normalization import Normalization
from nonresponse.weighting.steps.trimming import Trimming


def build_calibration_steps(settings: CalibrationSettings) -> list[WeightingStep]:
    steps: list[WeightingStep] = []
    if settings.totals is not None:
        steps.append(Calibration(settings.totals, settings.calibrate or "raking", settings.bounds, settings.population))
    if settings.trim:
        lower, upper = settings.trim_limits
        steps.append(Trimming(upper, lower, settings.trim_unit or "mean"))
    if settings.normalize:
        steps.append(Normalization())
    return steps
