import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

import nonresponse as nr

from support import PREDICTORS, find_findings, read_directory, run_command, simulate_survey

FAST_SETTINGS = {"folds": 3, "replicates": 0, "models": "logit"}
FOREST = {"models": "forest", "set": "forest.n_estimators=25", "grid": "forest.min_samples_split=5,100"}


def run_compare(data, **settings):
    return nr.compare(data, **{"response": "resp", "predictors": PREDICTORS} | FAST_SETTINGS | settings)


def test_the_split_is_stratified_and_the_metrics_match_direct_fits(data):
    result = run_compare(data, base_weight="w", folds=10)
    predictions = result.predictions.join(data[["w", *PREDICTORS]])
    test = predictions[predictions["part"] == "test"]
    training = predictions[predictions["part"] == "training"]
    assert len(test) == 240 and abs(test["responded"].sum() - data["resp"].sum() / 5) <= 1
    assert np.ptp(training.groupby("fold")["responded"].sum()) <= 1

    def fit_and_score(training_cases, cases):
        return (
            nr.Logit()
            .fit(training_cases[PREDICTORS], training_cases["responded"], training_cases["w"])
            .predict_proba(cases)[:, 1]
        )

    assert test["logit"].to_numpy() == pytest.approx(fit_and_score(training, test))
    fold_aucs = [
        roc_auc_score(
            cases["responded"], fit_and_score(training[training["fold"] != fold], cases), sample_weight=cases["w"]
        )
        for fold, cases in training.groupby("fold")
    ]
    assert result.metrics["cv_score"][0] == pytest.approx(np.mean(fold_aucs))
    assert result.metrics["auc_roc"][0] == pytest.approx(
        roc_auc_score(test["responded"], test["logit"], sample_weight=test["w"])
    )
    assert result.model.predict_proba(data)[:, 1] == pytest.approx(fit_and_score(predictions, data))


def test_the_test_part_does_not_affect_tuning_choice_or_thresholds(data):
    first = run_compare(data, **FOREST)
    in_test = first.predictions["part"] == "test"
    second = run_compare(
        data.assign(sex=data["sex"].mask(in_test, "male"), region=data["region"].mask(in_test, "east")), **FOREST
    )
    assert first.tuning.equals(second.tuning) and first.winner == second.winner
    assert first.thresholds["threshold"].equals(second.thresholds["threshold"])
    assert not first.metrics["auc_roc"].equals(second.metrics["auc_roc"])


@pytest.mark.parametrize("metric", ["auc_roc", "log_loss"])
def test_finds_the_interaction_that_a_logit_misses(metric):
    data = simulate_survey(2500)
    is_crossed = (data["age"] > 50) == (data["sex"] == "male")
    data["resp"] = np.random.default_rng(5).random(2500) < 0.25 + 0.5 * is_crossed
    result = run_compare(data, **FOREST, metric=metric, replicates=50, folds=5)
    forest = result.metrics.set_index("model").loc["forest"]
    assert (result.winner, forest["parameters"]) == ("forest", "min_samples_split=100")
    assert forest["auc_roc_diff_low"] > 0.1 and "more than chance" in result.format_summary()
    importance = result.importance.query("model == 'forest'").set_index("variable")
    assert importance.loc["region", "importance"] < importance.loc[["age", "sex"], "importance"].min() / 5
    assert importance["own"].max() == 100 and importance["own"].idxmin() == "region"
    assert np.ptp(result.dependence.query("model == 'forest' and second != ''")["propensity"]) > 0.35


def test_household_response_does_not_leak_into_any_model():
    rng = np.random.default_rng(0)
    household = np.arange(9000) // 3
    data = pd.DataFrame(rng.normal(size=(3000, 3))[household], columns=list("abc")).assign(
        kind=rng.choice(list("uvw"), 3000)[household], household=household, resp=rng.integers(2, size=3000)[household]
    )
    fast_parameters = {
        "forest.n_estimators": 25,
        "stack.n_estimators": 25,
        "boosting.n_estimators": 30,
        "boosting.max_depth": 4,
    }
    fast_parameters |= {"bart.n_estimators": 10, "bart.n_draws": 20, "bart.n_burn": 20, "bart.n_chains": 1}
    job = {"predictors": "a,b,c,kind", "folds": 2, "test_share": 0.5}
    result = run_compare(data, **job, household="household", models=None, set=fast_parameters, replicates=30)
    assert len(result.metrics) == 11 and result.metrics[["auc_roc", "cv_score"]].stack().between(0.45, 0.55).all()
    assert (result.predictions.groupby(household)["fold"].nunique() == 1).all()
    assert "Do not target" in result.report()
    assert run_compare(data, **job | FOREST).metrics["auc_roc"][1] > 0.7


def test_an_interval_has_the_width_of_the_true_spread_and_grows_with_clustering():
    data = simulate_survey(1500)
    metrics = run_compare(data, replicates=300).metrics.iloc[0]
    samples = [simulate_survey(300, seed) for seed in range(1, 80)]
    spread = np.std([roc_auc_score(sample["resp"], sample["true_p"]) for sample in samples])
    assert (metrics["auc_roc_high"] - metrics["auc_roc_low"]) / 3.92 == pytest.approx(spread, rel=0.2)
    copies = run_compare(pd.concat([data] * 4), household="id", replicates=300).metrics.iloc[0]
    assert (copies["auc_roc_high"] - copies["auc_roc_low"]) / 3.92 == pytest.approx(spread, rel=0.2)


def test_metrics_are_invariant_to_weight_scale_and_thread_count(data):
    first, second = (
        run_compare(data.assign(w=data["w"] * unit), **FOREST, base_weight="w", jobs=jobs)
        for unit, jobs in ((1, 1), (1000, 3))
    )
    pd.testing.assert_frame_equal(first.metrics, second.metrics)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models": "forrest"}, "Did you mean 'forest'"),
        ({"grid": "max_features=2"}, "model's name before the parameter"),
        ({"grid": "forest.max_features=2"}, "not compared"),
        ({"models": "forest", "grid": "forest.max_feature=2"}, "Did you mean 'max_features'"),
        ({"models": "forest", "grid": "forest.max_features=2,many"}, "max_features must be"),
        ({"grid": "logit.nope=1"}, r"'nope' \(grid=\)"),
        ({"set": "logit.nope=1"}, r"'nope' \(set=\)"),
        ({"set": "logit.firth=true", "grid": "logit.firth=true,false"}, "both name 'logit.firth'"),
        ({"models": {"part": "cart"}}, "cannot be called 'part'"),
        ({"models": {"id": "cart"}, "id": "id"}, "cannot be called 'id'"),
        ({"models": {"logit": nr.Logit(link="probit")}}, "baseline"),
        ({"predictors": "age,y"}, "known only because a case responded"),
        ({"psu": "sex"}, "only 2 groups.*strata="),
        ({"household": "smokes"}, "known only for respondents"),
        ({"dependence": "age:agee"}, "Did you mean 'age'"),
        ({"response": "stratum"}, "codes with no status"),
        ({"eligible": "resp"}, "0 nonrespondents are too few"),
    ],
)
def test_bad_input_is_refused(data, settings, message):
    with pytest.raises(nr.InputError, match=message):
        run_compare(data, **settings)


def test_an_external_winner_is_kept_but_not_saved(data, tmp_path):
    data["resp"] = np.random.default_rng(1).random(1200) < np.where(abs(data["age"] - 50) < 12, 0.9, 0.2)
    result = run_compare(data, models=[LogisticRegression(), DecisionTreeClassifier(max_depth=2)])
    assert find_findings(result, nr.FindingCode.MODEL_NOT_SAVED)
    assert "model.zip" not in read_directory(result.save(tmp_path))


def test_compare_predict_and_run_from_the_command(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data.assign(age=data["age"].mask(data.index % 20 == 0, 999)).to_csv("old.csv", index=False)
    job = "--id id --response resp --predictors age,sex,region --missing age=999 --folds 3 --replicates 10"
    forest = "--models logit,forest --set forest.n_estimators=10 --grid forest.max_features=1,2"
    assert run_command("compare", "old.csv", *job.split(), *forest.split(), "--out", "a") == 0
    assert run_command("run", "a", "--out", "b") == 0
    assert all(
        read_directory(tmp_path / "a")[name] == read_directory(tmp_path / "b")[name]
        for name in ("metrics.csv", "model.zip")
    )

    new = nr.read("old.csv").drop(columns="resp").iloc[::-1, ::-1]
    new.assign(region=new["region"].mask(new.index < 3, "moon")).to_csv("new.csv", index=False)
    assert run_command("predict", "a", "new.csv", "--out", "c") == 0 == run_command("run", "c")
    assert "('moon') in 3 cases" in capsys.readouterr().out
    predictions = nr.read("c/predictions.csv")
    assert list(predictions) == ["id", "propensity", "risk_rank", "flagged"] and list(predictions["id"]) == list(
        new["id"]
    )
    expected = nr.load("a").predict_proba(new.assign(age=new["age"].replace(999, np.nan)))[:, 1]
    assert predictions["propensity"][:-3].to_numpy() == pytest.approx(expected[:-3])
    assert (
        predictions.loc[predictions["flagged"] == 1, "propensity"].max()
        < predictions.loc[predictions["flagged"] == 0, "propensity"].min()
    )


def test_predict_rejects_unknown_codes_and_counts_unseen_missing_values(data):
    model = nr.Logit().fit(data[PREDICTORS], data["resp"])
    with pytest.raises(nr.InputError, match="No value of 'sex'"):
        nr.predict(model, data.assign(sex=data.index % 2))
    result = nr.predict(model, data.assign(age=data["age"].mask(data.index < 4)))
    assert find_findings(result, nr.FindingCode.UNSEEN_MISSING_VALUES, "'age'", "4 cases")
    assert "Scored 1 case" in nr.predict(model, data[:1]).report()


def test_standard_errors_and_the_response_rate_follow_the_weights_and_groups(data):
    data = data.assign(w=data["w"] ** 3, household=data.index // 2)
    result = run_compare(data, base_weight="w", household="household")
    for model, cases in (
        (result.models["logit"], data[result.predictions["part"] == "training"]),
        (result.model, data),
    ):
        expected = nr.Logit().fit(cases[PREDICTORS], cases["resp"], cases["w"], psu=cases["household"]).summary()["se"]
        assert model.summary()["se"].to_numpy() == pytest.approx(expected, rel=1e-5)
    assert result.build_page().tiles[2].value == f"{np.average(data['resp'], weights=data['w']):.1%}"


@pytest.mark.parametrize("seed", range(6))
def test_a_trees_threshold_lies_between_its_leaves(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"kind": rng.choice(list("abc"), 3000, p=[0.15, 0.45, 0.4])})
    data["x"] = rng.normal(size=3000)
    data["resp"] = rng.random(3000) > np.where(abs(data["x"]) < 0.3, 0.6, 0.2)
    result = run_compare(data, predictors="kind,x", models="cart")
    for model, threshold, cases in (
        (result.models["cart"], result.thresholds["threshold"][2], data[result.predictions["part"] == "training"]),
        (result.model, result.model.training_metadata_["threshold"], data),
    ):
        assert threshold == pytest.approx(nr.assess(cases["resp"], model.propensity_).classification["threshold"])


def test_other_logits_do_not_replace_the_baseline(data):
    result = run_compare(
        data, models=[nr.Logit(link="probit"), nr.Logit(firth=True)], grid="own_logit.terms=spline(age, 4),log(age)"
    )
    assert list(result.models) == ["logit", "probit", "own_logit"]
    assert result.models["logit"].get_params() == nr.Logit().get_params()
    assert list(result.tuning["parameters"][2:]) == ["terms=spline(age, 4)", "terms=log(age)"]


def test_partial_dependence_shows_no_single_case_and_distinguishes_close_values(data, tmp_path):
    data["rare"] = np.where(data.index % 200 == 5, data.index * 1013.37, np.nan)
    data["debt"] = np.where(data.index < 1160, 0, data.index**2 * 1.37)
    data["year"] = 2020 + data["true_y"] / 1000
    data.loc[:3, "region"] = "tiny"
    data.loc[4:40, "region"] = None
    data.loc[41:90, "region"] = "(missing)"
    result = run_compare(data, predictors="rare,debt,year,region", dependence="rare,debt,year:region,rare:year,region")
    dependence = dict(list(result.dependence.groupby("variable")))
    assert "rare" not in dependence and not np.isin(dependence["debt"]["value"][1:], data["debt"]).any()
    assert dependence["year"]["level"].nunique() == 10
    assert sorted(dependence["region"]["level"]) == ["(missing)", "east", "north", "south", "west"]
    assert "report.html" in read_directory(result.save(tmp_path))
    assert "Partial dependence" in run_compare(data, predictors="rare").report()
