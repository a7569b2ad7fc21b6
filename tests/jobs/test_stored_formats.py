"""An output directory of format 1, from simulated data. Never regenerate its files."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import nonresponse as nr

COMPARED_COLUMNS = ["estimate", "se", "deff", "n"]


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "stored")


def test_stored_weights_give_the_same_estimates(directory):
    actual = nr.estimate(directory / "weights", nr.read(directory / "sample.csv"), outcomes="y,smokes").estimates
    assert actual[COMPARED_COLUMNS].to_numpy() == pytest.approx(
        pd.read_csv(directory / "weights/estimates.csv")[COMPARED_COLUMNS].to_numpy()
    )
    # The directory declares 144 degrees of freedom, but has only 10 bootstrap replicates.
    assert list(actual["df"]) == [9, 9, 9]


def test_stored_job_gives_the_same_weights(directory):
    actual = nr.run(directory / "weights/job.toml", out=directory / "again").weights
    assert actual["weight"].to_numpy() == pytest.approx(
        pd.read_csv(directory / "weights/weights.csv")["weight"].to_numpy()
    )


def test_stored_sample_job_gives_the_same_draw(directory):
    drawn = nr.run(directory / "drawn/job.toml", out=directory / "again").sample
    assert drawn["id"].tolist() == nr.read(directory / "drawn/sample.csv", text=["id"])["id"].tolist()
