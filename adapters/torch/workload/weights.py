"""Loads the file of `bench adopt --weights` into the model."""

import json
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import BadWorkload, summarize_error
from ...standalone.output_files import get_globals_file
from ...workspace import Workspace
from .external_weights import BUFFER_PREFIX, GLOBALS_PREFIX, load_external_weights

# The keys under which a checkpoint nests a state dict, and the attributes of the usual wrappers.
WRAPPER_NAMES = ("model", "state_dict", "model_state_dict", "model_state", "module", "net")
COMPILED_PREFIX = "_orig_mod."  # `torch.compile` adds it, also to a submodule
MAX_LISTED_KEYS = 4
SAFETENSORS_HEADER_OFFSET = 8
SAFETENSORS_DTYPES = {
    "BOOL": torch.bool,
    **{f"U{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
    "BF16": torch.bfloat16,
    **{f"I{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
}


class InvalidWeights(BadWorkload):
    def __init__(self, file: Path, problem: str) -> None:
        super().__init__(f"--weights {file.name} {problem}")


def load_weights(model: nn.Module, workspace: Workspace) -> bool:
    """Return whether there are any. Only the first call reads the file, which training may overwrite."""
    if workspace.state_dict_file.exists():
        state_dict, external_entries = torch.load(workspace.state_dict_file, weights_only=True)
        model.load_state_dict(state_dict)
    elif workspace.weights_file:
        external_entries = load_weights_file(model, workspace.weights_file)
        torch.save((model.state_dict(), external_entries), workspace.state_dict_file)
    else:
        return False
    load_external_weights(model, external_entries)
    return True


def load_weights_file(model: nn.Module, file: Path) -> dict[str, Tensor]:
    """Return the entries for `load_external_weights`."""
    expected = model.state_dict(keep_vars=True)
    content = dict(_flatten_entries(_read_file(file)))
    entries = _select_entries(content, expected)
    for key, value in entries.items():
        if torch.is_tensor(tensor := expected.get(key)) and _describe_type(value) != _describe_type(tensor):
            actual_type, expected_type = _describe_type(value), _describe_type(tensor)
            raise InvalidWeights(file, f"has {actual_type} for {key}, and the model has {expected_type}")
    _complete_tied_entries(entries, expected, file)
    result = model.load_state_dict(entries, strict=False)  # its hooks rename the keys of older versions
    problems = [
        f"{verb} {_format_keys(keys)}"
        for verb, keys in (("lacks", result.missing_keys), ("has the unexpected", result.unexpected_keys))
        if keys
    ]
    if problems:
        raise InvalidWeights(file, f"does not fit model(): it {', and '.join(problems)}")
    if (globals_file := get_globals_file(file)).exists():
        return {
            key if key.startswith(BUFFER_PREFIX) else GLOBALS_PREFIX + key: value
            for key, value in _read_file(globals_file).items()
        }
    return {
        key: value
        for key, value in content.items()
        if key.startswith((GLOBALS_PREFIX, BUFFER_PREFIX)) and key not in expected and torch.is_tensor(value)
    }


def _read_file(file: Path) -> Mapping[Any, Any]:
    """The content decides the format, since a checkpoint may have any suffix."""
    try:
        with file.open("rb") as stream:
            is_safetensors = stream.read(SAFETENSORS_HEADER_OFFSET + 1).endswith(b"{")
        if is_safetensors:
            return _read_safetensors(file)
        members = zipfile.ZipFile(file).namelist() if zipfile.is_zipfile(file) else []
        if members and all(name.endswith(".npy") for name in members):
            with np.load(file) as arrays:
                return {key: torch.from_numpy(array) for key, array in arrays.items()}
        content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        if unsafe_global := re.search(r"GLOBAL ([\w.]+)", str(error)):
            problem = f"holds a {unsafe_global[1]}, which is not loaded since that could run code"
            raise InvalidWeights(file, f"{problem}. Save model.state_dict() alone") from error
        problem = f"cannot be read as a state dict, safetensors or an npz file ({summarize_error(error)})"
        raise InvalidWeights(file, problem) from error
    if not isinstance(content, Mapping):
        raise InvalidWeights(file, f"holds a {type(content).__name__}, and not a state dict")
    return content


def _read_safetensors(file: Path) -> dict[str, Tensor]:
    """The environments of `bench run` do not have the safetensors package."""
    content = np.memmap(file, mode="c")
    data_offset = SAFETENSORS_HEADER_OFFSET + int.from_bytes(content[:SAFETENSORS_HEADER_OFFSET], "little")
    header = json.loads(content[SAFETENSORS_HEADER_OFFSET:data_offset].tobytes())
    header.pop("__metadata__", None)
    data = torch.from_numpy(content[data_offset:])
    return {
        key: data[slice(*entry["data_offsets"])]
        .clone()  # aligns it
        .view(SAFETENSORS_DTYPES[entry["dtype"]])
        .reshape(entry["shape"])
        for key, entry in header.items()
    }


def _flatten_entries(content: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in content.items():
        if isinstance(value, Mapping) and key in WRAPPER_NAMES:
            yield from _flatten_entries(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}".replace(COMPILED_PREFIX, ""), value


def _select_entries(entries: dict[str, Any], expected: Mapping[str, Any]) -> dict[str, Any]:
    """Return those under the wrappers' prefix with the most `expected` keys, without that prefix."""
    prefixes = {""}
    for key in entries:
        components = re.findall(r"[^./]*[./]", key)
        wrapper_count = next((i for i, name in enumerate(components) if name[:-1] not in WRAPPER_NAMES), None)
        prefixes.update("".join(components[: index + 1]) for index in range(len(components))[:wrapper_count])
    prefix = max(sorted(prefixes), key=lambda prefix: sum(prefix + key in entries for key in expected))
    selected = {key.removeprefix(prefix): value for key, value in entries.items() if key.startswith(prefix)}
    if not selected.keys() & expected.keys():
        return selected
    # A number beside the tensors is a checkpoint's epoch or the like.
    return {key: value for key, value in selected.items() if torch.is_tensor(value) or key in expected}


def _complete_tied_entries(entries: dict[str, Any], expected: Mapping[str, Any], file: Path) -> None:
    """safetensors stores a tied tensor under one of its keys."""
    stored_keys = {id(value): key for key, value in expected.items() if key in entries}
    for key, value in expected.items():
        stored_key = stored_keys.get(id(value), key)
        is_tied = torch.is_tensor(value) and stored_key != key
        if is_tied and not torch.equal(entries.setdefault(key, entries[stored_key]), entries[stored_key]):
            raise InvalidWeights(file, f"has different values for {key} and {stored_key}, which are tied")


def _describe_type(value: Any) -> str:
    if not torch.is_tensor(value):
        return f"a {type(value).__name__}"
    return f"{'floats' if value.is_floating_point() else 'integers'} of shape {tuple(value.shape)}"


def _format_keys(keys: Collection[str]) -> str:
    remainder = f" and {len(keys) - MAX_LISTED_KEYS} more" if len(keys) > MAX_LISTED_KEYS else ""
    return ", ".join(list(keys)[:MAX_LISTED_KEYS]) + remainder
