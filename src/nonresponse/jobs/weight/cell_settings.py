"""The setting for the size of weighting cells and classes."""

from typing import Annotated

from nonresponse._runtime.settings import Settings, declare_option


class CellSettings(Settings):
    min_cell_size: Annotated[
        int | None,
        declare_option("Adjustment", "N", "Merge cells or classes until each has at least N respondents.", ge=1),
    ] = None
