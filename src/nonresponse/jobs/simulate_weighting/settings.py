"""The settings of `simulate weighting`."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from nonresponse._runtime.messages import format_quoted_list
from nonresponse._runtime.settings import ModelParameters, NamedValues, UniqueStrings, declare_option
from nonresponse.data.settings import ColumnSettings
from nonresponse.jobs.compare.settings import Models, flatten_model_parameters
from nonresponse.jobs.shared_settings import MAX_REPLICATE_COUNT, StudySettings
from nonresponse.jobs.weight.settings import MaxFactor

POPULATION_PANEL = "Population and response"
STUDY_PANEL = "Study"
TABLE_NAMES = ("results", "summary")


class WeightingStudySettings(StudySettings, ColumnSettings):
    predictors: Annotated[
        UniqueStrings,
        declare_option(
            POPULATION_PANEL, "COLS", "Variables that the weights may use, known for all cases.", min_length=1
        ),
    ]
    outcomes: Annotated[
        UniqueStrings,
        declare_option(
            POPULATION_PANEL, "COLS", "What to estimate: a number's mean, or a category's shares.", min_length=1
        ),
    ]
    mechanism: Annotated[
        NamedValues,
        declare_option(
            POPULATION_PANEL,
            "NAME=FORMULA",
            "A column of true propensities, or a formula such as 'logit: -1 + 0.02*age'; repeatable. By default a "
            "simple and a complex one are built from the predictors.",
        ),
    ] = {}
    response_rate: Annotated[
        float | None,
        declare_option(
            POPULATION_PANEL,
            "SHARE",
            "Move each mechanism with no rate of its own to this mean propensity.",
            gt=0,
            lt=1,
        ),
    ] = None
    size: Annotated[
        int | None,
        declare_option(
            STUDY_PANEL, "N", "Cases in each sample; 1,000 by default, or half a smaller population.", ge=20
        ),
    ] = None
    samples: Annotated[int, declare_option(STUDY_PANEL, "N", "Simple random samples to draw.", ge=1, le=100_000)] = 100
    replicates: Annotated[
        int,
        declare_option(
            STUDY_PANEL,
            "N",
            "Bootstrap replicates in each sample; 0 for no coverage or stability.",
            ge=0,
            le=MAX_REPLICATE_COUNT,
        ),
    ] = 20
    models: Annotated[
        Models,
        declare_option(
            STUDY_PANEL,
            "NAMES",
            "Any models of 'weight'; logit, stepwise, forest-vote and forest-frequency by default.",
        ),
    ] = []
    methods: Annotated[
        UniqueStrings,
        declare_option(
            STUDY_PANEL, "NAMES", "Any of balanced, inverse, classes and cells; inverse and classes by default."
        ),
    ] = []
    set: Annotated[
        ModelParameters,
        BeforeValidator(flatten_model_parameters),
        declare_option(STUDY_PANEL, "MODEL.KEY=VALUE", "A model's parameter; repeatable."),
    ] = {}
    classes: Annotated[
        int | None, declare_option(STUDY_PANEL, "N", "The number of propensity classes; 5 by default.", ge=1, le=1000)
    ] = None
    class_cuts: Annotated[
        Literal["quantile", "width"] | None,
        declare_option(
            STUDY_PANEL, "NAME", "Classes of equal width (width, the default here) or of equal size (quantile)."
        ),
    ] = None
    max_factor: MaxFactor = None

    @model_validator(mode="after")
    def _validate_option_combination(self) -> Self:
        predictor_keys = {name.casefold() for name in self.predictors}
        shared_names = [name for name in self.outcomes if name.casefold() in predictor_keys]
        if shared_names:
            raise ValueError(
                f"{format_quoted_list(shared_names)} cannot be both an outcome and a predictor: outcomes are unknown "
                "for nonrespondents."
            )
        if (self.classes or self.class_cuts) and self.methods and "classes" not in self.methods:
            raise ValueError("--classes and --class-cuts apply only if --methods has classes.")
        for name, text in self.mechanism.items():
            if not isinstance(text, str) or text.startswith("=") or ":" in name:
                raise ValueError(
                    f"The mechanism '{name}' needs a name, and then a column's name or a formula as text, as in "
                    '--mechanism "by_age=logit: -1 + 0.02*age".'
                )
        return self
