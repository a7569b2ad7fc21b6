"""Ordinary variations of simulated totals, calls and panel files give the clean file's result, or a refusal."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import nonresponse as nr
from nonresponse.jobs.registry import JOBS

from support import CALLS, simulate_survey

VARIATIONS = {
    "semicolons_and_decimal_commas": lambda table: table.to_csv(index=False, sep=";", decimal=","),
    "title_and_empty_rows": lambda table: f"Simulated export\r\n\r\n{table.to_csv(index=False)}\r\n\r\n",
    "upper_case_names": lambda table: table.rename(columns=lambda name: f"{name.upper()} ").to_csv(index=False),
    "reversed_columns": lambda table: table.iloc[:, ::-1].to_csv(index=False, sep="\t"),
    "label_row": lambda table: insert_first_row(table, [f"Recorded {name}" for name in table]),
}


def insert_first_row(table, cells):
    names, body = table.to_csv(index=False).split("\n", 1)
    return f"{names}\n{','.join(cells)}\n{body}"


def prepare_totals(directory):
    rows = [("sex", "female", 5200.5), ("sex", "male", 4799.5), ("age", "18..49", 5400), ("age", "50+", 4600)]
    table = pd.DataFrame(rows, columns=["variable", "level", "total"])
    return table, lambda path: nr.weight(simulate_survey(200), method="none", replicates=0, totals=path).weights


def prepare_calls(directory):
    calls, cases = nr.simulate_fieldwork(60)
    cases.to_csv(directory / "cases.csv", index=False)
    paths = {"cases": directory / "cases.csv"}
    return calls, lambda path: JOBS["daily"].run(paths | {"calls": path}, CALLS, None).predictions


def prepare_panel(directory):
    roles = {"id": "id", "wave": "wave", "response": "responded", "predictors": ["age"], "outcomes": ["income"]}
    settings = roles | {"models": ["logit"], "model": "logit", "replicates": 0}
    return nr.simulate_panel(80, 3), lambda path: JOBS["panel"].run({"file": path}, settings, None).estimates


@pytest.fixture(scope="module", params=[prepare_totals, prepare_calls, prepare_panel])
def job(request, tmp_path_factory):
    """Return the clean table, a function from a file's text to the job's result, and the clean result."""
    directory = tmp_path_factory.mktemp("variations")
    table, run_job = request.param(directory)

    def run_on_text(text):
        path = directory / "input.csv"
        path.write_text(text, encoding="utf-8", newline="")
        return run_job(path)

    return table, run_on_text, run_on_text(table.to_csv(index=False))


@pytest.mark.parametrize("name", VARIATIONS)
def test_variation_gives_the_clean_result(job, name):
    table, run_on_text, expected = job
    result = run_on_text(VARIATIONS[name](table))
    assert_frame_equal(result.rename(columns=str.lower), expected)


def test_row_of_dashes_is_refused_as_a_possible_header_row(job):
    table, run_on_text, _ = job
    with pytest.raises(nr.InputError, match="second header row"):
        run_on_text(insert_first_row(table, ["-"] * table.shape[1]))
