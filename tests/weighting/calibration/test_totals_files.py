"""Totals with value labels, groups, formatted values and total rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nonresponse as nr
from nonresponse.data.codebook import CODEBOOK_ATTRIBUTE, Codebook

from support import get_replicate_matrix, get_shared_path

WITHIN_COUNTRY = (
    "variable,level,percent\ncountry:sex,A:f,51\ncountry:sex,A:m,49\ncountry:sex,B:f,55\ncountry:sex,B:m,45\n"
)


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(0)
    levels = {"country": ["A", "B"], "sex": ["f", "m"], "age": ["young", "old"], "kids": [1, 2, 3]}
    frame = pd.DataFrame({name: rng.choice(values, 400) for name, values in levels.items()})
    return frame.assign(w=rng.uniform(1, 3, 400) * np.where(frame["country"] == "A", 1, 4))


@pytest.fixture
def calibrate(sample, tmp_path):
    def run_weighting(text, data=sample, **settings):
        path = tmp_path / "totals.csv"
        path.write_text(text, encoding="utf-8")
        return nr.weight(data, **{"method": "none", "base_weight": "w", "replicates": 0, "totals": path} | settings)

    return run_weighting


def sum_weights(result, groups):
    return result.weights["weight"].groupby(groups).sum()


def label_kids(sample, labels):
    labelled = sample.copy()
    labelled.attrs[CODEBOOK_ATTRIBUTE] = Codebook({"kids": {"values": dict(zip("123", labels, strict=True))}})
    return labelled


def test_numeral_labels_are_matched_as_a_set():
    totals = get_shared_path("faults/numeral_labels_totals.csv")
    result = nr.weight(
        nr.read(get_shared_path("faults/numeral_labels.sav")), method="none", totals=totals, outcomes="children"
    )
    assert_allclose(result.estimates["estimate"], [0.6, 0.3, 0.1])


@pytest.mark.parametrize(
    ("labels", "levels", "expected"),
    [
        ("012", "012", [600, 300, 100]),
        ("012", "123", [600, 300, 100]),
        ("012", ["0", "1", "2+"], [600, 300, 100]),
        ("321", ["label=1", "2", "3"], [100, 300, 600]),
        ("321", ["code=1", "2", "3"], [600, 300, 100]),
    ],
)
def test_levels_are_all_codes_or_all_labels(sample, calibrate, labels, levels, expected):
    text = "kids,total\n{},600\n{},300\n{},100\n".format(*levels)
    assert_allclose(sum_weights(calibrate(text, label_kids(sample, labels)), sample["kids"]), expected)


def test_levels_that_match_both_codes_and_labels_raise(sample, calibrate):
    with pytest.raises(nr.InputError, match="both the codes and the value labels"):
        calibrate("kids,total\n1,600\n2,300\n3,100\n", label_kids(sample, "321"))


def test_percentages_within_groups_of_the_stored_example():
    data = nr.read(get_shared_path("faults/within_group.csv"))
    result = nr.weight(data, method="none", totals=get_shared_path("faults/within_group_totals.csv"), replicates=0)
    cells = sum_weights(result, [data["country"], data["sex"]]).unstack()
    assert_allclose(cells["f"] / cells.sum(axis=1), [0.51, 0.55])
    assert_allclose(cells.sum(axis=1), data["country"].value_counts().sort_index())


@pytest.mark.parametrize("other_margin", ["", "age,young,30\nage,old,70\n"])
@pytest.mark.parametrize("method", ["raking", "linear"])
def test_groups_keep_their_totals_in_every_replicate(sample, calibrate, other_margin, method):
    before = get_replicate_matrix(calibrate("", totals=None, replicates=20))
    after = get_replicate_matrix(calibrate(WITHIN_COUNTRY + other_margin, replicates=20, calibrate=method))
    for country, female_share in {"A": 0.51, "B": 0.55}.items():
        in_country = sample["country"] == country
        assert_allclose(after[in_country].sum(axis=0), before[in_country].sum(axis=0), rtol=1e-7)
        women = after[in_country & (sample["sex"] == "f")].sum(axis=0)
        assert_allclose(women, female_share * before[in_country].sum(axis=0), rtol=1e-7)
    if other_margin:
        assert_allclose(after[sample["age"] == "young"].sum(axis=0), 0.3 * before.sum(axis=0), rtol=1e-7)


@pytest.mark.parametrize(
    "other_margin",
    [
        "country,A,60\ncountry,B,40\n",
        "country:age,A:young,20\ncountry:age,A:old,40\ncountry:age,B:young,25\ncountry:age,B:old,15\n",
    ],
)
def test_another_margin_sets_the_group_totals(sample, calibrate, other_margin):
    result = calibrate(WITHIN_COUNTRY + other_margin, population=10_000, replicates=10)
    is_woman_in_a = (sample["country"] == "A") & (sample["sex"] == "f")
    assert_allclose(sum_weights(result, [sample["country"], sample["sex"]]), [3060, 2940, 2200, 1800], rtol=1e-7)
    assert_allclose(get_replicate_matrix(result)[is_woman_in_a].sum(axis=0), 3060, rtol=1e-7)


def test_group_with_missing_values_keeps_its_total(sample, calibrate):
    data = sample.assign(sex=sample["sex"].mask(sample.index % 9 == 0))
    result = calibrate(WITHIN_COUNTRY, data)
    assert_allclose(sum_weights(result, data["country"]), data.groupby("country")["w"].sum())
    cells = sum_weights(result, [data["country"], data["sex"]]).unstack()
    assert_allclose(cells["f"] / cells.sum(axis=1), [0.51, 0.55])


def test_ambiguous_groups_raise_unless_named(sample, calibrate):
    text = "variable,level,percent\n{0},f:A,60\n{0},m:A,40\n{0},f:B,40\n{0},m:B,60\n"
    with pytest.raises(nr.InputError, match="within each of 'sex' and 'country'"):
        calibrate(text.format("sex:country"))
    result = calibrate(text.format("sex within country"))
    assert_allclose(sum_weights(result, sample["country"]), sample.groupby("country")["w"].sum())


@pytest.mark.parametrize(
    "text",
    [
        'variable,level,total\nsex,f,"255,000"\nsex,m,"245,000"\n',
        "variable;level;total\nsex;f;255 000\nsex;m;245 000\n",
        "variable,level,total\nsex,f,51%\nsex,m,49%\n",
        "variable,level,share\nsex,f,51%\nsex,m,49%\n",
        "variable;level;percent\nsex;f;51,0 %\nsex;m;49,0 %\n",
        "variable,level,percent\nsex,f,0.51\nsex,m,0.49\n",
        'variable,level,total\nsex,f,51%\nsex,m,49%\nage,young,"200,000"\nage,old,"300,000"\n',
        "variable,level,total\nsex,f,255000\nsex,m,245000\nsex,Total,500000\n",
        "variable,level,percent\nsex,All,100\nsex,f,51\nsex,m,49\n",
        "variable,level,total\nsex,f,255000\nsex,m,245000\nTotal,,500000\n",
        "variable,level,total\nsex,f,255000\nsex,m,245000\nsex,,500000\n",
        "sex,age,n\nf,young,100000\nf,old,155000\nf,Total,255000\nm,young,100000\nm,old,145000\nTotal,,500000\n",
        "Census estimates,,\n,,\nVariable,Level,Total\nsex,F ,255000\n,,\nsex,m,245000\n",
    ],
)
def test_formatted_values_and_total_rows_give_the_plain_result(sample, calibrate, text):
    assert_allclose(sum_weights(calibrate(text, population=500_000), sample["sex"]), [255_000, 245_000])


def test_level_named_all_is_not_a_total_row(sample, calibrate):
    data = sample.assign(kids=sample["kids"].map({1: "All", 2: "Few", 3: "Some"}))
    result = calibrate("kids,total\nAll,500\nFew,300\nSome,200\n", data)
    assert_allclose(sum_weights(result, data["kids"]), [500, 300, 200])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("region,people\nN,100\nS,200\nE,300\n", "must have the columns.*'region' and 'people'"),
        ("var,category,people\nregion,S,200\nregion,N,100\n", "must have the columns.*'people'"),
        ("sex,total\nf,5100\nm,4900\nTotal,12000\n", "is 12,000, but the levels sum to 10,000"),
        (WITHIN_COUNTRY.replace("55", "35"), "100 in every group"),
    ],
)
def test_invalid_totals_error_names_the_cause(calibrate, text, message):
    with pytest.raises(nr.InputError, match=message):
        calibrate(text)
