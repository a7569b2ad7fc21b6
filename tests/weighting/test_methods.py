import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import nonresponse as nr

from support import (
    FEW_TREES,
    PREDICTORS,
    RECIPES,
    every_recipe,
    find_findings,
    get_replicate_matrix,
    run_weighting,
    simulate_survey,
)

DESIGN = {"base_weight": "w", "strata": "stratum", "psu": "psu"}


def get_factors(result, base=1):
    return (result.weights["weight"] / base)[result.weights["status"] == "respondent"]


@every_recipe
@pytest.mark.parametrize("fpc", [None, 0.6])
def test_the_total_is_kept_in_every_replicate(data, recipe, fpc):
    job = {**DESIGN, "fpc": fpc, "replicates": 15}
    result, complete = run_weighting(data, **job, **recipe), run_weighting(data.assign(resp=1), **job)
    assert result.weights["weight"].sum() == pytest.approx(data["w"].sum(), rel=1e-12)
    assert get_replicate_matrix(result).sum(axis=0) == pytest.approx(
        get_replicate_matrix(complete).sum(axis=0), rel=1e-12
    )
    assert (result.weights["weight"] > 0).tolist() == (data["resp"] == 1).tolist()


@every_recipe
def test_removes_most_of_the_bias(recipe):
    data = simulate_survey(8000)
    result = run_weighting(data, outcomes="y", **recipe)
    before, after = (table["estimate"][0] - data["true_y"].mean() for table in (result.unadjusted, result.estimates))
    assert abs(after) < before / 5


def test_the_default_removes_bias_that_a_logit_leaves():
    data, rng = simulate_survey(12_000), np.random.default_rng(1)
    pocket = (data["age"] > 48) == (data["sex"] == "male")
    data = data.assign(resp=rng.random(len(data)) < np.where(pocket, 0.3, 0.8), y=pocket + rng.normal(size=len(data)))
    left = {
        name: run_weighting(data, outcomes="y", **RECIPES[name]).estimates["estimate"][0]
        for name in ("default", "logit-inverse")
    }
    assert abs(left["default"] - data["y"].mean()) < 0.03 < 0.15 < abs(left["logit-inverse"] - data["y"].mean())


def test_balanced_matches_the_predictors_totals_in_replicates_too(data):
    job = {**DESIGN, "replicates": 5, "outcomes": "y,smokes", "set": FEW_TREES}
    result, complete = run_weighting(data, **job), run_weighting(data.assign(resp=1), **job)
    X = pd.get_dummies(data[PREDICTORS]).to_numpy(float)
    assert result.weights["weight"] @ X == pytest.approx(data["w"] @ X, rel=1e-7)
    assert get_replicate_matrix(result).T @ X[data["resp"] == 1] == pytest.approx(
        get_replicate_matrix(complete).T @ X, rel=1e-6
    )


def test_with_one_predictor_balanced_is_post_stratification(data):
    job = {"predictors": "sex", "outcomes": "y", "replicates": 200}
    balanced, cells = run_weighting(data, **job).estimates, run_weighting(data, **job, method="cells").estimates
    assert abs(balanced["estimate"][0] - cells["estimate"][0]) < cells["se"][0] / 5
    assert balanced["se"][0] == pytest.approx(cells["se"][0], rel=0.03)


def test_only_key_outcomes_change_the_weights(data):
    def compute_weights(**settings):
        return run_weighting(data, set=FEW_TREES, **settings).weights["weight"]

    assert compute_weights(outcomes="y").equals(compute_weights(outcomes="y,smokes", balance_on="y"))
    assert compute_weights().equals(compute_weights(outcomes="y", balance_on="none"))
    assert not compute_weights().equals(compute_weights(outcomes="y"))


def test_regrowing_the_trees_changes_replicates_but_little_else(data):
    fixed, regrown = (
        run_weighting(data, outcomes="y", replicates=30, set=FEW_TREES, refit=refit) for refit in ("auto", "all")
    )
    assert fixed.weights.equals(regrown.weights)
    assert not np.allclose(get_replicate_matrix(fixed), get_replicate_matrix(regrown))
    assert regrown.estimates["se"][0] == pytest.approx(fixed.estimates["se"][0], rel=0.15)


@pytest.mark.parametrize("shift", [None, True])
def test_inverse_is_base_weight_over_propensity(data, shift):
    result = run_weighting(data, base_weight="w", model="logit", method="inverse", shift=shift)
    p = nr.Logit().fit(data[PREDICTORS], data["resp"], data["w"]).propensity_
    raw = data["w"] * data["resp"] / ((1000 * p + 0.5) / 1001 if shift else p)
    assert result.weights["weight"].to_numpy() == pytest.approx(raw * data["w"].sum() / raw.sum())


@pytest.mark.parametrize("cuts", ["quantile", "width"])
@pytest.mark.parametrize("factor", ["weighted", "unweighted", "propensity"])
def test_classes_agree_with_a_plain_computation(data, cuts, factor):
    data["age"] += np.linspace(0, 1, len(data))
    result = run_weighting(data, base_weight="w", model="logit", method="classes", class_cuts=cuts, class_factor=factor)
    p = result.weights["propensity"]
    groups = data.assign(p=p, wr=data["w"] * data["resp"]).groupby(
        (pd.qcut if cuts == "quantile" else pd.cut)(p, 5, labels=False)
    )
    means = groups[["p", "resp", "wr", "w"]].transform("mean")
    rate = {"weighted": means["wr"] / means["w"], "unweighted": means["resp"], "propensity": means["p"]}[factor]
    raw = data["w"] * data["resp"] / rate
    assert result.weights["weight"].to_numpy() == pytest.approx(raw * data["w"].sum() / raw.sum())


def test_cells_keep_each_cell_total(data):
    result = run_weighting(data, base_weight="w", method="cells", predictors="sex,region")
    totals = data.assign(final=result.weights["weight"]).groupby(["sex", "region"])[["w", "final"]].sum()
    assert totals["final"].to_numpy() == pytest.approx(totals["w"])


def test_an_empty_cell_joins_its_neighbour():
    data = pd.DataFrame({"a": list("xxxxyy") * 10, "b": [1, 1, 2, 2, 1, 1] * 10, "resp": [1, 0, 0, 0, 1, 0] * 10})
    result = run_weighting(data, method="cells", predictors="a,b", allow_leak="a,b", replicates=20)
    assert result.weights["weight"].groupby(data["a"]).sum().tolist() == pytest.approx([40, 20])
    assert find_findings(result, nr.FindingCode.GROUPS_MERGED, "(a = x, b = 2) with (a = x, b = 1)")


def test_a_cell_that_is_empty_in_a_replicate_is_merged_there(data):
    data.loc[:3, ["region", "resp"]] = [["isle", 1], ["isle", 0], ["isle", 0], ["isle", 0]]
    result = run_weighting(data, method="cells", predictors="region", replicates=40)
    assert get_replicate_matrix(result).sum(axis=0) == pytest.approx(1200)
    assert find_findings(result, nr.FindingCode.REPLICATE_FALLBACK, "of 40 replicates", "merged")


def test_an_empty_class_joins_the_nearest(data):
    data.loc[:19, ["region", "resp"]] = ["isle", 0]
    result = run_weighting(data, model="logit", method="classes", class_cuts="width", predictors="region,sex")
    assert result.weights["weight"].sum() == pytest.approx(1200)
    assert find_findings(result, nr.FindingCode.GROUPS_MERGED, "class 1 with class")


@pytest.mark.parametrize("method", ["balanced", "inverse", "classes"])
def test_noise_gives_nearly_constant_weights(method):
    data = simulate_survey(4000).assign(resp=np.random.default_rng(5).random(4000) < 0.5)
    result = run_weighting(data, method=method, outcomes="true_y")
    assert get_factors(result).std() / get_factors(result).mean() < 0.08
    assert result.diagnostics.stages[0].auc == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("recipe", [RECIPES["logit-inverse"], {"method": "cells", "predictors": "sex,region"}])
def test_a_replicate_is_the_job_on_the_rows_as_often_as_drawn(data, recipe):
    counts = get_replicate_matrix(run_weighting(data.assign(resp=1), replicates=1))[:, 0] * 1199 / 1200
    copies = data.loc[data.index.repeat(counts.round().astype(int))]
    expected = (
        run_weighting(copies, **recipe).weights["weight"].groupby(copies.index).sum().reindex(data.index, fill_value=0)
    )
    actual = get_replicate_matrix(run_weighting(data, replicates=1, **recipe))[:, 0]
    assert actual == pytest.approx(expected[data["resp"] == 1] * 1200 / 1199, rel=1e-6)


@every_recipe
def test_scaling_base_weights_scales_only_the_weights(data, recipe):
    one, thousand = (
        run_weighting(data.assign(w=data["w"] * unit), **DESIGN, outcomes="y", replicates=8, **recipe)
        for unit in (1, 1000)
    )
    assert thousand.weights["weight"].to_numpy() == pytest.approx(one.weights["weight"] * 1000, rel=1e-8)
    pd.testing.assert_frame_equal(one.estimates, thousand.estimates, rtol=1e-7)


def test_pure_levels_and_collinear_columns_are_named(data):
    data.loc[:4, ["region", "resp"]] = ["isle", 1]
    data = data.assign(months=data["age"] * 12, wave=1)
    result = run_weighting(data, predictors=[*PREDICTORS, "months", "wave"], model="logit", replicates=5)
    assert (
        find_findings(result, nr.FindingCode.CONSTANT_RESPONSE_LEVELS, "region = isle (5 of 5)")
        and find_findings(result, nr.FindingCode.SEPARATION)
        and find_findings(result, nr.FindingCode.ALIASED_COLUMNS, "collinear", "months")
    )
    assert find_findings(result, nr.FindingCode.CONSTANT_PREDICTORS, "'wave'", "same value")
    assert result.weights["propensity"].between(0.01, 0.99).all()


def test_tied_propensities_give_fewer_classes_said_once(data):
    for model in ("logit", "forest", "stack"):
        result = run_weighting(data, predictors="sex", model=model, method="classes", replicates=3)
        assert len(find_findings(result, nr.FindingCode.FEWER_CLASSES, "tied", "2 classes")) == 1
        assert get_factors(result).to_numpy() == pytest.approx(
            get_factors(run_weighting(data, predictors="sex", method="cells"))
        )


@every_recipe
def test_a_very_heavy_base_weight(data, recipe):
    data.loc[data["resp"].idxmax(), "w"] = 1e7
    result = run_weighting(data, base_weight="w", outcomes="y", replicates=5, **recipe)
    assert np.isfinite(result.weights["propensity"]).all() and np.isfinite(get_replicate_matrix(result)).all()
    assert result.weights["weight"].sum() == pytest.approx(data["w"].sum())


@every_recipe
def test_one_respondent_does_not_stand_for_a_hundred(data, recipe):
    data.loc[:99, ["region", "resp"]] = ["unknown", 0]
    data.loc[0, "resp"] = 1
    result = run_weighting(data, **recipe)
    assert get_factors(result).max() <= 8 * get_factors(result).median()
    assert find_findings(result, nr.FindingCode.SPARSE_LEVELS, "Almost nobody responded in region = unknown.")


@every_recipe
def test_a_large_factor_that_many_respondents_share_is_not_capped(recipe):
    data = simulate_survey(6000)
    hard = data["region"] == "east"
    data["resp"] = np.random.default_rng(2).random(6000) < np.where(hard, 0.06, 0.8)
    result = run_weighting(data, **recipe | {"predictors": "region"})
    assert result.weights["weight"][hard].sum() == pytest.approx(hard.sum(), rel=0.05)


def test_totals_out_of_reach_are_reported_and_the_limit_holds(data):
    result = run_weighting(data, max_factor=1.8, set=FEW_TREES)
    assert get_factors(result).max() <= 1.8
    assert result.weights["weight"].sum() == pytest.approx(1200)
    assert find_findings(result, nr.FindingCode.MARGINS_RELAXED)


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(20, min_samples_leaf=20),
        make_pipeline(
            make_column_transformer((OneHotEncoder(), ["sex", "region"]), remainder="passthrough"),
            LogisticRegression(max_iter=500),
        ),
        nr.Logit(link="probit"),
    ],
)
def test_takes_an_estimator_and_leaves_it_unfitted(data, estimator):
    results = [run_weighting(data, model=estimator, method="inverse", replicates=2) for _ in range(2)]
    assert np.corrcoef(results[0].weights["propensity"], data["true_p"])[0, 1] > 0.8
    assert results[0].replicates.equals(results[1].replicates)
    assert not hasattr(estimator, "classes_")


def test_only_the_seed_changes_results(data):
    runs = [
        run_weighting(data, outcomes="y", replicates=6, **more).replicates
        for more in ({"jobs": 1}, {"jobs": 3}, {"seed": 2})
    ]
    assert runs[0].equals(runs[1]) and not runs[0].equals(runs[2])


@given(st.integers(0, 10_000), st.integers(2, 60), st.sampled_from(list(RECIPES.values())), st.sampled_from([None, 1]))
def test_tiny_odd_samples_give_sound_weights_or_an_input_error(seed, size, recipe, fpc):
    data, rng = simulate_survey(size, seed), np.random.default_rng(seed)
    data["w"] *= rng.choice([0, 1, 1, 1, 500], size)
    data["age"] = data["age"].mask(rng.random(size) < 0.3)
    try:
        result = run_weighting(data, base_weight="w", outcomes="y,smokes", by="sex", fpc=fpc, replicates=5, **recipe)
    except nr.InputError:
        return
    assert result.weights["weight"].sum() == pytest.approx(data["w"].sum())
    assert (get_replicate_matrix(result) >= 0).all()
    assert "nan" not in result.report().split("</style>", 1)[1].lower().replace("nonresponse", "")


def test_one_outlying_nonrespondent_does_not_distort_the_weights(data):
    usual = run_weighting(data, set=FEW_TREES).diagnostics.kish_after
    data.loc[data["resp"].idxmin(), "age"] = 20_000
    result = run_weighting(data, set=FEW_TREES)
    assert result.diagnostics.kish_after == pytest.approx(usual, abs=0.03)
    assert find_findings(result, nr.FindingCode.PREDICTORS_WINSORIZED, "far outside", "'age'")
