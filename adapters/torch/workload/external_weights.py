"""The weights that are not in the model's `state_dict`: trained globals, and non-persistent buffers."""

import contextlib
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ...errors import BadWorkload
from ...workspace import Workspace
from .loader import get_workload_module
from .source_locations import locate_caller
from .trained_globals import GLOBALS_NAME

# Their prefixes in a checkpoint of `train.py`.
GLOBALS_PREFIX = "globals."  # trained tensors outside the model, such as a loss's parameter
BUFFER_PREFIX = "buffers."  # those that are in no `state_dict`


def load_external_weights(model: nn.Module, entries: Mapping[str, Tensor]) -> None:
    """Skip a global that the workload does not define, such as that of a loss which it no longer has."""
    for key, value in entries.items():
        path = key.replace(f"{BUFFER_PREFIX}{GLOBALS_NAME}.", GLOBALS_PREFIX)
        is_global = path.startswith(GLOBALS_PREFIX)
        path = path.partition(".")[2]
        root: Any = get_workload_module() if is_global else model
        holder = getattr(root, path.partition(".")[0], None) if is_global else model
        if holder is None:
            continue
        tensor: Any = None
        with contextlib.suppress(AttributeError):
            tensor = operator.attrgetter(path)(root)
        if not torch.is_tensor(tensor) or tensor.shape != value.shape:
            raise BadWorkload(f"--weights has {key} of shape {tuple(value.shape)}, which the workload lacks")
        is_global_layer = is_global and isinstance(holder, nn.Module)
        if is_global_layer:
            holder.train()  # a layer may merge its weights in `eval`
        tensor.requires_grad_(False).copy_(value)
        if is_global_layer:
            holder.eval()


def forbid_unloaded_parameters(workspace: Workspace) -> contextlib.AbstractContextManager[Any]:
    """With `--weights`, raise at any use of a parameter that would have its initial value."""
    return _ParameterGuard(workspace) if workspace.weights_file else contextlib.nullcontext()


class _ParameterGuard(TorchFunctionMode):
    """The model's parameters and the loaded globals have `requires_grad=False`."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for value in tree_leaves((args, kwargs)):
            if isinstance(value, nn.Parameter) and value.requires_grad:
                raise BadWorkload(
                    f"the forward pass reads a parameter of shape {tuple(value.shape)} that is outside the "
                    f"model, and that --weights does not set ({locate_caller(self.workspace)}). Register it "
                    "in the model, or call requires_grad_(False) on it if it is not trained"
                )
        return func(*args, **(kwargs or {}))
