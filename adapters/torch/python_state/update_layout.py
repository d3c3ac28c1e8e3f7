"""A traced update has the first step's gradients and slots. This finds later steps that have others."""

from dataclasses import dataclass
from typing import Any

import torch

from ...errors import BadWorkload
from ...spec import format_slot_name
from ..eager import Eager
from ..update.slots import CONSTANT_TYPES
from ..workload.batches import Batch


@dataclass(frozen=True)
class SlotType:
    text: str
    is_restorable: bool  # whether a state restores it even if the first step's slot has another type


ABSENT_SLOT = SlotType("no value", is_restorable=True)


@dataclass(frozen=True)
class UpdateLayout:
    input_shapes: list[torch.Size]
    slots: dict[str, dict[str, SlotType]]  # of each parameter that has a gradient


def read_update_layout(eager: Eager, inputs: Batch) -> UpdateLayout:
    """Call it after a step on `inputs`."""
    state = eager.update.optimizer.state
    slots = {
        name: {slot: _describe_slot(value) for slot, value in state.get(parameter, {}).items()}
        for name, parameter in eager.model.named_parameters()
        if parameter.grad is not None
    }
    return UpdateLayout([tensor.shape for tensor in inputs], slots)


def list_layout_blockers(first: UpdateLayout, later: UpdateLayout) -> list[str]:
    """Raise `BadWorkload` for a slot that `load_slots` would reset to its first type or value."""
    blockers = []
    # With equal shapes, the cause is a branch on data or on Python state, which is reported with its line.
    if first.input_shapes != later.input_shapes and (names := first.slots.keys() ^ later.slots.keys()):
        blockers.append(f"the update of {min(names)}, which has a gradient for only some shapes of batch")
    for name in sorted(first.slots.keys() & later.slots.keys()):
        for slot in first.slots[name] | later.slots[name]:
            before, after = (layout.slots[name].get(slot, ABSENT_SLOT) for layout in (first, later))
            if before == after:
                continue
            description = f"the optimizer's state {format_slot_name(name, slot)}"
            change = f"changes from {before.text} to {after.text} after the first step"
            if not (before.is_restorable and after.is_restorable):
                raise BadWorkload(
                    f"{description} {change}, so it cannot be restored, and no step can be verified. "
                    "Store a tensor, or a number of one type"
                )
            blockers.append(f"{description}, which {change}")
    return blockers


def _describe_slot(value: Any) -> SlotType:
    if torch.is_tensor(value):
        return SlotType(f"a {value.dtype} tensor of shape {tuple(value.shape)}", is_restorable=True)
    text = repr(value) if isinstance(value, CONSTANT_TYPES) else f"a Python {type(value).__name__}"
    return SlotType(text, is_restorable=False)
