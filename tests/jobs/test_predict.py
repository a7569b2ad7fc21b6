from unittest import mock

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import nonresponse as nr
from nonresponse.models.registry import MODELS
from nonresponse.models.trees import forest

from support import PREDICTORS, find_findings, make_fast_model


@pytest.mark.parametrize("labels", ["0 1 2 3", "low mid Other Other", "2 1 4 3"])
def test_a_labelled_file_its_csv_and_one_row_score_alike(labels, tmp_path):
    rng = np.random.default_rng(0)
    plain = pd.DataFrame({"kids": np.arange(800) % 4 + 1.0, "age": rng.integers(18, 90, 800) * 1.0})
    plain["resp"] = (rng.random(800) < 0.1 + 0.18 * plain["kids"]) * 1.0
    plain.loc[2:40, "age"] = 999
    plain.loc[4:30, "kids"] = 9
    codebook = {"variable_value_labels": {"kids": dict(enumerate(labels.split(), 1))}}
    pyreadstat.write_sav(plain, tmp_path / "a.sav", missing_ranges={"age": [999], "kids": [9]}, **codebook)
    labelled = nr.read(tmp_path / "a.sav")
    result = nr.compare(labelled, response="resp", predictors="kids,age", models="logit", folds=2, replicates=0)
    model = nr.load(result.save(tmp_path / "out"))
    expected = nr.predict(model, labelled).predictions["propensity"].to_numpy()
    for frame in (labelled, plain, model.encode(labelled).to_frame()):
        for rows in (slice(None), *(slice(row, row + 1) for row in range(5))):
            assert nr.predict(model, frame[rows]).predictions["propensity"].to_numpy() == pytest.approx(expected[rows])
            assert model.predict_proba(frame[rows])[:, 1] == pytest.approx(expected[rows])
    assert plain["age"].max() == 999


@pytest.mark.parametrize("name", MODELS)
def test_report_does_not_describe_new_cases_as_held_out(name, data):
    result = nr.predict(make_fast_model(name).fit(data[PREDICTORS], data["resp"]), data[:2])
    assert "out-of-bag" not in result.report() and "leave-one-out" not in result.report()


def test_a_change_of_unit_is_reported_but_not_a_known_long_tail(data):
    data["income"] = np.random.default_rng(0).lognormal(8, 2, len(data))
    model = nr.Logit().fit(data[["age", "income"]], data["resp"])
    assert not find_findings(nr.predict(model, data), nr.FindingCode.OUT_OF_RANGE_VALUES)
    result = nr.predict(model, data[:90].assign(age=data["age"] * 12))
    assert find_findings(result, nr.FindingCode.OUT_OF_RANGE_VALUES, "90 cases", "'age'")


def test_jobs_applies_to_the_nested_forest_without_changing_the_model(data, monkeypatch):
    model = nr.Stack(10, n_jobs=2).fit(data[PREDICTORS], data["resp"])
    run_tasks = mock.Mock(wraps=forest.run_tasks)
    monkeypatch.setattr(forest, "run_tasks", run_tasks)
    nr.predict(model, data, jobs=1)
    assert [call.args[2] for call in run_tasks.call_args_list] == [1]
    assert model.forest_.n_jobs == 2
