"""The second phase of a sample: which cases were still open after phase 1, and which of those were followed up."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse.weighting.stages import ResponseStage


@dataclass(frozen=True)
class FollowupDesign:
    """`weights` is NaN for a case closed in phase 1, 0 for a deselected one, and else 1 / selection probability."""

    column_name: str
    weights: FloatArray

    @cached_property
    def is_closed(self) -> BoolArray:
        return np.isnan(self.weights)

    @cached_property
    def is_selected(self) -> BoolArray:
        return self.weights > 0

    @cached_property
    def is_retained(self) -> BoolArray:
        """Whether each case was closed or selected."""
        return self.is_closed | self.is_selected

    @cached_property
    def factors(self) -> FloatArray:
        """Each case's multiplier of the base weight."""
        return np.where(self.is_closed, 1.0, self.weights)

    @property
    def retention_probability(self) -> FloatArray:
        """Each retained case's probability of being retained. It is unknown for the others, and given as 1."""
        return 1 / np.maximum(self.factors, 1)

    def restrict_stage(self, stage: ResponseStage) -> ResponseStage:
        """Return `stage` without the deselected cases, and with the cases that passed it in phase 1 exempt."""
        passed = stage.passed & self.is_retained
        reached = stage.reached & self.is_retained
        return ResponseStage(stage.name, reached, passed, stage.features, exempt=passed & self.is_closed)
