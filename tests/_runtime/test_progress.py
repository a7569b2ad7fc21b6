from itertools import count
from unittest import mock

from nonresponse._runtime.progress import track_progress


def test_a_slow_step_gives_the_time_left_after_its_first_item(capsys):
    with mock.patch("time.monotonic", side_effect=count(0, 3)):
        next(iter(track_progress(range(500), "Replicates", 500)))
    assert capsys.readouterr().err == "Replicates: 0% done, about 0:24:57 left\n"


def test_a_quick_step_is_silent(capsys):
    assert list(track_progress(range(5), "Replicates", 5)) == list(range(5)) and not capsys.readouterr().err
