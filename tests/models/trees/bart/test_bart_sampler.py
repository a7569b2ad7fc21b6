"""The sampler against distributions that are known exactly."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import log_ndtr, ndtr
from scipy.stats import norm, truncnorm

from nonresponse.models.trees.bart.chain import BartPosterior, BartPrior, MarkovChain
from nonresponse.models.trees.bart.diagnostics import compute_r_hat_and_ess
from nonresponse.models.trees.bart.latent import draw_latent
from nonresponse.models.trees.bart.sweep import LEAF
from nonresponse.models.trees.binning import BinnedFeatures


def make_binned_column(codes, code_count, is_ordered):
    return BinnedFeatures(np.array([codes], np.uint16), np.array([code_count]), np.array([is_ordered]))


def test_tree_sizes_follow_the_prior_without_data():
    def compute_size_distribution(depth):
        if depth == 7:
            return np.eye(9)[1]
        split_probability = 0.95 / (1 + depth) ** 2
        child = compute_size_distribution(depth + 1)
        return (1 - split_probability) * np.eye(9)[1] + split_probability * np.convolve(child, child)[:9]

    chain = MarkovChain(
        BartPosterior(make_binned_column(range(1, 9), 9, True), np.zeros(8), np.zeros(8), BartPrior(200, 0.95, 2, 2)),
        [0],
    )
    chain.burn_in(50)
    counts = Counter()
    linear_predictors = []
    for _ in range(3000):
        chain.draw_sample()
        counts.update((chain.columns == LEAF).sum(axis=1).tolist())
        linear_predictors.append(chain.linear_predictor[0])
    assert [counts[size] / counts.total() for size in range(9)] == pytest.approx(
        compute_size_distribution(0), abs=0.005
    )
    assert np.std(linear_predictors) == pytest.approx(1.5, rel=0.05)


def compute_exact_means(posterior, rules):
    """Return the posterior mean of each code's propensity under one tree, by recursion over all trees."""
    codes = posterior.binned.codes[0]
    code_count = posterior.binned.code_counts[0]
    prior = posterior.prior
    grid = np.linspace(-7, 7, 281)
    density = norm.pdf(grid, scale=np.sqrt(prior.variance)) * (grid[1] - grid[0])
    by_case = posterior.weights[:, None] * log_ndtr(np.outer(2 * posterior.responded - 1, posterior.offset + grid))
    # A set of codes is represented as a bitmask.
    sets = np.arange(2**code_count)
    membership = sets[:, None] >> np.arange(code_count) & 1
    likelihood = np.exp(membership[:, codes] @ by_case) * density
    leaf_evidence = likelihood.sum(axis=1)
    leaf_means = (likelihood @ ndtr(posterior.offset + grid))[:, None] * membership
    evidence = leaf_evidence
    means = leaf_means
    for depth in range(6, -1, -1):
        split_probability = prior.base / (1 + depth) ** prior.power
        parts = [(probability * split_probability, sets & rule, sets & ~rule) for rule, probability in rules.items()]
        evidence, means = (
            (1 - split_probability) * leaf_evidence
            + sum(probability * evidence[a] * evidence[b] for probability, a, b in parts),
            (1 - split_probability) * leaf_means
            + sum(
                probability * (means[a] * evidence[b, None] + means[b] * evidence[a, None])
                for probability, a, b in parts
            ),
        )
    return means[-1] / evidence[-1]


THRESHOLD_RULES = {1: 0.25} | {
    2 ** (cut + 1) - 2 + missing_goes_left: 0.75 / 10 for cut, missing_goes_left in product(range(1, 6), (0, 1))
}
SUBSET_RULES = dict.fromkeys(range(1, 127), 1 / 126)


@pytest.mark.parametrize(("is_ordered", "is_weighted"), [(True, False), (False, False), (True, True)])
def test_one_tree_has_the_enumerated_posterior(is_ordered, is_weighted):
    codes = np.repeat(np.arange(7), 8)
    responded = (np.arange(56) % 8 < np.array([6, 2, 3, 2, 5, 7, 4])[codes]).astype(float)
    weights = np.random.default_rng(0).choice([0.2, 0.7, 2.5], 56) if is_weighted else np.ones(56)
    posterior = BartPosterior(make_binned_column(codes, 7, is_ordered), responded, weights, BartPrior(1, 0.95, 2, 2))
    chain = MarkovChain(posterior, [0])
    chain.burn_in(500)
    for _ in range(80_000):
        chain.draw_sample()
    assert chain.sums[2, ::8] / 80_000 == pytest.approx(
        compute_exact_means(posterior, THRESHOLD_RULES if is_ordered else SUBSET_RULES), abs=0.012
    )
    assert chain.to_tree_arrays().sum_leaf_values(posterior.binned) + posterior.offset == pytest.approx(
        chain.linear_predictor, abs=1e-3
    )


@pytest.mark.parametrize(("linear_predictor", "sign"), list(product([-5.0, -0.3, 0.0, 1.7, 4.0], [-1, 1])))
def test_latent_values_are_truncated_normal_quantiles(linear_predictor, sign):
    uniforms = np.r_[1e-9, 1e-4, np.linspace(0.001, 0.999, 200), 1 - 1e-6]
    ones = np.ones(203, np.float32)
    weighted_latent = np.empty(203, np.float32)
    sums = np.zeros((3, 203))
    log_likelihood, expected = draw_latent(ones * linear_predictor, ones * sign, ones, uniforms, weighted_latent, sums)
    assert weighted_latent == pytest.approx(
        linear_predictor + sign * truncnorm.isf(uniforms, -sign * linear_predictor, np.inf), abs=1e-3
    )
    assert (log_likelihood / 203, expected / 203) == pytest.approx(
        (log_ndtr(sign * linear_predictor), ndtr(linear_predictor)), abs=1e-5
    )


def test_diagnostics_match_theory_for_autoregressive_chains():
    draws = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(4, 5000, 20)), axis=1)
    r_hat, ess = compute_r_hat_and_ess(draws)
    assert r_hat.max() < 1.01
    assert ess.mean() == pytest.approx(20_000 * 0.2 / 1.8, rel=0.05)
    # Two of eight half chains lie 2 standard deviations apart from the others.
    draws[0] += 2 / 0.6
    assert compute_r_hat_and_ess(draws)[0].mean() == pytest.approx(
        np.sqrt(1 + np.var([2, 2] + [0] * 6, ddof=1)), rel=0.02
    )
