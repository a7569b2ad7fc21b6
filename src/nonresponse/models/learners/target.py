"""A learner's target, and the weighted least-squares problem that approximates its loss."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from nonresponse._linalg.arrays import FloatArray, IntArray

MAX_LOG_ODDS = 8.0
# Bounding the working residuals, as LogitBoost does, damps Newton's steps and does not move the optimum.
_MAX_WORKING_RESIDUAL = 4.0


@dataclass(frozen=True)
class Target:
    """The `values` to predict, which are known where `weights` are positive. A binary target is predicted in log-odds.

    Cases with the same code in `groups` may be correlated.
    """

    values: FloatArray
    weights: FloatArray
    is_binary: bool
    groups: IntArray | None = None

    def take(self, rows: IntArray | slice) -> Target:
        groups = None if self.groups is None else self.groups[rows]
        return Target(self.values[rows], self.weights[rows], self.is_binary, groups)

    def compute_constant_prediction(self) -> float:
        mean = float(np.average(self.values, weights=self.weights))
        return float(np.clip(logit(mean), -MAX_LOG_ODDS, MAX_LOG_ODDS)) if self.is_binary else mean

    def linearize(self, predictions: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the working residuals and working weights at `predictions`."""
        if not self.is_binary:
            return self.values - predictions, self.weights
        probabilities = expit(np.clip(predictions, -MAX_LOG_ODDS, MAX_LOG_ODDS))
        residuals = self.values - probabilities
        curvature = np.maximum(probabilities * (1 - probabilities), np.abs(residuals) / _MAX_WORKING_RESIDUAL)
        return residuals / curvature, self.weights * curvature

    def compute_loss(self, predictions: FloatArray) -> float:
        """Return the weighted sum of squared errors, or of log losses."""
        if self.is_binary:
            return float(np.sum(self.weights * np.logaddexp(0, (1 - 2 * self.values) * predictions)))
        return float(np.sum(self.weights * (self.values - predictions) ** 2))

    def get_prediction_range(self) -> tuple[float, float]:
        if self.is_binary:
            return -MAX_LOG_ODDS, MAX_LOG_ODDS
        known_values = self.values[self.weights > 0]
        return known_values.min(), known_values.max()
