"""Reading and writing Excel, Parquet, SPSS, Stata and SAS files."""

import datetime as dt
import gzip

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nonresponse as nr
from nonresponse.data.codebook import encode_missing_letter, get_codebook_entry, is_user_missing, with_missing_codes
from nonresponse.data.columns import Categories
from nonresponse.data.frames import to_frame
from nonresponse.io import cells, limits
from nonresponse.io.formats import check_format_limits, make_valid_names, write_table
from nonresponse.io.write import write_excel

from support import get_shared_path, load_survey

SUFFIXES = [".csv", ".parquet", ".xlsx", ".sav", ".dta"]
LABELLED = [".parquet", ".sav", ".dta"]


def write_and_read(frame, suffix, directory):
    write_table(frame, suffix, directory / f"out{suffix}")
    return nr.read(directory / f"out{suffix}")


def list_values(column):
    return [None if pd.isna(cell) else cell for cell in with_missing_codes(column)]


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.fixture(scope="module")
def ess():
    return load_survey("formats/ESS5HU.sav")


def test_spss_user_missing_codes_are_missing_and_keep_their_codes(ess):
    path = get_shared_path("data/formats/ESS5HU.sav")
    blanked, raw = pyreadstat.read_sav(path)[0], pyreadstat.read_sav(path, user_missing=True)[0]
    numbers = ess.select_dtypes("number")
    assert ess.shape == (1561, 674)
    np.testing.assert_array_equal(numbers, blanked[numbers.columns])
    np.testing.assert_array_equal(numbers.apply(with_missing_codes).astype(float), raw[numbers.columns])
    assert get_codebook_entry(ess, "hinctnta")["missing"] == [[66, 99]]
    assert Categories.from_column(ess["gndr"]).labels == ("Male", "Female")


def test_a_design_file_matches_its_survey(ess):
    design = load_survey("formats/ESS5_HU_SDDF.sav").rename(columns=str.lower)
    assert sorted(design["idno"]) == sorted(ess["idno"]) and design["prob"].between(0, 1).all()


def test_stata_values_and_labels_are_those_that_pandas_reads():
    path = get_shared_path("data/formats/nhanes2.dta")
    frame = nr.read(path)
    expected = pd.read_stata(path, convert_categoricals=False)
    np.testing.assert_array_equal(frame.astype(expected.dtypes), expected)
    race = Categories.from_column(frame["race"])
    assert list(np.array(race.labels)[race.codes]) == list(pd.read_stata(path, columns=["race"])["race"])


@pytest.mark.parametrize("name", ["sample.dta", "sample.sas7bdat", "sample.xpt", "sample_missing.sav"])
def test_text_numbers_dates_and_times(name):
    frame = load_survey(f"formats/pyreadstat_{name}").rename(columns=str.lower).head(5)
    assert list_values(frame["mychar"]) == list("abcde")
    assert list_values(frame["mynum"]) == pytest.approx([1.1, 1.2, -1000.3, -1.4, 1000.3])
    assert list_values(frame["mydate"])[1:] == [dt.date(1880, 5, 6), dt.date(1960, 1, 1), dt.date(1583, 1, 1), None]
    assert (frame["dtime"][0], frame["mytime"][1]) == (dt.datetime(2018, 5, 6, 10, 10, 10), dt.time(23, 10, 10))


@pytest.mark.parametrize(("suffix", "seventh"), [(".dta", None), (".sas7bdat", "._")])
def test_special_missing_values(suffix, seventh):
    catalog = get_shared_path("data/formats/pyreadstat_missing_formats.sas7bcat") if seventh else None
    frame = nr.read(get_shared_path(f"data/formats/pyreadstat_missing_test{suffix}"), catalog=catalog)
    assert [list_values(frame[name])[0] for name in frame] == [".a", ".b", ".c", ".x", ".y", ".z", seventh, None, 1]
    assert frame.iloc[0, :8].isna().all() and get_codebook_entry(frame, "var1")["values"] == {".a": "missing"}


@pytest.mark.parametrize("suffix", LABELLED)
def test_a_real_survey_survives_a_write_and_a_read(ess, suffix, tmp_path):
    part = ess.head(250)
    back = write_and_read(part, suffix, tmp_path)
    pd.testing.assert_frame_equal(back, part, check_dtype=False, check_exact=True)
    assert all((is_user_missing(back[name]) == is_user_missing(part[name])).all() for name in part)
    for name in ("hinctnta", "gndr", "lrscale"):
        before, after = (Categories.from_column(with_missing_codes(frame[name])) for frame in (part, back))
        assert list(np.array(after.labels)[after.codes]) == list(np.array(before.labels)[before.codes])
        assert get_codebook_entry(back, name)["label"] == get_codebook_entry(part, name)["label"]


@pytest.mark.parametrize("suffix", LABELLED)
def test_letters_and_dates_after_a_long_run_of_missing_values(suffix, tmp_path):
    day = dt.date(2020, 2, 29)
    frame = pd.DataFrame({"x": [encode_missing_letter("r")] * 150 + [np.nan, 2.5], "day": [None] * 151 + [day]})
    back = write_and_read(frame, suffix, tmp_path)
    assert list_values(back["x"])[150:] == [None, 2.5] and is_user_missing(back["x"]).sum() == 150
    assert Categories.from_column(with_missing_codes(back["x"].head(1))).labels == (".r",)
    assert list_values(back["day"])[150:] == [None, day]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_ids_and_text_are_written_back_as_they_were(suffix, tmp_path):
    frame = pd.DataFrame(
        {
            "padded": ["00123", "00124", "10000"],
            "digits": [1234567890123456789, 1234567890123456788, 3],
            "region": pd.Categorical(["NA", "Zürich", None]),
            "count": pd.array([1, None, 3], "Int64"),
            "when": pd.to_datetime(["2020-01-02 03:04:05", None, "2021-01-01 00:00:00"]).as_unit("s"),
            "band": pd.cut([1, 2, 3], [0, 2, 4]),
            "mixed": [1, "two", None],
            "note": ["a\rb", "c", "d"],
            "w": [1 / 3, 1e-9, 12345.678],
        }
    )
    back = write_and_read(frame, suffix, tmp_path)
    assert list_values(back["padded"]) == ["00123", "00124", "10000"]
    assert list(back["digits"].astype(str)) == ["1234567890123456789", "1234567890123456788", "3"]
    assert list_values(back["region"]) == ["NA", "Zürich", None] and list_values(back["count"]) == [1, None, 3]
    assert list_values(pd.to_datetime(back["when"])) == list_values(frame["when"])
    assert list_values(back["mixed"]) == ["1", "two", None] and back["band"][2] == "(2, 4]"
    assert list_values(back["w"]) == pytest.approx(list_values(frame["w"]), rel=1e-15, abs=0)


def test_excel_keeps_formulas_as_text_and_old_dates_readable(tmp_path):
    frame = pd.DataFrame({"=a": ["=1+1", "{=2}"], "born": [dt.date(1880, 5, 6), None]})
    write_excel({"data": frame}, tmp_path / "a.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert list(sheet.values) == [("=a", "born"), ("=1+1", "1880-05-06"), ("{=2}", None)]
    assert {cell.data_type for cell in sheet["A"]} == {"s"}


def test_the_sheet_and_the_header_are_found_by_their_columns(tmp_path):
    rows = [["Survey"], [], [" ID ", "w"], ["007", "1,5"], [], [8, 2]]
    path = write_workbook(tmp_path / "a.xlsx", notes=[["a", "b", "c"]] * 9, cases=rows)
    assert nr.read(path, columns=["id", "w"], text=["id"]).to_dict("list") == {"ID": ["007", "8"], "w": [1.5, 2]}
    with pytest.raises(nr.InputError, match="Did you mean 'cases'"):
        nr.read(path, sheet="casse")
    with pytest.raises(nr.InputError, match="sheet="):
        nr.read(write_workbook(tmp_path / "b.xlsx", first=rows, second=rows), columns=["id"])


def test_polars_frames():
    data = pl.DataFrame({"id": [2**62 + 1, 2], "kind": pl.Series(["b", None], dtype=pl.Enum(["b", "a"]))})
    frame = to_frame(data)
    assert list(frame["id"]) == [2**62 + 1, 2] and list(Categories.from_column(frame["kind"]).codes) == [0, -1]


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".sav", ".dta", ".xpt", ".sas7bdat"])
@pytest.mark.parametrize("damage", ["empty", "cut", "text"])
def test_a_damaged_file_is_refused(suffix, damage, tmp_path):
    path, frame = tmp_path / f"data{suffix}", pd.DataFrame({"a": np.arange(500.0), "b": "text"})
    if suffix == ".sas7bdat":
        path.write_bytes(get_shared_path("data/formats/pyreadstat_sample.sas7bdat").read_bytes())
    elif suffix == ".xpt":
        pyreadstat.write_xport(frame, path)
    else:
        write_table(frame, suffix, path)
    content = path.read_bytes()
    path.write_bytes({"empty": b"", "cut": content[: len(content) * 3 // 4 + 1], "text": b"a,b\n1,2\n" * 100}[damage])
    with pytest.raises(nr.InputError, match=f"Cannot read .*data{suffix}"):
        nr.read(path)


def test_files_past_the_limits_are_refused(tmp_path):
    (tmp_path / "long.csv.gz").write_bytes(gzip.compress(b"a\n" + b"1\n" * (limits.MAX_ROW_COUNT + 1), 1))
    (tmp_path / "wide.csv").write_text(("a," * limits.MAX_COLUMN_COUNT + "a\n") * 3, encoding="utf-8")
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "far.xlsx")
    for name, unit in (("long.csv.gz", "rows"), ("wide.csv", "columns"), ("far.xlsx", "cells")):
        with pytest.raises(nr.InputError, match=f"{unit}, which is the limit"):
            nr.read(tmp_path / name)


@pytest.mark.parametrize(
    ("frame", "extra_column_count", "suffix", "message"),
    [
        (pd.DataFrame(index=range(2**20)), 2, ".xlsx", "1,048,576 rows"),
        (pd.DataFrame({"a": [1]}), 32_767, ".dta", "32,768 columns"),
        (pd.DataFrame({"a": ["é" * 20_000]}), 2, ".sav", "cell of 'a'"),
        (pd.DataFrame({"a": [np.inf]}), 2, ".dta", "'a' has infinite"),
    ],
)
def test_a_table_that_a_format_cannot_hold_is_refused(frame, extra_column_count, suffix, message):
    with pytest.raises(nr.InputError, match=message):
        check_format_limits(frame, extra_column_count, suffix)


@pytest.mark.parametrize("suffix", [".sav", ".dta"])
def test_any_names_become_valid_and_distinct(suffix, tmp_path):
    names = ["a b", "a_b", "1st", "with", "Weight", "größe [kg]", "x" * 70 + "a", "x" * 70 + "b", "", "q1.", "m²"]
    legal = make_valid_names(names, suffix, ["weight"])
    assert legal[:5] == ["a_b_input", "a_b", "v_1st", "v_with", "Weight_input"]
    assert list(write_and_read(pd.DataFrame([range(len(names))], columns=legal), suffix, tmp_path)) == legal


NUMBERLIKE = st.one_of(
    st.from_regex(r"-?[0-9]{1,4}([.,][0-9]{1,4})?", fullmatch=True),
    st.text("0123456789", min_size=14, max_size=20),
    st.text("019.,-+eE NA", max_size=4),
)


@pytest.mark.parametrize("separator", [",", ";"])
@given(st.lists(st.lists(NUMBERLIKE, min_size=2, max_size=2), min_size=1, max_size=4))
def test_fast_number_parser_agrees_with_the_general_parser(separator, columns):
    def typed():
        arrays = [pa.chunked_array([[cell or None for cell in column]], "string") for column in [*columns, ["x", "y"]]]
        header = cells.Header([f"c{index}" for index in range(len(arrays))], data_start=1)
        return cells.build_frame(cells.CellTable(header, arrays, separator), [], None)

    quick = typed()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "parse_plain_numbers", lambda *_: None)
        patch.setattr(cells, "_starts_with_text", lambda _: False)
        pd.testing.assert_frame_equal(quick, typed(), check_exact=True)


def test_spellings_that_look_alike_are_one_category():
    towns = Categories.from_column(pd.Series(["Zürich", "Zürich", "Zu\u0308rich", "ZÜRICH.", "\uff3aürich", "Bern"]))
    assert towns.labels == ("Bern", "Zürich")
