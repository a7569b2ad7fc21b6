"""The `impute` job, and the treatment of flagged values by the other jobs."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

import nonresponse as nr
from nonresponse import FindingCode
from nonresponse.data.codebook import CODEBOOK_ATTRIBUTE, Codebook
from nonresponse.datasets.item_nonresponse import simulate_incomplete_answers
from nonresponse.io.formats import write_table

from support import FEW_TREES, find_findings, run_command, run_weighting

SETTINGS = {"id": "id", "outcomes": "income,smoker,rent", "predictors": "age,education", "universe": "rent=renter"}


@pytest.fixture
def answers():
    return simulate_incomplete_answers(300, 1)


def test_missing_answers_get_flagged_donor_values(answers):
    original = answers.copy()
    imputed = nr.impute(answers, **SETTINGS).imputed
    pd.testing.assert_frame_equal(answers, original)
    for name in ("income", "smoker", "rent"):
        is_recipient = answers[name].isna() & ((answers["renter"] == 1) | (name != "rent"))
        assert list(imputed[f"{name}_imputed"]) == list(is_recipient.astype(int))
        assert imputed[name][is_recipient].isin(answers[name].dropna()).all()
        pd.testing.assert_series_equal(imputed[name][~is_recipient], answers[name][~is_recipient])
    pd.testing.assert_series_equal(imputed["health"], answers["health"])


def test_means_spreads_and_correlations_are_kept():
    rng = np.random.default_rng(3)
    x, shared = rng.normal(size=(2, 6000))
    complete = pd.DataFrame({name: x + 1.5 * shared + rng.normal(size=len(x)) for name in "abc"})
    complete["c"] = (complete["c"] > 0) * 1.0
    frame = complete.mask(rng.random(complete.shape) < expit(x - 0.8)[:, None]).assign(x=x)
    result = nr.impute(frame, outcomes="a,b,c", predictors="x", categorical="c")
    imputed = result.imputed[["a", "b", "c"]]
    assert ((imputed.mean() - complete.mean()) / (frame[["a", "b", "c"]].mean() - complete.mean())).abs().max() < 0.1
    assert list(imputed.std()) == pytest.approx(list(complete.std()), rel=0.03)
    # Imputing each item from x alone would lower these by over 0.2.
    assert imputed.corr().to_numpy() == pytest.approx(complete.corr().to_numpy(), abs=0.03)
    assert result.correlations["completed"][0] == pytest.approx(imputed["a"].corr(imputed["b"]))


def test_equal_cases_share_many_donors_in_proportion_to_weight():
    frame = pd.DataFrame({"y": [*range(1000), *[np.nan] * 1000], "w": [1.0] * 500 + [0.0] * 500 + [1.0] * 1000})
    result = nr.impute(frame, outcomes="y", base_weight="w")
    assert result.imputed["y"][1000:].max() < 500
    assert result.counts["donors"].item() > 350


def test_category_with_many_levels_follows_its_predictor():
    level = np.arange(900) % 9
    frame = pd.DataFrame({"x": level, "y": pd.Series(level).map("level {}".format)})
    imputed = nr.impute(frame.assign(y=frame["y"].mask(frame.index % 4 == 0)), outcomes="y", predictors="x").imputed
    assert list(imputed["y"]) == list(frame["y"])


def test_result_depends_on_the_seed_only(answers):
    first = nr.impute(answers, **SETTINGS, jobs=1).imputed
    scaled = nr.impute(answers, **SETTINGS, jobs=2, base_weight="base_weight").imputed
    pd.testing.assert_frame_equal(first, scaled)
    assert not first.equals(nr.impute(answers, **SETTINGS, seed=2).imputed)
    # Earlier imputations are neither donors nor answers.
    pd.testing.assert_frame_equal(nr.impute(first, **SETTINGS).imputed, first)
    assert list(nr.impute(pl.from_pandas(answers), **SETTINGS).imputed["income"]) == list(first["income"])


def test_command_keeps_cells_as_written_and_its_job_file_repeats_it(tmp_path):
    rows = [f"{index:03d};NA;{'-9' if index % 4 == 0 else f'{index},50'}" for index in range(40)]
    (tmp_path / "answers.csv").write_text("\n".join(["id;region;Pay", *rows]), "utf-8")
    options = ["--id", "id", "--outcomes", "pay", "--missing", "pay=-9", "--out", tmp_path / "first"]
    assert run_command("impute", tmp_path / "answers.csv", *options) == 0
    lines = (tmp_path / "first/imputed.csv").read_text("utf-8").splitlines()
    assert (lines[0], lines[2]) == ("id,region,Pay,Pay_imputed", "001,NA,1.50,0")
    assert lines[1].endswith(".50,1")
    nr.run(tmp_path / "first", out=tmp_path / "second")
    assert (tmp_path / "second/imputed.csv").read_text("utf-8").splitlines() == lines


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({}, {"outcomes": None}, "outcomes.* is required"),
        ({}, {"outcomes": "incme"}, "no column 'incme'"),
        ({}, {"outcomes": "income,Income"}, "another outcome"),
        ({}, {"predictors": "income"}, "Keep one"),
        ({}, {"universe": "health=renter"}, "no outcome"),
        ({}, {"outcomes": [f"y{index}" for index in range(101)]}, "limit of 100"),
        ({"id": 1}, {}, "id"),
        ({"income": np.nan}, {}, "missing for every"),
        ({"income": [1.0, 2.0] + [np.nan] * 298}, {}, "too few to be donors"),
        ({"income": [-9.0] * 60 + [*range(5000, 5240)]}, {}, "missing="),
        ({"income": [f"job {index % 60}" for index in range(300)]}, {}, "limit of 50"),
        ({"income_imputed": range(300)}, {}, "Rename it"),
        ({"note": [f"note {index}" for index in range(300)]}, {"predictors": "note"}, "like an id"),
        ({"base_weight": -1.0}, {"base_weight": "base_weight"}, "negative"),
    ],
)
def test_invalid_input_is_refused(answers, changes, settings, message):
    with pytest.raises(nr.InputError, match=message):
        nr.impute(answers.assign(**changes), **{"id": "id", "outcomes": "income"} | settings)


def test_odd_columns_are_imputed(answers):
    is_present = answers["income"].notna()
    odd = pd.DataFrame(
        {
            "date": pd.date_range("2020-01-01", periods=300),
            "constant": 1.0,
            "one_level": "a",
            "flag": pd.array(answers["age"] > 40, "boolean"),
            "huge": answers["age"] * 1e200,
        }
    ).where(is_present, axis=0)
    result = nr.impute(odd.assign(empty=np.nan, same=3), outcomes=list(odd), predictors="empty,same")
    assert result.imputed[list(odd)].notna().all(axis=None)
    assert find_findings(result, FindingCode.ROWS_WITHOUT_ANSWERS)
    assert "</html>" in result.report()
    assert find_findings(nr.impute(answers, outcomes="age"), FindingCode.NOTHING_TO_IMPUTE)
    with pytest.raises(nr.InputError, match="no rows"):
        nr.impute(answers.head(0), outcomes="age")


def test_report_does_not_reveal_a_few_donors():
    frame = pd.DataFrame({"y": [np.nan, *np.arange(1000.0, 1039.0)]})
    result = nr.impute(frame, outcomes="y")
    assert result.distributions["is_suppressed"].all()
    assert not any(figure in result.report() + result.format_summary() for figure in ("1,019", "97.5%"))


@pytest.fixture
def flagged(data):
    """Absurd values of `y` that are flagged as imputed."""
    flag = (data.index % 5 == 0) & (data["resp"] == 1)
    return data.assign(y=data["y"].mask(flag, data["age"] * 7.3), y_imputed=flag.astype(int))


@pytest.mark.parametrize("treatment", [None, "adjust"])
def test_flagged_values_reach_neither_weights_nor_estimates(flagged, treatment):
    settings = {"outcomes": "y", "ratios": "y/age", "statistics": "mean,total", "item_nonresponse": treatment}
    actual = run_weighting(flagged, set=FEW_TREES, **settings)
    blank = flagged.assign(y=flagged["y"].mask(flagged["y_imputed"] == 1)).drop(columns="y_imputed")
    expected = run_weighting(blank, set=FEW_TREES, **settings)
    pd.testing.assert_frame_equal(actual.weights, expected.weights)
    pd.testing.assert_frame_equal(actual.estimates, expected.estimates)
    pd.testing.assert_frame_equal(nr.estimate(actual, flagged, **settings).estimates, expected.estimates)
    assert find_findings(actual, FindingCode.IMPUTED_VALUES_MASKED, "'y_imputed'")


def test_flagged_group_is_missing(flagged):
    result = run_weighting(
        flagged.assign(region_imputed=flagged["y_imputed"]), method="none", outcomes="age", by="region"
    )
    assert result.estimates.set_index("group").loc["(missing)", "n"] == flagged["y_imputed"].sum()


@pytest.mark.parametrize("is_wide", [False, True])
def test_panel_ignores_flagged_values(is_wide):
    panel = nr.simulate_panel(size=200, waves=2)[["id", "wave", "responded", "income"]]
    names = ["income"]
    settings = {"id": "id", "response": "responded", "outcomes": "income", "items": "income", "updating": "off"}
    settings |= {"models": "logit", "model": "logit", "replicates": 0}
    if is_wide:
        waves = list(panel["wave"].unique())
        panel = panel.pivot(index="id", columns="wave")
        panel = panel.set_axis([f"{name}_{wave}" for name, wave in panel], axis=1).reset_index()
        names = [f"income_{wave}" for wave in waves]
        settings |= {"wide": True, "waves": waves}
    flag = panel["id"].rank(method="dense") % 5 == 0
    expected = nr.panel(panel.assign(**panel[names].mask(flag, axis=0)), **settings)
    actual = nr.panel(panel.assign(**{f"{name}_imputed": flag for name in names}), **settings)
    pd.testing.assert_frame_equal(actual.weights, expected.weights)
    pd.testing.assert_frame_equal(actual.estimates, expected.estimates)


@pytest.mark.parametrize("name", ["y", "is_high"])
def test_completed_copy_is_not_taken_for_a_flag(data, name):
    data["is_high"] = (data["y"] > 30).astype(float).where(data["y"].notna())
    result = run_weighting(data.assign(**{f"{name}_imputed": data[name].fillna(0)}), method="none", outcomes=name)
    assert result.estimates["estimate"].item() == pytest.approx(data[name].mean())
    assert find_findings(result, FindingCode.INVALID_IMPUTATION_FLAG)


@pytest.mark.parametrize("columns", [None, "y", "age"])
def test_release_warns_of_imputed_values(flagged, tmp_path, columns):
    result = run_weighting(flagged, method="none", outcomes="y", release_columns=columns)
    released = pd.read_csv(result.release(tmp_path / "release.csv"))
    assert bool(find_findings(result, FindingCode.OUTPUT_HOLDS_IMPUTED_VALUES, "'y'")) == (columns != "age")
    assert bool(find_findings(result, FindingCode.RELEASE_OMITS_IMPUTATION_FLAGS)) == (columns == "y")
    assert columns == "age" or released["y"].notna().all()


@pytest.mark.parametrize(
    ("suffix", "name", "output_suffix"),
    [
        (".sav", "vote", ".sav"),
        (".dta", "vote", ".dta"),
        (".parquet", "vote", ".parquet"),
        (".dta", "v" * 30, ".parquet"),
    ],
)
def test_labelled_categories_stay_categories_in_every_output_file(suffix, name, output_suffix, tmp_path):
    frame = pd.DataFrame({"age": np.arange(20.0, 100.0), name: [1.0, 2.0, 3.0, np.nan] * 20, "asked": 1.0})
    frame["sex"] = [1.0, 2.0, np.nan, 1.0, 2.0] * 16
    labels = {name: {"1": "yes", "2": "no", "3": "not eligible"}, "sex": {"1": "male", "2": "female"}}
    labels |= {"age": {"99": "99 or older"}, "asked": {"1": "was asked"}}
    frame.attrs[CODEBOOK_ATTRIBUTE] = Codebook({key: {"values": values} for key, values in labels.items()})
    write_table(frame, suffix, tmp_path / f"input{suffix}")
    data = nr.read(tmp_path / f"input{suffix}")
    output_directory = nr.impute(data, outcomes=name, predictors="age", universe={name: "asked"}).save(tmp_path / "out")
    assert {path.suffix for path in output_directory.glob("imputed.*")} == {".csv", output_suffix}

    def get_estimates(table):
        settings = {"method": "none", "replicates": 0, "outcomes": [name, "sex", "age"], "universe": {name: "asked"}}
        return nr.weight(table, **settings).estimates.set_index(["outcome", "statistic", "level"])["estimate"].to_dict()

    expected = get_estimates(data)
    assert expected[name, "share", "yes"] == pytest.approx(1 / 3)
    for path in output_directory.glob("imputed.*"):
        assert get_estimates(nr.read(path)) == pytest.approx(expected)
