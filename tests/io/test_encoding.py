"""Encodings of text files, and binary files in unsupported formats."""

import sqlite3
import tomllib
from contextlib import closing

import matplotlib.image
import numpy as np
import openpyxl
import pytest

import nonresponse as nr

SAMPLE = "region,y\n" + "\n".join(["Север,1", "Юг,2", "Север,3", "Юг,5"] * 10)
TOTALS = "variable,level,total\nregion,Север,300\nregion,Юг,100\n"


@pytest.mark.parametrize("encoding", [None, "cp1252"])
@pytest.mark.parametrize("row_count", [1, 60_000])
def test_valid_utf8_is_read_as_utf8(tmp_path, caplog, encoding, row_count):
    (tmp_path / "a.csv").write_text("id,age\n" + "1,40\n" * row_count + "2,≥65\n", encoding="utf-8")
    assert nr.read(tmp_path / "a.csv", encoding=encoding)["age"].iloc[-1] == "≥65"
    assert not caplog.records


def test_an_assumed_code_page_is_reported_with_a_frequent_label(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("name,region\nMüller,Genève\n" + "x,Zürich\n" * 10, encoding="cp1252")
    nr.read(tmp_path / "a.csv")
    assert all(part in caplog.text for part in ("Windows-1252", "'Zürich'", "encoding="))
    (tmp_path / "a.csv").write_text("name,region\nMüller,Genève\n", encoding="cp1252")
    nr.read(tmp_path / "a.csv")
    assert "Müller" not in caplog.text
    assert "Genève" not in caplog.text


def write_job(directory, extra_keys):
    (directory / "sample.csv").write_text(SAMPLE, encoding="cp1251")
    keys = f'file = "sample.csv"\nmethod = "none"\noutcomes = ["y"]\nreplicates = 0\nout = "out"\n{extra_keys}'
    (directory / "job.toml").write_text(keys, encoding="utf-8")
    return directory / "job.toml"


@pytest.mark.parametrize("totals_encoding", ["cp1251", "utf-8"])
def test_encoding_applies_to_all_inputs_and_is_stored(tmp_path, totals_encoding):
    (tmp_path / "totals.csv").write_text(TOTALS, encoding=totals_encoding)
    result = nr.run(write_job(tmp_path, 'totals = "totals.csv"\nencoding = "cp1251"\n'))
    assert result.estimates["estimate"].iloc[-1] == pytest.approx(0.75 * 2 + 0.25 * 3.5)
    assert tomllib.loads((tmp_path / "out" / "job.toml").read_text(encoding="utf-8"))["encoding"] == "cp1251"
    assert nr.read(tmp_path / "sample.csv", encoding="cp1251")["region"][0] == "Север"


def test_a_run_states_the_assumed_encoding(tmp_path):
    result = nr.run(write_job(tmp_path, ""))
    assert any(finding.warning and "'Ñåâåð'" in finding for finding in result.findings)


@pytest.mark.parametrize(("encoding", "message"), [("klingon", "not a text encoding"), ("ascii", "not valid ascii")])
def test_a_wrong_encoding_is_refused(tmp_path, encoding, message):
    (tmp_path / "a.csv").write_text(SAMPLE, encoding="cp1251")
    with pytest.raises(nr.InputError, match=message):
        nr.read(tmp_path / "a.csv", encoding=encoding)


def write_database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("create table answers (id)")


BINARY_WRITERS = {
    "workbook.csv": lambda path: openpyxl.Workbook().save(path),
    "a.zip": lambda path: openpyxl.Workbook().save(path),
    "a.png": lambda path: matplotlib.image.imsave(path, np.eye(3)),
    "a.pdf": lambda path: path.write_bytes(b"%PDF-1.4\n1 0 obj\n"),
    "a.sqlite": write_database,
    "a.RData": lambda path: path.write_bytes(b"RDX3\nX\n\0\0\0\3\0\4\5\0"),
    "pdf.xlsx": lambda path: path.write_bytes(b"%PDF-1.4\n1 0 obj\n"),
}


@pytest.mark.parametrize("encoding", [None, "cp1251"])
@pytest.mark.parametrize("name", BINARY_WRITERS)
def test_a_binary_file_is_refused_as_unsupported(tmp_path, name, encoding):
    BINARY_WRITERS[name](tmp_path / name)
    with pytest.raises(nr.InputError, match="unsupported format"):
        nr.read(tmp_path / name, encoding=encoding)
