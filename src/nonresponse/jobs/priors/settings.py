"""The settings of the jobs that make a prior without call records."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from nonresponse._runtime.settings import ModelParameters, Settings, UniqueStrings, declare_option
from nonresponse.data.settings import ColumnSettings

QUESTIONS_PANEL = "Questions"
EXPERTS_PANEL = "Experts"
STUDIES_PANEL = "Studies"


def _normalize_percent_text(value: Any) -> Any:
    return value.strip().removesuffix("%").replace(",", ".") if isinstance(value, str) else value


def _validate_percent(value: float) -> float:
    if not 1 <= value < 100:
        raise ValueError("give a percentage from 1 to under 100, such as 24 for 24%")
    return value


Percent = Annotated[
    float,
    BeforeValidator(_normalize_percent_text, json_schema_input_type=float | str),
    AfterValidator(_validate_percent),
]


class QuestionnaireSettings(ColumnSettings):
    predictors: Annotated[
        UniqueStrings, declare_option(QUESTIONS_PANEL, "COLS", "Variables of the case file to ask about.")
    ] = []
    baseline: Annotated[
        Percent, declare_option(QUESTIONS_PANEL, "PERCENT", "The percentage of all calls that end in an interview.")
    ]
    per: Annotated[
        ModelParameters,
        declare_option(QUESTIONS_PANEL, "COL=UNITS", "The step to ask about for a number, as age=10; repeatable."),
    ] = {}
    history: Annotated[
        Literal["times", "dates", "none"],
        declare_option(
            QUESTIONS_PANEL, "NAME", "What the call records will hold: times, dates alone, or none for no such items."
        ),
    ] = "times"
    survey: Annotated[
        str | None,
        declare_option(QUESTIONS_PANEL, "TEXT", "What the experts should know of the survey.", max_length=2000),
    ] = None


class ExpertSettings(Settings):
    baseline: Annotated[
        Percent | None,
        declare_option(
            EXPERTS_PANEL, "PERCENT", "The overall rate that changes start from. A questionnaire holds its own."
        ),
    ] = None
    pseudo_size: Annotated[
        float | None,
        declare_option(
            EXPERTS_PANEL, "M", "Count the experts as M answers to each item, whatever their number.", gt=0, le=1e6
        ),
    ] = None
    min_sd: Annotated[
        float,
        declare_option(
            EXPERTS_PANEL, "X", "The least sd of a difference that was asked about, in log-odds.", ge=1e-6, le=10
        ),
    ] = 0.05
    small_rates: Annotated[
        Literal["shares", "percents"] | None,
        declare_option(EXPERTS_PANEL, "shares|percents", "Whether an answer such as 0.35 means 35% or 0.35%."),
    ] = None


class LiteratureSettings(Settings):
    outcome: Annotated[
        Literal["response", "nonresponse"],
        declare_option(
            STUDIES_PANEL, "NAME", "What the studies modelled, unless a column 'outcome' says; nonresponse turns signs."
        ),
    ] = "response"
    confidence: Annotated[Percent, declare_option(STUDIES_PANEL, "PERCENT", "The level of the confidence limits.")] = 95
    se_of: Annotated[
        Literal["log", "ratio"] | None,
        declare_option(
            STUDIES_PANEL, "log|ratio", "Whether an odds ratio's error is that of its log, or its own, as in Stata."
        ),
    ] = None
