"""Run a job file."""

import logging
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nonresponse._runtime.messages import format_suggestion
from nonresponse._runtime.option_spelling import translate_errors
from nonresponse._runtime.settings import RUNTIME_ONLY_OPTIONS
from nonresponse.data.settings import FileSettings
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode
from nonresponse.io.paths import is_same_path
from nonresponse.jobs.job import InputKind, JobSpec
from nonresponse.jobs.job_file import JOB_FILE_NAME, PATH_TABLE_SETTINGS, JobFile, get_file_roles
from nonresponse.jobs.registry import JOBS

if TYPE_CHECKING:
    from nonresponse.jobs.result import JobResult


@translate_errors()
def run(
    job_file: str | PathLike[str],
    *,
    out: str | PathLike[str] | None = None,
    file: str | PathLike[str] | None = None,
    cluster: str | None = None,
) -> Any:
    """Run a job file and save its results, as the command does.

    Parameters
    ----------
    job_file : str or path
        A job file, or a directory that holds a job.toml.
    out : str or path, optional
        The output directory, in place of the job file's.
    file : str or path, optional
        The input file, in place of the job file's.
    cluster : str, optional
        The address of a Dask scheduler. The data are sent to it.

    Returns
    -------
    JobResult
        The result of the job's function. Its subclass, such as `WeightResult`, depends on the job file.

    Examples
    --------
    >>> pd.DataFrame({"id": range(100)}).to_csv("frame.csv", index=False)
    >>> directory = nr.sample(nr.read("frame.csv"), size=10, seed=1).save("drawn")
    >>> len(nr.run(directory, file="frame.csv", out="again").sample)
    10
    """
    result, output_directory = run_job_file(
        Path(job_file), Path(out) if out else None, Path(file) if file else None, cluster
    )
    result.save(output_directory)
    return result


def run_job_file(
    path: Path, output_directory: Path | None, input_path: Path | None, cluster: str | None
) -> tuple[JobResult, Path]:
    """Run the job file at `path`, and return the unsaved result and the directory to save it in."""
    job_file = JobFile.load(path / JOB_FILE_NAME if path.is_dir() else path)
    job = _get_job(job_file)
    paths = _resolve_inputs(job_file, job, input_path)
    stored_directory = job_file.path.parent / str(job_file.entries.get("out", job.default_output))
    output_directory = output_directory or stored_directory
    options = _resolve_options(job_file, job, stored_directory, output_directory)
    if cluster:
        options["cluster"] = cluster
    result = job.run(paths, options, output_directory, job_file.get_external_paths(), job_file.path.parent)
    if job_file.implied_entries and "total" in getattr(result.settings, "statistics", ()):
        result.findings.add_note(
            FindingCode.JOB_FILE_MIGRATED,
            f'{job_file.path.name} has format 1, so it ran with item_nonresponse = "exclude": totals leave out missing '
            'answers, as they did in version 0.1.0. Write item_nonresponse = "adjust" in it to correct them.',
        )
    for key, checksum in job_file.get_metadata("sha256", dict).items():
        is_overridden = key == "file" and input_path is not None
        if not is_overridden and result.source.checksums.get(key, checksum) != checksum:
            message = f"{result.source.paths[key].name} has changed since this job was saved."
            result.findings.add_warning(FindingCode.INPUT_CHANGED, message)
            logging.getLogger("nonresponse").warning(message)
    return result, output_directory


def _get_job(job_file: JobFile) -> JobSpec:
    """Return the job that `job_file` names. Raise `InputError` if there is none, or a runtime-only option is set."""
    if job_file.job not in JOBS:
        suggestion = format_suggestion(job_file.job, JOBS)
        raise InputError(f"{job_file.path} names the job '{job_file.job}', which does not exist. {suggestion}")
    for key in RUNTIME_ONLY_OPTIONS:
        if key in job_file.entries:
            raise InputError(
                f"{job_file.path} sets '{key}', which a job file may not, since it says where the data go. Remove it."
            )
    return JOBS[job_file.job]


def _resolve_inputs(job_file: JobFile, job: JobSpec, input_path: Path | None) -> dict[str, Any]:
    """Return the paths of the job's inputs, with `input_path` in place of the stored "file"."""
    if input_path and "file" not in job.inputs:
        raise InputError(f"--file does not apply: the job '{job.name}' reads no file.")
    paths = {key: job_file.resolve_paths(key) for key in job.inputs if key in job_file.entries}
    if input_path:
        paths["file"] = input_path
    for key, job_input in job.inputs.items():
        if job_input.is_required and key not in paths:
            raise InputError(
                f"{job_file.path} names no input, as when it is saved from Python. "
                f'Add a line {key} = "PATH" at its top.'
            )
    for key, value in paths.items():
        is_valid_list = isinstance(value, list) and job.inputs[key].kind is InputKind.PATHS
        if not isinstance(value, Path) and not is_valid_list:
            raise InputError(f"In {job_file.path}, '{key}' must be one path.")
    return paths


def _resolve_options(job_file: JobFile, job: JobSpec, stored_directory: Path, output_directory: Path) -> dict[str, Any]:
    """Return the stored settings, with their paths resolved. Outputs in `stored_directory` go to `output_directory`."""
    options = {key: value for key, value in job_file.entries.items() if key not in {"out", *job.inputs}}
    for key, role in (get_file_roles(job.settings) | get_file_roles(FileSettings)).items():
        if isinstance(options.get(key), str):
            path = job_file.resolve_paths(key, role)
            if role == "output" and is_same_path(path.parent, stored_directory):
                path = output_directory / path.name
            options[key] = str(path)
        elif key in PATH_TABLE_SETTINGS and key in options:
            options[key] = job_file.resolve_paths(key)
    return options
