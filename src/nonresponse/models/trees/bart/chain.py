"""A Markov chain over sums of trees, and the summary of its draws."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse.models.trees.bart.latent import Float32Array, draw_latent
from nonresponse.models.trees.bart.sweep import LEAF, MAX_NODE_COUNT, MISSING_VALUE_TEXT, ROOT, run_sweep
from nonresponse.models.trees.binning import BinnedFeatures
from nonresponse.models.trees.tree import TreeArrays


class BartPrior(NamedTuple):
    """A node at depth d splits with probability base / (1 + d)^power. The sum has the standard deviation 3 / k."""

    tree_count: int
    base: float
    power: float
    k: float

    @property
    def variance(self) -> float:
        """The prior variance of the sum of the trees."""
        return (3 / self.k) ** 2

    def compute_log_split_odds(self) -> FloatArray:
        """Return, for each node that can have children, the log prior ratio of two leaves below it to one at it."""
        nodes = np.arange(MAX_NODE_COUNT)
        depths = np.floor(np.log2(np.maximum(nodes, ROOT)))
        log_split = np.log(self.base) - self.power * np.log1p(depths)
        log_no_split = np.where(nodes < MAX_NODE_COUNT // 2, np.log1p(-np.exp(log_split)), 0)
        return np.asarray((log_split - log_no_split)[: MAX_NODE_COUNT // 2] + 2 * log_no_split[::2])


@dataclass(frozen=True)
class BartPosterior:
    """The distribution to sample. Each case's likelihood is raised to the power of its weight."""

    binned: BinnedFeatures
    responded: FloatArray
    weights: FloatArray
    prior: BartPrior

    @property
    def offset(self) -> float:
        """The prior mean, which is the response rate on the probit scale."""
        return float(ndtri((np.sum(self.weights * self.responded) + 0.5) / (self.weights.sum() + 1)))

    def take(self, mask: BoolArray) -> BartPosterior:
        binned = replace(self.binned, codes=self.binned.codes.compress(mask, axis=1))
        return BartPosterior(binned, self.responded[mask], self.weights[mask], self.prior)


class MarkovChain:
    """A sampler that starts from trees without splits.

    `linear_predictor` is each case's current propensity on the probit scale. The rows of `sums` accumulate it, its
    square and the propensity.
    """

    def __init__(self, posterior: BartPosterior, seed: list[int]) -> None:
        binned = posterior.binned
        prior = posterior.prior
        case_count = len(posterior.weights)
        self._rng = np.random.default_rng(seed)
        self._signs = (2 * posterior.responded - 1).astype(np.float32)
        self._weights = posterior.weights.astype(np.float32)
        self._weighted_latent = np.empty(case_count, np.float32)
        self.linear_predictor = np.full(case_count, posterior.offset, np.float32)
        self.sums = np.zeros((3, case_count))
        self.columns = np.full((prior.tree_count, MAX_NODE_COUNT), MISSING_VALUE_TEXT, np.int32)
        self.columns[:, ROOT] = LEAF
        words_per_rule = (binned.code_counts.max() + 63) // 64
        self._rules = np.zeros((prior.tree_count, MAX_NODE_COUNT // 2, words_per_rule), np.uint64)
        self._values = np.zeros((prior.tree_count, MAX_NODE_COUNT))
        min_codes = binned.codes.min(axis=1)
        has_missing = min_codes == 0
        splittable_columns = np.flatnonzero(min_codes < binned.codes.max(axis=1))
        leaf_precision = prior.tree_count / prior.variance
        labels = np.full((prior.tree_count, case_count), ROOT, np.uint8)
        self._sweep_arguments = (
            self._rng,
            binned.codes,
            binned.code_counts,
            binned.is_ordered,
            has_missing,
            splittable_columns,
            prior.compute_log_split_odds(),
            leaf_precision,
            self._weights,
            self._weighted_latent,
            self.linear_predictor,
            labels,
            self.columns,
            self._rules,
            self._values,
        )
        self._draw_latent()

    def burn_in(self, burn_count: int) -> None:
        for _ in range(burn_count):
            self.draw_sample()
        self.sums[:] = 0

    def estimate_moments(self, burn_count: int, draw_count: int) -> FloatArray:
        """Run the chain. Return rows of each case's mean linear predictor, its mean square, and mean propensity."""
        self.burn_in(burn_count)
        for _ in range(draw_count):
            self.draw_sample()
        return self.sums / draw_count

    def draw_sample(self) -> tuple[float, float]:
        """Make the next draw, and return its log-likelihood and its weighted sum of propensities."""
        run_sweep(*self._sweep_arguments)
        return self._draw_latent()

    def to_tree_arrays(self) -> TreeArrays:
        """Return a copy of the current trees."""
        tree, node = np.nonzero(self.columns != MISSING_VALUE_TEXT)
        column = self.columns[tree, node]
        flat_index = tree * MAX_NODE_COUNT + node
        is_split = column != LEAF
        return TreeArrays(
            roots=np.flatnonzero(node == ROOT).astype(np.uint32),
            column=column,
            left=(np.searchsorted(flat_index, flat_index + node) * is_split).astype(np.uint32),
            bitset_offset=((np.cumsum(is_split) - 1) * is_split * self._rules.shape[2]).astype(np.uint32),
            value=self._values[tree, node] * ~is_split,
            bitsets=self._rules[tree[is_split], node[is_split]].ravel(),
        )

    def _draw_latent(self) -> tuple[float, float]:
        uniforms = self._rng.random(len(self.linear_predictor))
        return draw_latent(
            self.linear_predictor, self._signs, self._weights, uniforms, self._weighted_latent, self.sums
        )


class ChainSummary(NamedTuple):
    """What is retained of one chain's draws.

    `sums` is `MarkovChain.sums`. `trace` has a row per draw: the log-likelihood, the mean propensity, and the
    monitored cases' propensities. `lower_tail` and `upper_tail` hold each case's most extreme linear predictors among
    the draws in `kept_trees`, the most extreme first.
    """

    sums: FloatArray
    trace: FloatArray
    kept_trees: list[TreeArrays]
    lower_tail: Float32Array
    upper_tail: Float32Array


def run_chain(
    posterior: BartPosterior,
    seed: list[int],
    burn_count: int,
    draw_count: int,
    kept_draws: IntArray,
    monitored_cases: IntArray,
    tail_length: int,
) -> ChainSummary:
    """Run one chain, keeping the trees of `kept_draws` and each case's `tail_length` extremes on either side."""
    chain = MarkovChain(posterior, seed)
    is_kept = np.isin(np.arange(draw_count), kept_draws)
    kept_trees = []
    trace = np.empty((draw_count, 2 + len(monitored_cases)))
    lower_tail = np.full((tail_length, len(chain.linear_predictor)), np.inf, np.float32)
    negated_upper_tail = lower_tail.copy()
    chain.burn_in(burn_count)
    for draw in range(draw_count):
        trace[draw, :2] = chain.draw_sample()
        trace[draw, 2:] = chain.linear_predictor[monitored_cases]
        if is_kept[draw]:
            kept_trees.append(chain.to_tree_arrays())
            _update_lower_tail(lower_tail, chain.linear_predictor)
            _update_lower_tail(negated_upper_tail, -chain.linear_predictor)
    trace[:, 1] /= posterior.weights.sum()
    trace[:, 2:] = ndtr(trace[:, 2:])
    return ChainSummary(chain.sums, trace, kept_trees, lower_tail, -negated_upper_tail)


def _update_lower_tail(lower_tail: Float32Array, values: Float32Array) -> None:
    """Insert `values` into the sorted columns of `lower_tail`, dropping each column's maximum."""
    for row in lower_tail:
        row[:], values = np.minimum(row, values), np.maximum(row, values)
