"""Runs the user's update with a tracer's tensors in place of the parameters, gradients and slots."""

import collections
import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.utils import clip_grad
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ...errors import Unsupported, summarize_error
from ...job import Job
from ...spec import RANDOM_KEY, format_slot_name
from ..python_state.snapshot import Snapshot, find_user_modules, is_framework_class
from ..workload.model_state import get_model_tensors
from ..workload.objective import Objective
from ..workload.source_locations import locate_error
from .eager import Update
from .numbers import NumberMode, accept_scalar_tensors
from .optimizers import list_optimizers, list_parameters
from .slots import group_slots, is_number

Tensors = dict[str, Tensor]

# These branch on the step count, or index by a mask, unless they are `capturable`. For the others that
# option is worse: Adam then divides by the learning rate, which a schedule may set to 0.
BRANCHING_OPTIMIZERS = (torch.optim.ASGD, torch.optim.RAdam, torch.optim.Rprop)
VIEW_GETTERS = (Tensor.T.__get__, Tensor.mT.__get__)
REFUSAL = "a fixed graph cannot reproduce the optimizer's step"
DEVICE_CHECK = "_get_capturable_supported_devices"


def trace_update(
    objective: Objective, update: Update, state: Tensors, gradients: Tensors, hyperparameters: Tensor | None
) -> Tensors:
    """Return the new parameters, slots and random key. It changes `state` and `gradients` in place.

    `update` is left holding the tracer's tensors. Raise `Unsupported` if it cannot be traced.
    """
    job = objective.job
    real_tensors = get_model_tensors(objective.model)
    numbers = NumberMode()
    for key, value in job.spec.python_slots.items():
        if is_number(value):
            numbers.add_number(state[key])
    slots = group_slots(job.spec.python_slots | state)
    _configure_optimizer(update, {real_tensors[name]: slots.get(name, {}) for name in job.spec.trained})
    if hyperparameters is not None:
        ranges = [(each.low, each.high) for each in job.spec.options.scheduled] + [None]
        values = [hyperparameters[index] for index in range(len(hyperparameters))]
        update.set_hyperparameters(list(map(numbers.add_number, values, ranges)))
    parameters = _ParameterMode(real_tensors, state, _separate_gradients(gradients))
    try:
        with (
            _patch_modules(objective, update),
            _refuse_stored_tensors(job, update),
            torch.no_grad(),
            numbers,
            parameters,
        ):
            update.apply()
    except Exception as error:
        cause = str(error) if isinstance(error, Unsupported) else _describe_error(error)
        location = locate_error(job.workspace, error)
        raise Unsupported(f"{REFUSAL} ({location}): {cause}") from error

    new_state = {RANDOM_KEY: state[RANDOM_KEY] + 1} if RANDOM_KEY in state else {}
    final_slots = update.optimizer.state
    for name, slot_names in job.spec.trained.items():
        new_state[name] = parameters.values[real_tensors[name]]
        for slot, value in final_slots.get(real_tensors[name], {}).items():
            key = format_slot_name(name, slot)
            if slot in slot_names:
                new_state[key] = value if torch.is_tensor(value) else torch.full_like(state[key], value)
            elif torch.is_tensor(value):
                raise Unsupported(f"{REFUSAL}: it computes {key}, which is not a tensor or a number")
    return new_state


def _configure_optimizer(update: Update, slots: dict[Tensor, dict[str, Any]]) -> None:
    """Give each optimizer its `slots`, and select its implementation for single tensors."""
    for member in list_optimizers(update.optimizer):
        member.state.clear()
        member.state.update({tensor: slots[tensor] for tensor in list_parameters(member) if tensor in slots})
        flags = {"foreach": False, "fused": False, "capturable": isinstance(member, BRANCHING_OPTIMIZERS)}
        for group in member.param_groups:
            group.update({key: value for key, value in flags.items() if key in group})


def _separate_gradients(gradients: Tensors) -> Tensors:
    """Unlike `grad`, a result of `autograd.grad` may share its memory with another, or be broadcast."""
    storage_counts = collections.Counter(tensor.untyped_storage()._cdata for tensor in gradients.values())
    return {
        name: tensor.clone(memory_format=torch.contiguous_format)
        if storage_counts[tensor.untyped_storage()._cdata] > 1 or 0 in tensor.stride()
        else tensor
        for name, tensor in gradients.items()
    }


@contextlib.contextmanager
def _refuse_stored_tensors(job: Job, update: Update) -> Iterator[None]:
    """A value such as `step >= 1000` is constant in the analyzed steps, and a later step may read it."""
    if all(is_framework_class(type(member)) for member in list_optimizers(update.optimizer)):
        yield
        return
    snapshot = Snapshot(job.workspace, {"optimizer": update.optimizer}, copies_tensors=False)
    yield
    for variable in snapshot.find_changes():
        values = [namespace.read().get(key) for namespace, key in variable.references]
        has_tensor = not values or any(map(torch.is_tensor, tree_leaves(values)))
        if has_tensor and variable.description not in job.spec.logging_variables:
            raise Unsupported(f"it computes {variable.description}, which is not in the optimizer's state")
    snapshot.restore()


def _describe_error(error: Exception) -> str:
    if isinstance(error, torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode):
        return "a branch depends on a tensor, the step count or a scheduled value. Use torch.where"
    return summarize_error(error)


@contextlib.contextmanager
def _patch_modules(objective: Objective, update: Update) -> Iterator[None]:
    classes = [cls for member in list_optimizers(update.optimizer) for cls in type(member).__mro__[:-1]]
    steps = [vars(cls)["step"] for cls in classes if "step" in vars(cls)]
    names = {clip_grad.__name__, *(step.__module__ for step in steps)}
    names.discard(torch.optim.Optimizer.__module__)
    modules: set[ModuleType] = {sys.modules[name] for name in names if name in sys.modules}
    modules.update(find_user_modules(objective.job.workspace).values())
    with contextlib.ExitStack() as stack:
        stack.enter_context(accept_scalar_tensors(modules))
        # It would leave the profiler's calls in the graph.
        stack.enter_context(patch.object(torch.autograd.profiler, "record_function", contextlib.nullcontext))
        for module in modules:
            if DEVICE_CHECK in vars(module):
                stack.enter_context(patch.object(module, DEVICE_CHECK, lambda **_: ["cpu", "cuda"]))
        yield


class _ParameterMode(TorchFunctionMode):
    """The optimizer keeps the real parameters, which it may look up by identity, and computes on others."""

    def __init__(self, real_tensors: Tensors, state: Tensors, gradients: Tensors) -> None:
        super().__init__()
        self.names = {tensor: name for name, tensor in real_tensors.items()}
        self.values = {real_tensors[name]: state[name] for name in gradients}
        self.gradients = {real_tensors[name]: gradient for name, gradient in gradients.items()}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == Tensor.grad.__get__:
            return self.gradients.get(args[0])
        if func == Tensor.grad.__set__:
            self.gradients[args[0]] = args[1]
            return None
        if func == Tensor.data.__get__:
            return self._substitute_tensor(args[0]).detach()
        if func == Tensor.data.__set__:
            target, source = map(self._substitute_tensor, args)
            if args[0] in self.values:  # rebind it, since an earlier `data` keeps its value
                self.values[args[0]] = source
            else:
                target.copy_(source)
            return None
        if func.__name__ in ("__get__", "__hash__") and func not in VIEW_GETTERS:
            return func(*args)  # such as `requires_grad`
        args, kwargs = tree_map_only(Tensor, self._substitute_tensor, (args, kwargs or {}))
        return func(*args, **kwargs)

    def _substitute_tensor(self, tensor: Tensor) -> Tensor:
        if tensor in self.names and tensor not in self.values:
            raise Unsupported(f"it uses {self.names[tensor]}, which has no gradient")
        return self.values.get(tensor, tensor)
