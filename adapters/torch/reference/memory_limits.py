"""Refuses a far too large model or batch while it is being allocated, before it exhausts the memory."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ...verification.footprint import ACTIVATION_COPIES, Capacity, Footprint

# Verification needs five states, so a model is too large well before this. The preparer may hold two.
MAX_MEMORY_FRACTION = 0.5


class _StorageCounter:
    """`byte_count` is exact whenever it exceeds `max_bytes`. Below that it may include freed storages."""

    def __init__(self, max_bytes: float) -> None:
        self.max_bytes = max_bytes
        self.byte_count = 0
        self._sizes: dict[StorageWeakRef, int] = {}

    @property
    def is_over_limit(self) -> bool:
        return self.byte_count > self.max_bytes

    def add_tensor(self, tensor: torch.Tensor) -> None:
        if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_nested:
            return
        storage = tensor.untyped_storage()
        self._sizes[StorageWeakRef(storage)] = storage.nbytes()
        self.byte_count += storage.nbytes()
        if self.is_over_limit:
            self._sizes = {key: size for key, size in self._sizes.items() if not key.expired()}
            self.byte_count = sum(self._sizes.values())


@contextlib.contextmanager
def limit_parameters(capacity: Capacity) -> Iterator[None]:
    """A layer registers a parameter before it initializes it, which is what takes the memory."""
    counter = _StorageCounter(MAX_MEMORY_FRACTION * capacity.memory_bytes)

    def count_parameter(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        if not nn.parameter.is_lazy(parameter):
            counter.add_tensor(parameter)
        if counter.is_over_limit:
            capacity.validate_footprint(Footprint(counter.byte_count, gradient_bytes=0))

    with nn.modules.module.register_module_parameter_registration_hook(count_parameter):
        yield


class ActivationLimit(TorchDispatchMode):
    """Counts the live tensors that a training step's forward pass has allocated."""

    supports_higher_order_operators = True

    def __init__(self, capacity: Capacity, footprint: Footprint) -> None:
        super().__init__()
        self._capacity = capacity
        self._footprint = footprint
        self._counter = _StorageCounter((capacity.memory_bytes - footprint.memory_bytes) / ACTIVATION_COPIES)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        # Autograd is off in the backward pass and in the update.
        if torch.is_grad_enabled() and not getattr(operator, "is_view", False):
            for tensor in filter(torch.is_tensor, tree_leaves(result)):
                self._counter.add_tensor(tensor)
            if self._counter.is_over_limit:
                footprint = replace(self._footprint, activation_bytes=self._counter.byte_count)
                self._capacity.validate_footprint(footprint)
        return result
