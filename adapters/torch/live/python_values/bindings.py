"""Makes the user's variables refer to a copy of the model while that copy's code runs."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from ...python_state.mutables import MISSING, Namespace, is_instance
from ...update.optimizers import list_optimizers
from .observation import Observation

BoundEntry = tuple[Namespace, Any, Any]  # with its key, and the value that it is bound to


class Bindings:
    """The variables that refer to a copy's original, such as a global `model` or a closure's `self`."""

    def __init__(self, observation: Observation, model: nn.Module, memo: dict[int, Any]) -> None:
        """`model` is the copy, and `memo` is that of `deepcopy`."""
        snapshot, objects = observation.snapshot, observation.objects
        self.model = model
        self.device = next(objects.model.parameters()).device
        self.copies = {
            id(value): memo[id(value)]
            for value in snapshot.list_objects()
            if memo.get(id(value), value) is not value
        }
        namespaces = [  # in those that were copied, only a device is left to bind
            Namespace(self.copies[id(each.target)], each.has_attributes)
            if id(each.target) in self.copies
            else each
            for each in snapshot.namespaces
            if not is_instance(each.target, set)
        ]
        # The loss gets the user's optimizer, whose hyperparameters the guard compares.
        for member in list_optimizers(objects.optimizer):
            for part in (member, member.param_groups, *member.param_groups):
                self.copies.pop(id(part), None)
        # A tracer replaces the tensors in the registries, so they are looked up at each call.
        self.registries = {
            id(tensor): (getattr(layer, registry_name), name)
            for original, layer in zip(objects.model.modules(), model.modules(), strict=True)
            for registry_name in ("_parameters", "_buffers")
            for name, tensor in getattr(original, registry_name).items()
            if tensor is not None
        }
        self.entries = [
            (namespace, key)
            for namespace in namespaces
            for key, value in namespace.saved.items()
            if (not namespace.has_attributes or observation.names.is_read(namespace.target, key))
            and self._translate_value(value) is not value
        ]

    def wrap_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        function = self._translate_value(function)
        if not self.entries:
            return function
        bind_entries, unbind_entries = map(torch.compiler.disable, (self._bind_entries, _unbind_entries))

        def call_function(*args: Any) -> Any:
            entries = bind_entries()
            try:
                return function(*args)
            finally:
                unbind_entries(entries)

        return call_function

    def _bind_entries(self) -> list[BoundEntry]:
        entries = [
            (namespace, key, self._translate_value(namespace.saved[key]))
            for namespace, key in self.entries
            if namespace.read().get(key, MISSING) is namespace.saved[key]
        ]
        for namespace, key, value in entries:
            namespace.write(key, value)
        return entries

    def _translate_value(self, value: Any) -> Any:
        if id(value) in self.registries:
            registry, name = self.registries[id(value)]
            return registry[name]
        if type(value) is tuple:
            items = tuple(map(self._translate_value, value))
            return value if list(map(id, items)) == list(map(id, value)) else items
        if type(value) is MethodType and id(value.__self__) in self.copies:
            return MethodType(value.__func__, self.copies[id(value.__self__)])
        if type(value) is functools.partial:  # its keywords are a dict, whose entries are bound
            parts = (value.func, *value.args)
            if (bound := self._translate_value(parts)) is not parts:
                return lambda *args, **kwargs: bound[0](*bound[1:], *args, **value.keywords | kwargs)
        if self.device.type != "cpu":  # the copy is on the CPU, until a backend moves it
            device = next(self.model.parameters()).device
            if type(value) in (str, torch.device) and str(value) in (self.device.type, str(self.device)):
                return type(value)(device)
            if is_instance(value, Tensor) and value.device == device == self.device:
                return value
        return self.copies.get(id(value), value)


def _unbind_entries(entries: list[BoundEntry]) -> None:
    """Leave those that the step has assigned, so that the analysis finds them."""
    for namespace, key, value in entries:
        if namespace.read().get(key, MISSING) is value:
            namespace.write(key, namespace.saved[key])
