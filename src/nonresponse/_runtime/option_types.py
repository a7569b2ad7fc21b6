"""Derive from a setting's declaration the types that it accepts."""

import datetime
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

_UNDECLARED = BeforeValidator(str).json_schema_input_type


def get_input_types(field: FieldInfo) -> list[Any]:
    """Return the types, other than None, that `field` accepts. Only a `Literal` keeps its arguments.

    A `BeforeValidator` that accepts more than the field's type declares that as its `json_schema_input_type`.
    """
    return list(dict.fromkeys(_iterate_input_types(field.annotation, field.metadata)))


def _iterate_input_types(annotation: Any, metadata: Sequence[Any] = ()) -> Iterator[Any]:
    for item in metadata:
        if isinstance(item, BeforeValidator) and item.json_schema_input_type is not _UNDECLARED:
            annotation = item.json_schema_input_type
    origin = get_origin(annotation) or annotation
    arguments = get_args(annotation)
    if origin is Annotated:
        yield from _iterate_input_types(arguments[0], arguments[1:])
    elif origin is UnionType:
        for member in arguments:
            yield from _iterate_input_types(member)
    elif origin is Literal:
        yield annotation
    elif origin in (Path, datetime.date):
        yield from (str, origin)
    elif origin is not NoneType:
        yield origin
