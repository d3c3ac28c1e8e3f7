"""A built backend, with the conditions under which it computes the user's step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...backend import Backend
from ...shapes.mix import get_shape
from ...shapes.table import UnknownShape
from .batches import Matcher
from .hyperparameters import HyperparameterReader
from .python_values.guards import Guard
from .state import has_torch_tensors
from .validation import StepValidator


@dataclass(eq=False)
class Program:
    """Its methods run in every step, where a microsecond counts."""

    backend: Backend
    match_batches: Matcher
    takes_any_shape: bool
    hyperparameters: HyperparameterReader
    guard: Guard | None  # None if the backend runs the user's Python
    gradient_flags: list[bool]
    validator: StepValidator

    def __post_init__(self) -> None:
        job = self.backend.job
        self.has_clipping = job.spec.options.max_grad_norm is not None
        self.has_shape_mix = job.has_variable_shapes
        self.has_torch_tensors = has_torch_tensors(self.backend)
        self.device = torch.device(job.device) if self.has_torch_tensors else None
        self.values: list[float] = []  # the hyperparameters of the last step
        self.device_values: Any = None

    def prepare_inputs(self, micro_batches: Sequence[Any], max_grad_norm: float | None) -> list[Any] | None:
        """Return the argument of `run_step`, or None if this program does not apply."""
        tensors = self.match_batches(micro_batches)
        if tensors is None or (self.guard and not self.guard.is_valid()):
            return None
        values = self.hyperparameters.read_values()
        if values is None or self.has_clipping == (max_grad_norm is None):
            return None
        if not self.validator.is_valid(tensors, get_shape(tensors) if self.takes_any_shape else None):
            return None
        if max_grad_norm is not None:
            values.append(max_grad_norm)
        return self.convert_inputs(tensors, values)

    def describe_change(self, micro_batches: Sequence[Any]) -> str:
        """Name what keeps this program from applying to `micro_batches`, which have its shapes."""
        if self.match_batches(micro_batches) is None:
            return "a value in the batch that is not a tensor, or that requires a gradient,"
        change = self.guard.describe_change() if self.guard else ""
        return change or "the optimizer's settings or the layout of its state"

    def convert_inputs(self, tensors: list[Tensor], values: list[float]) -> list[Any] | None:
        backend = self.backend
        if self.has_shape_mix:
            arrays = [tensor.numpy(force=True) for tensor in tensors]
            try:
                return backend.put_inputs([*arrays, np.array(values)] if values else arrays)
            except UnknownShape:
                return None
        if self.device:
            inputs = [each if each.device == self.device else each.to(self.device) for each in tensors]
        else:
            inputs = [backend.borrow(tensor.numpy(force=True)) for tensor in tensors]
        if values:
            if values != self.values:
                self.values, self.device_values = values, backend.borrow_hyperparameters(np.array(values))
            inputs.append(self.device_values)
        return inputs

    def run_step(self, inputs: list[Any]) -> Tensor:
        (loss,) = self.backend.step(inputs)
        if not self.has_torch_tensors:
            return torch.scalar_tensor(self.backend.fetch_scalar(loss))
        if not loss.is_cpu:
            loss = loss.clone()  # a CUDA graph overwrites it in the next step
        return loss.detach() if loss.requires_grad else loss
