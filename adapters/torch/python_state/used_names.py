"""The names that a step's code uses. In the user's process, a snapshot follows only these.

A script's other globals and attributes are the loop's: its counters, datasets and loaders.
"""

import argparse
import collections
import dis
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CellType, CodeType, SimpleNamespace
from typing import Any

from torch import nn
from torch.distributions import Distribution
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ...workspace import Workspace
from .mutables import Globals, is_instance

REGISTRY_NAMES = ("_modules", "_parameters", "_buffers")  # of a module; their entries read as its attributes
HOOK_NAMES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
GROUP_NAMES = ("param_groups", "defaults")
OPTIMIZER_NAMES = (*GROUP_NAMES, "step", "_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
# The framework's code reads their attributes, and its names are not recorded.
FULLY_READ_TYPES = (CellType, LRScheduler, Distribution, collections.UserDict, collections.UserList)
RECORD_TYPES = (argparse.Namespace, SimpleNamespace)


class UsedNames:
    def __init__(self, workspace: Workspace, roots: dict[str, Any]) -> None:
        """While it exists, it applies to the snapshots in `workspace`, which then also start from `roots`."""
        self.roots = roots
        self.globals: dict[int, Globals] = {}  # by the id of the dict, as is `global_names`
        self.global_names: dict[int, set[str]] = collections.defaultdict(set)
        self.read_attributes = {"forward", "backward"}  # C++ calls those of an `autograd.Function`
        self.written_attributes = {"optimizers"}  # so that a `CombinedOptimizer` is searched
        self.strings: set[str] = set()  # the constants, which may be keys
        self.reads_records = False  # whether the code calls a function such as `vars`
        _used_names[workspace.prepared_directory] = self

    def add_code(self, code: CodeType, variables: dict[str, Any] | None) -> None:
        """`variables` are its globals, or None to ignore those."""
        global_names = set() if variables is None else self.global_names[id(variables)]
        if variables is not None:
            self.globals.setdefault(id(variables), Globals(variables))
        for instruction in dis.get_instructions(code):
            if instruction.opname.endswith("_GLOBAL"):
                global_names.add(instruction.argval)
            elif instruction.opname in ("STORE_ATTR", "DELETE_ATTR"):
                self.written_attributes.add(instruction.argval)
            elif instruction.opcode in dis.hasname:
                self.read_attributes.add(instruction.argval)
        self.strings.update(_iterate_strings(code.co_consts))

    def is_read(self, target: Any, name: str) -> bool:
        if type(target) is Globals:
            return name in self.global_names[id(vars(target))]
        if name in self.read_attributes or is_instance(target, FULLY_READ_TYPES):
            return True
        if is_instance(target, nn.Module):
            return name in REGISTRY_NAMES or name in HOOK_NAMES
        if is_instance(target, Optimizer):
            return name in OPTIMIZER_NAMES
        is_record = is_instance(target, RECORD_TYPES) or hasattr(type(target), "__dataclass_fields__")
        return self.reads_records and is_record

    def is_used(self, target: Any, name: str) -> bool:
        return self.is_read(target, name) or (type(target) is not Globals and name in self.written_attributes)


_used_names = weakref.WeakValueDictionary[Path, UsedNames]()  # by prepared directory


def get_used_names(workspace: Workspace) -> UsedNames | None:
    return _used_names.get(workspace.prepared_directory)


def _iterate_strings(constants: Iterable[Any]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _iterate_strings(constant)
