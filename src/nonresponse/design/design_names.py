"""The names of the sampling designs. This module does not import NumPy, because the command's help needs it."""

from typing import Literal, NamedTuple, get_args

# A design's index is part of its random seed in a design study, so the order is fixed.
DesignName = Literal[
    "srs",
    "stratified-equal",
    "stratified-proportional",
    "choice-equal-equal",
    "choice-equal-proportional",
    "choice-proportional-equal",
    "choice-proportional-proportional",
    "neyman",
]
DESIGN_NAMES: tuple[DesignName, ...] = get_args(DesignName)


class CellLayout(NamedTuple):
    """Which variables are crossed to form a design's sampling cells."""

    uses_strata: bool
    uses_response: bool


def get_cell_layout(design: str) -> CellLayout:
    """Return the layout of the sampling cells of `design`."""
    return CellLayout(uses_strata=design != "srs", uses_response=design.startswith("choice"))
