"""Sum, subtotal and mean rows in simulated files."""

import numpy as np
import pandas as pd
import pytest

import nonresponse as nr
from nonresponse.io.summary_rows import check_summary_rows

from support import get_shared_path, load_survey


def make_cases(row_count=60, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": np.arange(1, row_count + 1),
            "region": np.sort(rng.choice(["north", "south", "west"], row_count)),
            "income": rng.lognormal(10, 0.6, row_count).round(2),
            "children": rng.poisson(1.2, row_count),
        }
    )


def append_rows(cases, *rows):
    return pd.concat([cases, pd.DataFrame(rows)], ignore_index=True)


def add_subtotals(cases, make_row):
    return pd.concat([append_rows(group, make_row(group)) for _, group in cases.groupby("region")])


CASES = make_cases()
SUMS = CASES[["income", "children"]].sum().to_dict()
MEANS = CASES[["income", "children"]].mean().round(1).to_dict()
TABLES = {
    "unlabelled": append_rows(CASES, {"income": SUMS["income"]}),
    "any_label": append_rows(CASES, {"id": "Yhteensä", "region": "kaikki"} | SUMS),
    "next_id": append_rows(CASES, {"id": 61, "region": "Country"} | SUMS),
    "rounded_sum": append_rows(CASES, {"income": float(f"{SUMS['income']:.3g}")}),
    "rounded_terms": append_rows(CASES.round(), {"income": round(SUMS["income"])}),
    "first_row": append_rows(CASES, {"region": "Country"} | SUMS).iloc[::-1],
    "above_a_note": append_rows(CASES, SUMS, {"region": "Source: simulated"}),
    "mean": append_rows(CASES, MEANS),
    "labelled_mean": append_rows(CASES, {"region": "Average", "children": MEANS["children"]}),
    "outdated_total": append_rows(CASES, {"region": "Total", "income": 5.0}),
    "subtotals": add_subtotals(CASES, lambda group: {"children": group["children"].sum()}),
    "labelled_subtotals": add_subtotals(CASES, lambda group: {"region": "Subtotal", "income": group["income"].sum()}),
    "group_means": add_subtotals(CASES, lambda group: {"income": group["income"].mean().round(2)}),
}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("name", TABLES)
def test_summary_row_is_refused(tmp_path, name, suffix):
    path = tmp_path / f"sample{suffix}"
    write = TABLES[name].to_csv if suffix == ".csv" else TABLES[name].to_excel
    write(path, index=False)
    with pytest.raises(nr.InputError, match="is a summary and not a case"):
        nr.read(path)
    assert len(nr.read(path, allow_summary_rows=True)) == len(TABLES[name])


def test_refusal_names_the_row_and_the_column():
    with pytest.raises(nr.InputError, match=r"data row 140 .*'income' is the sum"):
        nr.read(get_shared_path("faults/sum_row.csv"))


def count_refusals(frames):
    refusal_count = 0
    for frame in frames:
        try:
            check_summary_rows(frame)
        except nr.InputError:
            refusal_count += 1
    return refusal_count


def test_cases_with_item_nonresponse_are_not_summaries():
    def make_frame(seed):
        rng = np.random.default_rng(seed)
        cases = make_cases(rng.integers(4, 80), seed)
        cases["rating"] = rng.choice(["Poor", "Average", "Good"], len(cases))
        cases["income"] = cases["income"].mask(rng.random(len(cases)) < 0.1)
        return cases.iloc[:, seed % 3 :]

    assert count_refusals(map(make_frame, range(300))) == 0


def test_mean_imputed_case_is_not_a_summary():
    imputed = append_rows(CASES, {"id": 61, "region": "west", "income": CASES["income"].mean(), "children": 1})
    assert count_refusals([imputed]) == 0


def test_excerpts_of_a_real_survey_have_no_summaries():
    survey = load_survey("nhanes2015_exam.csv")
    assert count_refusals(survey.iloc[start : start + 40] for start in range(0, 2000, 40)) == 0
