"""Each column's type, the header row, and the cells as written."""

import json
import pickle

import numpy as np
import openpyxl
import pandas as pd
import pytest

import nonresponse as nr
from nonresponse.data.frames import to_frame
from nonresponse.data.source_text import add_joined_sources, get_source_text, get_source_texts
from nonresponse.io import cells, plain


@pytest.fixture
def read_text(tmp_path):
    def read(content, name="data.csv", **options):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return nr.read(tmp_path / name, **options)

    return read


def format_column(values, separator):
    return pd.DataFrame({"id": range(len(values)), "x": values}).to_csv(index=False, sep=separator)


@pytest.mark.parametrize(
    ("separator", "values", "expected"),
    [
        (",", ["$11,340.00", "-$5.50", "($1,130.25)", "$ 7"], [11340, -5.5, -1130.25, 7]),
        (",", ["$11,340", "$980"], [11340, 980]),
        (",", ["(1,130)", "2,400", "15"], [-1130, 2400, 15]),
        (",", ["10.1%", "5%", "-0.5 %"], [10.1, 5, -0.5]),
        (",", ["USD 12.50", "USD 3"], [12.5, 3]),
        (",", ["47,9904", "1,5"], [47.9904, 1.5]),
        (",", ["+1", "-2", "+0.5", "1e+05"], [1, -2, 0.5, 1e5]),
        (";", ["11.340,00 €", "-5,50\u00a0€"], [11340, -5.5]),
        (";", ["1 200,50 zł", "80 zł"], [1200.5, 80]),
        (";", ["CHF 1'200.50", "CHF 80"], [1200.5, 80]),
        (";", ["10,1 %", "5 %"], [10.1, 5]),
        (";", ["1,5", "2", "3,5"], [1.5, 2, 3.5]),
    ],
)
def test_formatted_numbers_are_parsed(read_text, separator, values, expected):
    assert read_text(format_column(values, separator))["x"].tolist() == expected


@pytest.mark.parametrize(
    ("separator", "values"),
    [
        (",", ["3", "2,3", "1,2"]),
        (";", ["3", "2,3", "1,2"]),
        ("\t", ["3", "2,3", "1,2"]),
        (",", ["+447700900100", "+447700900101"]),
        (",", ["250.00", "038.9"]),
        (",", ["1E1", "2E1", "3.5"]),
        (",", ["(1)", "(2)"]),
        (",", ["$5", "€5"]),
        (",", ["10%", "0.1"]),
        (",", ["1.234 €", "2.500 €"]),
    ],
)
def test_codes_and_ambiguous_values_stay_text(read_text, separator, values):
    assert read_text(format_column(values, separator))["x"].tolist() == values


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_multiple_choice_does_not_set_the_decimal_mark_of_another_column(read_text, separator):
    content = pd.DataFrame({"q": ["3", "2,3", "1,2"], "pay": ["11,340", "9,100", "800"]}).to_csv(
        index=False, sep=separator
    )
    assert read_text(content)["pay"].tolist() == ["11,340", "9,100", "800"]
    assert read_text(content, decimal="point")["pay"].tolist() == [11340, 9100, 800]


def test_only_a_proven_decimal_mark_applies_to_another_column(read_text):
    assert read_text("w;pay\n47,9904;11.340\n3,25;900\n")["pay"].tolist() == [11340, 900]
    assert read_text("section;w\n1.1;1,234\n250.00;2,500\n")["w"].tolist() == ["1,234", "2,500"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x,pay\nNA,NA\nyes,5\n", [True, False]),
        ("x,pay\nNA,\nEU,5\n", [False, False]),
        ('pay,x\nNA,"NA"\n5,NA\n', [False, True]),
    ],
)
def test_bare_na_is_missing_where_numeric_columns_use_it(read_text, content, expected):
    assert read_text(content)["x"].isna().tolist() == expected


def test_a_data_row_is_not_taken_as_the_header(read_text):
    frame = read_text("dim,cat,size\nregion,S,40\nregion,N,60\n", columns=["variable", "level", "n"])
    assert frame.columns.tolist() == ["dim", "cat", "size"]
    assert len(read_text("id,q,,,\n1,a,b,c,4\n2,a,b,c,5\n")) == 2
    assert read_text("region,2019,2020\nA,5,6\nB,7,8\n").columns.tolist() == ["region", "2019", "2020"]
    with pytest.raises(nr.InputError, match="no header"):
        read_text("1,male,40\n2,female,50\n3,male,60\n")


def test_batched_conversion_equals_conversion_at_once(read_text, monkeypatch):
    content = "a,b,c,d\n1,1,x,7\n2,2,y,\n,,,\n300,0.25,z,8\n4,5,NA,9\n"
    expected = read_text(content)
    monkeypatch.setattr(plain, "_BATCH_ROW_COUNT", 2)
    monkeypatch.setattr(cells, "_LARGE_CELL_COUNT", 1)
    frame = read_text(content)
    pd.testing.assert_frame_equal(frame, expected)
    frame.loc[0, "b"] = 9.5
    assert frame["b"].tolist() == [9.5, 2, 0.25, 5]


CODES = "id,code,pay\n1,1.1,NA\n2,1.10,$5.00\n,,\n3,1.10,\n4,1.1,$7\n"


def test_source_text_follows_selected_and_sorted_rows(read_text):
    frame = read_text(CODES)
    assert frame["code"].tolist() == [1.1] * 4
    assert json.loads(json.dumps(frame.attrs)) == frame.attrs
    assert get_source_text(frame, "pay").fillna("").tolist() == ["NA", "$5.00", "", "$7"]
    assert get_source_text(to_frame(frame.iloc[[2, 0, 1, 3]]), "code").tolist() == ["1.10", "1.1", "1.10", "1.1"]
    assert get_source_text(to_frame(frame[frame["id"] > 2]), "code").tolist() == ["1.10", "1.1"]


def test_source_text_is_unknown_for_changed_values_unmatched_rows_and_a_removed_file(read_text, tmp_path):
    frame = read_text(CODES)
    assert list(get_source_texts(frame.assign(pay=frame["pay"] * 2), ["code", "pay"])) == ["code"]
    assert get_source_text(to_frame(frame[["code"]].iloc[1:]), "code") is None
    (tmp_path / "data.csv").unlink()
    assert get_source_text(frame, "code") is None


def test_source_text_of_joined_columns(read_text):
    sample = read_text("id,x\n3,1\n2,2\n1,3\n")
    answers = read_text("key,x\n1,2.50\n3,2.5\n", "answers.csv")
    joined = sample.assign(x_answers=[2.5, np.nan, 2.5])
    add_joined_sources(joined, answers, {"id": "key", "x_answers": "x"})
    assert get_source_text(joined, "x_answers").fillna("").tolist() == ["2.5", "", "2.50"]


def test_source_text_of_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["id", "code"], [1, "1.1"], [2, "1.10"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "data.xlsx")
    texts = get_source_texts(nr.read(tmp_path / "data.xlsx"), ["id", "code"])
    assert {name: text.tolist() for name, text in texts.items()} == {"code": ["1.1", "1.10"]}


def test_source_text_survives_pickle_and_parquet(tmp_path):
    (tmp_path / "codes.csv").write_text("id,code\n1,1.1\n2,1.10\n", encoding="utf-8")
    frame = nr.read(tmp_path / "codes.csv")
    frame.to_parquet(tmp_path / "codes.parquet")
    for copy in (pickle.loads(pickle.dumps(frame)), nr.read(tmp_path / "codes.parquet")):
        assert list(get_source_text(copy, "code")) == ["1.1", "1.10"]
