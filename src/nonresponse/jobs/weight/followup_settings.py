"""The setting for a follow-up of nonrespondents."""

from typing import Annotated, Self

from pydantic import model_validator

from nonresponse._runtime.settings import Settings, declare_option
from nonresponse.jobs.shared_settings import DESIGN_PANEL


class FollowupSettings(Settings):
    followup_weight: Annotated[
        str | None,
        declare_option(
            DESIGN_PANEL,
            "COL",
            "For a follow-up of nonrespondents: empty for cases closed in phase 1, 0 if not selected, and else 1 over "
            "the selection probability.",
        ),
    ] = None

    @model_validator(mode="after")
    def _validate_followup_options(self) -> Self:
        self.check_required_options(followup_weight="response")
        return self
