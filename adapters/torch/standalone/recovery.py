"""The last finite state of training, kept in host memory."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from ...standalone.errors import TrainingError
from ...standalone.interval import Interval
from ..workload.batches import Batch, count_bytes
from ..workload.external_weights import GLOBALS_PREFIX
from .checkpoint import Checkpoint
from .step_loader import Position
from .training_state import MODEL_PREFIX, TrainingState

MAX_COPY_FRACTION = 0.02  # of the wall time, for copying the state to the host
MAX_PENDING_BYTES = 256 * 2**20  # of the batches since the last copy

StepFunction = Callable[[list[Batch]], Tensor]


class NonFiniteState(TrainingError):
    """A parameter or buffer became NaN or infinite."""


class PendingStep(NamedTuple):
    position: Position
    micro_batches: list[Batch]
    loss: Tensor


class Recovery:
    """Copies the state periodically, and retains the batches of the later steps in order to repeat them."""

    def __init__(self, state: TrainingState, run_step: StepFunction, start: Checkpoint) -> None:
        self.state = state
        self.run_step = run_step
        self.checkpoint = start
        self.snapshot = state.take_snapshot(state.python_changes.initial)
        # A buffer that starts with infinities, such as an attention mask, may keep them.
        weights = {
            name: each
            for name, each in start.tensors.items()
            if name.startswith((MODEL_PREFIX, GLOBALS_PREFIX))
        }
        self.masks = {
            name: None if each.isfinite().all() else ~each.isfinite() for name, each in weights.items()
        }
        self.pending: list[PendingStep] = []
        self.pending_bytes = 0
        self.interval = Interval(0, MAX_COPY_FRACTION)

    @property
    def step(self) -> int:
        return self.checkpoint.step + len(self.pending)

    def add_step(self, step: PendingStep) -> None:
        self.pending.append(step)
        self.pending_bytes += sum(map(count_bytes, step.micro_batches))

    def is_due(self) -> bool:
        return self.interval.is_due(self.step) or self.pending_bytes >= MAX_PENDING_BYTES

    def update(self) -> None:
        """Advance to the live state, or else to the last finite one and raise `NonFiniteState`."""
        if not self.pending:
            return
        last_step = self.step
        try:
            with self.interval.time_task():
                self._advance(len(self.pending))
        except NonFiniteState as error:
            cause = self.repeat_pending() or error
            step = min(self.checkpoint.step + 1, last_step)  # a nondeterministic kernel may not repeat it
            raise NonFiniteState(f"Training diverged at step {step}: {cause}.") from None
        self.pending_bytes = 0

    def restore(self) -> None:
        self.state.restore(self.checkpoint.state, self.checkpoint.tensors, self.snapshot)

    def repeat_pending(self) -> Exception | None:
        """Advance to just before the first pending step that fails, by bisection, and return its error."""
        while self.pending:
            steps = self.pending[: math.ceil(len(self.pending) / 2)]
            try:
                self.restore()
                for step in steps:
                    self.run_step(step.micro_batches)
                self._advance(len(steps))
            except Exception as error:
                self.pending = steps if len(steps) > 1 else []
                if not self.pending:
                    return error
        return None

    def _advance(self, step_count: int) -> None:
        """Copy the state of objects that have taken the first `step_count` pending steps."""
        state, tensors = self.state.capture()
        for name, mask in self.masks.items():
            is_valid = tensors[name].isfinite() if mask is None else tensors[name].isfinite() | mask
            if not is_valid.all():
                raise NonFiniteState(f"{name.partition('.')[2]} became {tensors[name][~is_valid][0]}")
        position, _, loss = self.pending[step_count - 1]
        step = self.checkpoint.step + step_count
        self.snapshot = self.state.take_snapshot(self.snapshot)
        self.checkpoint = replace(
            self.checkpoint, step=step, loss=float(loss), position=position, state=state, tensors=tensors
        )
        del self.pending[:step_count]
