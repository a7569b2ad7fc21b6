"""The questionnaire workbook, and the prior from its completed copies."""

import re
import zipfile

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from python_calamine import CalamineWorkbook
from scipy.special import logit

import nonresponse as nr

from support import find_findings, read_directory, run_command

CALLS, CASES = nr.simulate_fieldwork(400, days=40)
CODES = {name: name for name in ("noncontact", "contact", "refusal", "appointment")}
FIELDWORK = {"id": "id", "date": "date", "result": "result", "complete": "interview", "ineligible": "vacant", **CODES}


def save_questionnaire(directory, cases=CASES, **settings):
    result = nr.questionnaire(cases, **{"predictors": "area,age", "baseline": 24} | settings)
    return result.save(directory / "blank") / "questionnaire.xlsx"


def read_cells(path, sheet="Answers"):
    return CalamineWorkbook.from_path(str(path)).get_sheet_by_name(sheet, load_merged_cells=False).to_python()


def fill_workbook(template, path, answers, number_format=None, transform_rows=list):
    """Write a completed copy of `template`. The keys of `answers` are levels, or else variables."""
    path.parent.mkdir(exist_ok=True)
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        style = workbook.add_format({"num_format": number_format or "General"})
        for row_index, row in enumerate(transform_rows(read_cells(template))):
            sheet.write_row(row_index, 0, row)
            key = row[5] or row[4]
            if key in answers:
                sheet.write(row_index, 1, answers[key], style)
    return path


def fill_three_workbooks(directory, answers, number_format=None, **keywords):
    template = save_questionnaire(directory, per="age=10")
    return [
        fill_workbook(template, directory / "returned" / f"{name}.xlsx", answers, number_format, **keywords)
        for name in "abc"
    ]


@pytest.mark.parametrize(
    ("answers", "number_format"),
    [
        ((70, 85, 5), None),
        ((0.7, 0.85, 0.05), "0%"),
        ((0.7, 0.85, 0.05), "+0.0 %;-0.0 %"),
        ((70, 85, 5), '0"%"'),
        (("70%", " 85 %", "+5"), None),
        (("70,0", 85, "5,0 points"), None),
    ],
)
def test_prior_is_invariant_to_answer_notation(tmp_path, answers, number_format):
    files = fill_three_workbooks(tmp_path, dict(zip(("rural", "urban", "age"), answers, strict=True)), number_format)
    assert list(nr.prior_experts(files).prior["mean"]) == pytest.approx([0.8873, 0.02573], abs=5e-5)


def test_directories_patterns_and_lists_agree_and_empty_files_are_reported(tmp_path):
    files = fill_three_workbooks(
        tmp_path, {"rural": 30, "urban": 20}, transform_rows=lambda rows: [["Title"] + [""] * 6, *rows]
    )
    (tmp_path / "returned" / "~$a.xlsx").write_text("a lock", encoding="utf-8")
    for source in (tmp_path / "returned", str(tmp_path / "returned" / "*.xlsx"), [*files, files[0]]):
        assert list(nr.prior_experts(source).prior["n"]) == [3]
    assert find_findings(nr.prior_experts([*files, tmp_path / "blank"]), nr.FindingCode.EMPTY_ANSWER_FILES, "1 file")
    with pytest.raises(nr.InputError, match=r"shown an overall rate of 24%, but baseline= is 30"):
        nr.prior_experts(files, baseline=30)


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ({"rural": 0.3, "urban": 20}, "look like shares"),
        ({"rural": "20-30"}, r"a\.xlsx.*'20-30' is not one number: area = rural"),
        ({"rural": 30, "": 12}, "beside no question"),
    ],
)
def test_ambiguous_workbooks_raise(tmp_path, answers, message):
    with pytest.raises(nr.InputError, match=message):
        nr.prior_experts(fill_three_workbooks(tmp_path, answers))


@pytest.mark.parametrize(("history", "time"), [("times", "hour"), ("dates", None)])
def test_every_answer_fits_the_daily_model_and_jobs_run_again(tmp_path, history, time):
    CASES.to_csv(tmp_path / "cases.csv", index=False)
    arguments = ["--predictors", "area,age", "--baseline", "24%", "--history", history, "--out", tmp_path / "blank"]
    assert run_command("questionnaire", tmp_path / "cases.csv", *arguments) == 0
    template = tmp_path / "blank" / "questionnaire.xlsx"
    rng = np.random.default_rng(0)
    keys = [row[5] or row[4] for row in read_cells(template) if row[3] in ("rate", "change")]
    for name in ("Secret A", "Secret B", "Secret C", "Secret D"):
        answers = {key: int(rng.integers(15, 30)) for key in keys} | {"log_attempt": -4, "expert": name}
        fill_workbook(
            template,
            tmp_path / "returned" / f"{name}.xlsx",
            answers | {"organisation": f"<office {name < 'Secret C'}>"},
        )
    assert run_command("prior", "experts", *(tmp_path / "returned").iterdir(), "--out", tmp_path / "prior") == 0
    prior = nr.Prior.load(tmp_path / "prior")
    page = (tmp_path / "prior" / "report.html").read_text("utf-8")
    slope = prior.table.set_index("variable").loc["log_attempt", "mean"]
    assert slope * np.log(2) == pytest.approx(logit(0.2) - logit(0.24))
    assert "Secret" not in page
    assert "office True" not in page
    assert "all (4 experts)" in page
    result = nr.daily(CALLS, CASES, **FIELDWORK, time=time, predictors="area,age", prior=prior)
    assert not find_findings(result, nr.FindingCode.UNUSED_PRIOR_TERMS)
    for directory in ("blank", "prior"):
        assert run_command("run", tmp_path / directory, "--out", tmp_path / f"{directory}-again") == 0
        first, again = read_directory(tmp_path / directory), read_directory(tmp_path / f"{directory}-again")
        assert first | {"job.toml": b""} == again | {"job.toml": b""}


def test_workbook_has_no_formulas_and_is_protected(tmp_path):
    levels = ["=1+1"] * 20 + ["{=A1}"] * 20 + ["https://example.org"] * 20 + [None] * 9 + ["one person"]
    path = save_questionnaire(
        tmp_path, pd.DataFrame({"=kind": levels}), predictors="=kind", history="none", survey="=NOW()"
    )
    rows = read_cells(path)
    assert [row[5] for row in rows if row[3] == "rate"] == ["=1+1", "https://example.org", "{=A1}", "(missing)"]
    assert [cell for row in rows for cell in row if isinstance(cell, float)] == [24]
    with zipfile.ZipFile(path) as workbook:
        first, second = (workbook.read(f"xl/worksheets/sheet{number}.xml").decode() for number in (1, 2))
    assert not re.search("<f[ >]|<hyperlink", first + second)
    assert "<sheetProtection" in second
    assert second.count('<dataValidation type="decimal"') == 4


def test_step_sizes_are_round_and_robust_to_outliers():
    rng = np.random.default_rng(0)
    cases = pd.DataFrame({"income": rng.normal(4e4, 1.4e4, 500), "share": rng.random(500), "same": 1.5})
    cases.loc[0, "income"] = 3.21e6

    def build_questionnaire(**settings):
        return nr.questionnaire(cases, predictors=list(cases), baseline=24, history="none", **settings)

    assert list(build_questionnaire().questions["per"]) == [10_000, 0.2]
    assert find_findings(build_questionnaire(), nr.FindingCode.PREDICTOR_NOT_ASKED, "'same'")
    assert list(build_questionnaire(per="share=0.1").questions["per"]) == [10_000, 0.1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"baseline": 0.24}, "24 for 24%"),
        ({"per": "area=2"}, "not a predictor that is a number"),
        ({"per": "age=ten"}, "must be a number above 0"),
        ({"predictors": "id", "categorical": "id"}, "400 levels"),
        ({"predictors": "window"}, "made from the calls"),
        ({"predictors": [], "history": "none"}, "nothing to ask"),
    ],
)
def test_invalid_settings_raise(tmp_path, settings, message):
    with pytest.raises(nr.InputError, match=message):
        save_questionnaire(tmp_path, CASES.assign(window=CASES["area"]), **settings)
