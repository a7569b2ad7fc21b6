"""The settings for households: selection within them, weights that their members share, and the unit of estimation."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from nonresponse._runtime.messages import format_suggestion
from nonresponse._runtime.settings import Settings, declare_option, format_cli_flag
from nonresponse.weighting.stages import ELIGIBILITY, RESPONSE

HOUSEHOLDS_PANEL = "Households"


class UnitSettings(Settings):
    unit: Annotated[
        Literal["person", "household"] | None,
        declare_option(
            HOUSEHOLDS_PANEL,
            "person|household",
            "What the estimates count, and a release's rows are, if the weights are by --household; person by default.",
        ),
    ] = None


class HouseholdSettings(UnitSettings):
    household: Annotated[
        str | None,
        declare_option(
            HOUSEHOLDS_PANEL,
            "COL",
            "The household of each person. Its members share one weight, and without --psu it is the PSU.",
        ),
    ] = None
    selection_after: Annotated[
        str | None,
        declare_option(HOUSEHOLDS_PANEL, "STAGE", "Apply --selection-weight after this --stage, not after the last."),
    ] = None

    @model_validator(mode="after")
    def _validate_household_options(self) -> Self:
        self.check_required_options(unit="household", selection_after="selection_weight")
        for key in ("household", "selection_after"):
            for other_key in ("followup_weight", "reference"):
                if getattr(self, key) and getattr(self, other_key, None) is not None:
                    raise ValueError(f"{format_cli_flag(key)} cannot be combined with {format_cli_flag(other_key)}.")
        stages = [ELIGIBILITY, *getattr(self, "stage", {}), RESPONSE]
        if self.selection_after not in (None, *stages):
            suggestion = format_suggestion(str(self.selection_after), stages)
            raise ValueError(f"--selection-after names '{self.selection_after}', which is no stage. {suggestion}")
        return self
