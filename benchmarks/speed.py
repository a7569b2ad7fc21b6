"""Times models and jobs beside their peers, on simulated data. For Unix.

Each cell's details go to standard error when it ends, and the Markdown tables to standard output.
"""

import argparse
import logging
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nonresponse import InputError

from timing.markdown import format_ratio, format_seconds, format_table
from timing.measurement import measure_min_seconds, time_call
from timing.peer_timing import MIN_TOTAL_SECONDS, PeerResult, time_peer
from timing.processes import run_command
from timing.tasks import DEFAULT_SHAPES, TASKS, Task
from timing.workloads import SHAPES, Shape, Workload

SCALED_MARK = "†"
_WARM_UP_SHAPE = Shape(1000)
# A peer is stopped when it exceeds an earlier peer's time by this margin, since it cannot be the fastest.
_SLOWER_PEER_MARGIN_SECONDS = 0.5


class Cell(NamedTuple):
    python_seconds: float
    command_seconds: float | None
    peers: list[PeerResult]

    def format_speedup(self) -> str:
        if not self.peers:
            return ""
        best = min(self.peers, key=lambda peer: peer.timing.seconds)
        if np.isinf(best.timing.seconds):
            return "peer fails"
        ratio = format_ratio(best.timing.seconds / self.python_seconds)
        return f"{'> ' if best.timed_out else ''}{ratio}{SCALED_MARK if best.timing.measured_count else ''}"

    def format_times(self) -> str:
        return " / ".join(format_seconds(value) for value in (self.python_seconds, self.command_seconds) if value)


def format_propensity_error(propensities: np.ndarray | None, workload: Workload) -> str:
    if propensities is None:
        return ""
    return f" (RMSE {np.sqrt(np.mean((propensities - workload.complete['truth']) ** 2)):.3f})"


def describe_peer(peer: PeerResult, task: Task, workload: Workload) -> str:
    if np.isinf(peer.timing.seconds):
        return f"{peer.name} failed"
    text = f"{peer.name} {'> ' if peer.timed_out else ''}{format_seconds(peer.timing.seconds)} s"
    if peer.timing.measured_count:
        text += f" (scaled from {peer.timing.measured_count} {task.scaled_setting})"
    return text + format_propensity_error(peer.propensities, workload)


def time_peers(task: Task, workload: Workload, timeout: float) -> list[PeerResult]:
    for name in task.peer_tables or task.tables:
        workload.write_file(name)
    settings = {"predictors": workload.predictors} | task.make_settings(workload) | task.peer_settings
    results = []
    for peer in task.peers:
        results.append(time_peer(peer, workload.directory, settings, task.scaled_setting, timeout))
        timeout = min(timeout, results[-1].timing.seconds + _SLOWER_PEER_MARGIN_SECONDS)
    return results


def measure_cell(task: Task, workload: Workload, options: argparse.Namespace) -> tuple[Cell, str]:
    """Return the cell, and a line with each program's time and accuracy."""
    run = task.prepare_call(workload)
    seconds, result = time_call(run)
    if seconds < MIN_TOTAL_SECONDS:
        seconds = min(seconds, measure_min_seconds(lambda: time_call(run)[0], MIN_TOTAL_SECONDS))
    command_seconds = None
    if options.commands and (arguments := task.build_arguments(workload)):
        with tempfile.TemporaryDirectory() as directory:
            command_seconds = run_command(arguments, Path(directory)).seconds
    peers = time_peers(task, workload, options.timeout) if task.peers and not options.no_peers else []
    cell = Cell(seconds, command_seconds, peers)
    error = format_propensity_error(getattr(result, "propensity_", None), workload)
    details = [f"ours {cell.format_times()} s{error}", *(describe_peer(peer, task, workload) for peer in peers)]
    return cell, "; ".join(details)


def select_cells(options: argparse.Namespace) -> dict[str, list[str]]:
    """Return the shapes to run for each task."""
    shapes_by_task = {}
    for name in options.tasks or [name for name in TASKS if options.all or name in DEFAULT_SHAPES]:
        shapes = options.shapes or (SHAPES if options.all else DEFAULT_SHAPES.get(name, ["usual"]))
        shapes_by_task[name] = [shape for shape in shapes if shape in TASKS[name].shapes]
    return shapes_by_task


def warm_up(task_names: list[str]) -> None:
    """Import the modules and load the kernels, which no cell includes."""
    with tempfile.TemporaryDirectory() as directory:
        workload = Workload(_WARM_UP_SHAPE, 0, Path(directory))
        for name in task_names:
            TASKS[name].prepare_call(workload)()


def print_tables(cells: dict[str, dict[str, Cell]], shapes: list[str]) -> None:
    def format_row(row: dict[str, Cell], format_cell: Callable[[Cell], str]) -> list[str]:
        return [format_cell(row[shape]) if shape in row else "" for shape in shapes]

    speedup_rows = [
        [f"`{name}`", TASKS[name].peer_label, *format_row(row, Cell.format_speedup)]
        for name, row in cells.items()
        if any(cell.peers for cell in row.values())
    ]
    print(format_table(["Times as fast", "Peers", *shapes], speedup_rows), end="\n\n")
    time_rows = [[f"`{name}`", *format_row(row, Cell.format_times)] for name, row in cells.items() if row]
    print(format_table(["Our seconds", *shapes], time_rows))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", choices=TASKS, metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, help="by default, those of the published table")
    parser.add_argument("--all", action="store_true", help="default to every task and shape, which takes hours")
    parser.add_argument("--commands", action="store_true", help="also time each job through the command")
    parser.add_argument("--no-peers", action="store_true", help="time only this package")
    parser.add_argument("--timeout", type=float, default=90, help="the maximum seconds of one run of a peer")
    parser.add_argument("--seed", type=int, default=1, help="the seed of the simulated data")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    logging.disable(logging.WARNING)
    start = time.perf_counter()
    shapes_by_task = select_cells(options)
    shapes = [shape for shape in SHAPES if any(shape in selected for selected in shapes_by_task.values())]
    cells: dict[str, dict[str, Cell]] = {name: {} for name in shapes_by_task}
    warm_up(list(shapes_by_task))
    for shape in shapes:
        with tempfile.TemporaryDirectory() as directory:
            workload = Workload(SHAPES[shape], options.seed, Path(directory))
            for name in (name for name, selected in shapes_by_task.items() if shape in selected):
                try:
                    cells[name][shape], details = measure_cell(TASKS[name], workload, options)
                    details = f"[{cells[name][shape].format_speedup()}] {details}"
                except InputError as error:
                    details = f"refused. {error}"
                print(f"{time.perf_counter() - start:4.0f} s  {name}, {shape}: {details}", file=sys.stderr, flush=True)
    print_tables(cells, shapes)


if __name__ == "__main__":
    main()
