"""The minimum size of cells and classes, and the tables of cells."""

import numpy as np
import pandas as pd
import pytest

import nonresponse as nr
from nonresponse.weighting.methods.small_groups import merge_small_groups

from support import find_findings, get_replicate_matrix, run_command, run_weighting

GROUPED_RECIPES = {
    "cells": {"method": "cells"},
    "classes": {"method": "classes", "model": "logit", "classes": 30},
    "leaves": {"method": "cells", "model": "chaid"},
}


def make_cells(counts):
    """Return a sample with the given respondents and nonrespondents for each pair of region and group."""
    rows = [
        (region, group, responded)
        for (region, group), (respondent_count, nonrespondent_count) in counts.items()
        for responded in [1] * respondent_count + [0] * nonrespondent_count
    ]
    return pd.DataFrame(rows, columns=["region", "group", "resp"])


def weight_cells(sample, **settings):
    return run_weighting(sample, predictors="region,group", method="cells", **settings)


@pytest.mark.parametrize(
    ("sizes", "distances", "expected"),
    [
        ([5, 5, 5, 5, 5], [1, 1, 1, 1], [0, 0, 2, 2, 2]),
        ([30, 4, 6, 30], [1, 1, 1], [0, 2, 2, 3]),
        ([30, 5, 40], [1, 2], [0, 0, 2]),
        ([30, 5, 40], [2, 1], [0, 2, 2]),
        ([2, 3, 10], [1, 2], [2, 2, 2]),
        ([3], [], [0]),
    ],
)
def test_small_groups_join_their_nearest_neighbours(sizes, distances, expected):
    assert merge_small_groups(np.array(sizes, float), np.array(distances, float), 10).tolist() == expected


def test_small_cells_merge_within_the_first_predictor():
    sample = make_cells({("e", "a"): (6, 6), ("e", "b"): (6, 18), ("w", "a"): (20, 5), ("w", "b"): (10, 10)})
    result = weight_cells(sample, min_cell_size=10)
    expected = {
        "cell": [1, 1, 2, 3],
        "cases": [12, 24, 25, 20],
        "respondents": [6, 6, 20, 10],
        "response_rate": [1 / 3, 1 / 3, 0.8, 0.5],
        "factor": [3, 3, 1.25, 2],
    }
    pd.testing.assert_frame_equal(result.cells[list(expected)], pd.DataFrame(expected))
    assert result.cells["definition"][1] == "region = e, group = b"
    assert result.case_cells["response"].tolist() == np.repeat([1, 2, 3], [36, 25, 20]).tolist()
    assert find_findings(result, "groups_merged", "under 10 respondents")


@pytest.mark.parametrize("recipe", GROUPED_RECIPES.values(), ids=GROUPED_RECIPES)
def test_every_cell_has_the_minimum_and_its_own_rate(data, recipe):
    assert run_weighting(data, **recipe).cells.groupby("cell")["respondents"].sum().min() < 110
    result = run_weighting(data, **recipe, base_weight="w", min_cell_size=110)
    cell = result.case_cells["response"]
    assert data["resp"].groupby(cell).sum().min() >= 110
    assert cell.nunique() > 1
    respondent_weights = data["w"] * data["resp"]
    factors = data["w"].groupby(cell).transform("sum") / respondent_weights.groupby(cell).transform("sum")
    assert result.weights["weight"].to_numpy() == pytest.approx(respondent_weights * factors)


@pytest.mark.parametrize("recipe", GROUPED_RECIPES.values(), ids=GROUPED_RECIPES)
def test_bootstrap_replicates_meet_the_minimum(data, recipe):
    draws = get_replicate_matrix(nr.weight(data, method="none", replicates=12))[data["resp"] == 1]
    result = run_weighting(data, **recipe, min_cell_size=110, replicates=12)
    for counts, weights in zip(draws.T, get_replicate_matrix(result).T, strict=True):
        is_drawn = counts > 0
        assert pd.Series(counts[is_drawn]).groupby((weights[is_drawn] / counts[is_drawn]).round(9)).sum().min() >= 110


@pytest.mark.parametrize("variance", ["jackknife", "fay"])
def test_magnifying_replicates_keep_a_cell_that_is_at_the_minimum(variance):
    sample = make_cells({("e", "a"): (10, 30), ("e", "b"): (30, 5)})
    settings = {"variance": variance, "replicates": None}
    expected = get_replicate_matrix(weight_cells(sample, **settings))
    assert get_replicate_matrix(weight_cells(sample, **settings, min_cell_size=10)) == pytest.approx(expected)


def test_each_stage_has_its_own_cells(data):
    data = data.assign(contact=(data["resp"] == 1) | (data.index % 2 == 0))
    result = run_weighting(data, method="cells", stage="contact", min_cell_size=30)
    assert result.case_cells["response"].notna().equals(data["contact"])
    assert result.cells.groupby("stage")["cases"].sum().tolist() == [len(data), data["contact"].sum()]


def test_the_report_shows_no_small_cell():
    counts = {("e", "a"): (41, 31), ("e", "b"): (47, 37), ("w", "a"): (53, 43), ("w", "b"): (59, 61)}

    def render_section(counts):
        (section,) = (item for item in weight_cells(make_cells(counts)).build_page().sections if "Cells" in item.title)
        return "".join(section.blocks)

    assert "group = b" in render_section(counts) and ">120<" in render_section(counts)
    text = render_section(counts | {("w", "rare"): (2, 1)})
    assert "rare" not in text and ">120<" not in text


def test_the_command_writes_the_tables_only_for_cells(sample_file, tmp_path):
    command = ["weight", sample_file, "--id=id", "--response=resp", "--predictors=age,sex", "--replicates=0"]
    assert run_command(*command, "--method=cells", "--min-cell-size=50", "--out", tmp_path / "out") == 0
    assert pd.read_csv(tmp_path / "out/cells.csv").groupby("cell")["respondents"].sum().min() >= 50
    assert list(pd.read_csv(tmp_path / "out/case_cells.csv")) == ["id", "response"]
    assert run_command(*command, "--method=inverse", "--model=logit", "--out", tmp_path / "out") == 0
    assert not list((tmp_path / "out").glob("*cells.csv"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_cell_size": 20}, "does not apply"),
        ({"min_cell_size": 0, "method": "cells"}, "cannot be 0"),
        ({"min_cell_size": 5000, "method": "cells"}, "cannot be met"),
    ],
)
def test_an_unusable_minimum_is_refused(data, settings, message):
    with pytest.raises(nr.InputError, match=message):
        run_weighting(data, **settings)


def test_a_step_refuses_a_minimum_for_another_method():
    with pytest.raises(nr.InputError, match="does not apply"):
        nr.NonresponseAdjustment(method="inverse", min_cell_size=20)
