"""The eager step in float64 and in emulated TF32, and the replay of a step from a state."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...arrays import Array, State
from ...job import Job
from ...worker.trainer import Step
from ..eager import Eager
from ..python_state.snapshot import Snapshot
from ..workload.objective import create_objective
from .rounding import Float64Mode, Tf32Mode, compute_in_float64, promote_to_float64


class Float64Eager(Eager):
    def __init__(self, job: Job) -> None:
        objective = create_objective(job.replace_config(precision="fp32")).double()
        objective.modes.insert(0, Float64Mode())
        if job.spec.has_python_state:  # the mode promotes a copy, which would receive any update in place
            for contents in Snapshot(job.workspace, {"model": objective.model}, objective.model).contents:
                if contents.is_tensor and contents.saved is not None:
                    contents.target.data = promote_to_float64(contents.target.data)
        super().__init__(job, objective)
        if self.optimizer:
            self.update.apply = compute_in_float64()(self.update.apply)  # type: ignore[method-assign]

    def put(self, array: Array) -> torch.Tensor:
        return promote_to_float64(super().put(array))


class Tf32Eager(Eager):
    def step(self, batch: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        with sdpa_kernel(SDPBackend.MATH), Tf32Mode():
            return super().step(batch)


class StepOutcome(NamedTuple):
    results: list[Array]
    state: dict[str, torch.Tensor]  # shares memory with the model, so its next step overwrites it


def replay_step(
    eager: Eager,
    state: State,
    step: Step,
    before_key: str | None = None,
    after_key: str | None = None,
) -> StepOutcome:
    """Run one step from `state`.

    The keys name the Python state before and after the step, which each `eager` computes for itself.
    """
    eager.replace_state(state, before_key)
    results = eager.step(eager.put_inputs(eager.job.load_inputs(*step)))
    if after_key:
        eager.save_python_state(after_key)
    end = {name: tensor.detach() for name, tensor in eager.state().items()}
    eager.model.zero_grad()
    return StepOutcome([eager.fetch(result) for result in results], end)
