"""Declare settings. The Python keywords, the command's options and the job file's keys are derived from them."""

import csv
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Annotated, Any, Literal, Self, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from nonresponse._runtime.messages import format_list, format_suggestion
from nonresponse.exceptions import InputError

# These are never stored in a job file, since repeating a saved job must not send its data anywhere unasked.
RUNTIME_ONLY_OPTIONS = ("cluster", "checkpoint")
# The options that a job's memory grows with.
_MEMORY_OPTIONS = ("replicates", "samples", "population_size", "predictors", "outcomes", "by", "models", "jobs")

type FileRole = Literal["input", "output"]


def split_list(text: str) -> list[str]:
    """Split `text` at commas. A value that holds a comma is quoted as in CSV."""
    items = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    return [item.strip() for item in items if item.strip()]


def to_list(value: Any) -> Any:
    """Convert None, comma-separated text, a collection or a scalar to a list of strings."""
    if value is None:
        return []
    if isinstance(value, str):
        return split_list(value)
    return [str(item) for item in value] if isinstance(value, Iterable) else [str(value)]


def split_text(value: Any) -> Any:
    """Split text at commas, and wrap a number in a list. Return any other `value` unchanged."""
    if isinstance(value, str):
        return split_list(value)
    return [value] if isinstance(value, Real) else value


def _to_unique_list(value: Any) -> list[str]:
    return list(dict.fromkeys(to_list(value)))


def _parse_pairs(value: Any, *, allow_bare_names: bool = False) -> Iterator[tuple[str, Any]]:
    """Yield the items of a mapping, or the name and value of each "NAME=VALUE" text."""
    if not value:
        return
    if isinstance(value, Mapping):
        yield from value.items()
        return
    is_scalar = isinstance(value, str) or not isinstance(value, Iterable)
    for text in [value] if is_scalar else value:
        name, separator, item = str(text).partition("=")
        if allow_bare_names and not separator:
            yield from ((bare_name, []) for bare_name in split_list(name))
        elif name.strip() and item.strip():
            yield name.strip(), item.strip()
        else:
            raise ValueError("write it as NAME=VALUE")


def _parse_codes_by_column(value: Any, *, allow_bare_names: bool) -> dict[str, list[str]]:
    codes_by_column: dict[str, list[str]] = {}
    for column, codes in _parse_pairs(value, allow_bare_names=allow_bare_names):
        codes_by_column.setdefault(column, []).extend(to_list(codes))
    return codes_by_column


def _parse_scalar(value: Any) -> Any:
    """Convert a NumPy scalar, or text that is "none" or a TOML literal, to a Python value."""
    if not isinstance(value, str):
        return value.item() if hasattr(value, "item") else value
    if value.casefold() == "none":
        return None
    try:
        return tomllib.loads(f"value = {value.casefold()}")["value"]
    except tomllib.TOMLDecodeError:
        return value


def _parse_parameters(value: Any) -> dict[str, Any]:
    return {name: _parse_scalar(text) for name, text in _parse_pairs(value)}


def _parse_grids(value: Any) -> dict[str, list[Any]]:
    grids = {}
    for name, text in _parse_pairs(value):
        items = split_text(text)
        if not isinstance(items, Iterable):
            items = [items]
        grids[name] = [_parse_scalar(item) for item in items]
    return grids


def _parse_uniquely_named_values(value: Any) -> dict[str, Any]:
    pairs = list(_parse_pairs(value))
    values_by_name = dict(pairs)
    if len(values_by_name) < len(pairs):
        raise ValueError("give each its own name")
    return values_by_name


UniqueStrings = Annotated[list[str], BeforeValidator(_to_unique_list)]
StringList = Annotated[list[str], BeforeValidator(to_list)]
ProportionList = Annotated[list[Annotated[float, Field(gt=0, lt=1)]], BeforeValidator(to_list)]
PositiveFloatList = Annotated[list[Annotated[float, Field(gt=0, allow_inf_nan=False)]], BeforeValidator(to_list)]
CodesByColumn = Annotated[
    dict[str, list[str]], BeforeValidator(partial(_parse_codes_by_column, allow_bare_names=False))
]
NamesWithCodes = Annotated[
    dict[str, list[str]], BeforeValidator(partial(_parse_codes_by_column, allow_bare_names=True))
]
ModelParameters = Annotated[dict[str, Any], BeforeValidator(_parse_parameters)]
ParameterGrids = Annotated[dict[str, list[Any]], BeforeValidator(_parse_grids)]
NamedValues = Annotated[dict[str, Any], BeforeValidator(_parse_uniquely_named_values)]


@dataclass(frozen=True)
class OptionSpec:
    """What a setting declares beside its type, default and description. See `declare_option`."""

    panel: str
    metavar: str
    file_role: FileRole | None


def declare_option(
    panel: str, metavar: str, description: str, *, file_role: FileRole | None = None, **constraints: Any
) -> Any:
    """Return the metadata of a setting, for use inside `Annotated`.

    `panel`, `metavar` and `description` are help text only. `file_role` marks a path that the job reads or writes,
    which the job file stores relative to itself. `constraints` are passed to `pydantic.Field`.
    """
    extra: dict[str, Any] = {"spec": OptionSpec(panel, metavar, file_role)}
    return Field(description=description, json_schema_extra=extra, **constraints)


def get_option_spec(field: FieldInfo) -> OptionSpec:
    """Return what `declare_option` recorded for `field`."""
    return cast(dict[str, OptionSpec], field.json_schema_extra)["spec"]


def format_cli_flag(key: str) -> str:
    """Return the command's flag for the setting `key`."""
    return "--" + key.replace("_", "-")


class Settings(BaseModel):
    """The base class of every job's validated, immutable settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=(), defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, in which None means the default. Raise `InputError` if any is invalid."""
        for key in values:
            if key not in cls.model_fields:
                raise InputError(f"There is no setting '{key}'. {format_suggestion(key, cls.model_fields)}")
        try:
            return cls(**{key: value for key, value in values.items() if value is not None})
        except ValidationError as error:
            raise InputError(" ".join(map(_format_validation_error, error.errors()))) from None

    def check_required_options(self, **requirements: str) -> None:
        """Raise `ValueError` if a key of `requirements` is set, but not the setting that its value names."""
        set_keys = {key for key, value in self.to_job_dict().items() if not isinstance(value, str | bool) or value}
        for key, required_key in requirements.items():
            if key in set_keys and required_key not in set_keys:
                raise ValueError(f"{format_cli_flag(key)} applies only with {format_cli_flag(required_key)}.")

    def to_job_dict(self) -> dict[str, Any]:
        """Return the settings to store in the job file: all but the empty and the runtime-only ones."""
        values = {key: value for key, value in self if value is not None and key not in RUNTIME_ONLY_OPTIONS}
        return {key: value for key, value in values.items() if not isinstance(value, list | dict) or value}

    @classmethod
    def format_memory_remedy(cls) -> str:
        """Return a sentence that names the options that reduce this job's memory."""
        flags = [format_cli_flag(key) for key in _MEMORY_OPTIONS if key in cls.model_fields]
        options_clause = f"Reduce any of {format_list(flags)}, use" if flags else "Use"
        return f"{options_clause} input with fewer rows or columns, or run the job with more memory."


def _format_validation_error(details: Any) -> str:
    """Return a sentence for one entry of pydantic's `ValidationError.errors()`."""
    reason = str(details["msg"]).removeprefix("Value error, ")
    if not details["loc"]:
        return reason
    flag = format_cli_flag(str(details["loc"][0]))
    if details["type"] == "missing":
        return f"{flag} is required."
    if details["type"] == "literal_error":
        choices = details["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{flag} cannot be {details['input']!r}. {format_suggestion(str(details['input']), choices)}"
    return f"{flag} cannot be {details['input']!r}: {reason[0].lower()}{reason[1:]}."
