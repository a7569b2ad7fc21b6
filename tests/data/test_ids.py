import pandas as pd
import pytest

from nonresponse.data.ids import match_ids, match_repeated_ids


@pytest.mark.parametrize(
    ("ids", "reference_ids", "expected"),
    [
        (["1.0", "2.00", "3"], ["2", "1"], [1, 0, -1]),
        (["007", "010"], ["10.0", "7.0"], [1, 0]),
        (["1", "1.0"], ["1"], [0, -1]),
        (["1.00"], ["1", "1.0"], [-1]),
        (["1.1", "1.10"], ["1.10", "1"], [-1, 0]),
        (["01"], ["001"], [-1]),
    ],
)
def test_reformatted_ids_match_only_if_unambiguous(ids, reference_ids, expected):
    assert match_ids(pd.Series(ids), pd.Series(reference_ids)).tolist() == expected


def test_repeated_ids_match_in_any_format():
    ids = pd.Series(["1.0", 1, " 1", None, "2"])
    assert match_repeated_ids(ids, pd.Series(["002", "001"])).tolist() == [1, 1, 1, -1, 0]
