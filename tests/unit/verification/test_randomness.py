"""Comparison of a backend's random samples with eager's."""

import numpy as np
import pandas as pd
import pytest

from bench.verification import randomness
from bench.verification.randomness import FIRST_LOSS, LOSS_CHANGE


def create_samples(seed, trial_count):
    values = np.random.default_rng(seed).normal(2, 0.05, (trial_count, 3))
    return pd.DataFrame(values, columns=[FIRST_LOSS, LOSS_CHANGE, "the weights"])


@pytest.mark.parametrize(
    ("column", "transform", "expected"),
    [
        (FIRST_LOSS, lambda values: 2.0, "the loss never varies"),
        (FIRST_LOSS, lambda values: values + 0.2, "the loss is not distributed"),
        (LOSS_CHANGE, lambda values: 2.0, "the spread of the change in the loss is not distributed"),
        ("the weights", lambda values: values * 1.1, "the update of the weights is not distributed"),
        ("the weights", lambda values: values.shift(), "the loss or the update is not finite"),
    ],
)
def test_different_distribution_is_mismatch(column, transform, expected):
    samples = create_samples(0, randomness.FIRST_PROCESS_TRIALS)
    samples[column] = transform(samples[column])
    result = randomness.verify_random_samples(samples, create_samples(1, randomness.EAGER_TRIALS), "fp32")
    assert result.mismatch_reason.startswith(f"step 1, with random layers on: {expected}")
    assert not result.checks.passed.all()


def test_equal_distribution_passes():
    result = randomness.verify_random_samples(create_samples(0, 64), create_samples(1, 128), "fp32")
    assert result.mismatch_reason is None
    assert list(result.checks.tolerance) == pytest.approx([0.40] * 4, abs=0.005)
