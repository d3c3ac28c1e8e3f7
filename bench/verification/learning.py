"""Trains a backend for LEARNING_STEPS untimed steps, and records its loss curve and held-out metrics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from adapters.worker.replies import HeldOutMetrics
from adapters.worker.requests import EvaluateState, ResetState, SaveState, TrainSteps
from bench.workers.process import Worker

LEARNING_STEPS = 400
STEPS_PER_REQUEST = 10  # so that a slow step does not reach the timeout


@dataclass(frozen=True)
class LearningResult:
    curve: list[float]  # each step's loss
    held_out: HeldOutMetrics  # of the final state
    mismatch_reason: str | None


def verify_learning(worker: Worker, reference: Worker, baseline_curve: Sequence[float]) -> LearningResult:
    """Train `worker`, and have `reference` evaluate its state. `baseline_curve` is empty if unknown."""
    curve = record_loss_curve(worker)
    state_file = worker.context.workspace.prepared_directory / "trained.state"
    worker.send(SaveState(state_file, key="trained"))
    held_out = reference.send(EvaluateState(state_file))
    state_file.unlink()
    return LearningResult(curve, held_out, describe_divergence(curve, baseline_curve))


def record_loss_curve(worker: Worker) -> list[float]:
    """Train `worker` from the initial state, and return each step's loss."""
    batch_count = worker.context.spec.learning_batch_count
    batch_indices = [step % batch_count for step in range(LEARNING_STEPS)]
    worker.send(ResetState())
    losses = []
    for start in range(0, LEARNING_STEPS, STEPS_PER_REQUEST):
        losses += worker.send(TrainSteps(batch_indices[start : start + STEPS_PER_REQUEST])).losses
    return losses


def describe_divergence(curve: Sequence[float], baseline_curve: Sequence[float]) -> str | None:
    """Return a mismatch reason if a loss in `curve` is not finite, while all of `baseline_curve` are."""
    if not baseline_curve or not all(map(math.isfinite, baseline_curve)):
        return None
    for step, loss in enumerate(curve, start=1):
        if not math.isfinite(loss):
            return f"step {step} of learning: the loss is not finite, and the baseline's is"
    return None
