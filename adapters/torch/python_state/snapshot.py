"""Snapshots of the Python objects that a step can reach: attributes, globals, closures and containers."""

import argparse
import collections
import datetime
import functools
import io
import math
import random
import re
import sys
import time
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import Dataset

from ...job import Job
from ...user_code import is_library_file
from ...workspace import Workspace
from ..workload.loader import WORKLOAD_MODULE_NAME, import_workload
from ..workload.source_locations import record_layer_locations
from .mutables import SCALAR_TYPES, Contents, Namespace, is_instance
from .used_names import REGISTRY_NAMES, get_used_names

MAX_ITEM_COUNT = 10_000  # a longer container is a dataset or a vocabulary: its items are not searched
SEQUENCE_TYPES = (list, collections.deque)
# Their state cannot be compared or restored.
OPAQUE_TYPES = (Iterator, random.Random, np.random.Generator, np.random.RandomState)
CLOCK_FUNCTIONS = (time.time, time.monotonic, time.perf_counter)
# These are replaced only in the user's namespaces: `logging` calls `time_ns`, and `datetime` is immutable.
OTHER_TIME_FUNCTIONS = (time.time_ns, time.monotonic_ns, time.perf_counter_ns, time.process_time)
TIME_FUNCTIONS = (*CLOCK_FUNCTIONS, *OTHER_TIME_FUNCTIONS, datetime.datetime.now)
# Other objects of torch, NumPy and the standard library, such as loggers and threads, are not searched.
SEARCHED_TYPES = (
    nn.Module,
    torch.optim.Optimizer,
    LRScheduler,
    FunctionType,
    SimpleNamespace,
    argparse.Namespace,
    collections.UserDict,
    collections.UserList,
)
FRAMEWORK_PACKAGES = {"torch", "torch_xla", "numpy", *sys.stdlib_module_names}
SCHEDULER_LABEL = "the learning rate scheduler"
MEMBER_PATH = re.compile(r"optimizer\.optimizers\[\d+\]")  # in a `CombinedOptimizer`


def is_framework_class(cls: type) -> bool:
    return str(cls.__module__).partition(".")[0] in FRAMEWORK_PACKAGES


@dataclass(frozen=True)
class Variable:
    """One piece of state. `references` is empty if some reference to it cannot be replaced."""

    description: str
    references: tuple[tuple[Namespace, Any], ...]


class Snapshot:
    """A shallow copy of every mutable object that is reachable from `roots` or from the user's modules.

    If the workspace has `UsedNames`, only those globals and attributes are followed.
    """

    def __init__(
        self,
        workspace: Workspace,
        roots: dict[str, Any],
        model: nn.Module | None = None,
        base: "Snapshot | None" = None,
        copies_tensors: bool = True,
    ) -> None:
        """Share with `base` the copies of the tensors that have not changed since."""
        self._copies_tensors = copies_tensors
        self._base_contents = {id(part.target): part for part in base.contents} if base else {}
        self.namespaces: list[Namespace] = []
        self.contents: list[Contents] = []
        self.opaque: list[Any] = []
        self.paths: dict[int, str] = {}
        # By object id. None stands for an immutable holder, such as a tuple.
        self.references: dict[int, list[tuple[Namespace, Any] | None]] = collections.defaultdict(list)
        self.model_tensors = [*model.parameters(), *model.buffers()] if model else []
        self.gradient_flags = [tensor.requires_grad for tensor in self.model_tensors]
        self.buffer_registries = {id(layer._buffers) for layer in model.modules()} if model else set()
        self.used_names = get_used_names(workspace)
        self.user_modules: dict[str, Any] = {}
        if not self.used_names:
            self.user_modules = base.user_modules if base else find_user_modules(workspace)
        self.skipped_entries: dict[str, list[Namespace]] = collections.defaultdict(list)  # by unused name
        self.parts: dict[int, list[Any]] = collections.defaultdict(list)  # what an object holds immutably
        self._queue: collections.deque[tuple[Any, str]] = collections.deque()
        self._visited: list[Any] = []  # keeps their ids unique
        self.paths |= {id(tensor): "" for tensor in self.model_tensors}
        for path, root in roots.items():
            self._enqueue_object(root, path)
        self._visit_queued_objects()
        for name, module in self.user_modules.items():
            self._add_namespace(module, _get_module_path(name), has_attributes=True)
        self._visit_queued_objects()
        self.follow_names(())

    def follow_names(self, names: Iterable[str]) -> None:
        """Add what `used_names` now reaches through `names`, or through new roots and globals."""
        if not self.used_names:
            return
        for path, root in self.used_names.roots.items():
            if id(root) not in self.paths:
                self._enqueue_object(root, path)
        for holder in self.used_names.globals.values():
            if id(holder) not in self.paths:
                self._add_namespace(holder, _get_module_path(vars(holder).get("__name__")), True)
        for name in names:
            for namespace in self.skipped_entries.pop(name, ()):
                self._enqueue_entry(namespace, name)
        self._visit_queued_objects()

    def list_objects(self) -> list[Any]:
        return self._visited

    def restore(self) -> None:
        for namespace in self.namespaces:
            namespace.restore()
        for part in self.contents:
            part.restore()
        for tensor, flag in zip(self.model_tensors, self.gradient_flags, strict=True):
            if tensor.is_leaf:
                tensor.requires_grad_(flag)

    def describe_time_functions(self) -> Variable:
        module = Namespace(time, has_attributes=True)
        references = [(module, function.__name__) for function in CLOCK_FUNCTIONS]
        for source in (*TIME_FUNCTIONS, time, datetime, datetime.datetime):  # as the user's imports bind them
            references += filter(None, self.references[id(source)])
        return Variable("the current time", tuple(references))

    def find_objects(self, paths: Container[str]) -> list[Any]:
        return [target for target in self._visited if self.paths[id(target)] in paths]

    def find_changes(self, max_bytes: float = math.inf, ignored_ids: Container[int] = ()) -> list[Variable]:
        """Return the variables that differ now from the snapshot. Skip the tensors above `max_bytes`."""
        contents = (part for part in self.contents if part.target.nbytes <= max_bytes)
        changes = [self.describe_object(part.target) for part in contents if part.has_changed()]
        for namespace in self.namespaces:
            if id(namespace.target) in ignored_ids:
                continue
            keys = namespace.find_changed_keys()
            if id(namespace.target) in self.buffer_registries:  # a registered buffer is declared state
                keys = [key for key in keys if namespace.saved.get(key) is None]
            if keys and not namespace.has_attributes and namespace.read().keys() != namespace.saved.keys():
                changes.append(self.describe_object(namespace.target))
            else:
                changes += [self.describe_entry(namespace, key) for key in keys]
        return changes

    def describe_entry(self, namespace: Namespace, key: Any) -> Variable:
        return Variable(namespace.label or f"`{self._format_path(namespace, key)}`", ((namespace, key),))

    def describe_object(self, target: Any) -> Variable:
        references = [reference for reference in self.references[id(target)] if reference]
        is_replaceable = len(references) == len(self.references[id(target)])
        label = next((namespace.label for namespace, _ in references if namespace.label), None)
        return Variable(label or f"`{self.paths[id(target)]}`", tuple(references) if is_replaceable else ())

    def _format_path(self, namespace: Namespace, key: Any) -> str:
        return format_path(self.paths[id(namespace.target)], namespace, key)

    def _enqueue_object(self, value: Any, path: str, reference: tuple[Namespace, Any] | None = None) -> None:
        self.references[id(value)].append(reference)
        if id(value) not in self.paths:
            self.paths[id(value)] = path
            self._visited.append(value)
            self._queue.append((value, path))

    def _enqueue_entry(self, namespace: Namespace, key: Any) -> None:
        names, target = self.used_names, namespace.target
        if (
            names
            and namespace.has_attributes
            and (is_instance(target, Dataset) or not names.is_used(target, key))
        ):
            self.skipped_entries[key].append(namespace)
            return
        self._enqueue_object(namespace.saved[key], self._format_path(namespace, key), (namespace, key))

    def _enqueue_part(self, holder: Any, value: Any, path: str) -> None:
        self.parts[id(holder)].append(value)
        self._enqueue_object(value, path)

    def _visit_queued_objects(self) -> None:
        """Search breadth first, so that each object gets its shortest path."""
        while self._queue:
            self._visit_object(*self._queue.popleft())

    def _add_namespace(self, target: Any, path: str, has_attributes: bool) -> None:
        label = None
        if is_instance(target, LRScheduler):
            label = f"{SCHEDULER_LABEL} {type(target).__name__}"
        self.paths[id(target)] = path
        # The job's state has that of the workload's optimizers, and not that of one which they wrap.
        is_wrapped = path.startswith("optimizer.") and not MEMBER_PATH.fullmatch(path)
        namespace = Namespace(target, has_attributes, label, includes_slots=is_wrapped)
        self.namespaces.append(namespace)
        # A signal handler or a thread may set the other attributes meanwhile, and that must not be undone.
        if self.used_names and has_attributes and not is_instance(target, nn.Module):
            namespace.is_compared = functools.partial(self.used_names.is_used, target)
        if len(namespace.saved) > MAX_ITEM_COUNT:
            return
        for key, value in namespace.saved.items():
            if not is_instance(value, SCALAR_TYPES):
                self._enqueue_entry(namespace, key)

    def _add_contents(self, target: Any) -> None:
        if self._copies_tensors:
            known = self._base_contents.get(id(target))
            self.contents.append(known if known and not known.has_changed() else Contents(target))

    def _visit_object(self, value: Any, path: str) -> None:
        cls = type(value)
        if cls in (Tensor, nn.Parameter):
            if value.layout == torch.strided and not (value.is_meta or value.is_inference()):
                self._add_contents(value)
        elif cls is np.ndarray:
            if value.flags.writeable:
                self._add_contents(value)
        elif issubclass(cls, (dict, set, *SEQUENCE_TYPES)):
            if value is not sys.modules:  # an import cannot be undone
                self._add_namespace(value, path, has_attributes=False)
        elif issubclass(cls, tuple):
            for index, item in enumerate(value[:MAX_ITEM_COUNT]):
                self._enqueue_part(value, item, f"{path}[{index}]")
        elif cls is CellType:
            self._add_namespace(value, path, has_attributes=True)
        elif cls is MethodType:
            self._enqueue_part(value, value.__self__, path)
            self._enqueue_part(value, value.__func__, path)
        elif cls is functools.partial:
            for part in (value.func, value.args, value.keywords):
                self._enqueue_part(value, part, path)
        elif cls is FunctionType:
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                self._enqueue_part(value, cell, name)
            defaults = (*(value.__defaults__ or ()), value.__kwdefaults__)
            self._enqueue_part(value, defaults, f"the defaults of {path}")
        elif issubclass(cls, type):
            if value.__module__ in self.user_modules or (self.used_names and not is_framework_class(value)):
                self._add_namespace(value, value.__name__, has_attributes=True)
            return
        elif issubclass(cls, OPAQUE_TYPES) and is_framework_class(cls) and not issubclass(cls, io.IOBase):
            self.opaque.append(value)
        is_custom_object = not (is_framework_class(cls) or issubclass(cls, ModuleType | Tensor))
        if issubclass(cls, SEARCHED_TYPES) or is_custom_object:
            self._add_namespace(value, path, has_attributes=True)
        if self.used_names:
            self._visit_by_names(value, path, is_custom_object)
        elif issubclass(cls, nn.Module):
            self._add_library_class(cls)

    def _visit_by_names(self, value: Any, path: str, is_custom_object: bool) -> None:
        """Add what is otherwise found from the user's modules."""
        cls = type(value)
        if is_custom_object:
            for base in cls.__mro__:
                if not is_framework_class(base):
                    self._enqueue_part(value, base, base.__name__)
                    self._enqueue_part(value, vars(base).get("__call__"), path)
        elif cls in (property, staticmethod, classmethod):
            self._enqueue_part(value, value.fget if cls is property else value.__func__, path)
        elif cls is BuiltinMethodType:
            self._enqueue_part(value, value.__self__, path)
        elif issubclass(cls, Distribution):
            self._add_namespace(value, path, has_attributes=True)
        elif issubclass(cls, ModuleType) and value.__name__.partition(".")[0] not in FRAMEWORK_PACKAGES:
            self._add_namespace(value, value.__name__, has_attributes=True)

    def _add_library_class(self, cls: type) -> None:
        """A layer of an installed library can keep state in its class, or in the globals of its module."""
        for base in cls.__mro__:
            if not (is_framework_class(base) or base.__module__ in self.user_modules):
                for target in (base, sys.modules.get(base.__module__)):
                    if target and not any(known.target is target for known in self.namespaces):
                        self._add_namespace(target, target.__name__, has_attributes=True)


def format_path(path: str, namespace: Namespace, key: Any) -> str:
    """Return the path of an entry, from the `path` of its namespace."""
    parent, _, last = path.rpartition(".")
    if last in REGISTRY_NAMES:
        return f"{parent}.{key}"
    if is_instance(namespace.target, CellType):
        return path
    if namespace.has_attributes:
        return f"{path}.{key}" if path else key
    return f"{path}[{key!r}]" if is_instance(key, SCALAR_TYPES) else f"{path}[...]"


def _get_module_path(name: Any) -> str:
    return "" if name in (WORKLOAD_MODULE_NAME, "__main__") else str(name)


_initial_globals: dict[Path, Snapshot] = {}  # by workload file


def reset_globals(job: Job) -> None:
    """Restore the user's modules as the first call found them: all models in a process share them."""
    workspace = job.workspace
    with record_layer_locations(workspace):
        import_workload(job)
    if workspace.workload_file not in _initial_globals:
        _initial_globals[workspace.workload_file] = Snapshot(workspace, {})
    _initial_globals[workspace.workload_file].restore()


def forget_initial_globals(workspace: Workspace) -> None:
    _initial_globals.pop(workspace.workload_file, None)


_is_library_file = functools.cache(is_library_file)  # each snapshot asks about every module


def find_user_modules(workspace: Workspace) -> dict[str, Any]:
    """With `UsedNames`, return the `Globals` of the code that the step runs."""
    if used_names := get_used_names(workspace):
        return {
            str(key): holder
            for key, holder in used_names.globals.items()
            if not _is_library_file(workspace, vars(holder).get("__file__") or "")
        }
    files = {
        name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())
    }
    return {
        name: sys.modules[name]
        for name, file in files.items()
        if isinstance(file, str)
        and name.partition(".")[0] not in ("__main__", *FRAMEWORK_PACKAGES)
        and not _is_library_file(workspace, file)
    }
