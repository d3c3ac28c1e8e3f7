"""Copies of the user's objects, on which a build runs."""

import contextlib
import copy
import warnings
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from ....errors import BadWorkload
from ...python_state.mutables import is_instance
from ...python_state.snapshot import forget_initial_globals
from ...python_state.storages import get_storage_id, get_storage_ids
from ...update.optimizers import combine_optimizers, disable_capturable, list_optimizers, list_parameters
from ..stale_tensors import StaleTensors
from ..workload import LiveObjects, install_workload
from .bindings import Bindings
from .observation import Observation, get_replaced_step

MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))


@contextlib.contextmanager
def install_copies(observation: Observation) -> Iterator[Callable[[], LiveObjects]]:
    """Give each objective copies, and undo what the block does to the user's variables.

    Yield the function that makes those copies.
    """
    objects = observation.objects
    members = list_optimizers(objects.optimizer)
    if set(list_parameters(objects.optimizer)) - set(objects.model.parameters()):
        raise BadWorkload(
            "the optimizer has a tensor that is not a parameter of the model. Register it there"
        )
    views = list_views(observation)
    originals = [*observation.snapshot.model_tensors, *views]
    originals += [
        each for member in members for slots in member.state.values() for each in _list_tensors(slots)
    ]

    def refuse_original() -> None:
        names = "".join(f", such as `{observation.snapshot.paths[id(view)]}`" for view in views[:1])
        raise BadWorkload(
            f"the step reads a tensor of the model or the optimizer through a stored reference{names}, which "
            "a compiled step would keep constant. Read it from the model that compute_loss() receives"
        )

    def create_copies() -> LiveObjects:
        stale_tensors.unmark_all()
        try:
            return _copy_objects(observation, views)
        finally:
            stale_tensors.mark(originals)

    stale_tensors = StaleTensors(refuse_original)
    observation.saved_state.prepare_for_copies()
    try:
        with install_workload(create_copies, _cast_slots), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Using `torch.compile")  # about the analysis's global hooks
            yield create_copies
    finally:
        stale_tensors.unmark_all()
        forget_initial_globals(observation.workspace)
        observation.saved_state.restore()


def list_views(observation: Observation) -> list[Tensor]:
    """Return the unregistered tensors that share memory with the model's."""
    snapshot = observation.snapshot
    storage_ids = get_storage_ids([tensor for tensor in snapshot.model_tensors if tensor.numel()])
    tensors = (part.target for part in snapshot.contents if part.is_tensor)
    return [tensor for tensor in tensors if get_storage_id(tensor) in storage_ids]


def _cast_slots(optimizer: torch.optim.Optimizer) -> torch.optim.Optimizer:
    """The reference converts its copy of the model to float64 before it asks for the optimizer."""
    for parameter, slots in optimizer.state.items():
        if torch.is_tensor(parameter) and parameter.dtype == torch.float64:
            for name, value in slots.items():
                if torch.is_tensor(value) and value.is_floating_point() and name != "step":
                    slots[name] = value.double()
    return optimizer


def _list_tensors(slots: Any) -> list[Tensor]:
    return list(filter(torch.is_tensor, slots.values())) if isinstance(slots, dict) else []


def _copy_objects(observation: Observation, views: list[Tensor]) -> LiveObjects:
    """Return copies on the CPU, where the preparer runs."""
    objects = observation.objects
    memo = _create_memo(observation) | {id(view): view for view in views}
    originals = list_optimizers(objects.optimizer)
    # `deepcopy` of an optimizer would keep only three of its attributes.
    members: list[Any] = [object.__new__(type(original)) for original in originals]
    memo.update(zip(map(id, originals), members, strict=True))
    model = copy.deepcopy(objects.model, memo).cpu()
    for layer in model.modules():
        if "_orig_mod" in layer._modules:  # the user's `torch.compile`, which a tracer cannot enter
            vars(layer)["forward"] = layer._orig_mod.__call__
    for original, member in zip(originals, members, strict=True):
        attributes = {name: value for name, value in vars(original).items() if name != "step"}
        if isinstance(step := get_replaced_step(original), MethodType):
            attributes["step"] = step
        vars(member).update(copy.deepcopy(attributes, memo))
        for slots in member.state.values():
            slots.update({slot: value.cpu() for slot, value in slots.items() if torch.is_tensor(value)})
    bindings = Bindings(observation, model, memo)
    for member in members:
        for hooks in (member._optimizer_step_pre_hooks, member._optimizer_step_post_hooks):
            hooks.update({key: bindings.wrap_function(hook) for key, hook in hooks.items()})
    optimizer = combine_optimizers(members, "compile_step")
    disable_capturable(optimizer)
    return LiveObjects(model, optimizer, bindings.wrap_function(objects.compute_loss))


def _create_memo(observation: Observation) -> dict[int, Any]:
    """Share what the step does not use, such as a trainer or a file, and what `deepcopy` would reject."""
    snapshot = observation.snapshot
    memo = {
        id(value): value
        for name, namespaces in snapshot.skipped_entries.items()
        for value in (namespace.saved[name] for namespace in namespaces)
        if name not in MODULE_ATTRIBUTES and id(value) not in snapshot.paths
    }
    for tensor in observation.objects.model.parameters():
        if not isinstance(tensor, nn.Parameter):  # `create_objects` registers any trained tensor
            memo[id(tensor)] = nn.Parameter(tensor.detach().clone(), tensor.requires_grad)
    mutable_ids = {id(each.target) for each in snapshot.namespaces} | {
        id(each.target) for each in snapshot.contents
    }
    for value in snapshot.list_objects():
        if is_instance(value, Tensor):
            # One that is not a leaf may be the weight that `weight_norm` computes.
            if not (value.is_leaf and (value.is_cpu or value.is_meta)):
                memo[id(value)] = value.detach().to("cpu", copy=True)
        elif is_instance(value, type(torch)) or not (id(value) in mutable_ids or id(value) in snapshot.parts):
            memo[id(value)] = value
    return memo
