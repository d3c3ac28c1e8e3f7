"""Modules and parameters outside the model that the optimizer trains, such as a loss's temperature.

A process may hold several objectives, each with its state and dtype. Each has a copy of those globals, and
binds their names to it before it runs the workload's code.
"""

import copy
import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from torch import Tensor, nn

from ...errors import BadWorkload
from ...workspace import Workspace
from ..python_state.snapshot import find_user_modules
from .loader import get_workload_module

GLOBALS_NAME = "workload_globals"  # in a state, the prefix of their tensors' names


@dataclass
class _Global:
    initial_value: Any
    references: list[tuple[dict[str, Any], str]]  # each a namespace of the user's modules, and a name in it


_globals: dict[str, _Global] = {}  # by name in the workload file


def find_trained_globals(model: nn.Module, trained: Collection[Tensor]) -> list[str]:
    """Return the names in the workload file that hold those of the `trained` tensors which `model` lacks."""
    missing = set(trained) - set(model.parameters())
    held_tensors = {
        name: _list_parameters(value)
        for name, value in vars(get_workload_module()).items()
        if missing and isinstance(value, nn.Module | nn.Parameter)
    }
    if unknown := missing.difference(*held_tensors.values()):
        refuse_unknown_tensor(unknown.pop())
    return [name for name, tensors in held_tensors.items() if tensors & missing]


def refuse_unknown_tensor(tensor: Tensor) -> NoReturn:
    raise BadWorkload(
        f"the optimizer has a tensor of shape {tuple(tensor.shape)} that is not a parameter of the model. "
        "Register it there, or create it as an nn.Parameter or in a module at the top level of the file, "
        "and read that name when the optimizer is created"
    )


def extend_model(
    workspace: Workspace, model: nn.Module, names: Sequence[str], earlier_globals: dict[str, Any]
) -> nn.Module:
    """Return a module with the tensors of `model`, under the same names, and a copy of the globals `names`.

    `earlier_globals` are those of the file before `model()` ran, which may assign some of them.
    """
    if not names:
        return model
    # A global may contain the model, or share its weights.
    memo = {id(part): part for part in (*model.modules(), *model.parameters(), *model.buffers())}
    holder = nn.Module()
    for name in names:
        value = getattr(get_workload_module(), name)
        is_new = value is not earlier_globals.get(name)
        if is_new or name not in _globals:
            _globals[name] = _Global(value, _find_references(workspace, value))
            for parameter in set() if is_new else _list_parameters(value) - set(model.parameters()):
                if parameter.requires_grad:
                    parameter.register_hook(functools.partial(_refuse_stale_reference, name))
        setattr(holder, name, value if is_new else copy.deepcopy(_globals[name].initial_value, memo))
    extended = nn.Module()
    extended._parameters = model._parameters
    extended._buffers = model._buffers
    extended._non_persistent_buffers_set = model._non_persistent_buffers_set
    extended._modules = {**model._modules, GLOBALS_NAME: holder}
    bind_globals(extended, names)
    return extended


def bind_globals(extended: nn.Module, names: Sequence[str]) -> None:
    """Make the workload's code use the copies in `extended`."""
    for name in names:
        value = getattr(extended._modules[GLOBALS_NAME], name)
        for namespace, key in _globals[name].references:
            namespace[key] = value


def _list_parameters(value: nn.Module | nn.Parameter) -> set[Tensor]:
    return set(value.parameters()) if isinstance(value, nn.Module) else {value}


def _find_references(workspace: Workspace, value: Any) -> list[tuple[dict[str, Any], str]]:
    namespaces = [vars(module) for module in find_user_modules(workspace).values()]
    return [(namespace, key) for namespace in namespaces for key, item in namespace.items() if item is value]


def _refuse_stale_reference(name: str, gradient: Tensor) -> NoReturn:
    """The loss would use a parameter that is never updated, while the optimizer has its copy."""
    raise BadWorkload(
        f"the loss reaches the trained `{name}` through a reference that was stored at import, such as a "
        f"default argument or a functools.partial. Read `{name}` by that name, or register it in the model"
    )
