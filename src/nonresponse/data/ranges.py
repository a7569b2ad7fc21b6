"""The range of a numeric predictor, which a model stores to impute values and to detect a change of units."""

from typing import NamedTuple

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse.data.rounding import get_trimmed_range, round_significant

_TRIM_SHARE = 0.01


class ValueRange(NamedTuple):
    """The rounded median and outer quantiles, and the share of training cases far outside those quantiles."""

    typical: float = np.nan
    low: float = np.nan
    high: float = np.nan
    far_share: float = 0.0

    @classmethod
    def from_values(cls, values: FloatArray) -> ValueRange:
        """Summarize the nonmissing `values`, rounded so that no single case's value is disclosed."""
        observed = np.sort(values[~np.isnan(values)])
        if not len(observed):
            return cls()
        low, high = get_trimmed_range(observed, _TRIM_SHARE)
        median = observed[len(observed) // 2]
        value_range = cls(
            round_significant(median, min(abs(median), high - low)),
            round_significant(low, high - low),
            round_significant(high, high - low),
        )
        return value_range._replace(far_share=float(value_range.is_far_outside(observed).mean()))

    def is_far_outside(self, values: FloatArray) -> BoolArray:
        """Return the mask of `values` that lie outside the range by more than half its width."""
        margin = (self.high - self.low) / 2
        return (values < self.low - margin) | (values > self.high + margin)
