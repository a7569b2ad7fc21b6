"""The `nonresponse` command."""

import atexit
import gc
import io
import logging
import os
import shutil
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nonresponse._runtime.memory import convert_memory_errors
from nonresponse._runtime.option_spelling import keep_cli_flags
from nonresponse._runtime.settings import Settings
from nonresponse._runtime.version import __version__
from nonresponse.cli.options import build_signature, collect_settings
from nonresponse.exceptions import InputError
from nonresponse.jobs.job import JobSpec
from nonresponse.jobs.output_directory import REPORT_FILE_NAME
from nonresponse.jobs.registry import GROUPS, JOBS
from nonresponse.jobs.run import run_job_file

if TYPE_CHECKING:
    from nonresponse.jobs.result import JobResult

EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130
_FULL_COLLECTION_THRESHOLD = 1000


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"nonresponse {__version__}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Nonresponse weights, honest standard errors and a report. Start with 'nonresponse demo'."""


def _save_and_print(result: JobResult, output_directory: Path) -> None:
    result.save(output_directory)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    findings = [
        textwrap.fill(f"{'Check' if finding.warning else 'Note'}: {finding}", width, subsequent_indent="  ")
        for finding in result.findings
    ]
    location = f"Saved in {output_directory}. Open {output_directory / REPORT_FILE_NAME}"
    parts = [result.format_summary(), "\n".join(findings), location]
    print("\n\n".join(filter(None, parts)))


def _make_command(job: JobSpec) -> Callable[..., None]:
    def run_command(**options: Any) -> None:
        paths = {key: options[key] for key in job.inputs if options[key]}
        result = job.run(paths, collect_settings(job, options), options["out"])
        _save_and_print(result, options["out"])

    run_command.__signature__ = build_signature(job)  # type: ignore[attr-defined]
    return run_command


def _run_saved_job(
    job_file: Annotated[Path, typer.Argument(metavar="JOB.toml", help="A job file, such as each run saves.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The output directory, in place of the job's.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--file", metavar="FILE", help="The input, in place of the job's.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to work on. The data travel to it.")
    ] = None,
) -> None:
    """Run a saved job again, exactly."""
    _save_and_print(*run_job_file(job_file, out, file, cluster))


def _build_app(arguments: list[str]) -> typer.Typer:
    """Return the application. Building options is slow, so only a command that is named in `arguments` gets them."""
    # A traceback's local variables would show confidential data.
    app = typer.Typer(
        callback=_handle_global_options, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
    )
    groups = {"": app}
    for job in JOBS.values():
        group, _, name = job.name.rpartition(" ")
        if group not in groups:
            groups[group] = typer.Typer(no_args_is_help=True, help=GROUPS[group])
            app.add_typer(groups[group], name=group)
        register_command = groups[group].command(name, help=job.summary, epilog=f"Example: {job.example}")
        register_command(_make_command(job) if name in arguments else lambda: None)
    app.command("run", epilog="Example: nonresponse run demo-results/job.toml --out again")(_run_saved_job)
    return app


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    # Full garbage collections, while the libraries load and again at exit, are slow and free almost nothing.
    gc.set_threshold(*gc.get_threshold()[:2], _FULL_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)
    # The command prints the findings itself.
    logging.getLogger("nonresponse").addHandler(logging.NullHandler())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        # On Windows, a pattern of columns such as rep* would otherwise turn into the names of files.
        with keep_cli_flags(), convert_memory_errors(Settings.format_memory_remedy()):
            _build_app(sys.argv[1:])(prog_name="nonresponse", windows_expand_args=False)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)
    except SystemExit as exit_request:
        if exit_request.code != EXIT_INTERRUPTED:
            raise
    print("Interrupted.", file=sys.stderr, flush=True)
    # Any save has been rolled back by now. An ordinary exit would wait for the tasks that are still running.
    os._exit(EXIT_INTERRUPTED)
