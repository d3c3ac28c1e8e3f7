"""The verification rules, on synthetic distances on either side of each threshold."""

import math

import numpy as np
import pandas as pd
import pytest

from adapters.verification import verdict
from bench.verification.result import compute_update_error

FP32 = verdict.TOLERANCES["fp32"]
STEPS = range(1, 11)
CORRECT_ROW = {
    "kind": "parameter",
    "element_count": 100,
    "has_changed": True,
    "update": 1.0,
    "rounding": 0.0,
    "error": 1e-7,
    "eager_error": 1e-7,
    "discontinuity": 0.0,
}


def create_checks(steps=STEPS, **changes):
    """Evaluate ten steps of the tensors `w` and `b`, with `changes` to the columns of `b` at `steps`."""
    rows = []
    for step in STEPS:
        rows.append(CORRECT_ROW | {"step": step, "tensor": "w"})
        rows.append(CORRECT_ROW | {"step": step, "tensor": "b"} | (changes if step in steps else {}))
    distances = {column: np.array([row[column] for row in rows]) for column in rows[0]}
    return verdict.evaluate_distances(distances, verdict.compute_median_eager_errors(distances), FP32)


def assign_columns(checks, **values):
    return checks | {column: np.full(len(checks["step"]), value) for column, value in values.items()}


def is_accepted(steps=STEPS, **changes):
    return create_checks(steps, **changes)["passed"].all()


def test_tolerance_follows_eager_error():
    assert not is_accepted(error=1e-3)
    assert is_accepted(error=1e-3, eager_error=5e-4)


def test_spike_in_eager_error_is_capped():
    assert not is_accepted(steps=[4], error=0.01, eager_error=0.04)


def test_zero_gradient_is_compared_with_typical_update():
    assert is_accepted(update=1e-17, error=1e-6, eager_error=0.0)
    assert not is_accepted(update=1e-17, error=1e-3, eager_error=0.0)


def test_small_resolved_update_is_compared_with_itself():
    assert not is_accepted(update=1e-5, error=1e-7, eager_error=1e-12)


def test_missing_update_fails_despite_large_eager_error():
    assert not is_accepted(has_changed=False, error=1.0, eager_error=0.2)


def test_discontinuity_adds_bounded_tolerance_to_gradients_only():
    assert is_accepted(error=3e-3, discontinuity=3e-3)
    assert not is_accepted(error=1e-2, discontinuity=3e-3)
    assert not is_accepted(error=3e-3, discontinuity=3e-3, kind="buffer")
    assert not is_accepted(error=0.5, discontinuity=5.0)


@pytest.mark.parametrize(
    ("biases", "eager_bias", "expected"),
    [
        ([0.01] * 10, 1e-5, False),
        ([0.01] * 9 + [-0.01], 1e-5, True),
        ([0.01] * 10, 0.01, True),
        ([5e-4] * 10, 0, True),
    ],
)
def test_consistent_bias_overrides_discontinuity(biases, eager_bias, expected):
    checks = create_checks(error=0.012, discontinuity=0.02)
    checks = assign_columns(checks, bias=0.0, eager_bias=eager_bias, waived=False)
    checks["bias"][checks["tensor"] == "b"] = biases
    assert verdict.reject_biased_tensors(checks, FP32)["passed"].all() == expected


@pytest.mark.parametrize(
    ("steps", "changes", "expected"),
    [
        ([4], {"error": 0.04}, [4]),
        ([2, 4, 6], {"error": 0.04}, []),
        ([4], {"error": 0.5}, []),
        ([4], {"error": 0.04, "kind": "buffer"}, []),
        ([4], {"error": 0.04, "kind": "loss"}, []),
        ([4], {"error": 0.04, "has_changed": False}, []),
        ([4], {"error": math.nan}, []),
    ],
)
def test_waiver_needs_rare_bounded_gradient_errors(steps, changes, expected):
    assert verdict.find_waiver_candidates(create_checks(steps, **changes)) == expected


@pytest.mark.parametrize(
    ("changes", "reason", "update_error"),
    [
        ({}, None, 1e-7),
        ({"error": math.nan}, "step 4: the update of b is not finite", math.inf),
        ({"error": 1.0, "has_changed": False}, "step 4: the update of b is missing", 1),
        (
            {"error": 0.5, "kind": "loss"},
            "step 4: the b is off by 5.0e-01 of its size (tolerance 1.0e-04)",
            0.5,
        ),
    ],
)
def test_mismatch_names_first_failure(changes, reason, update_error):
    checks = assign_columns(create_checks([4, 7], **changes), waived=False)
    assert verdict.describe_mismatch(checks) == reason
    assert compute_update_error(pd.DataFrame(checks)) == update_error
