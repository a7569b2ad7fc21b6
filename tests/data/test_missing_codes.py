"""Undeclared missing codes are refused, and declared ones are applied. All data but the ESS file are simulated."""

import datetime
import shlex

import numpy as np
import pandas as pd
import pytest

import nonresponse as nr
from nonresponse._runtime.option_spelling import keep_cli_flags
from nonresponse.data.codebook import (
    CODEBOOK_ATTRIBUTE,
    Codebook,
    get_codebook_entry,
    is_user_missing,
    with_missing_codes,
)
from nonresponse.data.missing_code_detection import Frequencies, find_missing_codes
from nonresponse.data.settings import ColumnSettings
from nonresponse.data.typed import TypedColumns
from nonresponse.estimation.outcome_summary import compute_disclosable_range
from nonresponse.findings import FindingCode, Findings

from support import find_findings, get_shared_path, load_survey, simulate_survey


def run_weight(data, **settings):
    return nr.weight(data, **{"method": "none", "replicates": 0} | settings)


def get_estimates(data, **settings):
    return run_weight(data, **settings).estimates["estimate"].tolist()


def get_refusal(data, **settings):
    with pytest.raises(nr.InputError) as refusal:
        run_weight(data, **settings)
    return str(refusal.value)


def read_fault(name):
    return nr.read(get_shared_path(f"faults/{name}"))


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [
        ([*range(18, 100)] * 9, {}, []),
        ([*range(-9, 40)] * 9, {}, []),
        ([-2, -1, 0, 1, 2] * 50, {}, []),
        ([-2, -1, 1, 2] * 50, {}, []),
        ([-1, 1] * 50, {}, []),
        ([*range(11)] * 50, {}, []),
        ([0] * 300 + [1] * 90 + [2] * 20 + [3, 3, 4, 7], {}, []),
        ([*range(1, 6)] * 50 + [9] * 12, {}, [9]),
        ([*range(1, 8)] * 50 + [9] * 3, {}, [9]),
        ([*range(1, 6)] * 50 + [-1] * 3, {}, [-1]),
        ([*range(11)] * 50 + [77, 88, 88, 88, 99], {}, [77, 88, 99]),
        ([*range(0, 90_000, 50)] + [-8] * 40 + [-9] * 3, {}, [-9, -8]),
        ([*range(50, 200)] * 3 + [999] * 80 + [1200], {}, [999]),
        ([*range(60)] * 3 + [994] * 40, {}, [994]),
        ([*range(-30, 30)] * 3 + [-999], {}, [-999]),
        ([*range(18, 88)] * 3 + [90] * 40, {90: "90 or older"}, []),
        ([*range(18, 93)] * 3 + [99] * 40, {99: "99 und älter"}, []),
        ([*range(18, 100)] * 3, {98: "Ne sait pas", 99: "Refus"}, [98, 99]),
        ([*range(18, 90)] * 3 + [999] * 9, {999: "999. Refused"}, [999]),
        ([*range(-500, 900)], {-1: "Затрудняюсь"}, [-1]),
        ([*range(1, 8)] * 9, {1: "Nunca", 7: "Siempre"}, []),
        ([*range(-3, 4)] * 9, {-3: "Links", 0: "Mitte", 3: "Rechts"}, []),
        ([*range(11)] * 9 + [88], {0: "Links", 10: "Rechts", 88: "Weiß nicht"}, [88]),
        ([1, 2, 3] * 9 + [8], {1: "a", 2: "b", 3: "c", 8: "不知道"}, [8]),
    ],
)
def test_missing_codes_are_distinguished_from_real_values(values, labels, expected):
    assert sorted(find_missing_codes(Frequencies.from_numbers(np.array(values, float)), labels)) == expected


@pytest.mark.parametrize(("has_labels", "min_share"), [(False, 0.85), (True, 0.98)])
def test_ess_codes_are_detected_without_their_declarations(has_labels, min_share):
    declared = load_survey("formats/ESS5HU.sav").select_dtypes("number")
    frame = pd.DataFrame({name: with_missing_codes(declared[name]).astype(float) for name in declared})
    entries = {name.casefold(): {"values": get_codebook_entry(declared, name).get("values", {})} for name in frame}
    frame.attrs = {CODEBOOK_ATTRIBUTE: Codebook(entries)} if has_labels else {}
    columns = TypedColumns(frame, ColumnSettings(), Findings())
    is_refused = pd.Series({name: bool(columns.find_code_problem(name, is_outcome=True)) for name in frame})
    has_codes = pd.Series({name: is_user_missing(declared[name]).any() for name in frame})
    assert is_refused[has_codes].mean() >= min_share
    assert is_refused[~has_codes].sum() <= 1


def test_other_columns_establish_a_code():
    frame = pd.DataFrame({"visits": [*range(25)] * 4 + [-1] * 2, "income": [*range(0, 5000, 52)] + [-1] * 5})
    assert get_estimates(frame[["visits"]], outcomes="visits") == pytest.approx([frame["visits"].mean()])
    assert 'missing="visits=-1"' in get_refusal(frame, outcomes="visits")


@pytest.mark.parametrize(
    ("name", "outcomes", "expected"),
    [("labelled_codes.dta", "pay,sat", [1761, 5.24]), ("adjacent_codes.csv", "agree5,agree7", [3.11, 3.83])],
)
def test_one_refusal_gives_the_options_for_all_columns(name, outcomes, expected):
    frame = read_fault(name)
    with keep_cli_flags():
        message = get_refusal(frame, outcomes=outcomes)
    options = message.split("Declare them with ")[1].split(" or, ")[0]
    estimates = get_estimates(frame, outcomes=outcomes, missing=shlex.split(options)[1::2])
    assert estimates == pytest.approx(expected, rel=2e-3)


def make_coded_survey():
    frame = simulate_survey(600).assign(score=np.arange(600) % 5 + 1, stratum=np.arange(600) % 2 * 11 + 77)
    frame.loc[::20, "score"] = 77
    frame.loc[::30, "w"] = 77
    return frame


def test_wildcard_spares_the_design_and_refuses_plausible_values():
    frame = make_coded_survey()
    job = {"response": "resp", "predictors": "age", "base_weight": "w", "outcomes": "score", "by": "stratum"}
    job |= {"strata": "stratum"}
    assert 'real="age=77" ' in get_refusal(frame, missing="*=77", **job)
    result = run_weight(frame, missing="*=77", real="age=77", **job)
    expected = run_weight(frame.assign(score=frame["score"].replace(77, np.nan)), **job)
    pd.testing.assert_frame_equal(result.estimates, expected.estimates)
    assert set(nr.estimate(result, frame, outcomes="score", by="stratum").estimates["group"]) == {"", "77", "88"}


def test_estimate_and_predict_inherit_the_wildcard():
    frame = make_coded_survey()
    weights = run_weight(frame, id="id", missing="*=77")
    estimate = nr.estimate(weights, frame, outcomes="score", missing="score=1").estimates["estimate"]
    assert estimate.item() == pytest.approx(frame["score"][frame["score"].between(2, 5)].mean())

    job = {"response": "resp", "predictors": "score,sex", "numeric": "score", "models": "logit"}
    model = nr.compare(frame, missing="*=77", **job)
    expected = nr.predict(model, frame.assign(score=frame["score"].replace(77, np.nan)))
    pd.testing.assert_frame_equal(nr.predict(model, frame).predictions, expected.predictions)


def test_panel_applies_the_wildcard_and_states_the_range():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.repeat(np.arange(200), 3), "wave": np.tile([1, 2, 3], 200)})
    frame["resp"] = ((rng.random(600) < 0.8) | (frame["wave"] == 1)).astype(int)
    frame["y"] = rng.choice([1, 2, 3, 4, 5, 9], 600)
    job = {"id": "id", "wave": "wave", "response": "resp", "outcomes": "y", "models": "logit", "replicates": 0}
    result = nr.panel(frame, missing="*=9", **job)
    expected = nr.panel(frame.assign(y=frame["y"].replace(9, np.nan)), **job)
    pd.testing.assert_frame_equal(result.estimates, expected.estimates)
    assert find_findings(result, FindingCode.OUTCOME_TYPES, "'y'", "1 to 5")


@pytest.mark.parametrize("seed", range(20))
def test_range_encloses_the_values_and_hides_rare_extremes(seed):
    rng = np.random.default_rng(seed)
    numbers = np.round(rng.normal(50, 5, 40) * 10.0 ** rng.integers(-1, 4), rng.integers(0, 3))
    low, high = compute_disclosable_range(numbers)
    assert low < numbers.min() or np.count_nonzero(numbers == low) >= 5
    assert high > numbers.max() or np.count_nonzero(numbers == high) >= 5
    shared_low, shared_high = compute_disclosable_range(np.repeat(numbers, 5))
    assert low <= shared_low <= numbers.min() and numbers.max() <= shared_high <= high


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ((1230, 4860), (1000, 5000)),
        ((0, 100), (0, 100)),
        ((1, 7), (1, 7)),
        ((-9, 97), (-9, 100)),
        ((1.25, 7.5), (1, 8)),
    ],
)
def test_range_rounds_shared_extremes_except_on_a_small_integer_scale(ends, expected):
    assert compute_disclosable_range(np.repeat(np.array(ends, float), 6)) == expected


def test_codes_are_compared_as_numbers():
    frame = read_fault("float32_code.dta")
    assert 'missing="bmi=99.99" ' in get_refusal(frame, outcomes="bmi")
    expected = frame["bmi"][frame["bmi"] < 99].mean()
    assert get_estimates(frame, outcomes="bmi", missing="bmi=99.99") == pytest.approx([expected])
    assert get_estimates(pd.DataFrame({"y": [1.0, 2.2, 3.0] * 9}), outcomes="y", missing="y=2.20") == [2]


def test_unmatched_code_is_reported():
    result = run_weight(pd.DataFrame({"y": [1, 2, 3] * 9}), outcomes="y", missing="y=3,99")
    assert find_findings(result, FindingCode.UNMATCHED_CODES, "missing=", "'99'", "'y'")


def test_text_codes_are_not_merged_as_numbers():
    frame = read_fault("decimal_codes.csv")
    job = {"outcomes": "code", "categorical": "code"}
    assert set(run_weight(frame, **job).estimates["level"]) == {"1.1", "1.10", "1.2"}
    assert set(run_weight(frame, missing="code=1.10", **job).estimates["level"]) == {"1.1", "1.2"}


def test_na_in_a_text_outcome_is_refused_until_declared():
    frame = pd.DataFrame({"smoker": ["yes", "no", "no", "NA"] * 10})
    assert 'missing="smoker=NA"' in get_refusal(frame, outcomes="smoker")
    assert get_estimates(frame, outcomes="smoker", missing="smoker=NA") == pytest.approx([2 / 3, 1 / 3])
    assert get_estimates(frame, outcomes="smoker", real="smoker=NA") == pytest.approx([0.25, 0.5, 0.25])


@pytest.mark.parametrize("separator", [",", ";"])
def test_multiple_choice_gives_shares(tmp_path, separator):
    answers = pd.DataFrame({"id": range(60), "q": ["1", "2", "3", "1,2", "1,3", "2,3"] * 10})
    answers.to_csv(tmp_path / "answers.csv", sep=separator, index=False)
    estimates = run_weight(nr.read(tmp_path / "answers.csv"), outcomes="q").estimates
    assert set(estimates["level"]) == set(answers["q"])
    assert estimates["estimate"].tolist() == pytest.approx([1 / 6] * 6)


@pytest.mark.parametrize("sentinel", ["9999-12-31", "1900-01-01", "0001-01-01"])
@pytest.mark.parametrize("dtype", [object, "datetime64[s]"])
def test_sentinel_date_is_refused_until_declared(sentinel, dtype):
    dates = [datetime.date(1970, 1, 1) + datetime.timedelta(days) for days in range(18_000, 18_100)]
    frame = pd.DataFrame({"end": pd.Series(dates + [datetime.date.fromisoformat(sentinel)] * 9).astype(dtype)})
    assert f'missing="end={sentinel}" ' in get_refusal(frame, outcomes="end")
    assert get_estimates(frame, outcomes="end", missing=f"end={sentinel}") == pytest.approx([18_049.5])
    sentinel_day = np.datetime64(sentinel).astype(int)
    expected = (100 * 18_049.5 + 9 * sentinel_day) / 109
    assert get_estimates(frame, outcomes="end", real=f"end={sentinel}") == pytest.approx([expected])


def test_far_dates_work_as_predictor_and_outcome():
    frame = read_fault("date_9999.parquet")
    job = {"response": "resp", "predictors": "end", "outcomes": "end", "method": "inverse", "model": "logit"}
    expected = get_estimates(frame.assign(end=frame["end"].mask(frame["end"] == datetime.date.max)), **job)
    assert get_estimates(frame, missing="end=9999-12-31", **job) == pytest.approx(expected)
