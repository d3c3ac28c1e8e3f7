"""An optimizer's state as named tensors. A *slot* is one entry of its state for one parameter."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ...arrays import State
from ...errors import BadWorkload
from ...spec import format_slot_name
from .optimizers import Optimizer, list_optimizers, list_parameters

NUMBER_TYPES = (int, float)  # such a slot is a scalar tensor in a state
MAX_EXACT_INTEGER = 2**24
CONSTANT_TYPES = (type(None), bool, str)  # such a slot is not in a state


def get_slot_tensors(model: nn.Module, optimizer: Optimizer) -> dict[str, Tensor]:
    return {
        format_slot_name(name, slot): value
        if torch.is_tensor(value)
        else torch.tensor(value, dtype=parameter.dtype)
        for name, parameter, slot, value in _iterate_slots(model, optimizer)
        if not isinstance(value, CONSTANT_TYPES)
    }


def get_python_slots(model: nn.Module, optimizer: Optimizer) -> dict[str, Any]:
    """Return the slots that are not tensors. Raise `BadWorkload` for a state that cannot be restored."""
    parameters = set(model.parameters())
    for key, slots in optimizer.state.items():
        if not (torch.is_tensor(key) and key in parameters and isinstance(slots, dict)):
            raise BadWorkload(
                f"the optimizer's state[{key!r:.40}] is not a dict for one of the parameters, so it cannot "
                "be restored, and no step can be verified"
            )
    python_slots = {}
    for name, _, slot, value in _iterate_slots(model, optimizer):
        if torch.is_tensor(value):
            continue
        if not isinstance(value, NUMBER_TYPES + CONSTANT_TYPES):
            raise BadWorkload(
                f"the optimizer's state {slot!r} for {name} is a {type(value).__name__}, which cannot be "
                "restored, so no step can be verified. Store tensors and numbers"
            )
        if isinstance(value, int) and abs(value) > MAX_EXACT_INTEGER:
            raise BadWorkload(
                f"the optimizer's state {slot!r} for {name} is {value}, which float32 cannot hold. "
                "Store an integer tensor"
            )
        python_slots[format_slot_name(name, slot)] = value
    return python_slots


def group_slots(entries: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the slots among `entries`, by parameter name and then by slot."""
    slots: dict[str, dict[str, Any]] = {}
    for key, value in entries.items():
        name, _, slot = key.rpartition(":")
        slots.setdefault(name, {})[slot] = value
    return slots


def is_number(value: Any) -> bool:
    return isinstance(value, NUMBER_TYPES) and not isinstance(value, bool)


def load_slots(model: nn.Module, optimizer: Optimizer, state: State, python_slots: dict[str, Any]) -> None:
    """`python_slots` gives the type of each number, and the value of each constant."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    arrays_by_name = group_slots(state)
    python_slots_by_name = group_slots(python_slots)
    for member in list_optimizers(optimizer):
        groups = member.param_groups
        packed_state: dict[int, dict[str, Tensor]] = {}
        parameters = list_parameters(member)
        for index, parameter in enumerate(parameters):
            for slot, array in arrays_by_name.get(names[parameter], {}).items():
                # The float64 reference needs this cast, and torch 2.16 deprecates it in load_state_dict.
                dtype = None if slot == "step" else parameter.dtype
                packed_state.setdefault(index, {})[slot] = torch.tensor(array, dtype=dtype)
        member.load_state_dict(member.state_dict() | {"state": packed_state})
        # `load_state_dict` replaces the groups with copies, and a schedule may refer to the originals.
        member.param_groups = groups
        for parameter in parameters:
            arrays = arrays_by_name.get(names[parameter], {})
            for slot, value in python_slots_by_name.get(names[parameter], {}).items():
                member.state[parameter][slot] = type(value)(arrays[slot]) if is_number(value) else value
            for slot, array in arrays.items():  # `load_state_dict` casts masks and counters to floats
                if array.dtype.kind != "f":
                    device = member.state[parameter][slot].device
                    member.state[parameter][slot] = torch.tensor(array, device=device)
            # It also moves this to the device, where each read would wait. NAdam creates it on the host.
            if isinstance(member, torch.optim.NAdam) and arrays and not member.defaults.get("capturable"):
                member.state[parameter]["mu_product"] = member.state[parameter]["mu_product"].cpu()


def _iterate_slots(model: nn.Module, optimizer: Optimizer) -> Iterator[tuple[str, Tensor, str, Any]]:
    state = optimizer.state
    for name, parameter in model.named_parameters():
        for slot, value in state.get(parameter, {}).items():
            yield name, parameter, slot, value
