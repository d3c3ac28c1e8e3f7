"""Converts plain Python data to JSON and named tensors, and back, without pickle."""

import collections
from typing import Any

import numpy as np
import torch
from torch import Tensor

SEQUENCE_TYPES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "Size": torch.Size}
MAPPING_TYPES: dict[str, Any] = {
    each.__name__: each for each in (dict, collections.OrderedDict, collections.Counter)
}


class UnsupportedValue(TypeError):
    """The value is not plain data."""


def copy_to_host(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def encode_value(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """Return JSON data. Copies of the arrays in `value` are added to `tensors`, under `name` and a suffix."""
    value_type = type(value)
    kind = value_type.__name__
    if value is None or value_type in (bool, int, float, str):
        return value
    if isinstance(value, Tensor) and value.layout == torch.strided:
        tensors[name] = copy_to_host(value)
        return ["tensor", name, value.device.type != "cpu"]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        tensors[name] = torch.from_numpy(np.array(value, order="C"))
        return ["array", name, isinstance(value, np.generic)]
    if value_type is collections.deque:
        return ["deque", encode_value(list(value), name, tensors), value.maxlen]
    if value_type is SEQUENCE_TYPES.get(kind):
        return [kind, [encode_value(item, f"{name}.{index}", tensors) for index, item in enumerate(value)]]
    if value_type is MAPPING_TYPES.get(kind):
        return [kind, encode_value(list(value.items()), name, tensors)]
    raise UnsupportedValue(f"a value of type {kind} cannot be saved")


def decode_value(encoded: Any, tensors: dict[str, Tensor], device: torch.device) -> Any:
    """Return new objects. A tensor that was not on the CPU is put on `device`."""
    match encoded:
        case ["tensor", name, is_on_device]:
            return tensors[name].to(device if is_on_device else "cpu", copy=True)
        case ["array", name, is_scalar]:
            array = tensors[name].numpy().copy()
            return array[()] if is_scalar else array
        case ["deque", items, max_length]:
            return collections.deque(decode_value(items, tensors, device), max_length)
        case [kind, items] if kind in SEQUENCE_TYPES:
            return SEQUENCE_TYPES[kind]([decode_value(item, tensors, device) for item in items])
        case [kind, items]:
            return MAPPING_TYPES[kind](dict(decode_value(items, tensors, device)))
    return encoded
