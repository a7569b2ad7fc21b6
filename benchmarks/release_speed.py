"""Times this checkout beside another version of the package, in one run, and prints a Markdown table. For Unix."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from timing.markdown import format_ratio, format_seconds, format_table
from timing.measurement import Timing, measure_min_seconds, measure_scaled
from timing.processes import CURRENT_SOURCE, Worker, run_command
from timing.tasks import TASKS
from timing.workloads import REPLICATE_COUNT, SHAPES, Shape, Workload

_MIN_TOTAL_SECONDS = 2.0
_SCALING_BUDGET_SECONDS = 12.0
_MIN_REPLICATE_COUNT = 10
_COMMAND_RUN_COUNT = 4
_WARM_UP_SHAPE = Shape(1000)


class Row(NamedTuple):
    label: str
    task: str
    shape: str
    part: Literal["replicates", "full sample", "job", "command"]


ROWS = {
    "replicates-usual": Row("Replicate phase, 5,000 cases", "weight", "usual", "replicates"),
    "replicates-large": Row("Replicate phase, 50,000 cases", "weight", "large", "replicates"),
    "replicates-wide": Row("Replicate phase, 300 predictors", "weight", "wide", "replicates"),
    "fit-usual": Row("Full-sample fit, 3 outcomes", "weight", "usual", "full sample"),
    "fit-outcomes": Row("Full-sample fit, 30 outcomes", "weight", "outcomes", "full sample"),
    "panel-usual": Row("`panel`, 5,000 persons", "panel", "usual", "job"),
    "panel-replicates": Row("Its replicate phase", "panel", "usual", "replicates"),
    "command": Row("The whole `weight` command, 5,000 cases", "weight", "usual", "command"),
    "panel-wide": Row("`panel`, 300 predictors", "panel", "wide", "job"),
}
_DEFAULT_ROWS = [name for name in ROWS if name != "panel-wide"]


@contextmanager
def open_workload(shape: Shape, seed: int) -> Iterator[Workload]:
    with tempfile.TemporaryDirectory() as directory:
        yield Workload(shape, seed, Path(directory))


def time_job(worker: Worker, task_name: str, workload: Workload, replicate_count: int) -> float:
    task = TASKS[task_name]
    settings = task.make_settings(workload) | {"replicates": replicate_count}
    return worker.time_run({"job": task.job, "path": workload.write_file(task.tables[0]), "settings": settings})


def time_command(row: Row, workload: Workload, source_directory: Path) -> float:
    with tempfile.TemporaryDirectory() as directory:
        return run_command(TASKS[row.task].build_arguments(workload), Path(directory), source_directory).seconds


def measure_row(row: Row, workload: Workload, source_directory: Path, *, may_scale: bool) -> Timing:
    """Time the version in `source_directory`. If `may_scale`, a slow job is extrapolated from fewer replicates."""
    if row.part == "command":
        return Timing(measure_min_seconds(lambda: time_command(row, workload, source_directory), 0, _COMMAND_RUN_COUNT))

    def measure(replicate_count: int) -> float:
        return measure_min_seconds(lambda: time_job(worker, row.task, workload, replicate_count), _MIN_TOTAL_SECONDS)

    with Worker([sys.executable, "-m", "timing.version_worker"], source_directory) as worker:
        with open_workload(_WARM_UP_SHAPE, 0) as warm_up_workload:
            time_job(worker, row.task, warm_up_workload, _MIN_REPLICATE_COUNT)
        if row.part == "full sample":
            return Timing(measure(0))
        min_count = _MIN_REPLICATE_COUNT if may_scale else REPLICATE_COUNT
        timing = measure_scaled(measure, min_count, REPLICATE_COUNT, _SCALING_BUDGET_SECONDS)
        return timing._replace(seconds=timing.seconds - measure(0)) if row.part == "replicates" else timing


def format_timing(timing: Timing) -> str:
    suffix = f" (scaled from {timing.measured_count} replicates)" if timing.measured_count else ""
    return format_seconds(timing.seconds) + suffix


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source_directory", type=Path, help="the src directory of the other version")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=_DEFAULT_ROWS, help="by default, all but panel-wide")
    parser.add_argument("--seed", type=int, default=1, help="the seed of the simulated data")
    options = parser.parse_args()
    table_rows = []
    for row in (ROWS[name] for name in options.rows):
        with open_workload(SHAPES[row.shape], options.seed) as workload:
            other = measure_row(row, workload, options.source_directory, may_scale=True)
            current = measure_row(row, workload, CURRENT_SOURCE, may_scale=False)
        speedup = format_ratio(other.seconds / current.seconds)
        table_rows.append([row.label, format_timing(other), format_timing(current), speedup])
        print("; ".join(table_rows[-1]), file=sys.stderr, flush=True)
    print(format_table(["Work", "Other version, s", "This version, s", "Times as fast"], table_rows))


if __name__ == "__main__":
    main()
