"""Everything that a step can change in the user's objects, saved so that a build can undo its steps."""

import functools
import random
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...python_state.mutables import Namespace
from ...python_state.snapshot import Snapshot
from ...update.optimizers import list_optimizers
from ..workload import LiveObjects


class SavedState:
    def __init__(self, objects: LiveObjects, snapshot: Snapshot) -> None:
        """`snapshot` has the Python state, and may be extended later."""
        self.snapshot = snapshot
        states = [member.state for member in list_optimizers(objects.optimizer)]
        slots = [each for state in states for each in state.values() if isinstance(each, dict)]
        self.namespaces = [Namespace(target, has_attributes=False) for target in (*states, *slots)]
        slot_tensors = [value for each in slots for value in each.values() if torch.is_tensor(value)]
        self.tensors = [
            (tensor, tensor.data, tensor.detach().to("cpu", copy=True))
            for tensor in (*snapshot.model_tensors, *slot_tensors)
        ]
        self.gradients: dict[Tensor, Tensor | None] = {}
        self.generator_restorers: list[Callable[[], Any]] = []
        self.searched_count = 0
        self.save_generators()

    def save_generators(self) -> None:
        """Save those that `snapshot` has found since the last call."""
        values = self.snapshot.list_objects()
        self.generator_restorers += filter(None, map(_save_generator, values[self.searched_count :]))
        self.searched_count = len(values)

    def clear_gradients(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            self.gradients.setdefault(tensor, tensor.grad)
            tensor.grad = None

    def restore(self) -> None:
        self.snapshot.restore()
        for namespace in self.namespaces:
            namespace.restore()
        for tensor, data, values in self.tensors:
            tensor.data = data.copy_(values)
        for tensor, gradient in self.gradients.items():
            tensor.grad = gradient
        for restore_generator in self.generator_restorers:
            restore_generator()

    def prepare_for_copies(self) -> None:
        """Their steps change no tensor of the model, but may add to the gradients of other tensors."""
        self.tensors = []
        self.clear_gradients(list(self.gradients))


def _save_generator(value: Any) -> Callable[[], Any] | None:
    cls = type(value)
    if cls in (torch.Generator, np.random.RandomState):
        return functools.partial(value.set_state, value.get_state())
    if cls is np.random.Generator:
        return functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    return functools.partial(value.setstate, value.getstate()) if cls is random.Random else None
