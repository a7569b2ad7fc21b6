"""A margin of the population totals, and the tolerance for rounding in its values."""

from dataclasses import dataclass

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.data.columns import normalize_label

# The relative difference between totals that is attributed to rounding, and its maximum for shares with few digits.
ROUNDING_TOLERANCE = 1e-3
MAX_ROUNDING_TOLERANCE = 0.02
SUM_BY_KIND = {"share": 1.0, "percent": 100.0}


@dataclass(frozen=True)
class Margin:
    """The totals of one variable or of a cross-classification. A numeric variable has no `levels` and one value.

    If `group_variables` is not empty, the values are shares within each group that those variables define.
    `errors` are their standard errors, if they have any. `holds_counts` tells shares that were given as totals.
    """

    variables: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    kind: str
    values: FloatArray
    group_variables: tuple[str, ...] = ()
    errors: FloatArray | None = None
    unit: str = "person"
    holds_counts: bool = False

    @property
    def name(self) -> str:
        return ":".join(self.variables)

    def get_group_labels(self) -> list[str]:
        """Return the group of each level. It is '' in a margin without groups."""
        indices = [self.variables.index(name) for name in self.group_variables]
        return [":".join(level[index] for index in indices) for level in self.levels]

    def get_group_codes(self) -> IntArray:
        return np.unique([normalize_label(label) for label in self.get_group_labels()], return_inverse=True)[1]

    def has_group_sums(self, expected_sum: float) -> bool:
        """Return whether every group's values sum to `expected_sum`, up to rounding."""
        codes = self.get_group_codes()
        return all(is_rounded_sum(self.values[codes == code], expected_sum) for code in range(codes.max() + 1))


def format_total(value: float) -> str:
    """Format a total with thousands separators and at least six significant digits."""
    return f"{value:,.0f}" if abs(value) >= 1e5 else f"{value:,.6g}"


def is_rounded_sum(values: FloatArray, expected_sum: float) -> bool:
    """Return whether rounding `values` to their digits can explain the distance of their sum from `expected_sum`."""
    decimals = next((digits for digits in range(6) if np.allclose(values, values.round(digits), 0, 1e-12)), 6)
    rounding_error = len(values) * 10.0**-decimals / 2
    tolerance = np.clip(rounding_error, ROUNDING_TOLERANCE * expected_sum, MAX_ROUNDING_TOLERANCE * expected_sum)
    return bool(abs(values.sum() - expected_sum) <= tolerance + 1e-12 * expected_sum)
