"""Converts dataclasses to and from JSON, guided by their annotations."""

import dataclasses
import functools
import json
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

Value = TypeVar("Value")


def encode_json(value: object) -> str:
    """NaN and infinities use Python's extension of JSON. The surrogates of a non-UTF-8 path are escaped."""
    return json.dumps(value, default=_encode_object)


def decode_value(value_type: type[Value], parsed: Any) -> Value:
    """Build a `value_type` from parsed JSON.

    It may nest dataclasses, `Path`, `list`, `dict` and `X | None`. Any other value is returned as parsed.
    """
    value: Value = _decode(value_type, parsed)
    return value


def _encode_object(value: Any) -> object:
    if isinstance(value, Path):
        return str(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"a value of type {type(value).__name__} is not JSON serializable")


def _decode(annotation: Any, parsed: Any) -> Any:
    if parsed is None or annotation in (bool, int, float, str):
        return parsed
    if annotation is Path:
        return Path(parsed)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        (value_type,) = set(arguments) - {NoneType}
        return _decode(value_type, parsed)
    if origin is list:
        return [_decode(arguments[0], item) for item in parsed]
    if origin is dict:
        return {key: _decode(arguments[1], item) for key, item in parsed.items()}
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        field_types = _get_field_types(annotation)
        return annotation(**{name: _decode(field_types[name], item) for name, item in parsed.items()})
    return parsed


_get_field_types = functools.cache(get_type_hints)
