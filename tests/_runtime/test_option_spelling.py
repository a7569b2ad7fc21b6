import pandas as pd
import pytest

import nonresponse as nr
from nonresponse._runtime.option_spelling import keep_cli_flags, translate_message
from nonresponse._runtime.parallel import run_tasks

from support import run_command, run_weighting


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Raise --max-factor.", "Raise max_factor=."),
        ("--max-factor 2.5 changes nothing", "max_factor=2.5 changes nothing"),
        ("Use --method none.", 'Use method="none".'),
        ("only with --model bayes:", 'only with model="bayes":'),
        ("--method is required (--seed)", "method= is required (seed=)"),
        ("--bounds 0.5,3, or --missing age=-9.", 'bounds="0.5,3", or missing="age=-9".'),
        ("--missing 'my age=9' or --real", "missing='my age=9' or real="),
        ("'mood' leaks. Use --allow-leak mood.", """'mood' leaks. Use allow_leak="mood"."""),
        ("--pool-refreshments gives", "pool_refreshments=True gives"),
        ("--strata --psu", "strata= psu="),
        ("A case's --id and the respondents' --psu", "A case's id= and the respondents' psu="),
    ],
)
def test_flags_are_translated_to_keywords(message, expected):
    assert translate_message(message) == expected
    with keep_cli_flags():
        assert translate_message(message) == message


@pytest.mark.parametrize(
    "message",
    ["no column 'a --seed b'", """"it's --seed" twice""", "--nthreads", "in /data/--seed", "--seed.csv", "a--seed"],
)
def test_user_text_and_unknown_flags_are_unchanged(message):
    assert translate_message(message) == message


def test_worker_threads_leave_translation_to_the_caller():
    assert list(run_tasks(translate_message, ["--seed"], 2)) == ["--seed"]


def test_error_names_the_keyword_in_python_and_the_flag_in_the_command(data, sample_file, capsys):
    with pytest.raises(nr.InputError, match=r"^max_factor= cannot be -1"):
        run_weighting(data, max_factor=-1)

    assert run_command("weight", sample_file, "--max-factor", "-1", "--out", sample_file.with_name("out")) == 2
    assert "--max-factor cannot be '-1'" in capsys.readouterr().err

    job_file = sample_file.with_name("job.toml")
    job_file.write_text('file = "sample.csv"\nmax_factor = -1', encoding="utf-8")
    assert run_command("run", job_file) == 2
    assert "--max-factor cannot be -1" in capsys.readouterr().err
    with pytest.raises(nr.InputError, match=r"^max_factor= cannot be -1"):
        nr.run(job_file)


def test_finding_names_the_keyword_in_python_and_the_flag_in_the_command(data, sample_file, capsys):
    result = nr.sample(data, size=50, design="srs", strata="region")
    (finding,) = [finding for finding in result.findings if "strata=" in finding]
    assert isinstance(finding.code, nr.FindingCode)

    options = ["--size", 50, "--design", "srs", "--strata", "region", "--out", sample_file.with_name("out")]
    assert run_command("sample", sample_file, *options) == 0
    assert finding.replace("strata=", "--strata") in capsys.readouterr().out


def test_repeated_flag_becomes_one_keyword_that_resolves_the_error():
    frame = pd.DataFrame({"a": [1, 2, 3, 4, 5, -9] * 50, "b": [-9, 5, 4, 3, 2, 1] * 50, "r": [1, 1, 1, 0, 1] * 60})
    job = {"response": "r", "predictors": ["a"], "outcomes": ["a", "b"], "model": "logit", "replicates": 0}
    with pytest.raises(nr.InputError) as error:
        nr.weight(frame, **job)
    assert 'missing=["a=-9", "b=-9"] or' in str(error.value)
    result = nr.weight(frame, **job, missing=["a=-9", "b=-9"])
    assert result.estimates["estimate"].min() > 0
