"""Decides whether the distances that the reference measured are within tolerance.

docs/method.md gives the reasons for each rule. A *flip* is a ReLU or a max-pool whose input is within
rounding of its threshold, so that correct code can take either branch.

`distances` has a row for each step and tensor. Its columns are the fields of `TensorDistance`, `step`, and
`discontinuity`: how far flips can move the true update, or 0 if that was not measured. `checks` is the same
table with the columns that `evaluate_distances` adds, and `waived`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import numpy as np

from ..arrays import Array
from .table import Table, compute_group_medians, compute_group_sums, map_keys, select_rows


@dataclass(frozen=True)
class Tolerances:
    relative: float  # an error below this fraction of the true update always passes
    eager_error_factor: float  # and so does one below this multiple of eager's error at the same precision
    resolution_factor: float  # an update below this multiple of eager's median error is mostly rounding
    max_spike_factor: float  # eager's error at one step counts for at most this multiple of its median
    max_discontinuity: float  # the most that a discontinuity adds to the tolerance


TOLERANCES = {
    "fp32": Tolerances(
        relative=1e-4,
        eager_error_factor=10,
        resolution_factor=100,
        max_spike_factor=10,
        max_discontinuity=0.25,
    ),
    "tf32": Tolerances(
        relative=4e-3,
        eager_error_factor=6,
        resolution_factor=10,
        max_spike_factor=inf,
        max_discontinuity=inf,
    ),
    "bf16": Tolerances(
        relative=2e-2,
        eager_error_factor=3,
        resolution_factor=4,
        max_spike_factor=inf,
        max_discontinuity=inf,
    ),
}
MIN_RESOLVED_FRACTION = 1e-7  # an update below this fraction of the typical update is mostly rounding
MIN_SCALE = 1e-30  # avoids a division by zero
DISCONTINUITY_FACTOR = 2  # the tolerance grows by this multiple of the step's discontinuity

MAX_WAIVED_ERROR = 0.25  # the largest relative error that may be attributed to a flip
MAX_WAIVED_STEPS = 2
REPLAY_COUNT = 2  # the replays in which a failed step must pass to be waived

BIAS_FACTOR = 10  # a bias counts above this multiple of the relative tolerance, and of eager's bias
MIN_BIAS_FRACTION = 0.3  # of the whole error
MIN_BIAS_ELEMENTS = 16  # in a smaller tensor, the error can align with the update by chance


def compute_median_eager_errors(distances: Table) -> dict[str, float]:
    """Return eager's median error over the steps, by tensor."""
    return compute_group_medians(distances["tensor"], distances["eager_error"])


@np.errstate(all="ignore")  # a distance may be infinite or NaN
def evaluate_distances(
    distances: Table, median_eager_errors: dict[str, float], tolerances: Tolerances
) -> Table:
    """Return `distances` with `relative_error`, `tolerance` and `passed`, and two more columns.

    `is_resolved`: the true update is well above rounding. `can_flip`: a flip can affect the tensor.
    """
    median_eager_error = np.fmax(map_keys(distances["tensor"], median_eager_errors), 0)

    # An error is relative to the true update. If that is mostly rounding, as where the true gradient is zero,
    # the typical update replaces it.
    update = distances["update"]
    typical_update = _compute_typical_updates(distances)
    min_resolved_update = np.maximum(
        tolerances.resolution_factor * median_eager_error + distances["rounding"],
        MIN_RESOLVED_FRACTION * typical_update,
    )
    is_resolved = update > min_resolved_update
    scale = np.where(is_resolved, update, np.maximum(update, typical_update)).clip(min=MIN_SCALE)
    relative_error = distances["error"] / scale

    # The tolerance follows eager's error. A tensor that the backend did not change gets no multiple of it.
    eager_error = np.fmax(distances["eager_error"], median_eager_error)
    eager_error = np.fmin(eager_error, tolerances.max_spike_factor * median_eager_error)
    eager_error_factor = np.where(distances["has_changed"], tolerances.eager_error_factor, 1)
    rounding_tolerance = np.maximum(tolerances.relative, eager_error * eager_error_factor / scale)

    # Flips affect only the tensors that gradients reach.
    can_flip = np.isin(distances["kind"], ["parameter", "optimizer"]) & distances["has_changed"]
    flip_tolerance = DISCONTINUITY_FACTOR * distances["discontinuity"] / scale
    flip_tolerance = np.minimum(flip_tolerance, tolerances.max_discontinuity)

    tolerance = rounding_tolerance + np.where(can_flip & ~np.isnan(flip_tolerance), flip_tolerance, 0)
    return distances | {
        "is_resolved": is_resolved,
        "can_flip": can_flip,
        "relative_error": relative_error,
        "tolerance": tolerance,
        "passed": relative_error <= tolerance,  # false for NaN
    }


def evaluate_with_discontinuities(
    distances: Table,
    median_eager_errors: dict[str, float],
    tolerances: Tolerances,
    measure_discontinuities: Callable[[int], dict[str, float]],
) -> Table:
    """Discontinuities take three more float64 steps, so measure them only where they could matter."""
    checks = evaluate_distances(distances, median_eager_errors, tolerances)
    failed_steps = find_flip_steps(checks)
    if not failed_steps:
        return checks
    discontinuities = distances["discontinuity"].copy()
    for step in failed_steps:
        is_step = distances["step"] == step
        discontinuities[is_step] = map_keys(distances["tensor"][is_step], measure_discontinuities(step))
    return evaluate_distances(distances | {"discontinuity": discontinuities}, median_eager_errors, tolerances)


def find_flip_steps(checks: Table) -> list[int]:
    """Return the steps with a failure that a discontinuity could explain."""
    return sorted(set(checks["step"][~checks["passed"] & checks["can_flip"]].tolist()))


def _compute_typical_updates(distances: Table) -> Array:
    """Return the norm that each update would have with the RMS element of its group at that step.

    A group is a kind of tensor, or one of the optimizer's slots, such as `exp_avg`.
    """
    rows = zip(*(distances[column].tolist() for column in ("step", "kind", "tensor")), strict=True)
    keys = [(step, tensor.rpartition(":")[2] if kind == "optimizer" else kind) for step, kind, tensor in rows]
    sum_of_squares = compute_group_sums(keys, distances["update"] ** 2)
    group_element_count = compute_group_sums(keys, distances["element_count"])
    typical_updates: Array = np.sqrt(sum_of_squares / group_element_count * distances["element_count"])
    return typical_updates


def find_waiver_candidates(checks: Table) -> list[int]:
    """Return the failed steps if flips could explain every failure, and otherwise none.

    The failures must be rare, bounded, and only in tensors that gradients reach.
    """
    failures = select_rows(checks, ~checks["passed"])
    failed_steps = np.unique(failures["step"]).tolist()
    is_plausible_flip = failures["can_flip"] & (failures["relative_error"] <= MAX_WAIVED_ERROR)
    return failed_steps if is_plausible_flip.all() and len(failed_steps) <= MAX_WAIVED_STEPS else []


@np.errstate(all="ignore")
def reject_biased_tensors(checks: Table, tolerances: Tolerances) -> Table:
    """Fail each tensor whose update is too large in every step, or too small in every step.

    Errors from flips have no common direction, so this overrides discontinuities and waivers.
    """
    tensors, update, bias = checks["tensor"], checks["update"], checks["bias"]
    median_eager_bias = map_keys(tensors, compute_group_medians(tensors, np.abs(checks["eager_bias"])))
    max_bias = BIAS_FACTOR * np.maximum(tolerances.relative * update, median_eager_bias) + checks["rounding"]
    is_significant = np.abs(bias) > np.maximum(max_bias, MIN_BIAS_FRACTION * checks["error"])
    is_biased_step = checks["can_flip"] & (checks["element_count"] >= MIN_BIAS_ELEMENTS) & is_significant

    # The signs add up to the number of steps only if every step is biased, and all in the same direction.
    sign_sum = compute_group_sums(tensors.tolist(), np.where(is_biased_step, np.sign(bias), 0))
    step_count = compute_group_sums(tensors.tolist(), np.ones(len(tensors)))
    is_biased_tensor = np.abs(sign_sum) == step_count

    # A row that fails only by this rule reports the bias and its limit as the error and the tolerance.
    is_new_failure = is_biased_tensor & (checks["passed"] | checks["waived"])
    return checks | {
        "relative_error": np.where(is_new_failure, np.abs(bias) / update, checks["relative_error"]),
        "tolerance": np.where(is_new_failure, max_bias / update, checks["tolerance"]),
        "passed": checks["passed"] & ~is_biased_tensor,
        "waived": checks["waived"] & ~is_biased_tensor,
    }


def describe_mismatch(checks: Table) -> str | None:
    """Describe the first row that neither passed nor is waived. Return None if there is no such row."""
    (failed_rows,) = np.nonzero(~checks["passed"] & ~checks["waived"])
    if not failed_rows.size:
        return None
    first = {name: column[failed_rows[0]] for name, column in checks.items()}
    is_result = first["kind"] in ("loss", "output")
    subject = f"the {first['tensor']}" if is_result else f"the update of {first['tensor']}"
    if not np.isfinite(first["relative_error"]):
        problem = "is not finite"
    elif not first["has_changed"] and not is_result:
        problem = "is missing"
    else:
        problem = f"is off by {first['relative_error']:.1e} of its size (tolerance {first['tolerance']:.1e})"
    return f"step {first['step']}: {subject} {problem}"
