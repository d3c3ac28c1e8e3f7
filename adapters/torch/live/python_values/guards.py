"""Detects a change, between two steps, of a Python value that a program holds as a constant."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from types import CellType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ...python_state.mutables import MISSING, SCALAR_TYPES, Globals, Namespace, is_instance, is_same
from ...python_state.snapshot import MAX_ITEM_COUNT, format_path
from ...python_state.used_names import GROUP_NAMES, HOOK_NAMES, REGISTRY_NAMES
from .copies import list_views
from .observation import Observation, get_replaced_step

# Larger ones are compared at evenly spaced bytes. A tensor's version misses writes through `.data`.
MAX_TENSOR_BYTES = 2**12
MAX_ARRAY_BYTES = 2**20
RNN_CACHE_NAMES = ("_flat_weights", "_flat_weight_refs")  # which follow the parameters

BindConstant = Callable[[Any], str]  # returns the name of a value in the generated code


class Guard:
    """A generated function finds a watch that may have changed, and that watch then decides."""

    def __init__(self, observation: Observation) -> None:
        self.names = observation.names  # the snapshots of the program's job need them
        self.watches: list[Any] = [_AutocastWatch(observation), *_iterate_watches(observation)]
        self._generate_function()

    def is_valid(self) -> bool:
        """It runs in every step."""
        index = self.find_failed_watch()
        if index is None:
            return True
        if self.watches[index].find_change() or self.describe_change():
            return False
        self._generate_function()  # such as after a new attribute that the step does not read
        return True

    def describe_change(self) -> str:
        """Return the name of a variable that has changed, or an empty string."""
        return next(filter(None, (watch.find_change() for watch in self.watches)), "")

    def _generate_function(self) -> None:
        scope: dict[str, Any] = {"is_same": is_same, "get_item": dict.get, "MISSING": MISSING}

        def bind_constant(value: Any) -> str:
            scope[name := f"constant{len(scope)}"] = value
            return name

        lines = [
            f"if not ({' and '.join(conditions)}): return {index}"
            for index, watch in enumerate(self.watches)
            if (conditions := watch.list_conditions(bind_constant))
        ]
        body = "\n        ".join(lines)
        handler = "except (LookupError, AttributeError, ValueError): return 0"  # a deleted entry
        exec(f"def find_failed_watch():\n    try:\n        {body}\n    {handler}", scope)
        self.find_failed_watch: Callable[[], int | None] = scope.pop("find_failed_watch")


class _NamespaceWatch:
    def __init__(self, observation: Observation, namespace: Namespace) -> None:
        self.namespace = namespace
        self.target = target = namespace.target
        self.names = observation.names
        self.path = observation.snapshot.paths[id(target)]
        self.expected = dict(namespace.saved)
        self.ignored_keys = set(observation.ignored_keys[namespace])
        self.first_values = observation.first_values[namespace]
        self.empty_keys: set[str] = set()  # for these, one condition covers the entry and its items
        if is_instance(target, nn.Module):
            self.ignored_keys.update(RNN_CACHE_NAMES)
            self.empty_keys = {
                key for key in REGISTRY_NAMES + HOOK_NAMES if not namespace.saved.get(key, True)
            }
        elif is_instance(target, Optimizer):
            self.replaced_step = get_replaced_step(target)
            self.ignored_keys.update(() if observation.reads_groups else GROUP_NAMES)
        self.is_buffer_registry = id(target) in observation.snapshot.buffer_registries
        if self.is_buffer_registry:
            self.ignored_keys.clear()
            self.parameter = next(observation.objects.model.parameters())
            self.parameter_class = type(self.parameter)

    def list_keys(self) -> list[Any]:
        is_long = len(self.expected) > MAX_ITEM_COUNT
        return [] if is_long else list(filter(self._is_watched, self.expected))

    def list_conditions(self, bind_constant: BindConstant) -> list[str]:
        """Accept the present values, which `find_change` has allowed."""
        self.expected = self.namespace.read()
        target = self.target
        if is_instance(target, set) and not self.namespace.has_attributes:
            return [f"{bind_constant(target)} == {bind_constant(set(target))}"]
        items = target
        if self.namespace.has_attributes:
            items = {}
            with contextlib.suppress(AttributeError):
                items = (
                    vars(target) if is_instance(target, type) else object.__getattribute__(target, "__dict__")
                )
        name = bind_constant(items)
        conditions = [] if type(target) in (Globals, CellType) else [f"len({name}) == {len(items)}"]
        for key in self.list_keys():
            index = repr(key) if type(key) in (str, int) else bind_constant(key)
            entry = f"{name}[{index}]"
            if self.namespace.has_attributes and key not in items:  # a slot
                entry = f"{bind_constant(target)}.{key}"
            elif is_instance(items, dict) and type(items) not in (dict, collections.OrderedDict):
                entry = f"get_item({name}, {index}, MISSING)"
            value = self.expected[key]
            constant = bind_constant(value)
            if key in self.empty_keys:
                conditions.append(f"not {entry}")
            elif type(value) is tuple or is_instance(value, SCALAR_TYPES):
                conditions.append(f"({entry} is {constant} or is_same({constant}, {entry}))")
            else:
                conditions.append(f"{entry} is {constant}")
        return conditions

    def find_change(self) -> str | None:
        current = self.namespace.read()
        for key in filter(self._is_watched, self.expected | current):
            if not self._is_allowed(key, current.get(key, MISSING)):
                return f"`{format_path(self.path, self.namespace, key)}`"
        return None

    def _is_watched(self, key: Any) -> bool:
        if key in self.ignored_keys:
            return False
        return not self.namespace.has_attributes or self.names.is_read(self.target, key)

    def _is_allowed(self, key: Any, value: Any) -> bool:
        expected = self.expected.get(key, MISSING)
        if key in self.empty_keys:
            return isinstance(value, dict) and not value
        if is_same(expected, value):
            return True
        if self.is_buffer_registry and is_instance(expected, Tensor) and is_instance(value, Tensor):
            return type(self.parameter) is self.parameter_class  # nothing is stale, so it will be loaded
        if key == "step" and is_instance(self.target, Optimizer):
            return get_replaced_step(self.target) == self.replaced_step
        if key in self.first_values and expected is self.namespace.saved.get(key, MISSING):
            # A cache, which the first eager step fills
            is_property = type(getattr(type(self.target), str(key), None)) is functools.cached_property
            return is_property or _is_equal(self.first_values[key], value)
        return False


class _ContentsWatch:
    """The elements of a tensor or an array."""

    def __init__(self, target: Any, description: str) -> None:
        self.target = target
        self.description = description
        if isinstance(target, Tensor):
            elements = torch.empty(0, dtype=torch.uint8, device=target.device).set_(target.untyped_storage())
            self.sample = elements[:: len(elements) // MAX_TENSOR_BYTES | 1]
            self.is_sampled = len(self.sample) < len(elements)
            self.saved_sample = self.sample.clone()
        self.expected = self._read_fingerprint()

    def list_conditions(self, bind_constant: BindConstant) -> list[str]:
        return [f"not {bind_constant(self.find_change)}()"]

    def find_change(self) -> str | None:
        return None if self._read_fingerprint() == self.expected else self.description

    def _read_fingerprint(self) -> Any:
        target = self.target
        if isinstance(target, np.ndarray):
            stride = target.nbytes // MAX_ARRAY_BYTES | 1
            return (target if stride == 1 else target.flat[::stride]).tobytes()
        version = self.is_sampled and not target.is_inference() and target._version
        return version, target.data_ptr(), target.requires_grad, torch.equal(self.sample, self.saved_sample)


class _AutocastWatch:
    """The loop may call the step inside `torch.autocast`."""

    def __init__(self, observation: Observation) -> None:
        self.device_type = next(observation.objects.model.parameters()).device.type
        self.expected = torch.is_autocast_enabled(self.device_type)

    def list_conditions(self, bind_constant: BindConstant) -> list[str]:
        return [f"{bind_constant(torch.is_autocast_enabled)}({self.device_type!r}) is {self.expected}"]

    def find_change(self) -> str | None:
        return None if torch.is_autocast_enabled(self.device_type) is self.expected else "`torch.autocast`"


def _iterate_watches(observation: Observation) -> Iterator[_NamespaceWatch | _ContentsWatch]:
    """Follow the entries that the step reads and does not assign."""
    snapshot, names = observation.snapshot, observation.names
    namespaces = collections.defaultdict(list)
    for namespace in snapshot.namespaces:
        namespaces[id(namespace.target)].append(namespace)
    visited_ids = {*map(id, snapshot.model_tensors + list_views(observation)), *observation.written_ids}
    queue = collections.deque([*observation.roots.values(), *names.roots.values(), *names.globals.values()])
    while queue:
        value = queue.popleft()
        if id(value) in visited_ids or id(value) not in snapshot.paths:
            continue
        visited_ids.add(id(value))
        queue += snapshot.parts.get(id(value), ())
        if _has_elements(value):
            yield _ContentsWatch(value, f"`{snapshot.paths[id(value)]}`")
        for namespace in namespaces[id(value)]:
            yield (watch := _NamespaceWatch(observation, namespace))
            queue += [namespace.saved[key] for key in watch.list_keys() if key not in watch.empty_keys]


def _has_elements(value: Any) -> bool:
    if is_instance(value, Tensor):
        return type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided and not value.is_meta
    return is_instance(value, np.ndarray)


def _is_equal(expected: Any, value: Any) -> bool:
    try:
        torch.testing.assert_close(value, expected, rtol=0, atol=0)
    except (AssertionError, TypeError, ValueError):
        return is_same(expected, value)
    return True
