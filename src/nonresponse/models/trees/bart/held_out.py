"""Held-out BART propensities: leave-one-out approximations, and fits without a fold."""

from dataclasses import replace

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtr

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse.models.linear.binary import compute_mills_ratio
from nonresponse.models.trees.bart.chain import BartPosterior, MarkovChain

_QUADRATURE_POINTS, _QUADRATURE_WEIGHTS = hermegauss(3)


def compute_loo_propensity(posterior: BartPosterior, mean: FloatArray, mean_square: FloatArray) -> FloatArray:
    """Approximate the leave-one-out propensities from the posterior moments of the linear predictor.

    Importance sampling would divide each draw by the case's likelihood, and those ratios are heavy-tailed for cases
    with large weights or high leverage. So the division is applied to a normal distribution with the draws' mean and
    variance, where no single draw can dominate.
    """
    signs = 2 * posterior.responded - 1
    variance = np.maximum(mean_square - mean**2, 1e-12)
    slope = np.zeros_like(mean)
    curvature = np.zeros_like(mean)
    for point, point_weight in zip(_QUADRATURE_POINTS, _QUADRATURE_WEIGHTS / _QUADRATURE_WEIGHTS.sum(), strict=True):
        margin = signs * mean + point * np.sqrt(variance)
        mills_ratio = compute_mills_ratio(margin)
        slope += point_weight * posterior.weights * signs * mills_ratio
        curvature += point_weight * posterior.weights * mills_ratio * (mills_ratio + margin)
    # The leave-one-out variance cannot exceed the prior variance.
    loo_variance = 1 / np.maximum(1 / variance - curvature, 1 / posterior.prior.variance)
    return np.asarray(ndtr((mean - loo_variance * slope) / np.sqrt(1 + loo_variance)))


def predict_held_out(
    posterior: BartPosterior, held_out: BoolArray, seed: list[int], burn_count: int, draw_count: int
) -> FloatArray:
    """Return the posterior mean propensities of the `held_out` cases, from a chain in which their weight is 0."""
    chain = MarkovChain(replace(posterior, weights=posterior.weights * ~held_out), seed)
    return np.asarray(chain.estimate_moments(burn_count, draw_count)[2, held_out])
