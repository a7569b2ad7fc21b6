"""The names of the weighting steps, and the stages at which cases are lost."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

# The settings import the names, and --help must not wait for pandas.
if TYPE_CHECKING:
    from nonresponse._linalg.arrays import BoolArray
    from nonresponse.data.features import Features

ELIGIBILITY = "eligibility"
RESPONSE = "response"
FOLLOWUP = "followup"
SELECTION = "selection"
CALIBRATION = "calibration"
TRIMMING = "trimming"
NORMALIZATION = "normalization"
FACTOR_COLUMNS = ("base_weight", ELIGIBILITY, RESPONSE, SELECTION, CALIBRATION, TRIMMING, "weight")


@dataclass(frozen=True)
class ResponseStage:
    """Unknown eligibility, a stage that the user names, or response.

    The cases that `passed` must represent those that `reached` it. Without `features`, they share one factor.
    The `exempt` cases pass with their weight unchanged, and represent no others.
    """

    name: str
    reached: BoolArray
    passed: BoolArray
    features: Features | None
    exempt: BoolArray | None = None

    @property
    def adjusted(self) -> BoolArray:
        """The cases that reach the stage and are not exempt."""
        return self.reached if self.exempt is None else self.reached & ~self.exempt


def format_stage_prefix(stage_name: str, stage_count: int) -> str:
    """Return the beginning of a message about one of several stages."""
    return f"At the {stage_name} stage: " if stage_count > 1 else ""
