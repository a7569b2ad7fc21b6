"""Dates, durations, single precision and encodings in SPSS, Stata and SAS files, and R data frames."""

import datetime as dt
import shutil
import subprocess

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import nonresponse as nr
from nonresponse.data.codebook import get_codebook_entry, with_missing_codes

SPSS_EPOCH = dt.date(1582, 10, 14)
STATA_EPOCH = dt.date(1960, 1, 1)
requires_pspp = pytest.mark.skipif(not shutil.which("pspp"), reason="needs PSPP")


def list_values(column):
    return [None if pd.isna(cell) else cell for cell in with_missing_codes(column)]


def to_spss_seconds(date):
    return (date - SPSS_EPOCH).days * 86_400.0


def test_a_declared_missing_date_is_missing(tmp_path):
    dates = [dt.date(2020, 1, day) for day in range(1, 20)]
    seconds = [to_spss_seconds(date) for date in dates]
    code = to_spss_seconds(dt.date(1900, 1, 1))
    frame = pd.DataFrame({"d": [*seconds, code], "d_sys": [*seconds, np.nan]})
    formats = {"d": "DATE11", "d_sys": "DATE11"}
    pyreadstat.write_sav(frame, tmp_path / "a.sav", missing_ranges={"d": [code]}, variable_format=formats)
    result = nr.weight(nr.read(tmp_path / "a.sav"), method="none", outcomes="d,d_sys", replicates=0)
    assert list(result.estimates["n"]) == [19, 19]
    assert list(result.estimates["estimate"]) == pytest.approx([(dates[9] - dt.date(1970, 1, 1)).days] * 2)
    result.release(tmp_path / "r.sav")
    assert any("user-missing dates or times of 'd'" in finding for finding in result.findings)


@pytest.mark.parametrize(
    ("suffix", "write", "display_format", "units_per_second"),
    [
        (".sav", pyreadstat.write_sav, "TIME10", 1),
        (".sav", pyreadstat.write_sav, "DTIME12", 1),
        (".por", pyreadstat.write_por, "TIME10", 1),
        (".dta", pyreadstat.write_dta, "%tcHH:MM:SS", 1000),
        (".xpt", pyreadstat.write_xport, "TIME10.", 1),
    ],
)
def test_durations_do_not_wrap_at_24_hours(suffix, write, display_format, units_per_second, tmp_path):
    seconds = np.array([127_080, 60, -90, np.nan])
    write(
        pd.DataFrame({"D": seconds * units_per_second}), tmp_path / f"a{suffix}", variable_format={"D": display_format}
    )
    np.testing.assert_array_equal(nr.read(tmp_path / f"a{suffix}")["D"].dt.total_seconds(), seconds)


def test_stata_dates_with_missing_letters_and_any_display_format(tmp_path):
    dates = [dt.date(1500, 3, 1), dt.date(9999, 12, 31)]
    frame = pd.DataFrame({"day": [*(float((date - STATA_EPOCH).days) for date in dates), "a"], "month": [720.0] * 3})
    formats = {"day": "%tdnn/dd/CCYY", "month": "%tm"}
    pyreadstat.write_dta(frame, tmp_path / "a.dta", missing_user_values={"day": ["a"]}, variable_format=formats)
    data = nr.read(tmp_path / "a.dta")
    assert list_values(data["day"]) == [*dates, None]
    path = nr.weight(data, method="none", replicates=0).release(tmp_path / "r.dta")
    assert pyreadstat.read_dta(path)[1].original_variable_types["month"] == "%tm"


def test_single_precision_numbers_keep_their_printed_values(tmp_path):
    frame = pd.DataFrame({"bmi": [99.99, 20.1, 30.1], "number": [123_456_792, 1, 2]}, dtype="float32")
    frame.to_stata(tmp_path / "a.dta", write_index=False)
    data = nr.read(tmp_path / "a.dta")
    assert data.to_dict("list") == {"bmi": [99.99, 20.1, 30.1], "number": [123_456_792, 1, 2]}
    path = nr.weight(frame, method="none", replicates=0).release(tmp_path / "r.sav")
    assert list(nr.read(path)["bmi"]) == [99.99, 20.1, 30.1]


@pytest.mark.parametrize(
    ("version", "stored_text"), [(114, "Север".encode("cp1251").decode("latin-1")), (118, "Север")]
)
def test_encoding_applies_only_to_stata_files_that_are_not_unicode(version, stored_text, tmp_path):
    pd.DataFrame({"region": [stored_text]}).to_stata(tmp_path / "a.dta", version=version, write_index=False)
    assert list(nr.read(tmp_path / "a.dta", encoding="cp1251")["region"]) == ["Север"]


def test_encoding_does_not_override_a_unicode_spss_file(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"region": ["Север"]}), tmp_path / "a.sav")
    assert list(nr.read(tmp_path / "a.sav", encoding="cp1251")["region"]) == ["Север"]


@requires_pspp
def test_a_portable_file_from_pspp_has_its_labels_and_missing_codes(tmp_path):
    syntax = """DATA LIST LIST /q (F2.0) day (SDATE10) town (A5).
BEGIN DATA
1 2020/02/29 Bern
9 1999/12/31 Chur
END DATA.
VARIABLE LABELS q 'Rating'.
VALUE LABELS q 1 'Good' 9 'Refused'.
MISSING VALUES q (9).
EXPORT OUTFILE='a.por'.
"""
    (tmp_path / "a.sps").write_text(syntax, encoding="utf-8")
    subprocess.run(["pspp", "a.sps"], cwd=tmp_path, check=True, capture_output=True)
    frame = nr.read(tmp_path / "a.por").rename(columns=str.lower)
    assert list_values(frame["q"]) == [1, 9]
    assert list(frame["q"].isna()) == [False, True]
    assert get_codebook_entry(frame, "q") == {
        "label": "Rating",
        "values": {"1": "Good", "9": "Refused"},
        "missing": [[9, 9]],
    }
    assert list(frame["day"]) == [dt.date(2020, 2, 29), dt.date(1999, 12, 31)]
    assert list(frame["town"]) == ["Bern", "Chur"]


R_SCRIPT = r"""
tagged_na <- readBin(as.raw(c(0xa2, 0x07, 0, 0, 0x72, 0, 0xf0, 0x7f)), "double", endian = "little")
d <- data.frame(
  id = 1:3, count = c(1L, NA, 3L), flag = c(TRUE, NA, FALSE), number = c(1.5, NA, NaN),
  text = c("NA", NA, "Z\u00fcrich"), size = factor(c("small", NA, "large"), c("small", "large"), ordered = TRUE),
  day = as.Date(c("1500-03-01", NA, "9999-12-31")),
  moment = as.POSIXct(c("2020-07-01 18:30:00", NA, NA), tz = "America/New_York"),
  length = as.difftime(c(35.5, NA, 1), units = "hours"),
  digits = as.character(c(100000L, NA, 3L)), fractions = as.character(c(0.1 + 0.2, NA, 1e5))
)
d$rating <- structure(c(1, 9, 98), label = "Rating", labels = c(Good = 1, Refused = 9), na_values = 9,
  na_range = c(90, Inf), class = c("haven_labelled_spss", "haven_labelled", "vctrs_vctr", "double"))
d$tagged <- structure(c(1, tagged_na, NA), labels = c(Refused = tagged_na), class = "haven_labelled")
saveRDS(d, "gzip.rds")
saveRDS(d, "xz.rds", compress = "xz", version = 2)
saveRDS(structure(d, class = c("tbl_df", "tbl", "data.frame")), "tibble.rds", compress = FALSE)
saveRDS(mtcars, "row_names.rds")
saveRDS(data.frame(region = rawToChar(as.raw(c(0xd1, 0xe5, 0xe2, 0xe5, 0xf0)))), "cp1251.rds", version = 2)
saveRDS(lm(mpg ~ wt, mtcars), "model.rds")
saveRDS(function() file.create("executed"), "function.rds")
saveRDS(list(d), "list.rds")
save(d, file = "workspace.rds")
d$nested <- list(1, 2:3, NULL)
saveRDS(d, "nested.rds")
writeBin(readBin("tibble.rds", "raw", 300), "truncated.rds")
"""


@pytest.fixture(scope="module")
def rds_directory(tmp_path_factory):
    if not shutil.which("Rscript"):
        pytest.skip("needs R")
    directory = tmp_path_factory.mktemp("rds")
    (directory / "write.R").write_text(R_SCRIPT, encoding="utf-8")
    subprocess.run(["Rscript", "write.R"], cwd=directory, check=True, capture_output=True)
    return directory


@pytest.mark.parametrize("name", ["gzip", "xz", "tibble"])
def test_r_data_frames_keep_their_types_labels_and_missing_codes(rds_directory, name):
    frame = nr.read(rds_directory / f"{name}.rds")
    assert {name: list_values(column) for name, column in frame.items()} == {
        "id": [1, 2, 3],
        "count": [1, None, 3],
        "flag": [True, None, False],
        "number": [1.5, None, None],
        "text": ["NA", None, "Zürich"],
        "size": ["small", None, "large"],
        "day": [dt.date(1500, 3, 1), None, dt.date(9999, 12, 31)],
        "moment": [pd.Timestamp("2020-07-01 18:30", tz="America/New_York"), None, None],
        "length": [pd.Timedelta(hours=35.5), None, pd.Timedelta(hours=1)],
        "digits": ["100000", None, "3"],
        "fractions": ["0.3", None, "1e+05"],
        "rating": [1, 9, 98],
        "tagged": [1, ".r", None],
    }
    assert list(frame["size"].cat.categories) == ["small", "large"]
    assert list(frame["rating"].isna()) == [False, True, True]
    assert get_codebook_entry(frame, "rating")["label"] == "Rating"
    assert get_codebook_entry(frame, "rating")["values"] == {"1": "Good", "9": "Refused"}
    assert get_codebook_entry(frame, "tagged")["values"] == {".r": "Refused"}


@pytest.mark.parametrize("suffix", [".sav", ".dta", ".parquet"])
def test_an_r_data_frame_can_be_released(rds_directory, suffix, tmp_path):
    frame = nr.read(rds_directory / "gzip.rds")
    released = nr.read(nr.weight(frame, id="id", method="none", replicates=0).release(tmp_path / f"r{suffix}"))
    assert released[list(frame)].isna().equals(frame.isna())
    assert released["moment"][0].hour == 18


def test_r_row_names_become_a_column(rds_directory):
    assert nr.read(rds_directory / "row_names.rds").loc[0, ["row_names", "mpg"]].tolist() == ["Mazda RX4", 21]


def test_r_text_in_a_code_page_needs_its_encoding(rds_directory):
    with pytest.raises(nr.InputError, match="encoding="):
        nr.read(rds_directory / "cp1251.rds")
    assert list(nr.read(rds_directory / "cp1251.rds", encoding="cp1251")["region"]) == ["Север"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("model", "class 'lm' that is not a data frame"),
        ("function", "not a data frame"),
        ("list", "not a data frame"),
        ("workspace", "not a data frame"),
        ("nested", "column 'nested' is a list"),
        ("truncated", "damaged"),
    ],
)
def test_other_r_objects_are_refused(rds_directory, name, message):
    with pytest.raises(nr.InputError, match=message):
        nr.read(rds_directory / f"{name}.rds")
