"""The settings of `sample` and `simulate designs`."""

from itertools import product
from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from nonresponse._runtime.settings import (
    PositiveFloatList,
    ProportionList,
    UniqueStrings,
    declare_option,
    format_cli_flag,
    to_list,
)
from nonresponse.data.settings import ColumnSettings
from nonresponse.design.design_names import DESIGN_NAMES, DesignName
from nonresponse.exceptions import InputError
from nonresponse.jobs.shared_settings import CASES_PANEL, DESIGN_PANEL, RUN_PANEL, StudySettings

POPULATIONS_PANEL = "Generated populations"
STUDY_PANEL = "Study"
SEED_BITS = 32
Estimator = Literal["plain", "weighted", "corrected", "firth"]
ESTIMATORS: tuple[Estimator, ...] = get_args(Estimator)
DEFAULT_GRID: dict[str, list[float]] = {
    "odds_ratio": [0.223, 1.105, 7.389],
    "prevalence": [0.1, 0.25, 0.5],
    "x_mean": [6.0, 50.0],
    "x_sd": [1.0, 10.0],
}
_MAX_GENERATED_UNIT_COUNT = 50_000_000
_MAX_DRAWN_UNIT_COUNT = 100_000_000_000
_Deduplicated = BeforeValidator(lambda value: list(dict.fromkeys(to_list(value))))
_MinCellCount = Annotated[
    int,
    declare_option(
        DESIGN_PANEL, "N", "The fewest units from a cell; with 0, fractions are rounded at random.", ge=0, le=10**6
    ),
]


class CellSettings(ColumnSettings):
    response: Annotated[
        str | None,
        declare_option(
            CASES_PANEL, "COL", "The outcome, known for the whole frame, that choice-based designs draw on."
        ),
    ] = None
    strata: Annotated[
        UniqueStrings, declare_option(DESIGN_PANEL, "COLS", "The columns whose crossing gives the strata.")
    ] = []
    bands: Annotated[int, declare_option(DESIGN_PANEL, "N", "The strata that a number is cut into.", ge=2, le=1000)] = 4
    band_cuts: Annotated[
        Literal["width", "quantile"],
        declare_option(DESIGN_PANEL, "NAME", "width or quantile: bands of equal width or size."),
    ] = "width"


class SampleSettings(CellSettings):
    size: Annotated[int, declare_option(DESIGN_PANEL, "N", "The number of units to draw.", ge=1)]
    design: Annotated[
        DesignName | None,
        declare_option(DESIGN_PANEL, "NAME", f"{', '.join(DESIGN_NAMES)}. By default proportional on what you name."),
    ] = None
    outcomes: Annotated[
        UniqueStrings,
        declare_option(DESIGN_PANEL, "COL", "For neyman: the frame's stand-in for the main outcome.", max_length=1),
    ] = []
    least_per_cell: _MinCellCount = 2
    id: Annotated[str | None, declare_option(CASES_PANEL, "COL", "The unit's id, which is checked for repeats.")] = None
    base_weight: Annotated[
        str | None,
        declare_option(
            DESIGN_PANEL, "COL", "If the frame is itself a sample: its weight, or none. By default its base_weight."
        ),
    ] = None
    seed: Annotated[
        int | None, declare_option(RUN_PANEL, "N", "The seed of the draw; a new one by default.", ge=0, lt=2**SEED_BITS)
    ] = None

    @property
    def chosen_design(self) -> DesignName:
        """The value of `design`, or the default that the given columns imply."""
        if self.design:
            return self.design
        if self.outcomes:
            return "neyman"
        if self.response:
            return "choice-proportional-proportional"
        return "stratified-proportional" if self.strata else "srs"

    @model_validator(mode="after")
    def _validate_option_combination(self) -> Self:
        design = self.chosen_design
        if design.startswith("choice") and not self.response:
            raise ValueError(f"The design {design} needs --response.")
        if design.startswith(("stratified", "neyman")) and not self.strata:
            raise ValueError(f"The design {design} needs --strata.")
        if design == "neyman" and not (self.outcomes or self.response):
            raise ValueError("The design neyman needs --outcomes: the column whose spread sets the allocation.")
        return self


class DesignStudySettings(StudySettings, CellSettings):
    respondent: Annotated[
        UniqueStrings,
        declare_option(CASES_PANEL, "CODES", "The codes of --response that count as 1. Not needed for 0/1 or yes/no."),
    ] = []
    predictors: Annotated[
        UniqueStrings,
        declare_option(
            CASES_PANEL, "COLS", "The logit's predictors in the frame. The first is the default for --strata."
        ),
    ] = []
    odds_ratio: Annotated[
        PositiveFloatList, declare_option(POPULATIONS_PANEL, "NUMBERS", "Per unit of x; 0.223,1.105,7.389 by default.")
    ] = []
    prevalence: Annotated[
        ProportionList, declare_option(POPULATIONS_PANEL, "SHARES", "Of the outcome; 0.1,0.25,0.5 by default.")
    ] = []
    x_mean: Annotated[
        list[Annotated[float, Field(ge=-1e9, le=1e9)]],
        BeforeValidator(to_list),
        declare_option(
            POPULATIONS_PANEL, "NUMBERS", "Paired with --x-sd if the lists are equally long; 6,50 by default."
        ),
    ] = []
    x_sd: Annotated[PositiveFloatList, declare_option(POPULATIONS_PANEL, "NUMBERS", "1,10 by default.")] = []
    population_size: Annotated[int, declare_option(POPULATIONS_PANEL, "N", "Units in each population.", ge=100)] = (
        100_000
    )
    designs: Annotated[
        list[DesignName],
        _Deduplicated,
        declare_option(STUDY_PANEL, "NAMES", "The designs, as for 'sample'.", min_length=1),
    ] = list(DESIGN_NAMES[:-1])
    sizes: Annotated[
        list[Annotated[int, Field(ge=4)]],
        _Deduplicated,
        declare_option(STUDY_PANEL, "NUMBERS", "The sample sizes.", min_length=1),
    ] = [30, 60, 90, 150, 210, 300]
    samples: Annotated[
        int, declare_option(STUDY_PANEL, "N", "Samples of each design and size.", ge=2, le=1_000_000)
    ] = 1000
    estimators: Annotated[
        list[Estimator], _Deduplicated, declare_option(STUDY_PANEL, "NAMES", "The ways to fit the logit.", min_length=1)
    ] = list(ESTIMATORS)
    least_per_cell: _MinCellCount = 0
    precision: Annotated[
        float | None,
        declare_option(STUDY_PANEL, "RMSE", "The error that each slope must reach.", gt=0, allow_inf_nan=False),
    ] = None
    least_feasible: Annotated[
        float,
        declare_option(STUDY_PANEL, "PERCENT", "How often a recommended plan must give a finite fit.", ge=0, le=100),
    ] = 95.0

    def check_population(self, frame_row_count: int | None) -> None:
        """Raise `InputError` if these settings do not suit the frame or, for None, generated populations."""
        if frame_row_count == 0:
            raise InputError("The frame has no rows.")
        has_frame = frame_row_count is not None
        inapplicable_keys = DEFAULT_GRID if has_frame else ("response", "respondent", "predictors", "strata")
        for key in inapplicable_keys:
            if getattr(self, key):
                raise InputError(f"{format_cli_flag(key)} applies only {'without' if has_frame else 'with'} a frame.")
        if has_frame and not (self.response and self.predictors):
            raise InputError("A study of a frame needs --response and --predictors.")
        unit_count = frame_row_count or self.population_size
        if max(self.sizes) >= unit_count:
            raise InputError(f"--sizes must be below the population's {unit_count:,} units.")
        population_count = 1 if has_frame else len(self.expand_grid())
        if not has_frame and population_count * unit_count > _MAX_GENERATED_UNIT_COUNT:
            raise InputError(
                f"The populations would hold over {_MAX_GENERATED_UNIT_COUNT:,} units in all, which is the limit."
            )
        if population_count * len(self.designs) * sum(self.sizes) * self.samples > _MAX_DRAWN_UNIT_COUNT:
            raise InputError(f"The study would draw over {_MAX_DRAWN_UNIT_COUNT:,} units in all, which is the limit.")

    def expand_grid(self) -> list[dict[str, float]]:
        """Return the parameters of each distinct generated population."""
        # If only one of the two lists is given, the other has just its first default.
        default_count = 1 if self.x_mean or self.x_sd else None
        means = self.x_mean or DEFAULT_GRID["x_mean"][:default_count]
        sds = self.x_sd or DEFAULT_GRID["x_sd"][:default_count]
        distributions = zip(means, sds, strict=True) if len(means) == len(sds) else product(means, sds)
        odds_ratios = self.odds_ratio or DEFAULT_GRID["odds_ratio"]
        prevalences = self.prevalence or DEFAULT_GRID["prevalence"]
        return [
            {"odds_ratio": odds_ratio, "prevalence": prevalence, "x_mean": mean, "x_sd": sd}
            for (mean, sd), odds_ratio, prevalence in dict.fromkeys(product(distributions, odds_ratios, prevalences))
        ]
