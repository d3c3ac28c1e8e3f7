"""The waivers of `compile_step`, which has one batch, and so replays failed steps from other states.

A bug recurs there. A flip does not, and neither does a rounding error that eager happened to avoid.
"""

import collections
from collections.abc import Callable
from enum import Enum, auto

import numpy as np

from .table import Table, select_rows
from .verdict import MAX_WAIVED_ERROR, REPLAY_COUNT, Tolerances, describe_mismatch

# Near convergence the loss and the gradients are differences of nearly equal numbers. Another formula, such
# as `x - logsumexp(x)` for the log-softmax, then has a multiple of eager's error.
CANCELLATION_ERROR_FACTOR = 1000
CANCELLATION_ROUNDING_FACTOR = 100  # eager's error is 0 while it is within the rounding of storage
MAX_FAILED_REPLAYS = 2  # a replay can have flips too, so one failure is not enough


class Start(Enum):
    """The state from which the steps run. Each perturbed state is a new random sample."""

    INITIAL = auto()
    NEAR = auto()  # other branches flip, and the activations keep their range
    DISTANT = auto()  # the model has not converged there


RunChecks = Callable[[Start], Table]


def find_mismatch(run_checks: RunChecks, tolerances: Tolerances) -> str | None:
    """Describe a failure that flips and rounding do not explain. Return None if there is none."""
    checks = run_checks(Start.INITIAL)
    max_cancellation_error = (
        CANCELLATION_ERROR_FACTOR * checks["eager_error"] + CANCELLATION_ROUNDING_FACTOR * checks["rounding"]
    )
    is_cancellation = np.isfinite(checks["relative_error"]) & (checks["error"] <= max_cancellation_error)
    is_failure = ~checks["passed"]
    is_large = ~(checks["relative_error"] <= MAX_WAIVED_ERROR)
    if (is_failure & is_large & ~is_cancellation).any():
        return describe_mismatch(select_rows(checks, ~is_cancellation))

    near_counts = dict.fromkeys(checks["tensor"][is_failure & ~is_cancellation], REPLAY_COUNT)
    distant_counts = dict.fromkeys(checks["tensor"][is_failure & is_cancellation], REPLAY_COUNT)
    if _has_converged(checks, tolerances):  # a bug can pass there, so every tensor is verified once more
        distant_counts = dict.fromkeys(checks["tensor"], 1) | distant_counts
    near_reason = _find_recurring_failure(run_checks, Start.NEAR, near_counts)
    return near_reason or _find_recurring_failure(run_checks, Start.DISTANT, distant_counts)


def _has_converged(checks: Table, tolerances: Tolerances) -> bool:
    """Return whether the loss is 0, or eager's error raises its tolerance."""
    losses = select_rows(checks, checks["kind"] == "loss")
    eager_tolerances = tolerances.eager_error_factor * losses["eager_error"]
    return bool((eager_tolerances >= tolerances.relative * losses["update"]).any())


def _find_recurring_failure(run_checks: RunChecks, start: Start, pass_counts: dict[str, int]) -> str | None:
    """Replay until each tensor has passed `pass_counts` times, or one has failed MAX_FAILED_REPLAYS times."""
    remaining_counts = collections.Counter(pass_counts)
    failure_counts: collections.Counter[str] = collections.Counter()
    while remaining_counts:
        checks = run_checks(start)
        failed_tensors = remaining_counts.keys() & set(checks["tensor"][~checks["passed"]])
        failure_counts.update(failed_tensors)
        if recurring := [tensor for tensor in failed_tensors if failure_counts[tensor] == MAX_FAILED_REPLAYS]:
            return describe_mismatch(select_rows(checks, np.isin(checks["tensor"], recurring)))
        remaining_counts -= collections.Counter(remaining_counts.keys() - failed_tensors)
    return None
