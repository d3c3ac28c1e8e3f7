"""Observes one eager step for side effects, which a trace could omit."""

import contextlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ...user_code import format_location, is_user_file
from ...workspace import Workspace
from ..eager import Eager
from ..update.optimizers import list_optimizers
from ..workload.batches import Batch
from ..workload.model_state import get_model_tensors
from ..workload.source_locations import get_layer_location, locate_caller
from .analysis import has_custom_optimizer
from .scalar_reads import ScalarReadMode
from .snapshot import FRAMEWORK_PACKAGES, TIME_FUNCTIONS, Snapshot
from .storages import get_storage_id, list_mutated_tensors

HOOK_METHODS = ("register_hook", "register_prehook")  # of a tensor, and of a node of autograd
CHECKPOINT_MODULE = "torch.utils.checkpoint"
ADAPTERS_PACKAGE = __name__.partition(".")[0]


@dataclass
class SideEffects:
    """Each list holds descriptions that end with the user's line."""

    data_assignments: list[str] = field(default_factory=list)
    cumulative_averages: list[str] = field(default_factory=list)
    activation_hooks: list[str] = field(default_factory=list)  # a trace of the backward pass keeps these
    gradient_hooks: list[str] = field(default_factory=list)  # on parameters; only autograd runs these
    optimizer_callbacks: list[str] = field(default_factory=list)  # only the eager optimizer runs these
    optimizer_tensors: list[str] = field(default_factory=list)  # which it writes outside its `state`
    checkpoints: list[str] = field(default_factory=list)
    recomputed_buffers: list[str] = field(default_factory=list)
    written_parameters: dict[str, str] = field(default_factory=dict)  # by name, with the location alone
    scalar_reads: list[str] = field(default_factory=list)  # locations
    reads_time: bool = False


def observe_side_effects(eager: Eager, batch: Batch) -> SideEffects:
    """Run one step on `batch`, and return its side effects."""
    workspace = eager.job.workspace
    optimizer = eager.optimizer
    effects = SideEffects()

    def record_model_call(frame: FrameType, event: str, function: Any) -> None:
        name = frame.f_code.co_name if event == "call" else getattr(function, "__name__", "")
        if event in ("call", "c_call") and name in HOOK_METHODS:
            location = locate_caller(workspace)
            effects.activation_hooks.append(f"the hook on an activation's gradient ({location})")
        elif event == "call" and (frame.f_globals.get("__name__"), name) == (CHECKPOINT_MODULE, "checkpoint"):
            effects.checkpoints.append(locate_caller(workspace))
        elif event == "c_call" and function in TIME_FUNCTIONS:
            effects.reads_time |= is_user_file(workspace, frame.f_code.co_filename)

    # What the class's `step` calls is traced with it, unlike a hook or a function that replaces it.
    members = list_optimizers(optimizer) if optimizer else []
    step_codes = {inspect.unwrap(type(member).step).__code__ for member in members}

    def record_optimizer_call(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and function in TIME_FUNCTIONS:
            effects.reads_time |= is_user_file(workspace, frame.f_code.co_filename)
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_callback = event == "call" and package not in (*FRAMEWORK_PACKAGES, ADAPTERS_PACKAGE)
        if is_callback and not effects.optimizer_callbacks:
            if any(caller.f_code in step_codes for caller, _ in traceback.walk_stack(frame)):
                return
            description = describe_function(workspace, frame.f_code)
            effects.optimizer_callbacks.append(f"{description}, which the optimizer calls")

    if optimizer:
        with profile_calls(record_optimizer_call):
            optimizer.zero_grad()
    with (
        _DataAssignmentRecorder(workspace, eager.model, effects),
        _ParameterWriteRecorder(workspace, eager.model, effects),
        ScalarReadMode(workspace, skipped_locations=()) as reads,
        profile_calls(record_model_call),
    ):
        results = eager.forward(*batch)
    effects.scalar_reads = list(dict.fromkeys(reads.locations))
    effects.cumulative_averages = _list_cumulative_averages(workspace, eager.model)
    if optimizer:
        buffers = {name: tensor.clone() for name, tensor in eager.model.named_buffers()}
        results[0].backward()
        changed = [name for name, tensor in eager.model.named_buffers() if not tensor.equal(buffers[name])]
        if changed and effects.checkpoints:
            effects.recomputed_buffers.append(
                f"activation checkpointing ({effects.checkpoints[0]}), which updates {changed[0]} twice"
            )
        snapshot = eager.take_snapshot() if has_custom_optimizer(eager) else None
        with profile_calls(record_optimizer_call):
            optimizer.step()
        effects.gradient_hooks = _list_parameter_hooks(workspace, eager.model)
        if snapshot:
            effects.optimizer_tensors = _list_written_tensors(snapshot)
    return effects


def describe_function(workspace: Workspace, code: CodeType) -> str:
    if is_user_file(workspace, code.co_filename):
        return f"{code.co_name}() ({format_location(workspace, code.co_filename, code.co_firstlineno)})"
    return f"{code.co_name}() ({Path(code.co_filename).name})"


@contextlib.contextmanager
def profile_calls(callback: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    previous = sys.getprofile()
    sys.setprofile(callback)
    try:
        yield
    finally:
        sys.setprofile(previous)


def _list_parameter_hooks(workspace: Workspace, model: nn.Module) -> list[str]:
    descriptions = []
    for name, parameter in model.named_parameters():
        hooks = {**(parameter._backward_hooks or {}), **(parameter._post_accumulate_grad_hooks or {})}
        if not hooks:
            continue
        description = f"the gradient hook on {name}"
        first_hook = next(iter(hooks.values()))
        if code := getattr(first_hook, "__code__", None):
            description += f", {describe_function(workspace, code)}"
        descriptions.append(description)
    return descriptions


def _list_written_tensors(snapshot: Snapshot) -> list[str]:
    """Describe the tensors written since `snapshot`, such as an average of the weights. A scalar is a log."""
    for variable in snapshot.find_changes():
        values = [namespace.read().get(key) for namespace, key in variable.references]
        if any(isinstance(leaf, Tensor) and leaf.numel() > 1 for leaf in tree_leaves(values)):
            return [f"{variable.description}, a tensor that the optimizer writes outside its `state`"]
    return []


def _list_cumulative_averages(workspace: Workspace, model: nn.Module) -> list[str]:
    return [
        f"`momentum=None` at {get_layer_location(layer) or workspace.workload_file.name}, "
        "whose factor is 1 / `num_batches_tracked`"
        for layer in model.modules()
        if isinstance(layer, nn.modules.batchnorm._BatchNorm)
        and layer.momentum is None
        and layer.training
        and layer.track_running_stats
    ]


class _DataAssignmentRecorder(TorchFunctionMode):
    """An assignment to `.data` calls no operator, so a trace has no record of it."""

    def __init__(self, workspace: Workspace, model: nn.Module, effects: SideEffects) -> None:
        super().__init__()
        self.workspace = workspace
        self.effects = effects
        self.names = {id(tensor): name for name, tensor in get_model_tensors(model).items()}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == Tensor.data.__set__:
            name = self.names.get(id(args[0]), "tensor")
            location = locate_caller(self.workspace)
            self.effects.data_assignments.append(f"the assignment to `{name}.data` ({location})")
        return func(*args, **kwargs or {})


class _ParameterWriteRecorder(TorchDispatchMode):
    def __init__(self, workspace: Workspace, model: nn.Module, effects: SideEffects) -> None:
        super().__init__()
        self.workspace = workspace
        self.effects = effects
        self.names = {get_storage_id(tensor): name for name, tensor in model.named_parameters()}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for tensor in list_mutated_tensors(func, args, kwargs or {}):
            if name := self.names.get(get_storage_id(tensor)):
                self.effects.written_parameters[name] = locate_caller(self.workspace)
        return func(*args, **kwargs or {})
