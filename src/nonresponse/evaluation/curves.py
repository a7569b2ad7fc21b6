"""ROC and precision-recall curves, classification thresholds and targeting.

The positive class is nonresponse, and a case's risk is one minus its propensity.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, FloatArray, safe_divide

TARGET_SHARES = (0.05, 0.1, 0.2)


@dataclass(frozen=True)
class RocCurve:
    """The cumulative weights of the positives and negatives at or above each of the distinct, descending `risks`.

    Both arrays start with a 0, for flagging no case.
    """

    risks: FloatArray
    positives: FloatArray
    negatives: FloatArray

    @property
    def sensitivity(self) -> FloatArray:
        return safe_divide(self.positives, self.positives[-1:])

    @property
    def specificity(self) -> FloatArray:
        return 1 - safe_divide(self.negatives, self.negatives[-1:])

    @property
    def precision(self) -> FloatArray:
        return safe_divide(self.positives, self.positives + self.negatives, 0.0)

    def interpolate_precision(self, recall: FloatArray) -> FloatArray:
        """Return the precision at each `recall`, breaking ties at random."""
        flagged = np.interp(recall, self.sensitivity, self.positives + self.negatives)
        return safe_divide(recall * self.positives[-1], flagged)

    def compute_auc_roc(self) -> float:
        """Return the area under the ROC curve."""
        return float(np.trapezoid(self.sensitivity, 1 - self.specificity))

    def compute_auc_pr(self) -> float:
        """Return the average precision."""
        return float(np.sum(np.diff(self.sensitivity) * self.precision[1:]))

    def choose_threshold(self, prevalence: float, cost: float) -> float:
        """Return the threshold nearest the curve's top left corner, midway between two risks.

        `cost` is that of a false negative, relative to a false positive.
        """
        distance = (1 - self.sensitivity) ** 2 + (1 - prevalence) / (cost * prevalence) * (1 - self.specificity) ** 2
        thresholds = np.concatenate([[1.0], (self.risks[1:] + self.risks[:-1]) / 2, [0.0]])
        return float(thresholds[distance.argmin()])

    def compute_classification_metrics(self, threshold: float) -> dict[str, float]:
        """Return the metrics of flagging the cases whose risk exceeds `threshold`."""
        index = np.count_nonzero(self.risks > threshold)
        true_positives = self.positives[index]
        false_positives = self.negatives[index]
        positives = self.positives[-1]
        negatives = self.negatives[-1]
        total = positives + negatives
        flagged = true_positives + false_positives
        true_negatives = negatives - false_positives
        correct = true_positives + true_negatives
        correct_by_chance = (flagged * positives + (total - flagged) * negatives) / total
        ratios = {
            "flagged": (flagged, total),
            "accuracy": (correct, total),
            "sensitivity": (true_positives, positives),
            "specificity": (true_negatives, negatives),
            "ppv": (true_positives, flagged),
            "npv": (true_negatives, total - flagged),
            "f1": (2 * true_positives, flagged + positives),
            "kappa": (correct - correct_by_chance, total - correct_by_chance),
        }
        return {
            name: float(numerator / denominator) if denominator > 0 else np.nan
            for name, (numerator, denominator) in ratios.items()
        }

    def compute_targeting(self, shares: Sequence[float] = TARGET_SHARES) -> pd.DataFrame:
        """Return the recall, precision and lift of flagging each of the riskiest `shares`, breaking ties at random."""
        flagged = self.positives + self.negatives
        total = flagged[-1]
        recall = np.interp(np.multiply(shares, total), flagged, self.sensitivity)
        lift = recall / shares
        return pd.DataFrame(
            {"share": shares, "caught": recall, "precision": lift * self.positives[-1] / total, "lift": lift}
        )


class ScoreRanking:
    """Sorts the cases by risk once. Calling it returns the ROC curve for any weights."""

    def __init__(self, propensity: FloatArray, responded: BoolArray) -> None:
        # Propensities that differ only by rounding error are ties.
        unique_propensities, ranks = np.unique(propensity.round(12), return_inverse=True)
        self._risks = 1 - unique_propensities
        self._bin_indices = 2 * (ranks + 1) + responded

    def __call__(self, weights: FloatArray) -> RocCurve:
        bin_weights = np.bincount(self._bin_indices, weights, 2 * len(self._risks) + 2).astype(float)
        cumulative_weights = bin_weights.reshape(-1, 2).cumsum(axis=0)
        return RocCurve(self._risks, cumulative_weights[:, 0], cumulative_weights[:, 1])
