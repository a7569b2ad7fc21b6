"""BART as a propensity model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.parallel import run_tasks, split_into_blocks
from nonresponse.data.features import Features
from nonresponse.design.folds import FOLD_COUNT
from nonresponse.findings import FindingCode, Findings
from nonresponse.models.base import COMMON_FIELDS, FoldPredictor, PropensityModel, ReplicateRefitter, clip_propensity
from nonresponse.models.clustering import compute_effective_weights, compute_intraclass_correlation
from nonresponse.models.intervals import DEFAULT_CREDIBLE_LEVEL, compute_intervals, make_interval_frame
from nonresponse.models.parameters import is_count, is_number
from nonresponse.models.schema import register_estimator
from nonresponse.models.training_data import ReplicateTrainingData, TrainingData
from nonresponse.models.trees.bart.chain import BartPosterior, BartPrior, ChainSummary, MarkovChain, run_chain
from nonresponse.models.trees.bart.diagnostics import diagnose_chains
from nonresponse.models.trees.bart.held_out import compute_loo_propensity, predict_held_out
from nonresponse.models.trees.binning import BinnedFeatures, FeatureBinner
from nonresponse.models.trees.validation import check_tree_arrays

MAX_TREE_COUNT = 2_000
MAX_DRAW_COUNT = 1_000_000
MAX_CHAIN_COUNT = 64
MAX_KEPT_COUNT = 10_000
REPLICATE_BURN_COUNT = 100
REPLICATE_DRAW_COUNT = 200
REPLICATE_FOLD_DRAW_COUNT = 100
# Nonconvergence is reported only if both thresholds are exceeded.
MAX_R_HAT = 1.1
MAX_SIMULATION_ERROR = 0.01
_MAX_MONITORED_CASES = 500
_MAX_BUFFERED_VALUES = 2_000_000


@register_estimator(
    "bart",
    parameters="n_estimators n_burn n_draws n_chains n_kept base power k n_jobs random_state",
    fitted={
        **COMMON_FIELDS,
        "binner": "binning_",
        "is_grouped": "has_groups_",
        "offset": "offset_",
        "trees": "trees_",
        "diagnostics": "diagnostics_",
        "simulation_error": "simulation_error_",
        "trace": "trace_",
        "inclusion": "inclusion_",
    },
)
class BART(PropensityModel):
    """Bayesian additive regression trees with a probit link, and held-out propensities.

    Parameters
    ----------
    n_estimators : int, default 50
        The number of trees in the sum.
    n_burn : int, default 250
        The number of burn-in draws that each chain discards.
    n_draws : int, default 1000
        The number of draws per chain after burn-in.
    n_chains : int, default 4
        The number of independent chains.
    n_kept : int, default 200
        The number of draws, over all chains, whose trees are stored for prediction and credible intervals.
    base, power : float, default 0.95 and 2.0
        A node at depth d splits with the prior probability `base / (1 + d) ** power`.
    k : float, default 2.0
        The sum of the trees has the prior standard deviation `3 / k`. A larger `k` shrinks more.
    n_jobs : int or None, default None
        The number of cores, or None for all. The result does not depend on it.
    random_state : int or None, default None
        The random seed. None means the `seed` of the job, or 0 outside a job.

    Attributes
    ----------
    propensity_ : ndarray
        The leave-one-out propensity of each training case, or the cross-fitted one if the cases are grouped.
    posterior_mean_ : ndarray
        The in-sample posterior mean propensities.
    intervals_ : DataFrame
        The training cases' posterior means and 95% credible intervals.
    diagnostics_ : DataFrame
        Split R-hat and effective sample sizes.
    simulation_error_ : float
        The root mean square Monte Carlo error of a case's propensity.
    trace_ : DataFrame
        The log-likelihood of each draw, with a column per chain.
    inclusion_ : DataFrame
        Each variable's share of the splits.

    Examples
    --------
    >>> X = pd.DataFrame({"age": np.arange(200) % 80})
    >>> model = nr.BART(n_burn=50, n_draws=100, n_chains=2).fit(X, X["age"] >= 40)
    >>> model.predict(pd.DataFrame({"age": [20, 60]})).tolist()
    [False, True]
    """

    is_tree_only = True

    def __init__(
        self,
        n_estimators: int = 50,
        n_burn: int = 250,
        n_draws: int = 1000,
        n_chains: int = 4,
        n_kept: int = 200,
        base: float = 0.95,
        power: float = 2.0,
        k: float = 2.0,
        n_jobs: int | None = None,
        random_state: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.n_burn = n_burn
        self.n_draws = n_draws
        self.n_chains = n_chains
        self.n_kept = n_kept
        self.base = base
        self.power = power
        self.k = k
        self.n_jobs = n_jobs
        self.random_state = random_state

    def check_parameters(self) -> None:
        for name, minimum, maximum in (
            ("n_estimators", 1, MAX_TREE_COUNT),
            ("n_burn", 0, MAX_DRAW_COUNT),
            ("n_draws", 4, MAX_DRAW_COUNT),
            ("n_chains", 1, MAX_CHAIN_COUNT),
            ("n_kept", 1, MAX_KEPT_COUNT),
        ):
            self._check_parameter(
                name, is_count(getattr(self, name), minimum, maximum), f"an integer from {minimum} to {maximum:,}"
            )
        self._check_parameter("base", is_number(self.base, 0, 1) and 0 < self.base < 1, "above 0 and below 1")
        self._check_parameter("power", is_number(self.power, 0, 100), "from 0 to 100")
        self._check_parameter("k", is_number(self.k, 0.5, 100), "from 0.5 to 100")
        self._check_jobs_and_seed()

    @property
    def propensity_kind(self) -> str:
        return "cross-fitted" if self.has_groups_ else "leave-one-out"

    def check_fitted_state(self) -> None:
        super().check_fitted_state()
        check_tree_arrays(self.trees_, self.binning_, self.variables_)

    def describe(self) -> str:
        propensities = f"{self.propensity_kind} propensities"
        if self.has_groups_:
            propensities += f" from {FOLD_COUNT} folds of groups"
        return self._format_description(propensities)

    def describe_scoring(self) -> str:
        return self._format_description("posterior means")

    def _format_description(self, propensities: str) -> str:
        return (
            f"Bayesian additive regression trees (probit, {self.n_estimators:,} trees, {self.n_chains} "
            f"chain{'s' if self.n_chains > 1 else ''} of {self.n_draws:,} draws after {self.n_burn:,} discarded, "
            f"{propensities})"
        )

    def get_findings(self) -> Findings:
        findings = Findings()
        r_hat = self.diagnostics_.set_index("quantity")["r_hat"]["median case"]
        if r_hat > MAX_R_HAT and self.simulation_error_ > MAX_SIMULATION_ERROR:
            findings.add_warning(
                FindingCode.CHAINS_NOT_CONVERGED,
                f"BART's chains have not converged: the median case has an R-hat of {r_hat:.2f}, and the propensities "
                f"have a simulation error of about {self.simulation_error_:.3f}. Run longer chains, with "
                f"--set n_burn={max(4 * self.n_burn, 250)} --set n_draws={max(4 * self.n_draws, 1000)}.",
            )
        return findings

    def predict_interval(self, X: Any, level: float = DEFAULT_CREDIBLE_LEVEL) -> pd.DataFrame:
        """Return each case's posterior mean propensity and its credible interval.

        Parameters
        ----------
        X : DataFrame or array-like
            The predictors.
        level : float, default 0.95
            The posterior probability of the interval.

        Returns
        -------
        DataFrame
            The columns `mean`, `ci_low` and `ci_high`.

        Examples
        --------
        >>> X = pd.DataFrame({"age": np.arange(200) % 80})
        >>> model = nr.BART(n_burn=50, n_draws=100, n_chains=2).fit(X, X["age"] >= 40)
        >>> list(model.predict_interval(X, level=0.9))
        ['mean', 'ci_low', 'ci_high']
        """
        return compute_intervals(self, self.encode(X), level)

    def compute_native_importance(self, features: Features, cases: TrainingData) -> FloatArray:
        return self.inclusion_["share"].to_numpy(float)

    def make_replicate_refitter(self, features: Features, refit_trees: bool) -> ReplicateRefitter:
        if not refit_trees:
            return lambda _: self.propensity_
        binned = self.binning_.transform(features)
        burn_count = min(self.n_burn, REPLICATE_BURN_COUNT)
        draw_count = min(self.n_draws, REPLICATE_FOLD_DRAW_COUNT if self.has_groups_ else REPLICATE_DRAW_COUNT)

        def refit(replicate: ReplicateTrainingData) -> FloatArray:
            # A chain initialized from the fitted trees would retain information on the cases that the replicate omits.
            is_drawn = replicate.weights > 0
            seed = [self._seed, 2, replicate.replicate_index]
            posterior = self._make_posterior(binned, replicate, self.likeness_).take(is_drawn)
            propensity = self.propensity_.copy()
            if self.has_groups_:
                propensity[is_drawn] = self._cross_fit(posterior, self.folds_[is_drawn], seed, burn_count, draw_count)
            else:
                mean, mean_square, _ = MarkovChain(posterior, seed).estimate_moments(burn_count, draw_count)
                propensity[is_drawn] = compute_loo_propensity(posterior, mean, mean_square)
            return clip_propensity(propensity)

        return refit

    def make_fold_predictor(self, features: Features) -> FoldPredictor:
        binned = FeatureBinner.from_features(features).transform(features)
        fit_and_score = super().make_fold_predictor(features)

        def predict(model: BART, cases: TrainingData, held_out: BoolArray) -> FloatArray:
            if cases.groups is None:
                return fit_and_score(model, cases, held_out)
            # A full `fit` would also cross-fit the training cases, which is not needed here.
            posterior = model._make_posterior(binned, cases, compute_intraclass_correlation(features, cases.groups))
            seeds = [[model._seed, 1, chain] for chain in range(model.n_chains)]
            means = run_tasks(
                lambda seed: predict_held_out(posterior, held_out, seed, model.n_burn, model.n_draws),
                seeds,
                model.n_jobs,
            )
            return clip_propensity(np.mean(list(means), axis=0))

        return predict

    def _fit(self, features: Features, cases: TrainingData) -> tuple[FloatArray, FloatArray]:
        self.binning_ = FeatureBinner.from_features(features)
        self.has_groups_ = cases.groups is not None
        self.likeness_ = compute_intraclass_correlation(features, cases.groups)
        posterior = self._make_posterior(self.binning_.transform(features), cases, self.likeness_)
        summaries = self._run_chains(posterior)
        mean, mean_square, propensity = np.asarray(sum(summary.sums for summary in summaries)) / self._total_draw_count
        self.offset_ = posterior.offset
        self.posterior_mean_ = clip_propensity(propensity)
        self.trees_ = [trees for summary in summaries for trees in summary.kept_trees]

        rank = _compute_tail_rank(len(self.trees_), DEFAULT_CREDIBLE_LEVEL)
        lower_bound = np.sort(np.concatenate([summary.lower_tail for summary in summaries]), axis=0)[rank - 1]
        upper_bound = np.sort(np.concatenate([summary.upper_tail for summary in summaries]), axis=0)[-rank]
        self.intervals_ = make_interval_frame(
            self.posterior_mean_, *clip_propensity(ndtr(np.array([lower_bound, upper_bound], float)))
        )

        traces = np.stack([summary.trace for summary in summaries])
        self.diagnostics_, self.simulation_error_ = diagnose_chains(traces)
        self.trace_ = pd.DataFrame(
            {f"chain {chain_number}": trace[:, 0] for chain_number, trace in enumerate(traces, 1)}
        )
        columns = np.concatenate([trees.column for trees in self.trees_])
        split_counts = np.bincount(columns[columns >= 0], minlength=len(features.variables))
        self.inclusion_ = pd.DataFrame(
            {
                "variable": [variable.name for variable in features.variables],
                "share": split_counts / np.maximum(split_counts.sum(), 1),
            }
        )
        if self.has_groups_:
            # Leave-one-out would still train on the other members of the group.
            self.folds_ = cases.assign_folds(FOLD_COUNT, self._seed)
            held_out_propensity = self._cross_fit(posterior, self.folds_, [self._seed, 3], self.n_burn, self.n_draws)
        else:
            held_out_propensity = compute_loo_propensity(posterior, mean, mean_square)
        return clip_propensity(held_out_propensity), clip_propensity(held_out_propensity)

    def _score(self, features: Features) -> FloatArray:
        return np.asarray(self.summarize_posterior(features, DEFAULT_CREDIBLE_LEVEL)[0])

    @property
    def _total_draw_count(self) -> int:
        return self.n_chains * self.n_draws

    def _make_posterior(self, binned: BinnedFeatures, cases: TrainingData, correlations: FloatArray) -> BartPosterior:
        prior = BartPrior(self.n_estimators, self.base, self.power, self.k)
        return BartPosterior(binned, cases.responded, compute_effective_weights(cases, correlations), prior)

    def _cross_fit(
        self, posterior: BartPosterior, folds: IntArray, seed: list[int], burn_count: int, draw_count: int
    ) -> FloatArray:
        propensity = np.empty(len(folds))

        def predict_fold(fold: int) -> None:
            propensity[folds == fold] = predict_held_out(
                posterior, folds == fold, [*seed, fold], burn_count, draw_count
            )

        list(run_tasks(predict_fold, np.unique(folds).tolist(), self.n_jobs, "BART folds"))
        return propensity

    def _run_chains(self, posterior: BartPosterior) -> list[ChainSummary]:
        kept_count = min(self.n_kept, self._total_draw_count)
        chain_indices, draw_indices = np.divmod(
            np.arange(1, kept_count + 1) * self._total_draw_count // kept_count - 1, self.n_draws
        )
        monitored_count = min(
            len(posterior.weights), _MAX_MONITORED_CASES, max(10, _MAX_BUFFERED_VALUES // self._total_draw_count)
        )
        monitored_cases = np.sort(
            np.random.default_rng(0).choice(len(posterior.weights), monitored_count, replace=False)
        )

        def sample_chain(chain_index: int) -> ChainSummary:
            seed = [self._seed, 1, chain_index]
            kept_draws = draw_indices[chain_indices == chain_index]
            return run_chain(
                posterior,
                seed,
                self.n_burn,
                self.n_draws,
                kept_draws,
                monitored_cases,
                _compute_tail_rank(kept_count, DEFAULT_CREDIBLE_LEVEL),
            )

        return list(run_tasks(sample_chain, range(self.n_chains), self.n_jobs, "BART chains"))

    def summarize_posterior(self, features: Features, level: float) -> FloatArray:
        """Return rows of the posterior means and the interval bounds, computed from the stored draws in blocks."""
        binned = self.binning_.transform(features)
        rank = _compute_tail_rank(len(self.trees_), level)
        summary = np.empty((3, len(features)))

        def summarize_block(block: range) -> None:
            rows = slice(block.start, block.stop)
            block_binned = replace(binned, codes=np.ascontiguousarray(binned.codes[:, rows]))
            propensity_draws = np.sort(
                ndtr(self.offset_ + np.column_stack([trees.sum_leaf_values(block_binned) for trees in self.trees_]))
            )
            summary[:, rows] = propensity_draws.mean(axis=1), propensity_draws[:, rank - 1], propensity_draws[:, -rank]

        blocks = split_into_blocks(len(features), _MAX_BUFFERED_VALUES // 4 // len(self.trees_))
        list(run_tasks(summarize_block, blocks, self.n_jobs))
        return clip_propensity(summary)


def _compute_tail_rank(draw_count: int, level: float) -> int:
    """Return the rank, counted from 1 at either end of the sorted draws, of an interval's bounds."""
    return max(1, min(round((draw_count + 1) * (1 - level) / 2), draw_count // 2))
