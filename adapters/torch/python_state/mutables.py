"""One mutable object with a copy of what it held, to compare with and to restore."""

import contextlib
import operator
from collections.abc import Callable
from types import CellType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np
import torch

MAX_COPY_BYTES = 64 * 2**20  # of a larger tensor, only the version counter is compared
MISSING = object()
SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes, np.generic)


def is_instance(value: Any, classes: Any) -> bool:
    """Act as `isinstance`, without reading `__class__`, which makes a lazy proxy run its code."""
    return issubclass(type(value), classes)


def is_same(old: Any, new: Any) -> bool:
    if old is not new and type(old) is type(new) is tuple:  # such as `betas`, which a schedule replaces
        return len(old) == len(new) and all(map(is_same, old, new))
    return old is new or (type(old) is type(new) and is_instance(old, SCALAR_TYPES) and bool(old == new))


class Globals:
    """A dict of globals, as attributes. `sys.modules` may have no module for it."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self.__dict__ = variables


class Namespace:
    """A mutable object as a mapping: the items of a container, or else the attributes."""

    def __init__(
        self, target: Any, has_attributes: bool, label: str | None = None, includes_slots: bool = False
    ) -> None:
        self.target = target
        self.has_attributes = has_attributes
        self.label = label  # describes all of its entries, instead of their paths
        self.includes_slots = includes_slots  # the `state` of an optimizer
        self.is_compared: Callable[[Any], bool] | None = None  # selects keys
        self.saved = self.read()

    def read(self) -> dict[Any, Any]:
        target = self.target
        if not self.has_attributes:
            if is_instance(target, set):
                return dict.fromkeys(target)
            return dict(dict.items(target) if is_instance(target, dict) else enumerate(target))
        attributes: dict[str, Any] = {}
        with contextlib.suppress(AttributeError):
            attributes |= object.__getattribute__(target, "__dict__")
        for name in _list_slots(type(target)):
            with contextlib.suppress(AttributeError, ValueError):  # an empty slot or cell
                attributes[name] = object.__getattribute__(target, name)
        if is_instance(target, torch.optim.Optimizer) and not self.includes_slots:
            attributes.pop("state", None)  # a part of the job's state
        return {name: value for name, value in attributes.items() if not str(name).startswith("__")}

    def write(self, key: Any, value: Any) -> None:
        """Set `key`, or delete it if `value` is `MISSING`. Bypass any `__setattr__` of the class."""
        target = self.target
        if self.has_attributes and (is_instance(target, type) or key in _list_slots(type(target))):
            base: Any = type if is_instance(target, type) else object
            assign, delete = base.__setattr__, base.__delattr__
        else:
            target = vars(target) if self.has_attributes else target
            assign, delete = operator.setitem, operator.delitem
        if value is MISSING:
            delete(target, key)
        else:
            assign(target, key, value)

    def find_changed_keys(self) -> list[Any]:
        saved = self.saved
        current = self.read()
        if not (saved or current):  # most of a module's dicts of hooks
            return []
        keys = [
            key for key in saved | current if not is_same(saved.get(key, MISSING), current.get(key, MISSING))
        ]
        if self.is_compared:
            return list(filter(self.is_compared, keys))
        if is_instance(self.target, ModuleType):  # Dynamo installs its globals in the user's modules
            return [key for key in keys if key in saved or not key.startswith("_")]
        return keys

    def restore(self) -> None:
        changed_keys = self.find_changed_keys()
        if self.has_attributes or is_instance(self.target, dict):
            for key in changed_keys:
                self.write(key, self.saved.get(key, MISSING))
        elif changed_keys:
            self.target.clear()
            if is_instance(self.target, set):
                self.target.update(self.saved)
            else:
                self.target.extend(self.saved.values())


def _list_slots(cls: type) -> tuple[str, ...]:
    if cls is CellType:
        return ("cell_contents",)
    members = (item for base in cls.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    return tuple(name for name, member in members if type(member) is MemberDescriptorType)


class Contents:
    """The elements of a tensor or an array that is not one of the model's."""

    def __init__(self, target: Any) -> None:
        self.target = target
        self.is_tensor = torch.is_tensor(target)
        self.version = target._version if self.is_tensor else None
        self.saved = None
        if target.nbytes <= MAX_COPY_BYTES:
            # On the host: a clone on an XLA device shares a buffer that a later update in place deletes.
            self.saved = target.detach().to("cpu", copy=True) if self.is_tensor else target.copy()

    def has_changed(self) -> bool:
        target = self.target
        saved = self.saved
        if saved is None:
            return self.is_tensor and target._version != self.version
        if not self.is_tensor:
            return target.tobytes() != saved.tobytes()
        if (target.shape, target.dtype) != (saved.shape, saved.dtype):
            return True
        target = target.detach().cpu()
        if torch.equal(target, saved):
            return False
        is_nan_in_both = target.isnan() & saved.isnan()
        return not ((target == saved) | is_nan_in_both).all()

    def restore(self) -> None:
        if self.saved is None or not self.has_changed():
            return
        if not self.is_tensor:
            self.target[...] = self.saved
        elif (self.target.shape, self.target.dtype) == (self.saved.shape, self.saved.dtype):
            self.target.data.copy_(self.saved)
        else:
            self.target.data = self.saved.to(self.target.device, copy=True)
