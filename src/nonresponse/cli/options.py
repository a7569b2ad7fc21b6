"""Derive a command's parameters from its job's settings."""

import inspect
from pathlib import Path
from typing import Any

import typer
from pydantic.fields import FieldInfo

from nonresponse._runtime.option_types import get_input_types
from nonresponse._runtime.settings import format_cli_flag, get_option_spec, split_list
from nonresponse.jobs.job import InputKind, JobInput, JobSpec


def format_default(field: FieldInfo) -> str:
    """Return the default of `field` as it is typed in a command, or "" if it is required or off by default."""
    if field.is_required() or not field.default:
        return ""
    values = field.default if isinstance(field.default, list) else [field.default]
    return ",".join(f"{value:g}" if isinstance(value, float) else str(value) for value in values)


def build_signature(job: JobSpec) -> inspect.Signature:
    """Return the signature from which typer builds the command of `job`."""
    parameters = [_make_input_parameter(key, job_input) for key, job_input in job.inputs.items()]
    output_option = typer.Option(Path(job.default_output), metavar="DIR", help="The output directory.")
    parameters.append(_make_parameter("out", Path, output_option))
    parameters += [_make_option_parameter(key, field) for key, field in job.option_fields.items()]
    return inspect.Signature(parameters)


def collect_settings(job: JobSpec, options: dict[str, Any]) -> dict[str, Any]:
    """Return the settings among the parsed `options` that the user gave, with lists split at commas."""
    settings = {}
    for key, field in job.option_fields.items():
        value = options[key]
        if not value:
            continue
        if list in get_input_types(field):
            value = [item for text in value for item in split_list(text)]
        settings[key] = value
    return settings


def _make_parameter(name: str, annotation: Any, declaration: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=declaration, annotation=annotation)


def _make_input_parameter(key: str, job_input: JobInput) -> inspect.Parameter:
    default = ... if job_input.is_required else None
    annotation = list[Path] if job_input.kind is InputKind.PATHS else Path
    if job_input.is_option:
        declaration = typer.Option(default, format_cli_flag(key), help=job_input.help, metavar=job_input.metavar)
    else:
        declaration = typer.Argument(default, help=job_input.help, metavar=job_input.metavar)
    return _make_parameter(key, annotation, declaration)


def _make_option_parameter(key: str, field: FieldInfo) -> inspect.Parameter:
    spec = get_option_spec(field)
    declaration = typer.Option(
        ... if field.is_required() else None,
        format_cli_flag(key),
        help=field.description,
        metavar=spec.metavar or None,
        rich_help_panel=spec.panel,
        show_default=format_default(field) or False,
    )
    # Values arrive as text and the settings validate them, so that the command and Python give the same errors.
    input_types = get_input_types(field)
    if list in input_types or dict in input_types:
        return _make_parameter(key, list[str] | None, declaration)
    return _make_parameter(key, bool | None if input_types == [bool] else str | None, declaration)
