"""Saves what training has changed in Python objects: a scheduler, a learning rate, a model's step counter.

`state_dict()` is not enough: a scheduler's may be missing or hold functions, and a model's omits attributes.
"""

import collections
import copy
import itertools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ..python_state.mutables import MISSING
from ..python_state.snapshot import Snapshot
from .value_codec import UnsupportedValue, decode_value, encode_value


class PythonChanges:
    def __init__(self, initial: Snapshot) -> None:
        """`initial` is from before the first step, at which every process has the same objects."""
        self.initial = initial
        self.namespaces = self._index_by_path(initial.namespaces)
        self.contents = self._index_by_path(initial.contents)

    def encode(self, tensors: dict[str, Tensor]) -> dict[str, Any]:
        """Return JSON data, and add to `tensors`."""
        changes: dict[str, Any] = {"assigned": [], "deleted": [], "contents": {}, "unsaved": []}
        names = (f"python.{index}" for index in itertools.count())
        for path, namespace in self.namespaces.items():
            keys = namespace.find_changed_keys()
            current = namespace.read() if keys else {}
            for key in keys:
                kind, entry = (
                    ("assigned", [path, key, current[key]]) if key in current else ("deleted", [path, key])
                )
                try:
                    changes[kind].append(encode_value(entry, next(names), tensors))
                except (UnsupportedValue, RecursionError):
                    changes["unsaved"].append(self.initial.describe_entry(namespace, key).description)
        for path, part in self.contents.items():
            if part.has_changed():
                changes["contents"][path] = encode_value(part.target, next(names), tensors)
        return changes

    def apply(self, changes: dict[str, Any], tensors: dict[str, Tensor], device: torch.device) -> list[str]:
        """Apply `changes` over those of replayed schedulers. Return what could not be restored."""
        replayed = self.encode({})["unsaved"]
        unrestored = [description for description in changes["unsaved"] if description not in replayed]
        entries = [decode_value(entry, tensors, device) for entry in changes["assigned"] + changes["deleted"]]
        updates = collections.defaultdict[str, dict[Any, Any]](dict)
        for path, key, *value in entries:
            updates[path][key] = value[0] if value else MISSING
        for path, update in updates.items():
            if path not in self.namespaces:
                unrestored.append(f"`{path}`")
                continue
            namespace = copy.copy(self.namespaces[path])
            namespace.saved = {
                key: item for key, item in (namespace.read() | update).items() if item is not MISSING
            }
            namespace.restore()
        for path, encoded in changes["contents"].items():
            if path not in self.contents:
                unrestored.append(f"`{path}`")
                continue
            part = copy.copy(self.contents[path])
            part.saved = decode_value(encoded, tensors, torch.device("cpu"))
            part.restore()
        return unrestored

    def _index_by_path(self, parts: Iterable[Any]) -> dict[str, Any]:
        """Closures may have variables with one name, so a repeated path gets a number."""
        counts = collections.Counter[str]()
        indexed = {}
        for part in parts:
            path = self.initial.paths[id(part.target)]
            indexed[f"{path}#{counts[path]}" if counts[path] else path] = part
            counts[path] += 1
        return indexed
