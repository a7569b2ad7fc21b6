"""Validation of weight columns."""

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.columns import format_row_numbers, to_float_array
from nonresponse.exceptions import InputError


def validate_weights(column: pd.Series) -> FloatArray:
    """Return `column` as floats. Raise `InputError` if a weight is missing or negative, or if all are zero."""
    weights = to_float_array(column)
    for is_invalid, problem in ((np.isnan(weights), "missing"), (weights < 0, "negative")):
        if is_invalid.any():
            raise InputError(
                f"The weight '{column.name}' is {problem} in {format_row_numbers(column, is_invalid)}. "
                "Give every case a weight of zero or more."
            )
    if not weights.any():
        raise InputError(f"The weight '{column.name}' is zero for every case.")
    return weights
