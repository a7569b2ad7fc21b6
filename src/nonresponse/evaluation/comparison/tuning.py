"""Cross-validation of a candidate's grid points on the training part."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.parallel import run_tasks
from nonresponse.evaluation.comparison.candidates import Candidate
from nonresponse.evaluation.comparison.split import Partition
from nonresponse.evaluation.scores import compute_metric, negate_losses
from nonresponse.exceptions import InputError
from nonresponse.models.base import PropensityModel


@dataclass(frozen=True)
class TuningResult:
    """`scores` has a row for each grid point and a column for each fold. `oof_propensity` is the best point's."""

    candidate: Candidate
    scores: FloatArray
    best_index: int
    oof_propensity: FloatArray

    @property
    def best_parameters(self) -> dict[str, Any]:
        return self.candidate.grid_points[self.best_index]

    @property
    def cv_score(self) -> float:
        return float(self.scores[self.best_index].mean())

    def make_best_estimator(self) -> PropensityModel:
        return self.candidate.make_estimator(self.best_parameters)

    def is_significantly_better(self, other: TuningResult, metric: str) -> bool:
        """Return whether a paired t test over the folds finds this model better than `other`."""
        differences = negate_losses(metric, self.scores[self.best_index] - other.scores[other.best_index])
        fold_count = len(differences)
        # Nadeau and Bengio's correction allows for the folds sharing their training cases.
        standard_error = differences.std(ddof=1) * np.sqrt(1 / fold_count + 1 / (fold_count - 1))
        return bool(differences.mean() > stdtrit(fold_count - 1, 0.975) * standard_error)

    def to_frame(self) -> pd.DataFrame:
        grid_points = self.candidate.grid_points
        return pd.DataFrame(
            {
                "model": self.candidate.name,
                "parameters": [format_parameters(point) for point in grid_points],
                "cv_score": self.scores.mean(axis=1),
                "cv_se": self.scores.std(axis=1, ddof=1) / np.sqrt(self.scores.shape[1]),
                "chosen": np.arange(len(grid_points)) == self.best_index,
            }
        )


def format_parameters(parameters: dict[str, Any]) -> str:
    """Format `parameters` as "key=value, key=value"."""
    return ", ".join(f"{key}={value}" for key, value in parameters.items())


def tune_candidate(
    candidate: Candidate, training: Partition, folds: IntArray, metric: str, cluster: str | None = None
) -> TuningResult:
    """Cross-validate every grid point of `candidate`. Of points that tie, the first is the best."""

    def has_both_classes(mask: BoolArray) -> bool:
        return bool(training.responded[mask].any() and not training.responded[mask].all())

    masks = [folds == fold for fold in np.unique(folds)]
    # A fold with one class has no AUC, and is left out of every model's score.
    scored_masks = [mask for mask in masks if not metric.startswith("auc") or has_both_classes(mask)]
    if len(scored_masks) < 2 or not all(has_both_classes(~mask) for mask in masks):
        raise InputError("The rarer outcome lies in too few folds for cross-validation. Use fewer --folds.")
    models = [candidate.make_estimator(point, for_tuning=True) for point in candidate.grid_points]
    predict_fold = models[0].make_fold_predictor(training.features)

    def run_fold(task: tuple[PropensityModel, BoolArray]) -> FloatArray:
        model, is_held_out = task
        return predict_fold(model, training.to_training_data(~is_held_out), is_held_out)

    tasks = [(model, mask) for model in models for mask in masks]
    predictions = run_tasks(run_fold, tasks, candidate.jobs, f"Tuning {candidate.name}", cluster)
    scores = np.empty((len(models), len(scored_masks)))
    best_index = 0
    best_propensity = np.empty(0)
    for index in range(len(models)):
        propensity = np.empty(len(folds))
        for mask in masks:
            propensity[mask] = next(predictions)
        scores[index] = [
            compute_metric(metric, propensity[mask], training.responded[mask], training.weights[mask])
            for mask in scored_masks
        ]
        if index == 0 or negate_losses(metric, scores[index] - scores[best_index]).mean() > 1e-12:
            best_index = index
            best_propensity = propensity
    # Exhaust the iterator, so that it releases its workers.
    list(predictions)
    return TuningResult(candidate, scores, best_index, best_propensity)
