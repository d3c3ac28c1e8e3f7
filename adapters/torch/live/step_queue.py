"""Collects single steps for a backend that takes several in one call."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ...arrays import Array, State
from ...backend import Backend, PureBackend, Steps
from .losses import LossSource
from .program import Program


class StepQueue(Backend):
    """It runs the queued steps when it is full, and before anything uses the state or a loss."""

    def __init__(self, backend: PureBackend) -> None:
        super().__init__(backend.job)
        self.backend = backend
        self.losses = LossSource(backend.fetch, self.flush)
        self.columns: list[Array] = []  # for each input, a row for each step
        self.size = 0
        self.full_size = backend.put(np.array(backend.steps_per_call))

    def step(self, batch: Sequence[Array]) -> Sequence[Tensor]:
        """`batch` has arrays on the host, which are copied."""
        capacity = self.backend.steps_per_call
        if not self.columns:
            self.columns = [np.stack([item] * capacity) for item in batch]
        index = self.size
        for column, item in zip(self.columns, batch, strict=True):
            column[index] = item
        loss = self.losses.create_loss()
        self.size = index + 1
        if self.size == capacity:
            self.flush()
        return (loss,)

    def flush(self) -> None:
        if not self.size:
            return
        backend = self.backend
        size = self.full_size if self.size == backend.steps_per_call else backend.put(np.array(self.size))
        previous_state = backend.changing
        try:
            (losses,) = backend.step([*backend.put_inputs(self.columns), size])
        finally:
            if backend.changing is not previous_state:  # after Ctrl-C too, or the steps would be repeated
                self.size = 0
        self.losses.add_result(losses)

    def load(self, state: State) -> None:
        self.flush()
        self.backend.load(state)

    def take_state(self, other: "StepQueue") -> None:
        other.flush()
        self.backend.take_state(other.backend)

    def state(self) -> dict[str, Any]:
        self.flush()
        return self.backend.state()

    def wait(self) -> None:
        self.flush()
        self.backend.wait()

    def put(self, array: Array) -> Any:
        return self.backend.put(array)

    def fetch(self, tensor: Any) -> Array:
        return self.backend.fetch(tensor)

    def profile(self, steps: Steps, directory: Path) -> None:
        self.backend.profile(steps, directory)


class QueuedProgram(Program):
    def convert_inputs(self, tensors: list[Tensor], values: list[float]) -> list[Any]:
        arrays = [tensor.numpy(force=True) for tensor in tensors]
        return [*arrays, np.array(values, float)] if values else arrays

    def run_step(self, inputs: list[Any]) -> Tensor:
        return self.backend.step(inputs)[0]
