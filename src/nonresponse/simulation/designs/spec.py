"""The parameters of a design study."""

from collections.abc import Sequence
from dataclasses import dataclass

from nonresponse.design.design_names import DesignName
from nonresponse.design.sampling_cells import BandingRule


@dataclass(frozen=True, kw_only=True)
class DesignStudySpec:
    """What a design study draws and fits, and its criteria for a recommendation.

    `population_size` applies to generated populations. `response`, `respondent_codes`, `predictors` and `strata` apply
    to a frame, and are empty otherwise.
    """

    designs: Sequence[DesignName]
    sizes: Sequence[int]
    estimators: Sequence[str]
    sample_count: int
    min_cell_count: int
    banding: BandingRule
    seed: int
    target_rmse: float | None
    min_feasible_percent: float
    population_size: int
    response: str | None
    respondent_codes: list[str]
    predictors: list[str]
    strata: list[str]
