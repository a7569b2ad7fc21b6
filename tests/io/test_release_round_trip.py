"""A release and sample.csv keep the input's values, spellings, labels, missing codes and permissions."""

import csv
import datetime as dt
import os
import re
import shutil
import stat
import subprocess

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import nonresponse as nr
from nonresponse.data.codebook import encode_missing_letter, get_codebook_entry, is_user_missing, with_missing_codes
from nonresponse.data.columns import format_label
from nonresponse.findings import FindingCode
from nonresponse.io.atomic import write_files
from nonresponse.io.changes import FormatChange
from nonresponse.io.formats import find_format_changes
from nonresponse.io.write import write_csv

from support import find_findings, run_command

SUFFIXES = [".csv", ".parquet", ".xlsx", ".sav", ".dta"]
ROW_COUNT = 30
SPELLINGS = {
    "contact": ["+447700900100", "+1 (202) 555-0100", "+44-20-7946-0000"],
    "icd9": ["250.00", "250.0", "038.9"],
    "block": ["1.1", "1.10", "2.1"],
    "flat": ["1E1", "2E1", "3E2"],
    "price": ["1.50", "2.25", "NA"],
    "remark": [" padded ", "two\r\nlines", "- none -"],
}
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def weigh_unadjusted(frame, **settings):
    return nr.weight(frame, id="id", method="none", replicates=0, **settings)


def read_csv_text(path):
    with path.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return {name: [row[index] for row in rows] for index, name in enumerate(header)}


def write_spellings(path, ids):
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = ([case_id, *(values[case_id % 3] for values in SPELLINGS.values())] for case_id in ids)
        csv.writer(file).writerows([["id", *SPELLINGS], *rows])
    return path


def assert_spellings_are_unchanged(path):
    columns = read_csv_text(path)
    for name, values in SPELLINGS.items():
        assert columns[name] == [values[int(case_id) % 3] for case_id in columns["id"]]


def list_labels(frame, name):
    labels = get_codebook_entry(frame, name)["values"]
    return [None if pd.isna(code) else labels[format_label(code)] for code in with_missing_codes(frame[name])]


def simulate_spss_file(path, rng):
    """Write a random file with the library alone, and return the stored numbers."""
    missing_codes = [int(code) for code in rng.choice([-9, -1, 77, 88, 999], rng.integers(1, 4), replace=False)]
    first_day = (dt.date(1583, 1, 1) - dt.date(1582, 10, 14)).days
    stored = pd.DataFrame(
        {
            "amount": rng.normal(size=ROW_COUNT) * 10.0 ** rng.integers(-8, 9),
            "rating": np.resize([*missing_codes, *rng.integers(1, 6, 7)], ROW_COUNT).astype(float),
            "day": rng.integers(first_day, 3_000_000, ROW_COUNT) * 86_400.0,
            "moment": rng.integers(first_day * 86_400, 3_000_000 * 86_400, ROW_COUNT).astype(float),
            "duration": rng.integers(0, 400_000, ROW_COUNT).astype(float),
        }
    )
    stored = stored.mask((rng.random(stored.shape) < 0.2) & (np.arange(ROW_COUNT) > 3)[:, None])
    stored["область"] = rng.choice(["Север", "Zürich", 'a "b", c', "東京", ""], ROW_COUNT)
    stored["id"] = np.arange(ROW_COUNT, dtype=float)
    pyreadstat.write_sav(
        stored,
        path,
        column_labels={"rating": "Оценка"},
        variable_value_labels={"rating": {code: f"Réponse {code}" for code in [*range(1, 6), *missing_codes]}},
        missing_ranges={"rating": missing_codes},
        variable_format={"day": "DATE11", "moment": "DATETIME20", "duration": "TIME10"},
    )
    return stored, missing_codes


def to_spss_seconds(column):
    datetimes = [np.datetime64("NaT", "s") if pd.isna(cell) else np.datetime64(str(cell), "s") for cell in column]
    return (np.array(datetimes) - np.datetime64("1582-10-14")) / np.timedelta64(1, "s")


@pytest.mark.parametrize("seed", range(8))
def test_values_labels_missing_codes_and_dates_survive_a_release(seed, tmp_path):
    stored, missing_codes = simulate_spss_file(tmp_path / "a.sav", np.random.default_rng(seed))
    frame = nr.read(tmp_path / "a.sav")
    result = weigh_unadjusted(frame)
    has_missing_code = stored["rating"].isin(missing_codes)
    for suffix in SUFFIXES:
        released = nr.read(result.release(tmp_path / f"r{suffix}"))
        np.testing.assert_allclose(released["amount"], stored["amount"], rtol=1e-15 if suffix == ".xlsx" else 0)
        np.testing.assert_array_equal(released["rating"], stored["rating"].mask(has_missing_code))
        np.testing.assert_array_equal(to_spss_seconds(released["day"]), stored["day"])
        np.testing.assert_array_equal(to_spss_seconds(released["moment"]), stored["moment"])
        assert list(released["область"].fillna("")) == list(stored["область"])
        if suffix == ".dta":
            np.testing.assert_array_equal(released["duration"], stored["duration"])
            assert find_findings(result, FindingCode.OUTPUT_FORMAT_CHANGE, "r.dta", "'duration'", "seconds")
        else:
            np.testing.assert_array_equal(pd.to_timedelta(released["duration"]).dt.total_seconds(), stored["duration"])
        if suffix in (".csv", ".xlsx"):
            assert find_findings(result, FindingCode.OUTPUT_FORMAT_CHANGE, f"r{suffix}", "labels of 'rating'")
            assert find_findings(
                result, FindingCode.OUTPUT_FORMAT_CHANGE, f"r{suffix}", "user-missing numbers of 'rating'"
            )
            continue
        assert list(is_user_missing(released["rating"])) == list(has_missing_code)
        assert list_labels(released, "rating") == list_labels(frame, "rating")
        assert get_codebook_entry(released, "rating")["label"] == "Оценка"
        if suffix != ".dta":
            np.testing.assert_array_equal(with_missing_codes(released["rating"]).astype(float), stored["rating"])


@pytest.mark.skipif(not shutil.which("pspp"), reason="needs PSPP")
def test_pspp_reads_missing_text_as_missing(tmp_path):
    columns = {"короткий_1": ["yes", None, "no"], "короткий_2": ["x" * 20, None, None], "long": ["x" * 300, None, "y"]}
    weigh_unadjusted(pd.DataFrame({"id": [1, 2, 3]} | columns)).release(tmp_path / "r.sav")
    syntax = "GET FILE='r.sav'.\nFREQUENCIES " + " ".join(columns) + ".\n"
    (tmp_path / "a.sps").write_text(syntax, encoding="utf-8")
    arguments = ["pspp", "-O", "format=csv", "--syntax-encoding=UTF-8", "a.sps"]
    output = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, errors="replace").stdout
    assert "warning" not in output
    assert re.findall(r"^Missing,[^,]*,(\d+),", output, re.MULTILINE) == ["1", "2", "1"]


@pytest.mark.parametrize("suffix", [".sav", ".dta"])
def test_names_in_any_script_are_kept_and_changes_are_reported(suffix, tmp_path):
    names = ["größe", "возраст", "年齢", "आयु_क्षेत्र", "я" * 32]
    result = weigh_unadjusted(pd.DataFrame({name: [1, 2] for name in ["id", *names, "площадь м²"]}))
    assert list(nr.read(result.release(tmp_path / f"r{suffix}")))[1:-1] == [*names, "площадь_м_"]
    assert find_findings(result, FindingCode.RELEASE_COLUMNS_RENAMED, "'площадь м²' is площадь_м_")


@pytest.mark.parametrize(
    ("suffix", "entry", "expected"),
    [
        (".sav", {"label": "я" * 127}, []),
        (".sav", {"label": "я" * 128}, [FormatChange.LABEL_TRUNCATED]),
        (".dta", {"label": "я" * 80}, []),
        (".dta", {"label": "я" * 81}, [FormatChange.LABEL_TRUNCATED]),
        (".sav", {"values": {"1": "я" * 61}}, [FormatChange.VALUE_LABELS_TRUNCATED]),
        (".dta", {"values": {"1.5": "half"}}, [FormatChange.VALUE_LABELS_DROPPED]),
        (".parquet", {"label": "я" * 999}, []),
    ],
)
def test_truncated_and_dropped_labels_are_reported(suffix, entry, expected, tmp_path):
    frame = pd.DataFrame({"id": [1, 2], "q": [1, 1.5]})
    frame.attrs["codebook"] = {"q": entry}
    assert list(find_format_changes(frame, suffix)) == expected
    result = weigh_unadjusted(frame)
    released_entry = get_codebook_entry(nr.read(result.release(tmp_path / f"r{suffix}")), "q")
    assert all(released_entry[key] == value for key, value in entry.items()) == (not expected)
    assert all(change.value.format(file=f"r{suffix}", columns="'q'") in result.findings for change in expected)


@pytest.mark.parametrize("suffix", [".sav", ".dta"])
@pytest.mark.parametrize("values", [[1.0, 2.0], [1.0, encode_missing_letter("b")], [np.nan, np.nan]])
def test_the_label_of_a_missing_letter_survives_when_no_case_has_it(suffix, values, tmp_path):
    frame = pd.DataFrame({"id": [1, 2], "q": values})
    frame.attrs["codebook"] = {"q": {"values": {".a": "Refused"}}}
    released = nr.read(weigh_unadjusted(frame).release(tmp_path / f"r{suffix}"))
    assert "Refused" in get_codebook_entry(released, "q")["values"].values()
    np.testing.assert_array_equal(released["q"], values)


@requires_posix
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_rerun_keeps_the_mode_of_each_file(suffix, tmp_path):
    result = weigh_unadjusted(pd.DataFrame({"id": [1, 2]}), release=tmp_path / f"r{suffix}")
    paths = [*result.save(tmp_path / "out").iterdir(), tmp_path / f"r{suffix}"]
    expected = {path: 0o640 if path.name == "report.html" else 0o600 for path in paths}
    for path, mode in expected.items():
        path.chmod(mode)
    result.save(tmp_path / "out")
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in paths} == expected


@requires_posix
def test_a_replacement_is_private_while_it_is_written(tmp_path):
    modes = []

    def write_and_record_mode(path):
        path.write_bytes(b"confidential")
        modes.append(stat.S_IMODE(path.stat().st_mode))

    (tmp_path / "a.csv").touch(mode=0o600)
    write_files({tmp_path / "a.csv": write_and_record_mode})
    assert modes == [0o600]


def test_sample_csv_has_the_cells_as_written(tmp_path):
    path = write_spellings(tmp_path / "frame.csv", range(ROW_COUNT))
    assert run_command("sample", path, "--id", "id", "--size", 20, "--out", tmp_path / "command") == 0
    assert_spellings_are_unchanged(tmp_path / "command" / "sample.csv")
    assert_spellings_are_unchanged(nr.sample(nr.read(path)[::-1], size=9).save(tmp_path / "python") / "sample.csv")


@pytest.mark.parametrize("source", ["sample", "answers"])
def test_a_csv_release_has_the_cells_as_written(source, tmp_path):
    path = write_spellings(tmp_path / "a.csv", range(ROW_COUNT)[::-1])
    frame = nr.read(path) if source == "sample" else pd.DataFrame({"id": range(ROW_COUNT)})
    answers = path if source == "answers" else None
    result = weigh_unadjusted(frame, answers=answers, release_columns=list(SPELLINGS))
    assert_spellings_are_unchanged(result.release(tmp_path / "r.csv"))


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".sav", ".dta"])
def test_a_typed_release_has_codes_as_text_and_quantities_as_numbers(suffix, tmp_path):
    frame = nr.read(write_spellings(tmp_path / "a.csv", range(3)))
    path = weigh_unadjusted(frame, release_columns=list(SPELLINGS)).release(tmp_path / f"r{suffix}")
    released = pd.read_excel(path, dtype=object, engine="openpyxl") if suffix == ".xlsx" else nr.read(path)
    for name in ("contact", "icd9", "block", "flat"):
        assert list(released[name]) == SPELLINGS[name]
    np.testing.assert_array_equal(list(released["price"]), [1.5, 2.25, np.nan])


def test_a_column_declared_numeric_is_released_as_numbers(tmp_path):
    frame = nr.read(write_spellings(tmp_path / "a.csv", range(3)))
    released = nr.read(weigh_unadjusted(frame, numeric="block").release(tmp_path / "r.sav"))
    assert list(released["block"]) == [1.1, 1.1, 2.1]


def test_decimal_commas_become_points_so_that_sample_csv_reads_back_the_same(tmp_path):
    (tmp_path / "a.csv").write_text("id;pay;rent\n1;1,50;1.234\n2;1.002,25;950\n", encoding="utf-8")
    directory = nr.sample(nr.read(tmp_path / "a.csv", decimal="comma"), size=2).save(tmp_path / "out")
    columns = read_csv_text(directory / "sample.csv")
    assert (columns["pay"], columns["rent"]) == (["1.50", "1002.25"], ["1234", "950"])


def test_a_sample_from_an_spss_frame_lists_its_missing_codes(tmp_path):
    stored, missing_codes = simulate_spss_file(tmp_path / "a.sav", np.random.default_rng(0))
    directory = nr.sample(nr.read(tmp_path / "a.sav"), id="id", size=25, seed=1).save(tmp_path / "out")
    sample = pd.read_csv(directory / "sample.csv")
    codes = pd.read_csv(directory / "missing_codes.csv")
    assert not sample["rating"].isin(missing_codes).any()
    assert list(codes["label"]) == [f"Réponse {code}" for code in codes["code"]]
    sample.loc[codes["row"] - 1, "rating"] = codes["code"].to_numpy()
    np.testing.assert_array_equal(sample["rating"], stored["rating"][sample["id"]])


def test_a_sample_reports_missing_text_codes_that_sample_csv_cannot_declare(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"town": ["Bern", "DK"]}), tmp_path / "a.sav", missing_ranges={"town": ["DK"]})
    expected = FormatChange.MISSING_TEXT_UNDECLARED.value.format(file="sample.csv", columns="'town'")
    assert expected in nr.sample(nr.read(tmp_path / "a.sav"), size=2).findings


FORMULAS = ["=1+1", " =A1", "\t=A1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3", "-A1", "+\nSUM\n(1)", "\uff1dA1"]
PLAIN_TEXTS = ["-9", "+65", "-1e5", "+1 (202) 555-0100", "+44-20-7946-0000", "- none -", "@home", "a=b", "a\rb"]


def test_only_formulas_get_an_apostrophe(tmp_path):
    write_csv(pd.DataFrame({"=name": FORMULAS + PLAIN_TEXTS}), tmp_path / "a.csv")
    assert read_csv_text(tmp_path / "a.csv") == {"'=name": [f"'{text}" for text in FORMULAS] + PLAIN_TEXTS}
