"""Files in and out of the weighting job: labelled samples, answers and releases."""

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import nonresponse as nr
from nonresponse.data.codebook import get_codebook_entry, with_missing_codes
from nonresponse.findings import FindingCode

from support import find_findings, run_weighting

FAST_SETTINGS = {"id": "id", "model": "logit", "method": "inverse"}
SUFFIXES = [".csv", ".parquet", ".xlsx", ".sav", ".dta"]


@pytest.fixture
def sample_and_answers(data):
    answers = data.loc[data["resp"] == 1, ["id", "y", "smokes"]].sample(frac=1, random_state=0)
    return data.drop(columns=["y", "smokes"]), answers


@pytest.fixture
def labelled(data, tmp_path):
    """Refusal is a user-missing response code, and some respondents did not know `rating`."""
    status = np.where(data["resp"] == 1, 1, np.where(data.index % 2, 2, 9))
    coded = data.assign(resp=status, rating=np.where(data.index % 10, data.index % 2 + 1, 88))
    pyreadstat.write_sav(
        coded,
        tmp_path / "sample.sav",
        column_labels={"rating": "Rating of the service"},
        variable_value_labels={
            "resp": {1: "Interview", 2: "No contact", 9: "Refusal"},
            "rating": {1: "Poor", 2: "Good", 88: "Does not know"},
        },
        missing_ranges={"resp": [9], "rating": [{"lo": 77, "hi": 99}]},
    )
    return nr.read(tmp_path / "sample.sav")


@pytest.mark.parametrize(("yes", "no"), [("1", "2,9"), ("interview", "No contact,REFUSAL"), ("1", "2..9")])
def test_response_codes_by_value_label_or_user_missing_code(data, labelled, yes, no):
    result = run_weighting(labelled, respondent=yes, nonrespondent=no, outcomes="rating", **FAST_SETTINGS)
    np.testing.assert_allclose(result.weights["weight"], run_weighting(data, **FAST_SETTINGS).weights["weight"])
    assert list(result.estimates["level"]) == ["Poor", "Good"]
    assert set(result.estimates["n"]) == {((data["resp"] == 1) & (data.index % 10 > 0)).sum()}


def test_answers_in_a_second_file_give_the_same_estimates(data, sample_and_answers, tmp_path):
    sample, answers = sample_and_answers
    expected = run_weighting(data, outcomes="y,smokes", replicates=4, **FAST_SETTINGS).estimates
    # A spreadsheet has taken the zeros off the ids.
    answers.assign(id=answers["id"].astype(int)).rename(columns={"id": "key"}).to_csv(tmp_path / "a.csv", index=False)
    for first, second in (
        (sample, {"answers": tmp_path / "a.csv", "answers_id": "key"}),
        (pl.from_pandas(sample), {"answers": pl.from_pandas(answers)}),
    ):
        result = run_weighting(first, outcomes="y,smokes", replicates=4, **second, **FAST_SETTINGS)
        pd.testing.assert_frame_equal(result.estimates, expected)


def test_unmatched_rows_are_reported(sample_and_answers):
    sample, answers = sample_and_answers
    unmatched_rows = pd.DataFrame({"id": ["x", "y", *sample.loc[sample["resp"] == 0, "id"][:4]], "y": 1e6})
    result = run_weighting(
        sample, answers=pd.concat([answers[3:], unmatched_rows]).assign(age=1), outcomes="y", **FAST_SETTINGS
    )
    assert find_findings(result, FindingCode.ANSWERS_WITHOUT_CASE, "2 rows")
    assert find_findings(result, FindingCode.RESPONDENTS_WITHOUT_ANSWERS, "for 3 of")
    assert find_findings(result, FindingCode.ANSWERS_OF_NONRESPONDENTS, "4 rows")
    assert find_findings(result, FindingCode.ANSWER_COLUMNS_RENAMED, "age_answers")
    assert result.estimates["n"][0] == len(answers) - 3 and result.estimates["estimate"][0] < 50


def test_the_answers_keep_their_labels_separate_from_the_sample(data, labelled, tmp_path):
    answers = labelled.loc[data["resp"] == 1, ["id", "resp", "rating"]]
    release = nr.read(run_weighting(data, answers=answers, **FAST_SETTINGS).release(tmp_path / "r.sav"))
    assert (
        get_codebook_entry(release, "resp_answers")["values"]["1"] == "Interview"
        and not get_codebook_entry(release, "resp")["values"]
    )
    assert list(with_missing_codes(release["rating"])) == list(with_missing_codes(answers["rating"]))


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda answers: answers.assign(id="a" + answers["id"]), {}, "No id of the answers"),
        (lambda answers: pd.concat([answers, answers[:1]]), {}, "In the answers: .*repeated"),
        (lambda answers: answers.rename(columns={"id": "key"}), {}, "answers_id="),
        (lambda answers: answers, {"id": None}, "answers= needs id="),
        (lambda _: None, {"answers_id": "key"}, "only with answers="),
    ],
)
def test_answers_that_cannot_be_joined_are_refused(sample_and_answers, change, settings, message):
    with pytest.raises(nr.InputError, match=message):
        run_weighting(sample_and_answers[0], answers=change(sample_and_answers[1]), **FAST_SETTINGS | settings)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_release_has_the_respondents_and_their_weights(labelled, suffix, tmp_path):
    path = tmp_path / f"release{suffix}"
    design = {"strata": "stratum", "psu": "psu", "base_weight": "weight"}
    sample = labelled.rename(columns={"w": "weight", "true_p": "rep_2"})
    result = run_weighting(
        sample, respondent="1", nonrespondent="2,9", replicates=3, release=path, **design, **FAST_SETTINGS
    )
    result.save(tmp_path / "out")
    release = nr.read(path)
    respondents = sample[sample["resp"] == 1]
    assert list(release["id"]) == list(respondents["id"]) and not {"stratum", "psu"} & set(release)
    np.testing.assert_allclose(release.iloc[:, -4:], result.replicates.iloc[:, 1:], rtol=1e-15)
    np.testing.assert_allclose(
        release[["weight_input", "rep_2_input", "rating"]], respondents[["weight", "rep_2", "rating"]]
    )
    assert find_findings(result, FindingCode.RELEASE_COLUMNS_RENAMED, "'weight' is weight_input")
    if suffix in (".csv", ".xlsx"):
        assert find_findings(result, FindingCode.OUTPUT_FORMAT_CHANGE, "cannot mark codes as missing")
    else:
        assert set(get_codebook_entry(release, "rating")["values"].values()) == {"Poor", "Good", "Does not know"}


def test_release_columns_selects_columns_including_the_design(data, tmp_path):
    result = run_weighting(data, psu="psu", release_columns="Y,psu", **FAST_SETTINGS | {"id": None})
    release = pd.read_csv(result.release(tmp_path / "r.csv"))
    assert list(release) == ["row", "y", "psu", "weight"]
    assert find_findings(result, FindingCode.RELEASE_INCLUDES_DESIGN, "'psu'")
    assert list(release["row"]) == list(data.index[data["resp"] == 1] + 1)


def test_the_design_is_left_out_when_the_answers_have_it_too(data, tmp_path):
    result = run_weighting(data, psu="psu", answers=data[["id", "psu"]], **FAST_SETTINGS)
    assert not pd.read_csv(result.release(tmp_path / "r.csv")).filter(like="psu").shape[1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"release": "r.txt"}, "must end in"),
        ({"release": "sample.csv"}, "is an input"),
        ({"release": "sample.csv/r.csv"}, "not a directory"),
        ({"release": "r.csv", "release_columns": "smoke"}, "Did you mean 'smokes'"),
    ],
)
def test_a_bad_release_is_refused_before_any_result(sample_file, monkeypatch, settings, message):
    monkeypatch.chdir(sample_file.parent)
    with pytest.raises(nr.InputError, match=message):
        run_weighting(nr.read(sample_file), **settings, **FAST_SETTINGS)


def test_categorical_codes_in_the_answers_keep_their_spelling(data, tmp_path):
    respondents = data.query("resp == 1")[["id"]]
    respondents.assign(code=np.resize(["1.1", "1.10", "1.2"], len(respondents)))[::-1].to_csv(
        tmp_path / "answers.csv", index=False
    )
    job = {"id": "id", "method": "cells", "outcomes": "code", "categorical": "code"}
    assert list(run_weighting(data, **job, answers=tmp_path / "answers.csv").estimates["level"]) == [
        "1.1",
        "1.10",
        "1.2",
    ]


def test_release_findings_are_unique_and_name_python_keywords(data, tmp_path):
    result = run_weighting(data, psu="psu", release=tmp_path / "first.csv", **FAST_SETTINGS)
    result.save(tmp_path / "out")
    result.release(tmp_path / "second.csv")
    (finding,) = find_findings(result, FindingCode.RELEASE_OMITS_DESIGN)
    assert "release_columns=" in finding
