"""Record every job's outputs on simulated inputs, and compare a later version with the record.

python benchmarks/compare_outputs.py record DIR    (before a refactoring)
python benchmarks/compare_outputs.py check DIR [PATTERN ...]

A check covers the tables, the JSON files and the numbers in the reports. It also prints each scenario's CPU time over
the recorded one.
"""

import argparse
import contextlib
import io
import json
import re
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import nonresponse as nr
from nonresponse.cli.main import main

TOLERANCE = 1e-9
MODELS = (
    "stack",
    "logit",
    "probit",
    "stepwise",
    "bayes",
    "cart",
    "ctree",
    "chaid",
    "mob",
    "forest",
    "boosting",
    "bart",
)
SAMPLE = "field.csv --id id --response responded --predictors region,age,sex,education --base-weight base_weight"
WEIGHT = f"weight {SAMPLE} --outcomes income,smoker"
CALLS = (
    "--calls inputs/calls.csv --cases inputs/cases.csv --id id --date date --time hour --result result "
    "--complete interview --noncontact noncontact --contact contact --refusal refusal --appointment appointment "
    "--ineligible vacant --predictors area,dwelling,age"
)
PANEL = "panel inputs/panel.csv --id id --wave wave --response responded --predictors sex,age --outcomes income"
STUDY = "simulate weighting inputs/population.csv --predictors age,sex,education --outcomes income,smoker --size 600"
STAGES = (
    "weight field.csv --id id --base-weight base_weight --strata region --response outcome --respondent 110 "
    "--nonrespondent 210,220 --unknown 310 --ineligible 450 --stage contact=220 --predictors region,age,sex "
    "--check-on tenure --selection-weight adults --totals totals.csv --population 800000 --trim 4 --outcomes income"
)
SCENARIOS = {
    "demo": "demo --replicates 10",
    "weight-default": f"{WEIGHT} --strata region --by sex --statistics mean,total,median --replicates 30",
    "weight-households": f"{WEIGHT} --psu household --refit all --set n_estimators=40 --replicates 4",
    "weight-fpc": f"{WEIGHT} --strata region --psu psu --fpc 0.4 --model logit --ratios income/age --replicates 30",
    "weight-jackknife": f"{WEIGHT} --strata region --psu psu --variance jackknife --method classes --model logit",
    "weight-cells": f"{WEIGHT} --method cells --trim 3 --replicates 20",
    "weight-leaves": f"{WEIGHT} --method cells --model ctree --replicates 10",
    "weight-raking": f"{WEIGHT} --method none --totals totals.csv --population 800000 --trim 0.4,2 --replicates 20",
    "weight-stages": f"{STAGES} --replicates 20",
    **{f"model-{name}": f"{WEIGHT} --model {name} --method inverse --replicates 2" for name in MODELS},
    "estimate": "estimate inputs inputs/sample.csv --outcomes health,income --by sex,area --quantiles 0.1,0.9",
    "compare": f"compare {SAMPLE} --models logit,ctree,forest",
    "compare-households": f"compare {SAMPLE} --models cart,bayes --household household",
    "predict": "predict recorded/compare/model.zip field.csv",
    "prior-history": f"prior history {CALLS} --only period=1",
    "prior-experts": "prior experts inputs/experts.csv --baseline 24",
    "prior-literature": "prior literature inputs/literature.csv",
    "questionnaire": "questionnaire inputs/cases.csv --predictors area,dwelling,age --baseline 24",
    "daily": f"daily {CALLS} --only period=2 --prior recorded/prior-history/prior.json --as-of 2025-04-20",
    "daily-early": f"daily {CALLS} --only period=1 --as-of 2025-01-20",
    "backtest": f"backtest {CALLS} --only period=2 --prior history=recorded/prior-history/prior.json",
    "panel-default": f"{PANEL} --household household --by sex --replicates 10",
    "panel-logit": f"{PANEL} --models logit --model logit --estimate-with all_waves_weight --replicates 10",
    "sample-strata": "sample inputs/population.csv --size 500 --strata region,sex --seed 3",
    "sample-neyman": "sample inputs/population.csv --size 300 --strata sex --design neyman --outcomes income --seed 4",
    "simulate-designs": "simulate designs --odds-ratio 2 --prevalence 0.1 --x-mean 6 --samples 100",
    "simulate-weighting": f"{STUDY} --models logit,ctree --samples 4 --replicates 5",
    "simulate-weighting-default": f"{STUDY} --models stack --methods balanced --samples 3 --replicates 5",
}


def run_command(command: str, output_directory: str) -> float:
    """Run the command in this process, and return its CPU seconds."""
    shutil.rmtree(output_directory, ignore_errors=True)
    arguments = ["nonresponse", *shlex.split(command), "--out", output_directory]
    start = time.process_time()
    with mock.patch.object(sys, "argv", arguments), contextlib.redirect_stdout(io.StringIO()):
        try:
            main()
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"Exit status {stop.code}: {command}") from None
    return time.process_time() - start


def write_inputs() -> None:
    run_command("demo --replicates 20", "inputs")
    sample = nr.read("inputs/sample.csv").head(2000)
    rng = np.random.default_rng(0)
    nonresponse_codes = rng.choice([210, 220, 310, 450], len(sample), p=[0.5, 0.3, 0.1, 0.1])
    sample["outcome"] = np.where(sample["responded"] == 1, 110, nonresponse_codes)
    sample["adults"] = rng.integers(1, 4, len(sample))
    sample["household"] = np.arange(len(sample)) // 3
    sample["psu"] = np.arange(len(sample)) % 8
    sample.to_csv("field.csv", index=False)
    totals = "variable,level,percent\nsex,female,51\nsex,male,49\narea,urban,65\narea,rural,35\n"
    Path("totals.csv").write_text(totals, encoding="utf-8")


def read_tables(directory: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    for path in sorted(directory.iterdir()):
        match path.suffix:
            case ".csv":
                yield path.name, pd.read_csv(path)
            case ".parquet":
                yield path.name, pd.read_parquet(path)
            case ".xlsx":
                for sheet, table in pd.read_excel(path, None, engine="calamine").items():
                    yield f"{path.name}:{sheet}", table
            case ".json" | ".html":
                # Wording may change, so only the numbers are compared.
                text = re.sub(r"(?s)<(svg|style).*?</\1>|<[^>]*>", " ", path.read_text(encoding="utf-8"))
                numbers = re.findall(r"(?<![\w.])-?\d+\.\d+(?:e[-+]?\d+)?", text)
                yield path.name, pd.DataFrame({"number": np.array(numbers, float)})


def find_differences(expected_directory: Path, actual_directory: Path) -> Iterator[str]:
    actual_tables = dict(read_tables(actual_directory))
    for name, expected in read_tables(expected_directory):
        try:
            pd.testing.assert_frame_equal(actual_tables[name], expected, rtol=TOLERANCE, atol=TOLERANCE)
        except (AssertionError, KeyError) as error:
            yield f"{name}: {' '.join(str(error).split())[:300]}"


def record_outputs() -> None:
    write_inputs()
    seconds = {name: run_command(command, f"recorded/{name}") for name, command in SCENARIOS.items()}
    Path("seconds.json").write_text(json.dumps(seconds), encoding="utf-8")


def check_outputs(patterns: list[str]) -> int:
    """Return the number of scenarios whose outputs differ from the record."""
    recorded_seconds = json.loads(Path("seconds.json").read_text(encoding="utf-8"))
    failure_count = 0
    for name, command in SCENARIOS.items():
        if any(fnmatch(name, pattern) for pattern in patterns):
            seconds = run_command(command, f"checked/{name}")
            differences = list(find_differences(Path("recorded", name), Path("checked", name)))
            print(
                f"{name}: {'; '.join(differences) or 'unchanged'} (time ratio {seconds / recorded_seconds[name]:.2f})"
            )
            failure_count += bool(differences)
    return failure_count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="scenario names, with wildcards")
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(options.directory):
        sys.exit(record_outputs() if options.action == "record" else check_outputs(options.patterns))
