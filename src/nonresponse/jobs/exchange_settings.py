"""Settings for the answers file and the release file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from nonresponse._runtime.settings import Settings, UniqueStrings, declare_option
from nonresponse.io.output_file import get_release_format
from nonresponse.jobs.job_file import JobSource

PANEL = "Files"


def _of_known_format(path: Path) -> Path:
    get_release_format(path)
    return path


class ReleaseSettings(Settings):
    release: Annotated[
        Annotated[Path, AfterValidator(_of_known_format)] | None,
        declare_option(
            PANEL,
            "FILE",
            "Write respondents with weights and replicates as .csv, .parquet, .xlsx, .sav or .dta.",
            file_role="output",
        ),
    ] = None
    release_columns: Annotated[
        UniqueStrings,
        declare_option(PANEL, "COLS", "Columns to release; by default all but the design's and direct identifiers."),
    ] = []

    def list_input_paths(self) -> list[Path]:
        """Return the paths of the input files that these settings name."""
        return list(JobSource.from_settings(self).paths.values())


class ExchangeSettings(ReleaseSettings):
    answers: Annotated[
        Any,
        declare_option(
            PANEL, "FILE", "A second file with the respondents' answers, joined on the id.", file_role="input"
        ),
    ] = None
    answers_id: Annotated[
        str | None, declare_option(PANEL, "COL", "The answers' id column, if it is not named as --id.")
    ] = None
    answers_sheet: Annotated[str | None, declare_option(PANEL, "NAME", "The answers' sheet, if several could be.")] = (
        None
    )
    answers_decimal: Annotated[
        Literal["point", "comma"] | None,
        declare_option(PANEL, "point|comma", "The answers' decimal mark, if it differs from --decimal."),
    ] = None

    @model_validator(mode="after")
    def _has_answers_to_read(self) -> Self:
        self.check_required_options(answers_id="answers", answers_sheet="answers", answers_decimal="answers")
        return self
