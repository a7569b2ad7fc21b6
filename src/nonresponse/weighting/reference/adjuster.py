"""The adjustment of a response stage, with odds in place of propensities."""

from collections.abc import Iterable
from typing import override

import numpy as np

from nonresponse._linalg.arrays import FloatArray, safe_divide
from nonresponse.design.replicate_scheme import ReplicateScheme
from nonresponse.models.trees.single.model import SingleTree
from nonresponse.weighting.adjustment import AdjustmentParameters, StageAdjuster
from nonresponse.weighting.methods.stage_data import StageBlock

_MIN_PROPENSITY = 1e-9


class OddsAdjuster(StageAdjuster):
    """Gives the methods the ratio of the sample's density to the reference's, whose inverse is the factor.

    In the model, the reference has `weight_ratio` times the sample's total weight.
    """

    def __init__(self, parameters: AdjustmentParameters, scheme: ReplicateScheme, weight_ratio: float) -> None:
        super().__init__(parameters, scheme, keeps_total=True)
        self._multipliers: FloatArray | float = weight_ratio

    @property
    def needs_centering(self) -> bool:
        """Whether regrown trees alone set a replicate's factors."""
        is_tree = self.model is not None and (self.model.is_tree_only or isinstance(self.model, SingleTree))
        return is_tree and self.has_replicates and self.refits_trees and self.parameters.method == "inverse"

    def center_replicates(self, pilot_blocks: Iterable[StageBlock], full_sample_ratios: FloatArray) -> None:
        """Remove the shift in each case's log-odds that the `pilot_blocks` have in common.

        A replicate has fewer distinct cases, so its trees smooth more. That shift is no sampling variance.
        """
        shift_sums = np.zeros(len(full_sample_ratios))
        draw_counts = np.zeros(len(full_sample_ratios))
        for block in pilot_blocks:
            # A case that a replicate lacks keeps the full sample's ratio, and so adds 0.
            shift_sums += np.log(self.transform_block(block).propensity / full_sample_ratios).sum(axis=0)
            draw_counts += block.has_weight.sum(axis=0)
        self._multipliers = self._multipliers * np.exp(-safe_divide(shift_sums, draw_counts, 0.0))

    @override
    def _shift_propensity(self, propensity: FloatArray) -> FloatArray:
        propensity = super()._shift_propensity(propensity)
        if self.parameters.method == "classes":
            return propensity
        propensity = np.clip(propensity, _MIN_PROPENSITY, 1 - _MIN_PROPENSITY)
        return np.asarray(self._multipliers * propensity / (1 - propensity))
