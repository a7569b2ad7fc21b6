"""Subprocesses that are timed: the command, and workers that time their own work. For Unix."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parents[1]
CURRENT_SOURCE = BENCHMARKS_DIRECTORY.parent / "src"
# The unit of `ru_maxrss`.
_RSS_BYTES = 1 if sys.platform == "darwin" else 1024


class CommandUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gigabytes: float


def make_environment(source_directory: Path) -> dict[str, str]:
    """Return an environment in which Python imports the package from `source_directory`."""
    if not (source_directory / "nonresponse").is_dir():
        raise SystemExit(f"{source_directory} does not contain the package nonresponse.")
    return os.environ | {"PYTHONPATH": str(source_directory.resolve())}


def run_command(arguments: Sequence[str], directory: Path, source_directory: Path = CURRENT_SOURCE) -> CommandUsage:
    """Run the command of the version in `source_directory`, with `directory` as its working directory."""
    command = [sys.executable, "-m", "nonresponse", *arguments]
    log_path = directory / "command.log"
    environment = make_environment(source_directory)
    with log_path.open("w") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"{' '.join(command)} failed:\n{log_path.read_text()}")
    return CommandUsage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _RSS_BYTES / 1e9)


class WorkerError(Exception):
    """The worker exited before it answered."""


class Worker:
    """A process that reads settings as lines of JSON, and answers each with "ready" and then its work's seconds."""

    def __init__(self, command: Sequence[str | Path], source_directory: Path = CURRENT_SOURCE) -> None:
        # Unbuffered, so that `select` sees every line. The process group lets a timeout also end the children.
        self._process = subprocess.Popen(
            command,
            cwd=BENCHMARKS_DIRECTORY,
            env=make_environment(source_directory),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type not in (None, WorkerError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def time_run(self, settings: dict[str, Any], timeout: float | None = None) -> float:
        """Return the seconds of one run. Raise `TimeoutError` after `timeout` seconds, excluding the setup."""
        self._process.stdin.write(json.dumps(settings, default=str).encode() + b"\n")
        self._read_line(None)
        return float(self._read_line(timeout))

    def _read_line(self, timeout: float | None) -> bytes:
        if not select.select([self._process.stdout], [], [], timeout)[0]:
            raise TimeoutError
        if not (line := self._process.stdout.readline()):
            raise WorkerError
        return line
