"""Prints the time and peak memory of the `weight` command on large simulated samples, as Markdown. For Unix."""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

from timing.markdown import format_seconds, format_table
from timing.processes import CURRENT_SOURCE, run_command

ARGUMENTS = (
    "weight ../sample.csv --id id --response responded --predictors region,age,sex,education,area,tenure "
    "--base-weight base_weight --strata region --outcomes income,smoker,health --replicates"
)
_DEFAULT_SIZES = ["100000:50", "1000000:50", "1000000:500"]
_WARM_UP_SIZE = "1000:10"


def write_sample(case_count: int, path: Path) -> None:
    # Imported here, to keep the parent process small.
    survey = import_module("nonresponse.datasets.survey")
    survey.simulate_survey(case_count, 1)[1].to_csv(path, index=False)


def measure_size(size: str, versions: dict[str, Path]) -> list[list[str]]:
    """Return a table row for each version."""
    case_count, replicate_count = map(int, size.split(":"))
    rows = []
    with tempfile.TemporaryDirectory() as parent:
        # A child's peak memory starts at its parent's, so this process must never hold the sample.
        with ProcessPoolExecutor(1) as executor:
            executor.submit(write_sample, case_count, Path(parent, "sample.csv")).result()
        for label, source_directory in versions.items():
            with tempfile.TemporaryDirectory(dir=parent) as directory:
                usage = run_command([*ARGUMENTS.split(), str(replicate_count)], Path(directory), source_directory)
            times = map(format_seconds, (usage.seconds, usage.cpu_seconds))
            rows.append([f"{case_count:,}", str(replicate_count), label, *times, f"{usage.peak_gigabytes:.2f} GB"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=_DEFAULT_SIZES, metavar="CASES:REPLICATES")
    parser.add_argument("--other", type=Path, metavar="SRC", help="also run the version in this src directory")
    options = parser.parse_args()
    versions = {"This": CURRENT_SOURCE} | ({"Other": options.other} if options.other else {})
    # The first run of a version compiles its kernels.
    measure_size(_WARM_UP_SIZE, versions)
    with tempfile.TemporaryDirectory() as directory:
        print(f"`--help` answers in {run_command(['--help'], Path(directory)).seconds:.2f} s.", end="\n\n")
    rows = []
    for size in options.sizes:
        for row in measure_size(size, versions):
            print("; ".join(row), file=sys.stderr, flush=True)
            rows.append(row)
    print(format_table(["Cases", "Replicates", "Version", "Seconds", "CPU seconds", "Peak memory"], rows))


if __name__ == "__main__":
    main()
