from functools import cache
from itertools import combinations, pairwise
from math import comb, exp, log

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import stirling2
from scipy.stats import chi2, chi2_contingency

import nonresponse as nr
from nonresponse.data.features import Features
from nonresponse.models.training_data import ReplicateTrainingData, TrainingData
from nonresponse.models.trees.single.chaid import CHAID
from nonresponse.models.trees.single.chaid_kernel import compute_log_multiplier, compute_log_tail

from support import run_weighting, simulate_survey

MISSING = -1


@pytest.mark.parametrize(
    ("category_count", "group_count", "kind", "expected"),
    [
        (4, 2, "nominal", 7),  # 4 ways to set one apart, and 3 to make two pairs
        (5, 3, "nominal", 25),  # 10 of sizes 3, 1, 1 and 15 of sizes 2, 2, 1
        (5, 3, "ordinal", 6),  # 2 of 4 gaps
        (4, 2, "floating", 5),  # alone, or on either side of either gap
        (5, 3, "floating", 12),  # alone beside 1 of 3 gaps, or in any of 3 groups with 2 of 3 gaps
        (2, 2, "floating", 1),
        (4, 4, "floating", 1),
        (6, 6, "nominal", 1),
    ],
)
def test_multiplier_counts_the_possible_groupings(category_count, group_count, kind, expected):
    assert exp(
        compute_log_multiplier(category_count, group_count, kind != "nominal", kind == "floating")
    ) == pytest.approx(expected)


def test_the_multiplier_of_a_thousand_levels_does_not_overflow():
    assert compute_log_multiplier(1000, 7, False, False) == pytest.approx(log(stirling2(1000, 7, exact=True)))


@pytest.mark.parametrize("df", [1, 2, 3, 8, 41])
def test_log_tail_matches_scipy_and_does_not_underflow(df):
    for statistic in (0.0, 0.01, 3.84, 50.0, 1199.0, 1300.0):
        assert compute_log_tail(statistic, df) == pytest.approx(chi2.logsf(statistic, df), abs=1e-5)
    assert -np.inf < compute_log_tail(90_000.0, df) < compute_log_tail(80_000.0, df)


def merge_reference_groups(x, y, w, is_ordered, min_leaf_size):
    """Return the adjusted p-value and the groups from Kass's merging, retesting every allowed pair at each step."""
    rate = np.average(y, weights=w)
    factor = max(1, np.sum((w * (y - rate)) ** 2) / (rate * (1 - rate) * np.sum(w**2)))

    @cache
    def compute_p_value(*groups):
        masks = [np.isin(x, group) for group in groups]
        table = np.array([np.bincount(y[mask], w[mask], 2) * w[mask].sum() / np.sum(w[mask] ** 2) for mask in masks])
        if not table.sum(axis=0).all():
            return 1.0
        return chi2.sf(chi2_contingency(table, correction=False).statistic / factor, len(groups) - 1)

    groups = [(code,) for code in np.unique(x)]
    category_count = len(groups)
    while len(groups) > 1:
        ordered_groups = sorted((group for group in groups if group != (MISSING,)), key=max)
        floating_pairs = [((MISSING,), group) for group in ordered_groups if (MISSING,) in groups]
        pairs = [*pairwise(ordered_groups), *floating_pairs] if is_ordered else list(combinations(groups, 2))
        if len(groups) == 2 or max(compute_p_value(*pair) for pair in pairs) <= 0.05:
            size = {group: np.isin(x, group).sum() for group in groups}
            if min(size.values()) >= min_leaf_size:
                break
            smallest = min(
                groups,
                key=lambda group: (size[group], max(group) if is_ordered else compute_group_rate(x, y, w, group)),
            )
            if not is_ordered:
                pairs = list(pairwise(sorted(groups, key=lambda group: compute_group_rate(x, y, w, group))))
            pairs = [pair for pair in pairs if smallest in pair]
        pair = max(pairs, key=lambda pair: compute_p_value(*pair))
        groups = [group for group in groups if group not in pair] + [pair[0] + pair[1]]
    group_count = len(groups)
    if group_count == 1:
        return 1.0, groups
    multiplier = (
        comb(category_count - 1, group_count - 1) if is_ordered else stirling2(category_count, group_count, exact=True)
    )
    if is_ordered and MISSING in x:
        multiplier = comb(category_count - 2, group_count - 2) + group_count * comb(category_count - 2, group_count - 1)
    return min(1.0, multiplier * compute_p_value(*groups)), groups


def compute_group_rate(x, y, w, group):
    return np.average(y, weights=w * np.isin(x, group))


def grow_reference_leaves(codes, y, w, rows, depth):
    if not depth or len(rows) < 100:
        return [rows]
    merge_results = {
        name: merge_reference_groups(x[rows], y[rows], w[rows], name != "nominal", 30) for name, x in codes.items()
    }
    name = min(merge_results, key=lambda name: merge_results[name][0])
    if merge_results[name][0] > 0.05:
        return [rows]
    children = (rows[np.isin(codes[name][rows], group)] for group in merge_results[name][1])
    return [leaf for child in children for leaf in grow_reference_leaves(codes, y, w, child, depth - 1)]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.booleans())
def test_matches_the_reference_implementation(seed, weighted):
    rng = np.random.default_rng(seed)
    n = 900
    codes = {name: rng.choice(6, n, p=rng.dirichlet([2] * 6)) for name in ("nominal", "ordinal", "floating")}
    y = (rng.random(n) < 0.05 + sum(rng.uniform(0, 0.3, 6)[x] for x in codes.values())).astype(int)
    codes["floating"] += MISSING
    w = TrainingData.from_weights(y, rng.lognormal(0, 0.4, n)).weights if weighted else np.ones(n)
    X = pd.DataFrame(codes).astype({"nominal": str}).replace({"floating": {MISSING: np.nan}})
    model = CHAID(adjust_for_predictors=False, min_samples_leaf=30, max_depth=2).fit(X, y, w)
    expected = [merge_reference_groups(x, y, w, name != "nominal", 30)[0] for name, x in codes.items()]
    assert model.root_p_values_.tolist() == pytest.approx(expected, rel=1e-4, abs=0)
    leaves = {tuple(np.flatnonzero(model.apply(X) == leaf)) for leaf in model.leaves()["leaf"]}
    assert leaves == set(map(tuple, grow_reference_leaves(codes, y, w, np.arange(n), 2)))


def test_multiway_split_has_the_expected_rules_and_p_value():
    rates = np.repeat([20, 20, 50, 80, 5], 100)
    X = pd.DataFrame({"x": np.repeat([1, 2, 3, 4, np.nan], 100), "other": np.tile([0, 1], 250), "constant": 1})
    model = CHAID().fit(X, np.tile(np.arange(100), 5) < rates)
    assert model.leaves()["rule"].tolist() == ["x ≤ 2.5", "x > 2.5, ≤ 3.5", "x > 3.5", "x is missing"]
    unadjusted_p_value = chi2_contingency([[40, 160], [50, 50], [80, 20], [5, 95]]).pvalue
    # 7 ways to make 4 groups of 5 categories when one floats, and 2 predictors that vary.
    assert model.root_p_values_.tolist() == pytest.approx([unadjusted_p_value * 7 * 2, 1, 1], rel=1e-6, abs=0)


@pytest.mark.parametrize("weights", ["equal", "unequal", "by region", "by response", "bootstrap"])
def test_type_1_error_rate_is_at_most_alpha(weights):
    rng = np.random.default_rng(5)
    n = 1000
    run_count = 400
    X = simulate_survey(n)[["age", "sex", "region"]].assign(income=np.where(rng.random(n) < 0.2, np.nan, rng.random(n)))
    find_leaves = CHAID(max_depth=1).fit(X, np.arange(n) % 2).make_leaf_finder(Features.from_frame(X), refit_trees=True)
    split_count = 0
    for _ in range(run_count):
        y = (rng.random(n) < 0.75).astype(float)
        w = {
            "equal": np.ones(n),
            "unequal": rng.lognormal(0, 0.8, n),
            "by region": np.where(X["region"] == "north", rng.lognormal(1, 0.8, n), 1),
            "by response": 3 - 2 * y,
            "bootstrap": rng.poisson(1, n).astype(float),
        }[weights]
        split_count += find_leaves(TrainingData.from_weights(y, w)).any()
    # The upper limit is 0.05 and two standard errors of the simulation.
    assert 0.005 < split_count / run_count < 0.072


def test_numeric_columns_start_from_distinct_values_or_quantile_bins():
    X = pd.DataFrame({"x": np.repeat(np.arange(40), 50)})
    y = np.tile(np.arange(50), 40) < np.where(X["x"] < 13, 10, 40)
    assert CHAID(max_bins=40).fit(X, y).leaves()["rule"].tolist() == ["x ≤ 12.5", "x > 12.5"]
    assert CHAID(max_bins=4).fit(X, y).leaves()["rule"].tolist() == ["x ≤ 9.5", "x > 9.5, ≤ 19.5", "x > 19.5"]


def test_finds_a_strong_category_of_a_thousand_levels():
    rng = np.random.default_rng(0)
    area = rng.integers(1000, size=30_000)
    truth = np.where(area % 2, 0.85, 0.3)
    model = CHAID().fit(pd.DataFrame({"area": area.astype(str)}), rng.random(len(area)) < truth)
    assert np.corrcoef(model.propensity_, truth)[0, 1] > 0.95


def test_result_is_independent_of_weight_scale_and_zero_weight_cases():
    data = simulate_survey(3000)
    X = data[["age", "sex"]]
    y = data["resp"]
    is_included = (data["age"] < 60).to_numpy()
    fit = CHAID().fit(X, y, 1000 * data["w"] * is_included)
    subset_fit = CHAID().fit(X[is_included], y[is_included], data["w"][is_included])
    assert fit.rules() == subset_fit.rules()
    assert len(fit.leaves()) > 2


def test_a_replicate_has_larger_leaves():
    data = simulate_survey(3000)
    X = data[["age", "sex"]]
    find_leaves = CHAID().fit(X, data["resp"]).make_leaf_finder(Features.from_frame(X), refit_trees=True)
    sizes = np.bincount(
        find_leaves(ReplicateTrainingData(data["resp"].to_numpy(float), np.ones(3000), 1, cases_per_effective=8.0))
    )
    assert len(sizes) > 1
    assert sizes.min() >= 400


def test_weighting_with_replicates_preserves_the_total():
    assert run_weighting(simulate_survey(), model=CHAID(), method="inverse", replicates=5).weights[
        "weight"
    ].sum() == pytest.approx(1200)


@pytest.mark.parametrize("parameters", [{"alpha": 0.0}, {"alpha_merge": "x"}, {"max_bins": 1}, {"min_samples_leaf": 0}])
def test_invalid_parameters_are_named_in_the_error(parameters):
    with pytest.raises(nr.InputError, match=f"CHAID's {next(iter(parameters))} must"):
        CHAID(**parameters).check_parameters()
