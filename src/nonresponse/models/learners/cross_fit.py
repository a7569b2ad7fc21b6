"""Cross-fit the additive model, and boost trees on its residuals for as long as the held-out loss decreases."""

from collections.abc import Sequence
from functools import partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.parallel import run_tasks, single_threaded_blas
from nonresponse.models.learners.additive import AdditiveModel, fit_additive_model
from nonresponse.models.learners.inputs import Fold, LearnerInputs, gather_held_out
from nonresponse.models.learners.target import Target
from nonresponse.models.trees.ensemble import BoostingParams, ForestParams, ForestTrainingData, boost_trees
from nonresponse.models.trees.tree import TreeArrays

_BOOSTING = BoostingParams(learning_rate=0.15, max_depth=4)
_STAGE_PARAMS = ForestParams(tree_count=15, max_features=9, min_split_size=16, min_leaf_size=8)
_MAX_STAGE_COUNT = 12
# The trees split on the additive model's most important variables, and so waste fewer splits on noise.
_MAX_BOOSTED_VARIABLES = 15
# Boosting stops when a stage removes less than this share of the held-out loss.
_MIN_LOSS_DECREASE = 0.003


class CrossFit(NamedTuple):
    """Every case's out-of-fold predictions, and the folds' models. The `trees` add to the `additive_models`."""

    additive_predictions: FloatArray
    boosted_predictions: FloatArray
    additive_models: list[AdditiveModel]
    trees: list[TreeArrays]


class _FoldModels:
    """The models of one fold, and their `predictions` for its rows."""

    def __init__(self, inputs: LearnerInputs, fold: Fold) -> None:
        self.fold = fold
        training = fold.training_slice
        fit = fit_additive_model(inputs.basis, inputs.get_matrix(fold.rows[training]), fold.target.take(training))
        self.model = fit.model
        held_out = (fit.model.predict(matrix) for matrix in inputs.iter_matrices(fold.held_out_rows))
        self.predictions = np.concatenate([fit.predictions, *held_out])
        self.variables = np.sort(fit.ranked_variables[:_MAX_BOOSTED_VARIABLES])
        self.binned = inputs.binned.take(fold.rows, self.variables)

    def boost(self, seed: Sequence[int], keep_trees: bool) -> list[TreeArrays]:
        """Add a stage of trees to `predictions`."""
        target = self.fold.target
        training = ForestTrainingData(self.binned, *target.linearize(self.predictions), groups=target.groups)
        increments, trees = boost_trees(training, _STAGE_PARAMS, _BOOSTING, [*seed, self.fold.number], keep_trees)
        self.predictions += increments
        # A leaf's column stays -1.
        original_columns = np.append(self.variables, -1).astype(np.int32)
        return [batch._replace(column=original_columns[batch.column]) for batch in trees]


@single_threaded_blas
def cross_fit_learners(
    inputs: LearnerInputs, target: Target, seed: Sequence[int], jobs: int | None, keep_trees: bool = False
) -> CrossFit:
    """Fit both learners in every fold. Only the number of trees, which all folds share, depends on held-out cases."""
    folds = list(run_tasks(partial(_FoldModels, inputs), inputs.split(target), jobs))

    def collect_predictions() -> FloatArray:
        predictions = gather_held_out([(models.fold, models.predictions) for models in folds])
        return predictions.clip(*target.get_prediction_range())

    additive_predictions = collect_predictions()
    loss = target.compute_loss(additive_predictions)
    trees: list[TreeArrays] = []
    for stage in range(_MAX_STAGE_COUNT):
        for fold_trees in run_tasks(methodcaller("boost", [*seed, stage], keep_trees), folds, jobs):
            trees += fold_trees
        boosted_predictions = collect_predictions()
        previous_loss = loss
        loss = target.compute_loss(boosted_predictions)
        if loss >= (1 - _MIN_LOSS_DECREASE) * previous_loss:
            break
    return CrossFit(additive_predictions, boosted_predictions, [fold.model for fold in folds], trees)
