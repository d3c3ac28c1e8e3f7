"""The rule for a loss that diverges during learning."""

from math import inf, nan

import pytest

from bench.verification.learning import describe_divergence


def test_divergence_names_first_non_finite_step():
    reason = describe_divergence([1.0, inf, nan], baseline_curve=[1.0, 0.9, 0.8])
    assert reason == "step 2 of learning: the loss is not finite, and the baseline's is"


@pytest.mark.parametrize(
    ("curve", "baseline_curve"), [([1.0, 5.0], [1.0, 0.9]), ([1.0, nan], [1.0, nan]), ([1.0, nan], [])]
)
def test_divergence_needs_non_finite_loss_and_finite_baseline(curve, baseline_curve):
    assert describe_divergence(curve, baseline_curve) is None
