"""Adjust a stage at which some cases, such as the respondents of phase 1, pass with their weight unchanged."""

from dataclasses import replace

import numpy as np

from nonresponse._linalg.arrays import BoolArray
from nonresponse.weighting.adjustment import StageAdjuster, StageBlockOutput, StageOutput
from nonresponse.weighting.methods.stage_data import AdjustmentFactors, BlockFactors, StageBlock, StageInput

_NO_FOLLOWUP_RESPONDENT = "no respondent of the follow-up was drawn, so those of phase 1 took over their weight"


def remove_exempt_cases[T: (StageInput, StageBlock)](inputs: T, exempt: BoolArray | None) -> T:
    """Return `inputs` as if the `exempt` cases had not reached the stage."""
    if exempt is None:
        return inputs
    is_adjusted = ~exempt
    return replace(
        inputs,
        target_weights=inputs.target_weights * is_adjusted,
        weights=inputs.weights * is_adjusted,
        responded=inputs.responded & is_adjusted,
        counts=inputs.counts * is_adjusted,
    )


def restore_exempt_cases(output: StageOutput, inputs: StageInput, exempt: BoolArray | None) -> StageOutput:
    """Extend `output` to all cases of `inputs`. The `exempt` ones get a propensity and a factor of 1."""
    if exempt is None:
        return output
    factors = AdjustmentFactors(np.where(exempt, 1.0, output.factors.values), output.factors.fallbacks)
    return StageOutput(inputs, np.where(exempt, 1.0, output.propensity), factors)


def adjust_block(adjuster: StageAdjuster, block: StageBlock, exempt: BoolArray | None) -> StageBlockOutput:
    """Apply `adjuster` to the cases of `block` that are not `exempt`, and return the output for all cases."""
    if exempt is None:
        return adjuster.transform_block(block)
    adjusted_block = remove_exempt_cases(block, exempt)
    # These values remain in a replicate in which only exempt cases pass.
    factors = np.broadcast_to(block.mean_factors, block.weights.shape).copy()
    propensity = 1 / factors
    fallbacks = [frozenset([_NO_FOLLOWUP_RESPONDENT] if total else []) for total in adjusted_block.target_totals[:, 0]]
    rows = np.flatnonzero(adjusted_block.respondent_weights.any(axis=1))
    if len(rows):
        output = adjuster.transform_block(adjusted_block if len(rows) == len(block) else adjusted_block.take(rows))
        factors[rows] = np.where(exempt, 1.0, output.factors.values)
        propensity[rows] = np.where(exempt, 1.0, output.propensity)
        for row, texts in zip(rows, output.factors.fallbacks, strict=True):
            fallbacks[row] = texts
    return StageBlockOutput(block, propensity, BlockFactors(factors, fallbacks))
