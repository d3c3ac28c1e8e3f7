"""Which failures of `compile_step`'s check are replayed, from which states, and with what verdict."""

import math
from dataclasses import replace

import numpy as np
import pytest

from adapters.verification import verdict
from adapters.verification.replays import Start, find_mismatch
from adapters.verification.table import tabulate_distances
from adapters.worker.replies import TensorDistance

FP32 = verdict.TOLERANCES["fp32"]
WEIGHT = TensorDistance("w", "parameter", 100, True, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0)
DISTANCES = [replace(WEIGHT, tensor="loss", kind="loss"), WEIGHT, replace(WEIGHT, tensor="b")]
# The changes to DISTANCES in one run, by tensor.
CORRECT = {}
FLIP = {"w": {"error": 0.03}}
OTHER_FLIP = {"b": {"error": 0.03}}
CANCELLATION = {"w": {"error": 0.5, "eager_error": 0.01}}
CONVERGED = {"loss": {"eager_error": 1e-4}}
NEAR, DISTANT = Start.NEAR, Start.DISTANT


@pytest.mark.parametrize(
    ("runs", "expected_replays", "expected_reason"),
    [
        ([CORRECT], [], None),
        ([{"w": {"error": 0.3}}], [], "is off by 3.0e-01"),
        ([{"w": {"error": math.nan}}], [], "is not finite"),
        ([{"w": {"error": math.inf, "eager_error": math.nan}}], [], "is not finite"),
        ([{"w": {"error": 1.0, "has_changed": False}}], [], "is missing"),
        ([FLIP, CORRECT, CORRECT], [NEAR] * 2, None),
        ([FLIP, OTHER_FLIP, OTHER_FLIP], [NEAR] * 2, None),
        ([FLIP, FLIP, CORRECT, CORRECT], [NEAR] * 3, None),
        ([FLIP, CORRECT, FLIP, FLIP], [NEAR] * 3, "is off by 3.0e-02"),
        ([CANCELLATION, CORRECT, CORRECT], [DISTANT] * 2, None),
        ([{"w": {"error": 0.01, "rounding": 1e-3}}, CORRECT, CORRECT], [DISTANT] * 2, None),
        ([CANCELLATION, FLIP, FLIP], [DISTANT] * 2, "is off by 3.0e-02"),
        (
            [CANCELLATION | OTHER_FLIP, CANCELLATION, CANCELLATION, CORRECT, CORRECT],
            [NEAR] * 2 + [DISTANT] * 2,
            None,
        ),
        ([CONVERGED, CORRECT], [DISTANT], None),
        ([CONVERGED, FLIP, CORRECT], [DISTANT] * 2, None),
        ([CONVERGED, FLIP, FLIP], [DISTANT] * 2, "is off by 3.0e-02"),
        ([{"loss": {"update": 0.0}}, FLIP, FLIP], [DISTANT] * 2, "is off by 3.0e-02"),
    ],
)
def test_failure_must_recur_unless_large(runs, expected_replays, expected_reason):
    starts = []

    def run_checks(start):
        changes = runs[len(starts)]
        starts.append(start)
        distances = tabulate_distances(
            {1: [replace(each, **changes.get(each.tensor, {})) for each in DISTANCES]}
        )
        checks = verdict.evaluate_distances(distances, verdict.compute_median_eager_errors(distances), FP32)
        return checks | {"waived": np.zeros_like(checks["passed"])}

    reason = find_mismatch(run_checks, FP32)
    assert starts == [Start.INITIAL, *expected_replays]
    assert (
        reason.startswith(f"step 1: the update of w {expected_reason}") if expected_reason else reason is None
    )
