"""Store the outputs of a simulation's completed tasks, so that an interrupted run can resume."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import joblib
import numpy as np

from nonresponse._runtime.parallel import check_cluster, run_tasks
from nonresponse._runtime.version import __version__
from nonresponse.findings import FindingCode, Findings
from nonresponse.io.atomic import write_files
from nonresponse.jobs.result import JobResult
from nonresponse.jobs.shared_settings import StudySettings

NamedArrays = dict[str, np.ndarray]


class CheckpointStore:
    """The task outputs of one study, in a directory whose name is a hash of the version, `settings` and `data`."""

    def __init__(self, settings: StudySettings, *data: Any) -> None:
        check_cluster(settings.cluster)
        self.settings = settings
        self.directory: Path | None = None
        if settings.checkpoint:
            key = joblib.hash([__version__, settings.to_job_dict() | {"jobs": None}, *data])
            self.directory = Path(settings.checkpoint).absolute() / f".unfinished-{key}"

    def run_tasks[T](
        self, function: Callable[[T], NamedArrays], tasks: Sequence[T], label: str, findings: Findings
    ) -> list[NamedArrays]:
        """Return `function(task)` for each of `tasks`, computing only the outputs that are not stored."""
        outputs = self._load_outputs(len(tasks))
        if outputs:
            findings.add_note(
                FindingCode.RESUMED_FROM_CHECKPOINT,
                f"{len(outputs):,} of {len(tasks):,} parts were taken from an interrupted run.",
            )
        pending_indices = [index for index in range(len(tasks)) if index not in outputs]
        pending_tasks = [tasks[index] for index in pending_indices]
        new_outputs = run_tasks(function, pending_tasks, self.settings.jobs, label, self.settings.cluster)
        for index, arrays in zip(pending_indices, new_outputs, strict=True):
            outputs[index] = arrays
            if self.directory:
                write_files({self.directory / f"{index}.npz": partial(_write_arrays, arrays)})
        return [outputs[index] for index in range(len(tasks))]

    def discard(self) -> None:
        """Delete the stored outputs."""
        if self.directory:
            shutil.rmtree(self.directory, ignore_errors=True)

    def _load_outputs(self, task_count: int) -> dict[int, NamedArrays]:
        outputs: dict[int, NamedArrays] = {}
        if self.directory is None or not self.directory.is_dir():
            return outputs
        for index in range(task_count):
            # A task whose file is missing or damaged is run again.
            with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(self.directory / f"{index}.npz") as file:
                outputs[index] = dict(file)
        return outputs


@dataclass(kw_only=True, repr=False, eq=False)
class StudyResult(JobResult):
    """A result whose checkpoint is deleted once the result is saved."""

    checkpoint: CheckpointStore

    def save(self, folder: str | PathLike[str]) -> Path:
        path = super().save(folder)
        self.checkpoint.discard()
        return path


def _write_arrays(arrays: Any, path: Path) -> None:
    with path.open("wb") as file:
        np.savez(file, **arrays)
