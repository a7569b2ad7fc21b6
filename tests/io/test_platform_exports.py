"""Simulated exports in the layouts of survey platforms."""

import csv
import json

import pytest
import xlsxwriter

import nonresponse as nr
from nonresponse.data.codebook import get_codebook_entry

from support import get_shared_path

CASE_COUNT = 12
SCORES = [index % 5 + 1 for index in range(CASE_COUNT)]
ANSWERS = ["Yes", "No", "Yes"] * 4
FORMATS = {
    "csv": ("export.csv", ",", "utf-8-sig"),
    "semicolons": ("export.csv", ";", "utf-8"),
    "utf16_tsv": ("export.tsv", "\t", "utf-16"),
    "xlsx": ("export.xlsx", None, None),
}


def write_workbook(path, sheets):
    with xlsxwriter.Workbook(path) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
    return path


@pytest.fixture(params=FORMATS)
def read_rows(request, tmp_path):
    name, separator, encoding = FORMATS[request.param]

    def write_and_read(rows, **options):
        path = tmp_path / name
        if separator is None:
            return nr.read(write_workbook(path, {"Sheet0": rows}), **options)
        with path.open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=separator).writerows(rows)
        return nr.read(path, **options)

    return write_and_read


def get_label(frame, name):
    return get_codebook_entry(frame, name).get("label")


def test_three_header_rows_give_the_cases_estimates():
    frame = nr.read(get_shared_path("faults/three_header_rows.csv"))
    estimates = nr.weight(frame, method="none", outcomes=["Q1", "Q2"], replicates=0).estimates
    assert len(frame) == 300
    assert estimates.query("outcome == 'Q1'")["estimate"].item() == pytest.approx(2.963, abs=5e-4)
    assert estimates.query("level == 'Yes'")["estimate"].item() == pytest.approx(0.547, abs=5e-4)
    assert get_label(frame, "Q2") == "Do you own a car?"


@pytest.mark.parametrize("header_rows", [(0, 1, 2), (0, 1), (0, 2)])
def test_qualtrics_header_rows_are_not_cases(read_rows, header_rows):
    names = ["StartDate", "ResponseId", "Q1", "Q2"]
    wording = ["Start Date", "Response ID", "On a scale of 1 to 5,\nhow satisfied are you?", "Do you own a car?"]
    header = [names, wording, [json.dumps({"ImportId": name}, separators=",:") for name in names]]
    cases = [["2025-03-01 10:00:00", f"R_{index}x", SCORES[index], ANSWERS[index]] for index in range(CASE_COUNT)]
    frame = read_rows([*(header[index] for index in header_rows), *cases], columns=["Q1"])
    assert frame["Q1"].tolist() == SCORES
    assert frame["Q2"].tolist() == ANSWERS
    assert get_label(frame, "Q1") == ("On a scale of 1 to 5, how satisfied are you?" if 1 in header_rows else None)


@pytest.mark.parametrize("option_count", [2, 12])
def test_surveymonkey_questions_span_their_option_columns(read_rows, option_count):
    options = [f"Option {index}" for index in range(option_count)]
    questions = ["Respondent ID", "Collector ID", "Overall, how satisfied?", "Age", "Pets", *[""] * (option_count - 1)]
    cases = [[1000 + index, 77, SCORES[index], 20 + index, *options] for index in range(CASE_COUNT)]
    frame = read_rows([questions, ["", "", "Response", "Open-Ended Response", *options], *cases])
    assert list(frame.columns[3:6]) == ["Age", "Pets - Option 0", "Pets - Option 1"]
    assert frame["Overall how satisfied?"].tolist() == SCORES
    assert get_label(frame, "Overall how satisfied?") == "Overall, how satisfied?"


@pytest.mark.parametrize("has_wording", [False, True])
def test_limesurvey_headings_give_codes_and_na_is_unanswered(read_rows, has_wording):
    wording = {"id": "Response ID", "lastpage": "Last page", "Q1[SQ001]": "Rate it. [Price]", "Q2": "Car?", "Q3": "Use"}
    headings = [f"{code}. {text}" if has_wording else code for code, text in wording.items()]
    usage = ["N/A", "daily", "weekly", "never"] * 3
    cases = [[index, 2, SCORES[index], ANSWERS[index] if index else "N/A", usage[index]] for index in range(CASE_COUNT)]
    frame = read_rows([headings, *cases], columns=["Q1[SQ001]"])
    assert list(frame.columns) == list(wording)
    assert frame["Q2"].isna().tolist() == [True] + [False] * (CASE_COUNT - 1)
    assert frame["Q3"].tolist() == usage
    assert get_label(frame, "Q1[SQ001]") == ("Rate it. [Price]" if has_wording else None)
    assert list(read_rows([headings, *cases], columns=[headings[2]]).columns) == headings


@pytest.mark.parametrize("extra_row", [None, ["Score", "Do you own a car?", "_index"], ["#indicator+num", "", ""]])
def test_kobo_label_and_tag_rows_are_not_cases(read_rows, extra_row):
    cases = [[SCORES[index], ANSWERS[index], index + 1] for index in range(CASE_COUNT)]
    frame = read_rows([["rating/score", "assets/car", "_index"], *filter(None, [extra_row]), *cases])
    assert frame["rating/score"].tolist() == SCORES


def test_kobo_repeat_sheet_is_read_only_if_its_columns_are_named(tmp_path):
    sheets = {
        "survey": [["score", "_index"], *([score, index + 1] for index, score in enumerate(SCORES))],
        "members": [["age", "_index", "_parent_index"], *([30, index + 1, index // 3 + 1] for index in range(36))],
    }
    path = write_workbook(tmp_path / "kobo.xlsx", sheets)
    assert len(nr.read(path)) == len(nr.read(path, columns=["_index"])) == CASE_COUNT
    assert len(nr.read(path, columns=["age"])) == len(nr.read(path, sheet="members")) == 36


def make_cases():
    return [[f"A{index:03}", 20 + index, SCORES[index], ANSWERS[index]] for index in range(CASE_COUNT)]


@pytest.mark.parametrize(
    "extra_rows",
    [
        [["Kennung", "Alter", "Zufriedenheit", "Auto"]],
        [["Case id", "Age at interview", "Rating", "Owns a car"], ["", "age in years", "points", ""]],
    ],
)
def test_label_rows_from_any_source_are_not_cases(read_rows, extra_rows):
    frame = read_rows([["id", "age", "score", "car"], *extra_rows, *make_cases()])
    assert frame["score"].tolist() == SCORES
    assert get_label(frame, "age") == extra_rows[0][1]


@pytest.mark.parametrize(
    "first_case",
    [
        ["A999", "verweigert", "weiss nicht", "vielleicht"],
        ["pilot", "Refused", "Don't know", "Maybe"],
        ["pilot", "forty", "five", "Yes"],
        ["pilot", "forty", 3, "Maybe"],
        ["pilot", "NA", "", ""],
    ],
)
def test_first_case_with_text_in_numeric_columns_is_kept(read_rows, first_case):
    assert len(read_rows([["id", "age", "score", "car"], first_case, *make_cases()])) == CASE_COUNT + 1


@pytest.mark.parametrize("units", [["", "years", "", ""], ["-", "-", "-", "-"]])
def test_row_that_may_be_a_label_row_or_a_case_is_refused(read_rows, units):
    with pytest.raises(nr.InputError, match="second header row or a case"):
        read_rows([["id", "age", "score", "car"], units, *make_cases()])
