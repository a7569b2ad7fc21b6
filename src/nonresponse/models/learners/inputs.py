"""The predictors in the learners' formats, and the rows that each fold trains on and predicts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse.data.features import Features
from nonresponse.models.learners.basis import AdditiveBasis, BasisMatrix
from nonresponse.models.learners.target import Target
from nonresponse.models.trees.binning import BinnedFeatures

# The learners' errors enter an estimate only as a product of two, so more training cases would not improve it.
_MAX_TRAINING_COUNT = 80_000


class Fold(NamedTuple):
    """The `training_count` training cases and then the held-out ones, as `rows` of the sample, and their `target`."""

    number: int
    rows: IntArray
    training_count: int
    target: Target

    @property
    def training_slice(self) -> slice:
        return slice(self.training_count)

    @property
    def held_out_rows(self) -> IntArray:
        return self.rows[self.training_count :]


class LearnerInputs:
    """What all targets share. The basis matrix is kept if it is small, and otherwise built in parts."""

    def __init__(
        self,
        features: Features,
        binned: BinnedFeatures,
        has_weight: BoolArray,
        folds: IntArray,
        *,
        is_stored: bool = False,
    ) -> None:
        self.features = features
        self.binned = binned
        self.folds = folds
        self.basis = AdditiveBasis.from_features(features, has_weight, is_stored)
        self._matrix = self.basis.build_matrix(features) if len(features) <= self.basis.max_row_count else None

    def get_matrix(self, rows: IntArray) -> BasisMatrix:
        if self._matrix is None:
            return self.basis.build_matrix(self.features.take(rows))
        return self._matrix.take(rows, axis=0)

    def iter_matrices(self, rows: IntArray) -> Iterator[BasisMatrix]:
        return (self.get_matrix(rows[part]) for part in self.basis.split_rows(len(rows)))

    def split(self, target: Target) -> list[Fold]:
        """Return the folds. Held-out cases have no weight."""
        max_count = min(_MAX_TRAINING_COUNT, self.basis.max_row_count)
        folds = []
        for number in np.flatnonzero(np.bincount(self.folds)).tolist():
            is_held_out = self.folds == number
            training_rows = np.flatnonzero(target.weights * ~is_held_out)
            if not len(training_rows):
                # A sample that is too small to cross-fit is fitted whole.
                training_rows = np.flatnonzero(target.weights)
            if len(training_rows) > max_count:
                training_rows = np.sort(np.random.default_rng(number).choice(training_rows, max_count, replace=False))
            rows = np.concatenate([training_rows, np.flatnonzero(is_held_out)])
            fold_target = target.take(rows)
            weights = fold_target.weights * (np.arange(len(rows)) < len(training_rows))
            folds.append(Fold(number, rows, len(training_rows), replace(fold_target, weights=weights)))
        return folds


def gather_held_out(fold_predictions: Sequence[tuple[Fold, FloatArray]]) -> FloatArray:
    """Return every case's out-of-fold prediction, given each fold's predictions for its rows."""
    gathered = np.empty(sum(len(fold.held_out_rows) for fold, _ in fold_predictions))
    for fold, predictions in fold_predictions:
        gathered[fold.held_out_rows] = predictions[fold.training_count :]
    return gathered
