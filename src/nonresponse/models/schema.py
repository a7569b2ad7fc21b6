"""The schema of model.zip: how classes declare their stored fields, and how values are encoded as JSON and arrays.

Type names and keys are part of the file format. Attributes and classes may be renamed; changing a type name or a key,
or adding a key, needs a migration.
"""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nonresponse.data.features import Variable
from nonresponse.exceptions import InputError
from nonresponse.findings import Finding

# The contents of a zip archive, by member name.
ArchiveMembers = dict[str, bytes]


@dataclass(frozen=True)
class Schema:
    """The stored form of `cls`. `arguments` and `attributes` map stored keys to attribute names.

    On loading, `arguments` are passed to the constructor, and `attributes` are then set on the instance.
    """

    cls: type
    type_name: str
    arguments: Mapping[str, str]
    attributes: Mapping[str, str]

    @property
    def fields(self) -> dict[str, str]:
        return {**self.arguments, **self.attributes}


# Filled as the modules of the stored classes are imported. A model file can name no other class.
_SCHEMAS_BY_CLASS: dict[type, Schema] = {}
_SCHEMAS_BY_TYPE_NAME: dict[str, Schema] = {}


def _register_schema[T: type](
    type_name: str, arguments: Mapping[str, str], attributes: Mapping[str, str]
) -> Callable[[T], T]:
    if shared_keys := arguments.keys() & attributes.keys():
        raise ValueError(f"The stored type '{type_name}' uses the keys {sorted(shared_keys)} twice.")

    def register(cls: T) -> T:
        schema = Schema(cls, type_name, arguments, attributes)
        _SCHEMAS_BY_CLASS[cls] = _SCHEMAS_BY_TYPE_NAME[type_name] = schema
        return cls

    return register


def register_record[T: type](type_name: str, /, **fields: str) -> Callable[[T], T]:
    """Declare how a dataclass or named tuple is stored. Each keyword is `stored_key="attribute_name"`."""
    return _register_schema(type_name, fields, {})


def register_estimator[T: type](type_name: str, parameters: str, fitted: Mapping[str, str]) -> Callable[[T], T]:
    """Declare how an estimator is stored. `type_name` is its name in the model registry.

    `parameters` lists the constructor's parameters, separated by spaces. Their names are public, and so are their own
    stored keys. `fitted` maps the other stored keys to fitted attributes.
    """
    return _register_schema(type_name, {name: name for name in parameters.split()}, fitted)


def get_schema(cls: type) -> Schema:
    """Return the schema of exactly `cls`. A subclass does not inherit one, since its code could not be stored."""
    if cls not in _SCHEMAS_BY_CLASS:
        raise InputError(
            f"A {cls.__name__} cannot be saved: a model file holds only nonresponse's own models, and never code."
        )
    return _SCHEMAS_BY_CLASS[cls]


def encode_value(value: Any, members: ArchiveMembers) -> Any:
    """Return `value` as JSON data, adding its arrays to `members`.

    Scalars and lists represent themselves. Any other value is an object whose single key is its tag.
    """

    def encode_items(items: Any) -> list[Any]:
        return [encode_value(item, members) for item in items]

    def encode_mapping(mapping: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(mapping, encode_items(mapping.values()), strict=True))

    if type(value) not in _SCHEMAS_BY_CLASS:
        match value:
            case np.generic():
                return value.item()
            case None | str() | int() | float():
                return value
            case list() | pd.Index():
                return encode_items(value)
            case tuple() if type(value) is tuple:
                return {"tuple": encode_items(value)}
            case dict():
                return {"dict": encode_mapping(value)}
            case pd.DataFrame():
                return {"frame": encode_mapping({str(name): column.to_numpy() for name, column in value.items()})}
            case pd.Series():
                return {"series": encode_mapping({"data": value.to_numpy(), "index": value.index})}
            case np.ndarray() if value.dtype == object:
                return {"objects": encode_items(value)}
            case np.ndarray():
                return {"array": _add_array(value, members)}
    schema = get_schema(type(value))
    overrides = value.get_stored_overrides() if schema.attributes else {}
    fields = {key: overrides.get(name, getattr(value, name)) for key, name in schema.fields.items()}
    return {"record": {"type": schema.type_name, "fields": encode_mapping(fields)}}


def _add_array(array: np.ndarray, members: ArchiveMembers) -> str:
    """Add `array` to `members` in NumPy's format, and return its member name."""
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    member_name = f"arrays/{len(members)}.npy"
    members[member_name] = buffer.getvalue()
    return member_name


def decode_value(encoded: Any, members: ArchiveMembers) -> Any:
    """Invert `encode_value`. Raise `ValueError` for an unknown tag, type name or key, and for a missing key."""

    def decode_mapping(mapping: Mapping[str, Any]) -> dict[str, Any]:
        return {key: decode_value(item, members) for key, item in mapping.items()}

    if isinstance(encoded, list):
        return [decode_value(item, members) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    ((tag, content),) = encoded.items()
    match tag:
        case "array":
            return np.load(io.BytesIO(members[content]), allow_pickle=False)
        case "tuple":
            return tuple(decode_value(content, members))
        case "objects":
            return np.array(decode_value(content, members), object)
        case "dict":
            return decode_mapping(content)
        case "frame":
            return pd.DataFrame(decode_mapping(content))
        case "series":
            return pd.Series(**decode_mapping(content))
        case "record":
            return _build_instance(content["type"], decode_mapping(content["fields"]))
    raise ValueError(f"unknown tag '{tag}'")


def _build_instance(type_name: str, fields: Mapping[str, Any]) -> Any:
    if type_name not in _SCHEMAS_BY_TYPE_NAME:
        raise ValueError(f"unknown type '{type_name}'")
    schema = _SCHEMAS_BY_TYPE_NAME[type_name]
    if unknown_keys := fields.keys() - schema.fields.keys():
        raise ValueError(f"unknown key '{min(unknown_keys)}' in type '{type_name}'")
    if missing_keys := schema.fields.keys() - fields.keys():
        raise ValueError(f"missing key '{min(missing_keys)}' in type '{type_name}'")
    instance = schema.cls(**{name: fields[key] for key, name in schema.arguments.items()})
    for key, name in schema.attributes.items():
        setattr(instance, name, fields[key])
    return instance


# These classes belong to lower layers, which cannot import this module.
register_record("variable", name="name", levels="levels", mode="mode", codes="codes", missing_ranges="missing")(
    Variable
)
register_record("finding", message="message", code="code", severity="severity")(Finding)
