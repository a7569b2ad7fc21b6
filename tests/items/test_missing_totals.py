"""Item response rates, empty totals, universes, and job files that predate them."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nonresponse as nr
from nonresponse import FindingCode

from support import find_findings, run_weighting

FIGURE_COLUMNS = ["estimate", "se", "ci_low", "ci_high", "deff"]
SETTINGS = {"method": "cells", "predictors": "sex", "base_weight": "w", "outcomes": "y", "statistics": "mean,total"}


@pytest.fixture
def incomplete(data):
    """A third of the men did not answer `y`."""
    return data.assign(y=data["y"].mask((data["sex"] == "male") & (data.index % 3 == 0)))


def select_totals(table):
    return table[table["statistic"] == "total"].set_index("group")


def test_total_is_empty_only_where_answers_are_missing(incomplete):
    result = run_weighting(incomplete, **SETTINGS, by="sex", replicates=10)
    estimated = nr.estimate(result, incomplete, outcomes="y", statistics="total", by="sex")
    for table in (result.estimates, result.unadjusted, estimated.estimates):
        assert select_totals(table).loc[["", "male"], FIGURE_COLUMNS].isna().all(axis=None)
        assert select_totals(table).loc["female", FIGURE_COLUMNS].notna().all()
    assert result.estimates.query("statistic == 'mean'")["estimate"].notna().all()
    assert result.estimates_by_step.query("statistic == 'total'")[["base weight", "response"]].isna().all(axis=None)
    for job in (result, estimated):
        assert find_findings(job, FindingCode.TOTAL_LEFT_EMPTY, "'y'")[0].warning
        assert "left empty" in job.report()


def test_exclude_sums_the_answers(incomplete):
    result = run_weighting(incomplete, **SETTINGS, item_nonresponse="exclude")
    expected = (result.weights["weight"] * incomplete["y"]).sum()
    assert select_totals(result.estimates)["estimate"].item() == pytest.approx(expected)
    assert not find_findings(result, FindingCode.TOTAL_LEFT_EMPTY)


def test_missing_answer_without_weight_leaves_the_total(data):
    row = data.index[data["resp"] == 1][0]
    data.loc[row, ["w", "y"]] = 0, np.nan
    total = select_totals(run_weighting(data, **SETTINGS).estimates).iloc[0]
    assert total["estimate"] > 0 and total["item_response_rate"] == 1


def test_item_response_rate_is_beside_every_estimate(incomplete):
    result = run_weighting(incomplete, **SETTINGS, by="sex", quantiles=0.5, ratios="y/age")
    respondents = incomplete[incomplete["resp"] == 1]
    expected = respondents["y"].notna().groupby(respondents["sex"]).mean().to_dict()
    expected[""] = respondents["y"].notna().mean()
    assert list(result.estimates["item_response_rate"]) == pytest.approx(list(result.estimates["group"].map(expected)))
    for text in (result.format_summary(), result.report()):
        assert f"{expected['male']:.1%}" in text


def test_rate_that_reveals_a_few_missing_answers_is_suppressed():
    groups = np.repeat(["a", "b", "c"], [97, 113, 131])
    missing_rows = [*range(2), *range(100, 110), *range(220, 250)]
    frame = pd.DataFrame({"g": groups, "y": np.arange(341.0)})
    frame.loc[missing_rows, "y"] = np.nan
    result = nr.weight(frame, method="none", replicates=0, outcomes="y", by="g")
    for text in (result.format_summary(), result.report()):
        # The rate of b is the complement from which that of a would follow.
        is_shown = [f"{rate:.1%}" in text for rate in result.estimates["item_response_rate"]]
        assert is_shown == [True, False, False, True]


def test_universe_separates_not_asked_from_not_answered(data):
    data["is_old"] = (data["age"] > 50).astype(int)
    expected = select_totals(run_weighting(data, **SETTINGS, by="is_old").estimates).loc["1", "estimate"]
    data["smokes"] = data["smokes"].where(data["is_old"] == 1, "not asked")
    settings = SETTINGS | {"outcomes": "y,smokes", "universe": ["y=is_old", "smokes=is_old"]}
    result = run_weighting(data, **settings)
    assert result.estimates.loc[1, "estimate"] == pytest.approx(expected)
    assert set(result.estimates["level"]) == {"", "yes", "no"}
    assert (result.estimates["item_response_rate"] == 1).all()
    assert find_findings(result, FindingCode.ANSWERS_OUTSIDE_UNIVERSE, "'y'")
    inherited = nr.estimate(result, data, outcomes="y", statistics="total")
    assert inherited.estimates["estimate"].item() == pytest.approx(expected)
    assert find_findings(inherited, FindingCode.UNIVERSE_INHERITED)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"universe": "yy=resp"}, "'yy', which is no outcome"),
        ({"universe": "y=absent"}, "no column 'absent'"),
        ({"universe": "y=region"}, "must be 0/1"),
        ({"universe": "y=has_blanks"}, "0 to all others"),
        ({"universe": "y=nobody"}, "nobody was asked"),
        ({"universe": "y=lacks_y"}, "missing for everyone"),
        ({"universe": {"y": 1}}, "name of one column"),
        ({"item_nonresponse": "adjsut"}, "adjust"),
        ({"item_predictors": "age"}, "applies only with"),
        ({"item_nonresponse": "adjust", "item_predictors": "id"}, "like an id"),
        ({"item_nonresponse": "adjust", "method": "none", "predictors": None}, "item_predictors"),
        ({"item_nonresponse": "exclude", "outcomes": None, "statistics": None}, "none are named"),
    ],
)
def test_invalid_item_options_are_refused(incomplete, settings, message):
    frame = incomplete.assign(nobody=0, has_blanks=incomplete["y"] * 0 + 1, lacks_y=incomplete["y"].isna())
    with pytest.raises(nr.InputError, match=message):
        run_weighting(frame, **SETTINGS | settings)


@pytest.fixture
def stored_directory(tmp_path):
    """Results that version 0.1.0 wrote from simulated data. Never regenerate them."""
    return shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "stored")


@pytest.mark.parametrize("name", ["weights", "estimates"])
def test_job_file_of_format_1_keeps_its_totals(stored_directory, name):
    result = nr.run(stored_directory / name, out=stored_directory / "again")
    expected = pd.read_csv(stored_directory / name / "estimates.csv")["estimate"]
    assert list(result.estimates["estimate"]) == pytest.approx(list(expected))
    assert find_findings(result, FindingCode.JOB_FILE_MIGRATED)
    saved = tomllib.loads((stored_directory / "again/job.toml").read_text("utf-8"))
    assert (saved["format"], saved["item_nonresponse"]) == (2, "exclude")


@pytest.mark.parametrize("header", ["format = 2", "", 'format = 1\nitem_nonresponse = "adjust"'])
def test_other_job_files_are_not_migrated(stored_directory, header):
    path = stored_directory / "weights/job.toml"
    path.write_text(path.read_text("utf-8").replace("format = 1", header), "utf-8")
    result = nr.run(path, out=stored_directory / "again")
    assert result.settings.item_nonresponse == ("adjust" if "adjust" in header else None)
    assert not find_findings(result, FindingCode.JOB_FILE_MIGRATED)


def test_panel_totals_and_their_changes_follow_the_treatment(tmp_path):
    panel = nr.simulate_panel(size=300, waves=3)
    panel["income"] = panel["income"].mask(panel.index % 5 == 0)
    settings = {"id": "id", "response": "responded", "predictors": "age", "outcomes": "income", "updating": "off"}
    settings |= {"models": "logit", "model": "logit", "method": "inverse", "statistics": "mean,total", "replicates": 10}
    result = nr.panel(panel, **settings)
    is_total = result.estimates["statistic"].str.startswith("total")
    assert list(result.estimates["estimate"].isna()) == list(is_total)
    assert find_findings(result, FindingCode.TOTAL_LEFT_EMPTY)
    assert f"{result.estimates['item_response_rate'][0]:.1%}" in result.report()

    adjusted = nr.panel(panel, **settings, item_nonresponse="adjust").estimates
    # Each wave's weights sum to 300, in every replicate too, which a panel stores in single precision.
    means = adjusted.loc[~is_total, ["estimate", "se"]].to_numpy()
    assert adjusted.loc[is_total, ["estimate", "se"]].to_numpy() == pytest.approx(300 * means, rel=1e-5)

    panel.to_csv(tmp_path / "panel.csv", index=False)
    path = result.save(tmp_path / "saved") / "job.toml"
    path.write_text(path.read_text("utf-8").replace("format = 2", "format = 1"), "utf-8")
    assert nr.run(path, file=tmp_path / "panel.csv").estimates["estimate"].notna().all()
