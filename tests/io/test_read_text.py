import csv
import gzip

import numpy as np
import pandas as pd
import pytest

import nonresponse as nr

CLEAN = pd.DataFrame(
    {"id": ["001", "002", "003"], "town": ["Zürich", "NA", "Café, old"], "w": [1.5, 1234.25, np.nan], "n": [1, 0, 12]}
)
TEXT = CLEAN.to_csv(index=False, lineterminator="\n")
SEMICOLONS = CLEAN.to_csv(index=False, sep=";", decimal=",", lineterminator="\n")
VARIANTS = {
    "plain": TEXT.encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "cp1252": TEXT.encode("cp1252"),
    "utf-16 tabs": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "semicolons": SEMICOLONS.encode(),
    "thousands": SEMICOLONS.replace("1234", "1.234").encode(),
    "quoted thousands": TEXT.replace("1234.25", '"1,234.25"').encode(),
    "separator line": f"sep=;\n{SEMICOLONS}".encode(),
    "title": f"Survey of towns, 2026\n\n{TEXT}".encode(),
    "padded title": f"Survey;;;\n;;;\n{SEMICOLONS}".encode(),
    "blank rows": TEXT.replace("\n002", "\n\n,,,\n  \n002").encode() + b",,,\n\n",
    "empty column": TEXT.replace("\n", ",\n").encode(),
    "spaces": SEMICOLONS.replace(";", " ; ").encode(),
    "all quoted": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL).encode(),
    "as R writes": CLEAN.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC).replace('""', "NA").encode(),
    "as Stata writes": TEXT.replace(",,", ",.,").encode(),
}


def read_content(tmp_path, content, name="data.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return nr.read(tmp_path / name, **options)


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_ordinary_variations_give_the_clean_table(tmp_path, content):
    pd.testing.assert_frame_equal(read_content(tmp_path, content), CLEAN)


def test_gzip(tmp_path):
    pd.testing.assert_frame_equal(read_content(tmp_path, gzip.compress(TEXT.encode()), "data.CSV.GZ"), CLEAN)


def test_numbers_are_read_to_the_last_bit(tmp_path):
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=200) * 10.0 ** np.arange(-100, 100), "k": 1})
    assert read_content(tmp_path, frame.to_csv(index=False)).equals(frame)


def test_lists_of_answers_and_words_are_not_taken_for_numbers(tmp_path):
    assert read_content(tmp_path, 'w,modes\n1.250,"1,2"\n12.500,3\n')["w"].tolist() == [1.25, 12.5]
    frame = read_content(tmp_path, 'w,modes,kids\n1.25,"1,2",None\n12.5,3,2\n')
    assert frame[["modes", "kids"]].to_dict("list") == {"modes": ["1,2", "3"], "kids": ["None", "2"]}


def test_a_bare_na_among_quoted_text_is_missing(tmp_path):
    assert read_content(tmp_path, '"a","b"\n"NA",1\nNA,2\n"x",3\n')["a"].isna().tolist() == [False, True, False]


def test_an_ambiguous_mark_is_refused_until_it_is_settled(tmp_path):
    content = "resp;x;y\n" + "1;a;1.234\n0;a;\n1;b;2.500\n0;b;\n" * 5
    job = {"response": "resp", "predictors": "x", "outcomes": "y", "method": "cells", "replicates": 0}
    with pytest.raises(nr.InputError, match="decimal="):
        nr.weight(read_content(tmp_path, content), **job)
    assert read_content(tmp_path, content, decimal="comma")["y"][0] == 1234
    assert read_content(tmp_path, content, decimal="point")["y"][0] == 1.234


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"", "a.csv", "empty"),
        (b"a,b\n", "a.csv", "no data"),
        (b"a,b\n1,2\n3,4\n5,6\n1,2,3\n", "a.csv", "header has 2 fields.*has 3"),
        (b'a,b\n1,x\n2,y\n3,"call back\n4,z\n5,w\n', "a.csv", "quote in data row 3"),
        (bytes(range(256)) * 9, "a.csv", "unsupported format"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-12], "a.csv.gz", "a.csv.gz"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, content, name, message):
    with pytest.raises(nr.InputError, match=message):
        read_content(tmp_path, content, name)


def test_ascii_file_gets_no_message_on_its_encoding(tmp_path, caplog):
    caplog.set_level("INFO", "nonresponse")
    assert read_content(tmp_path, "row,var1,var2,var3,weight\n1,,,1,1.0\n2,,,1,1.0\n").shape == (2, 5)
    assert not caplog.records
