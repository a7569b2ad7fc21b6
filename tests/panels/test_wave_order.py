import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nonresponse as nr
from nonresponse.data.codebook import CODEBOOK_ATTRIBUTE, Codebook
from nonresponse.findings import Findings
from nonresponse.panels.layout import read_waves

from support import run_command

# Each list is in time order.
UNAMBIGUOUS_LABELS = [
    [1996, 1998, 2000, 2002],
    [79, 80, 94, 98],
    [0, 6, 12, 24, 36],
    [1, 3, 6, 12],
    list(range(1, 100)),
    [0, 30, 180, 730],
    [-2, -1, 0, 1],
    [2019.5, 2020.25, 2020.5, 2021.0],
    [2020.09, 2020.1, 2020.11],
    [199912, 200001, 200010],
    [20191201, 20200115, 20201020],
    [62019, 122019, 12020],
    [15122019, 3012020, 20012020],
    ["W1", "W2", "W10"],
    ["wave_1", "Wave 2", "WAVE10"],
    ["1st wave", "2nd wave", "10th wave"],
    ["1 month", "6 months", "18 months"],
    ["Q4 2019", "Q1 2020", "Q2 2020"],
    ["2019Q4", "2020Q1"],
    ["2019/20", "2020/21"],
    ["1999-00", "2000-01"],
    ["Nov 2019", "December 2019", "Jan 2020", "Sept 2020"],
    ["Oct-Dec 2019", "Jan-Mar 2020", "Apr-Jun 2020"],
    ["Spring 2020", "Summer 2020", "Fall 2020", "Spring 2021"],
    ["Winter 2019", "Spring 2020"],
    ["30 Jan 2020", "2 Feb 2020", "1 Jan 2021"],
    ["25/01/2020", "03/02/2020", "01/01/2021"],
    ["01/25/2020", "02/03/2020", "01/01/2021"],
    ["01.03.2020", "01.06.2020", "01.01.2021"],
    ["11/2019", "2/2020"],
    ["Baseline 2019", "Follow-up 2021", "End 2023"],
    ["W1_1", "W1_2", "W2_1"],
    list(pd.to_datetime(["1999-12-31", "2000-01-02", "2000-02-01"])),
]
AMBIGUOUS_LABELS = [
    [96, 98, 0, 2],
    ["96", "98", "00", "02"],
    ["y98", "y99", "y00"],
    [58, 65, 74, 81, 91, 0, 8],
    [1996, 1998, 0, 2],
    [9911, 9912, 1, 2],
    ["98/99", "99/00", "00/01"],
    [11, 12, 1, 2],
    ["week 52", "week 1", "week 2"],
    [1119, 1219, 120],
    [2020.9, 2020.11, 2021.1],
    [11.2019, 3.202],
    ["Nov", "Dec", "Jan"],
    ["Dec 15", "Jan 15"],
    ["Dec-99", "Jan-00"],
    ["Autumn", "Spring"],
    ["Winter 2020", "Spring 2020"],
    ["Q3", "Q4", "Q1"],
    ["Q4 19", "Q1 20"],
    ["12/19", "03/20"],
    ["05/01/2020", "03/02/2020"],
    ["15/11/19", "15/02/20"],
    ["pre", "post"],
    ["baseline", "wave 2"],
    ["6 months", "1 year"],
    ["T-1", "T0", "T1"],
    ["w1", "w01"],
]
DATE_FORMATS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%y-%m-%d", "%d %b %Y", "%B %d, %Y", "%d%m%Y", "%Y%m%d"]


def get_wave_indices(labels, explicit_order=()):
    """Return each label's wave, from a column whose rows are in neither time order nor its reverse."""
    row_order = np.roll(np.arange(len(labels)), 1)
    column = pd.Series(labels, name="wave").iloc[row_order]
    return read_waves(column, explicit_order, Findings()).codes[np.argsort(row_order)].tolist()


@pytest.mark.parametrize("labels", UNAMBIGUOUS_LABELS, ids=lambda labels: str(labels[:3]))
def test_unambiguous_labels_are_put_in_time_order(labels):
    assert get_wave_indices(labels) == list(range(len(labels)))


@pytest.mark.parametrize("labels", AMBIGUOUS_LABELS, ids=str)
def test_ambiguous_labels_require_the_waves_option(labels):
    with pytest.raises(nr.InputError, match="--waves"):
        get_wave_indices(labels)
    assert get_wave_indices(labels, [str(label) for label in labels]) == list(range(len(labels)))


@pytest.mark.parametrize("date_format", DATE_FORMATS)
@given(first_day=st.integers(0, 15_000), intervals=st.lists(st.integers(1, 800), min_size=1, max_size=6))
def test_dates_as_text_are_ordered_or_refused(date_format, first_day, intervals):
    dates = pd.Timestamp("1985-01-01") + pd.to_timedelta(np.cumsum([first_day, *intervals]), "D")
    try:
        indices = get_wave_indices(dates.strftime(date_format).tolist())
    except nr.InputError:
        assert date_format not in ("%Y-%m-%d", "%d %b %Y", "%B %d, %Y", "%Y%m%d")
    else:
        assert indices == list(range(len(dates)))


def test_an_ordered_categorical_settles_the_order():
    assert get_wave_indices(pd.Categorical([96, 98, 0], [96, 98, 0], ordered=True)) == [0, 1, 2]
    assert get_wave_indices(pd.Categorical(["pre", "post"], ["pre", "post"], ordered=True)) == [0, 1]
    assert get_wave_indices(pd.Categorical(["baseline", "follow-up"], ordered=True)) == [0, 1]


@pytest.mark.parametrize("labels", [["W1", "W2", "W10"], ["Nov", "Dec", "Jan"], [96, 98, 2, 10]], ids=str)
def test_categories_that_are_merely_sorted_are_refused(labels):
    with pytest.raises(nr.InputError, match="--waves"):
        get_wave_indices(pd.Categorical(labels, ordered=True))


def make_labelled_column(value_labels):
    column = pd.Series(list(value_labels), name="wave")
    column.attrs = {
        CODEBOOK_ATTRIBUTE: Codebook({"wave": {"values": {str(code): text for code, text in value_labels.items()}}})
    }
    return column


def test_value_labels_are_checked_against_their_codes():
    assert read_waves(make_labelled_column({1: "pre", 2: "post"}), (), Findings()).labels == ("pre", "post")
    assert read_waves(make_labelled_column({0: "2000", 98: "1998"}), (), Findings()).labels == ("1998", "2000")
    with pytest.raises(nr.InputError, match="--waves"):
        read_waves(make_labelled_column({1: "Apr 2020", 2: "Jan 2020"}), (), Findings())


def test_two_digit_years_give_the_true_change_or_a_refusal(tmp_path, capsys):
    rng = np.random.default_rng(0)
    panel = pd.DataFrame({"pid": np.tile(np.arange(200), 4), "wave": np.repeat([96, 98, 0, 2], 200)})
    panel["sex"] = np.where(panel["pid"] % 2, "f", "m")
    panel["resp"] = ((panel["wave"] == 96) | (rng.random(800) < 0.85)).astype(int)
    panel["y"] = (50 + np.repeat([0, 1, 2, 3], 200) + rng.normal(0, 0.1, 800)) * panel["resp"].replace(0, np.nan)
    panel.to_csv(tmp_path / "panel.csv", index=False)
    options = "--id pid --response resp --predictors sex --outcomes y --models logit --model logit --replicates 0"
    arguments = ["panel", tmp_path / "panel.csv", *options.split(), "--out", tmp_path / "out"]

    assert run_command(*arguments) == 2
    assert "--waves" in capsys.readouterr().err

    assert run_command(*arguments, "--waves", "96,98,00,02") == 0
    changes = pd.read_csv(tmp_path / "out/estimates.csv").query("wave == 2 and change_from == 96")
    assert changes["estimate"].item() == pytest.approx(3, abs=0.05)
