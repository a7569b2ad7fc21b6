"""The step that transfers the weight of all open cases to those that were selected for the follow-up."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from nonresponse._linalg.arrays import FloatArray, safe_divide
from nonresponse.findings import Finding
from nonresponse.weighting.block import ReplicateBlock
from nonresponse.weighting.followup import FollowupDesign
from nonresponse.weighting.sample import SurveySample
from nonresponse.weighting.stages import FOLLOWUP

_NONE_SELECTED = "no case of the follow-up was drawn, so the closed cases took over the weight of the open ones"


@dataclass(frozen=True)
class FollowupWeighting:
    name: ClassVar[str] = FOLLOWUP

    def fit(self, sample: SurveySample, weights: FloatArray) -> FittedFollowupWeighting:
        assert sample.followup is not None
        return FittedFollowupWeighting(sample.followup)


@dataclass(frozen=True)
class FittedFollowupWeighting:
    """Multiplies by the follow-up weights, and scales the selected cases to the open cases' total in each replicate."""

    design: FollowupDesign
    findings: tuple[Finding, ...] = ()

    def transform(self, block: ReplicateBlock) -> ReplicateBlock:
        is_closed = self.design.is_closed
        weights = block.weights * self.design.factors
        counts = block.counts
        if not block.is_full_sample:
            multipliers, is_retained = block.stack_responses(FOLLOWUP)
            if multipliers is not None:
                weights *= multipliers * is_retained
                counts = counts * multipliers
        is_open = (~is_closed).astype(float)
        open_totals = block.weights @ is_open
        selected_totals = weights @ is_open
        weights *= np.where(is_closed, 1.0, safe_divide(open_totals, selected_totals, 0.0)[:, None])

        lacks_selected = (selected_totals == 0) & (open_totals != 0)
        for row in np.flatnonzero(lacks_selected):
            weights[row] *= block.weights[row].sum() / weights[row].sum()
        fallbacks = [frozenset([_NONE_SELECTED] if flag else []) for flag in lacks_selected]
        return replace(block.with_weights(weights), counts=counts).with_fallbacks(fallbacks)

    def describe(self) -> str:
        # The report words this step itself, before the response stages.
        return ""
