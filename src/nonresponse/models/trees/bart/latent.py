"""The probit model's latent normal variables, drawn for all cases in one pass.

A case of weight w enters the likelihood to the power w. For an integer w that means w latent draws, of which the
trees need only the sum. For any w, one draw is rescaled to have that sum's mean and variance. This is exact for a
weight of 1, and otherwise as accurate as the normal approximation to a leaf's total.
"""

from math import erfc, exp, log, pi, sqrt

import numpy as np
from numpy import uint64
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtr, ndtri

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.jit import jit_inline, jit_kernel, make_array_type
from nonresponse.models.linear.binary import compute_mills_ratio

Float32Array = NDArray[np.float32]

# The normal distribution is interpolated in tables, at a fraction of the cost of erfc and log.
MAX_MARGIN = 8.0
STEPS_PER_UNIT = 256
QUANTILE_STEPS = 8192
TAIL_PROBABILITY = 0.002


_MARGINS = np.arange(2 * MAX_MARGIN * STEPS_PER_UNIT + 2) / STEPS_PER_UNIT - MAX_MARGIN
NORMAL_TABLE = np.column_stack([ndtr(_MARGINS), log_ndtr(_MARGINS), compute_mills_ratio(_MARGINS)])
QUANTILE_TABLE = ndtri(np.arange(QUANTILE_STEPS + 1) / QUANTILE_STEPS)


@jit_inline
def _compute_lower_tail_quantile(probability: float) -> float:
    """Return the normal quantile of a small `probability`, by Newton's method on the log CDF."""
    log_probability = log(max(probability, 1e-100))
    quantile = -sqrt(-2 * log_probability)
    for _ in range(3):
        cdf = erfc(-quantile / sqrt(2)) / 2
        quantile -= (log(cdf) - log_probability) * cdf * sqrt(2 * pi) * exp(quantile * quantile / 2)
    return quantile


@jit_kernel(
    make_array_type("float32"),
    make_array_type("float32"),
    make_array_type("float32"),
    make_array_type("float64"),
    make_array_type("float32", written=True),
    make_array_type("float64", 2, written=True),
)
def draw_latent(
    linear_predictor: Float32Array,
    signs: Float32Array,
    weights: Float32Array,
    uniforms: FloatArray,
    weighted_latent: Float32Array,
    sums: FloatArray,
) -> tuple[float, float]:
    """Draw the latent values, and return the log-likelihood and the weighted sum of the propensities.

    Sets `weighted_latent`, and adds each case's linear predictor, its square and its propensity to the rows of
    `sums`. `signs` is 1 for a respondent and -1 otherwise.
    """
    log_likelihood = expected_respondents = 0.0
    for case in range(uint64(len(linear_predictor))):
        value = np.float64(linear_predictor[case])
        sign = np.float64(signs[case])
        weight = np.float64(weights[case])
        position = (min(max(sign * value, -MAX_MARGIN), MAX_MARGIN) + MAX_MARGIN) * STEPS_PER_UNIT
        row = uint64(np.int64(position))
        next_row = row + uint64(1)
        fraction = position - np.int64(row)
        likelihood = NORMAL_TABLE[row, 0] + fraction * (NORMAL_TABLE[next_row, 0] - NORMAL_TABLE[row, 0])
        log_likelihood += weight * (
            NORMAL_TABLE[row, 1] + fraction * (NORMAL_TABLE[next_row, 1] - NORMAL_TABLE[row, 1])
        )
        mills_ratio = NORMAL_TABLE[row, 2] + fraction * (NORMAL_TABLE[next_row, 2] - NORMAL_TABLE[row, 2])

        probability = uniforms[case] * likelihood
        if TAIL_PROBABILITY < probability < 1 - TAIL_PROBABILITY:
            step = np.int64(probability * QUANTILE_STEPS)
            low = QUANTILE_TABLE[uint64(step)]
            high = QUANTILE_TABLE[uint64(step + 1)]
            error = -low - (probability * QUANTILE_STEPS - step) * (high - low)
        else:
            error = _compute_lower_tail_quantile(min(probability, 1 - probability)) * (1 if probability > 0.5 else -1)
        weighted_latent[case] = weight * (value + sign * mills_ratio) + sign * sqrt(weight) * (error - mills_ratio)

        propensity = 0.5 + sign * (likelihood - 0.5)
        expected_respondents += weight * propensity
        sums[0, case] += value
        sums[1, case] += value * value
        sums[2, case] += propensity
    return log_likelihood, expected_respondents
