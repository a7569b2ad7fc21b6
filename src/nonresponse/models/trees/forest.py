"""The random forest as a propensity model."""

from collections.abc import Callable, Iterator
from math import isqrt

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse._runtime.messages import format_count
from nonresponse._runtime.parallel import run_tasks
from nonresponse.data.features import ColumnPredictor, ColumnPredictorFactory, Features
from nonresponse.models.base import COMMON_FIELDS, FoldPredictor, PropensityModel, ReplicateRefitter, clip_propensity
from nonresponse.models.bins import compute_bin_codes
from nonresponse.models.clustering import compute_intraclass_correlation, compute_root_design_effects
from nonresponse.models.parameters import is_count
from nonresponse.models.schema import register_estimator
from nonresponse.models.training_data import ReplicateTrainingData, TrainingData
from nonresponse.models.trees.binning import BinnedFeatures, FeatureBinner
from nonresponse.models.trees.ensemble import (
    ForestParams,
    ForestTrainingData,
    grow_forest,
    make_default_params,
    tune_node_size,
)
from nonresponse.models.trees.tree import WORD_BITS, TreeArrays
from nonresponse.models.trees.validation import check_tree_arrays

MAX_TREE_COUNT = 100_000
# Chosen by simulation: 0 leaves more bias, and 0.5 makes the replicates too noisy.
_LEAF_SCALE_EXPONENT = 0.25


def _make_training_data(
    binned: BinnedFeatures, cases: TrainingData, correlations: FloatArray, is_scored: BoolArray | None = None
) -> ForestTrainingData:
    design_effects = compute_root_design_effects(cases, correlations)
    return ForestTrainingData(binned, cases.responded, cases.weights, is_scored, cases.groups, design_effects)


@register_estimator(
    "forest",
    parameters="n_estimators max_features min_samples_split vote n_jobs random_state",
    fitted={
        **COMMON_FIELDS,
        "binner": "binning_",
        "forest_params": "params_",
        "selected_min_samples_split": "min_samples_split_",
        "trees": "trees_",
    },
)
class Forest(PropensityModel):
    """A random forest with out-of-bag propensities.

    Parameters
    ----------
    n_estimators : int, default 500
        The number of trees.
    max_features : int, float, "sqrt" or None, default "sqrt"
        The candidate variables at each split: a count, a fraction, the square root of their number, or None for all.
    min_samples_split : int or "auto", default "auto"
        Nodes with fewer bootstrap draws are not split. "auto" tunes the size by out-of-bag error or, with `vote`,
        grows the trees in full.
    vote : bool, default False
        If true, the propensity is the fraction of trees that predict response, not the mean of their leaves' rates.
    n_jobs : int or None, default None
        The number of cores, or None for all. The result does not depend on it.
    random_state : int or None, default None
        The random seed. None means the `seed` of the job, or 0 outside a job.

    Attributes
    ----------
    propensity_ : ndarray
        The out-of-bag propensity of each training case.
    min_samples_split_ : int
        The value of `min_samples_split` that was used.

    Examples
    --------
    >>> X = pd.DataFrame({"age": np.arange(400) % 80})
    >>> model = nr.Forest(n_estimators=50).fit(X, X["age"] >= 40)
    >>> model.predict(pd.DataFrame({"age": [20, 60]})).tolist()
    [False, True]
    """

    propensity_kind = "out-of-bag"
    is_tree_only = True

    def __init__(
        self,
        n_estimators: int = 500,
        max_features: int | float | str | None = "sqrt",
        min_samples_split: int | str = "auto",
        vote: bool = False,
        n_jobs: int | None = None,
        random_state: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.min_samples_split = min_samples_split
        self.vote = vote
        self.n_jobs = n_jobs
        self.random_state = random_state

    def check_parameters(self) -> None:
        is_fraction = isinstance(self.max_features, float) and 0 < self.max_features <= 1
        self._check_parameter(
            "n_estimators", is_count(self.n_estimators, 1, MAX_TREE_COUNT), f"from 1 to {MAX_TREE_COUNT:,}"
        )
        self._check_parameter(
            "max_features",
            is_fraction or is_count(self.max_features) or self.max_features in ("sqrt", None),
            "a count, a fraction, 'sqrt' or None",
        )
        self._check_parameter(
            "min_samples_split",
            self.min_samples_split == "auto" or is_count(self.min_samples_split, 2),
            "'auto' or an integer of at least 2",
        )
        self._check_parameter("vote", self.vote in (True, False), "true or false")
        self._check_jobs_and_seed()

    def check_fitted_state(self) -> None:
        super().check_fitted_state()
        check_tree_arrays(self.trees_, self.binning_, self.variables_)

    def describe(self) -> str:
        return self._format_description("out-of-bag")

    def describe_scoring(self) -> str:
        return self._format_description("all trees'")

    def _format_description(self, averaged_trees: str) -> str:
        params = self.params_
        return (
            f"a random forest ({params.tree_count:,} trees, {format_count(params.max_features, 'candidate variable')} "
            f"a split, nodes of under {self.min_samples_split_:,} cases not split, {averaged_trees} "
            f"{'votes' if params.vote else 'relative frequencies'})"
        )

    def make_replicate_refitter(self, features: Features, refit_trees: bool) -> ReplicateRefitter:
        if not refit_trees:
            return lambda _: self.propensity_
        binned = self.binning_.transform(features)

        def refit(replicate: ReplicateTrainingData) -> FloatArray:
            training = _make_training_data(binned, replicate, self.likeness_, is_scored=replicate.weights > 0)
            params = self.params_.scale_node_sizes(replicate.cases_per_effective * self._get_leaf_scale(training))
            seed = [self._seed, 2, replicate.replicate_index]
            oob_propensity, _ = grow_forest(training, params, seed, n_jobs=1)
            return clip_propensity(oob_propensity)

        return refit

    def make_fold_predictor(self, features: Features) -> FoldPredictor:
        binned = FeatureBinner.from_features(features).transform(features)
        fit_and_score = super().make_fold_predictor(features)

        def predict(model: Forest, cases: TrainingData, held_out: BoolArray) -> FloatArray:
            # The kernel would send a level that the training cases lack to the child with more weight.
            if features.has_levels_outside(held_out, cases.weights > 0):
                return fit_and_score(model, cases, held_out)
            training = _make_training_data(binned, cases, compute_intraclass_correlation(features, cases.groups))
            params = model._resolve_params(training)
            training.is_scored = held_out
            propensity, _ = grow_forest(training, params, model._seed, model.n_jobs)
            return clip_propensity(propensity[held_out])

        return predict

    def make_column_predictor(self, features: Features) -> ColumnPredictorFactory:
        binned = self.binning_.transform(features)
        rows = np.arange(len(features))
        make_generic_predictor = super().make_column_predictor(features)

        def make_predictor(column: int) -> ColumnPredictor:
            if binned.code_counts[column] > WORD_BITS:
                return make_generic_predictor(column)
            propensity_by_code = self._average_trees(lambda trees: trees.sum_leaf_values_by_code(binned, column))
            return lambda values: propensity_by_code[compute_bin_codes(values, self.binning_.edges[column]), rows]

        return make_predictor

    def compute_native_importance(self, features: Features, cases: TrainingData) -> FloatArray:
        binned = self.binning_.transform(features)
        gains = run_tasks(
            lambda trees: trees.compute_gains(binned, cases.responded, cases.weights), self.trees_, self.n_jobs
        )
        return np.asarray(sum(gains))

    def iter_staged_propensities(self, features: Features) -> Iterator[tuple[int, FloatArray]]:
        """Yield a tree count and the propensities from that many trees, after each block of trees."""
        binned = self.binning_.transform(features)
        tree_count = 0
        leaf_value_sums = np.zeros(len(features))
        for trees in self.trees_:
            tree_count += len(trees.roots)
            leaf_value_sums += trees.sum_leaf_values(binned)
            yield tree_count, clip_propensity(leaf_value_sums / tree_count)

    def _get_leaf_scale(self, training: ForestTrainingData) -> float:
        """Return the factor that shrinks automatically sized nodes with households, and again in a replicate.

        With few independent cases, such nodes hold a large share of the sample. Their smoothing bias stays in the
        estimates. It is larger in every replicate, and that common shift would count as variance.
        """
        if self.min_samples_split != "auto" or self.vote:
            return 1.0
        return float(training.design_effects.max() ** -_LEAF_SCALE_EXPONENT)

    def _resolve_params(self, training: ForestTrainingData) -> ForestParams:
        max_features = self._resolve_max_features(len(training.binned.code_counts))
        if self.min_samples_split == "auto" and not self.vote:
            initial_params = make_default_params(training.case_count, self.n_estimators, max_features)
            tuned_params = tune_node_size(training, initial_params, self._seed, self.n_jobs)
            return tuned_params.scale_node_sizes(self._get_leaf_scale(training))
        min_split_size = 2 if self.min_samples_split == "auto" else int(self.min_samples_split)
        return ForestParams(self.n_estimators, max_features, min_split_size, vote=bool(self.vote))

    def _resolve_max_features(self, variable_count: int) -> int:
        if self.max_features is None:
            return variable_count
        if isinstance(self.max_features, str):
            return isqrt(variable_count)
        if isinstance(self.max_features, float):
            return max(1, int(self.max_features * variable_count))
        return min(int(self.max_features), variable_count)

    def _fit(self, features: Features, cases: TrainingData) -> tuple[FloatArray, FloatArray]:
        self.binning_ = FeatureBinner.from_features(features)
        self.likeness_ = compute_intraclass_correlation(features, cases.groups)
        training = _make_training_data(self.binning_.transform(features), cases, self.likeness_)
        self.params_ = self._resolve_params(training)
        self.min_samples_split_ = round(self.params_.min_split_size)
        oob_propensity, self.trees_ = grow_forest(training, self.params_, self._seed, self.n_jobs, keep_trees=True)
        return clip_propensity(oob_propensity), clip_propensity(oob_propensity)

    def _score(self, features: Features) -> FloatArray:
        binned = self.binning_.transform(features)
        return self._average_trees(lambda trees: trees.sum_leaf_values(binned))

    def _average_trees(self, sum_block: Callable[[TreeArrays], FloatArray]) -> FloatArray:
        total = np.asarray(sum(run_tasks(sum_block, self.trees_, self.n_jobs)))
        return clip_propensity(total / self.params_.tree_count)
