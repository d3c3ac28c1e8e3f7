"""Speedups and confidence intervals of synthetic samples whose true values are known."""

from dataclasses import astuple

import numpy as np
import pytest

from bench.timing import statistics
from bench.timing.intervals import is_wide
from support.factories.timing_samples import create_samples, simulate_step_times


@pytest.fixture(params=range(6))
def random_pair(request):
    """The samples of two backends. Successive seeds have more processes and more disturbed rounds."""
    seed = request.param
    rng = np.random.default_rng(seed)
    shape = (seed + 2, 25)
    return [
        create_samples(rng.uniform(0.1, 10) * rng.lognormal(0, 0.2, shape), rng.random(shape) < seed / 8)
        for _ in range(2)
    ]


def test_speedup_is_scale_invariant(random_pair):
    scaled_pair = [samples.assign(step_ms=samples.step_ms * 37.5) for samples in random_pair]
    expected = astuple(statistics.estimate_speedup(*random_pair))
    assert astuple(statistics.estimate_speedup(*scaled_pair)) == pytest.approx(expected, rel=1e-12)


def test_swapped_backends_give_inverse_speedup(random_pair):
    first, second = random_pair
    expected = astuple(statistics.estimate_speedup(first, second).inverse)
    assert astuple(statistics.estimate_speedup(second, first)) == pytest.approx(expected, rel=1e-12)
    assert statistics.detect_change(first, second) == -statistics.detect_change(second, first)


def test_estimate_is_inside_interval(random_pair):
    speedup = statistics.estimate_speedup(*random_pair)
    assert speedup.low <= speedup.estimate <= speedup.high


def test_estimates_are_independent_of_row_order(random_pair):
    shuffled_pair = [samples.sample(frac=1, random_state=seed) for seed, samples in enumerate(random_pair)]
    assert statistics.estimate_speedup(*shuffled_pair) == statistics.estimate_speedup(*random_pair)
    assert statistics.estimate_step_ms(shuffled_pair[0]) == statistics.estimate_step_ms(random_pair[0])


def test_drift_within_round_cancels():
    drift = np.random.default_rng(0).uniform(1, 5, (3, 15))
    speedup = statistics.estimate_speedup(create_samples(drift), create_samples(2 * drift))
    assert astuple(speedup) == pytest.approx((2, 2, 2))


def test_chance_agreement_of_processes_gives_no_narrow_interval():
    step_ms = np.tile(np.random.default_rng(0).lognormal(0, 0.2, 15), (3, 1))
    speedup = statistics.estimate_speedup(create_samples(step_ms), create_samples(np.ones((3, 15))))
    assert speedup.high / speedup.low > 1.05


def test_outlying_process_widens_interval_only():
    baseline = create_samples(np.full((3, 15), 2.0) * [[1], [10], [1]])
    speedup = statistics.estimate_speedup(create_samples(np.ones((3, 15))), baseline)
    assert (speedup.estimate, statistics.estimate_step_ms(baseline)) == pytest.approx((2, 2))
    assert speedup.high / speedup.low > 10


def test_disturbed_process_is_discarded():
    disturbed = [[False], [True], [False], [False]]
    baseline = create_samples(np.full((4, 15), 2.0) * np.where(disturbed, 10, 1), disturbed)
    speedup = statistics.estimate_speedup(create_samples(np.ones((4, 15)), disturbed), baseline)
    assert astuple(speedup) == pytest.approx((2, 2, 2))
    assert not statistics.is_noisy(baseline)


def test_interval_of_noisy_samples_includes_one():
    samples = create_samples(np.ones((3, 15)), disturbed=[[False], [True], [True]])
    speedup = statistics.estimate_speedup(samples, create_samples(np.full((3, 15), 2.0)))
    assert statistics.is_noisy(samples)
    assert astuple(speedup) == pytest.approx((2, 1, 2))


def test_single_process_has_no_interval_and_is_tie():
    speedup = statistics.estimate_speedup(
        create_samples(np.ones((1, 5))), create_samples(np.full((1, 5), 3.0))
    )
    assert speedup.estimate == pytest.approx(3)
    assert np.isnan([speedup.low, speedup.high]).all()
    assert speedup.is_tie
    assert not speedup.is_precise


@pytest.mark.parametrize(
    ("new_ms", "process_count", "expected"), [(1.2, 3, 1), (0.8, 3, -1), (1.005, 3, 0), (2, 1, 0)]
)
def test_change_must_exceed_scatter_of_processes(new_ms, process_count, expected):
    rng = np.random.default_rng(0)
    old, new = (
        create_samples(simulate_step_times(rng, median_ms, process_count, process_sigma=0.01, round_sigma=0))
        for median_ms in (1, new_ms)
    )
    assert statistics.detect_change(old, new) == expected


def test_interval_is_wide_beyond_three_percent():
    assert not is_wide(2 / 1.029, 2 * 1.029)
    assert is_wide(2 / 1.031, 2 * 1.031)


def test_two_processes_that_agree_give_no_narrow_interval():
    samples = create_samples(np.ones((2, 5)) * [[1], [1.001]])
    speedup = statistics.estimate_speedup(samples, create_samples(np.full((2, 5), 2.0)))
    assert speedup.half_width == pytest.approx(np.log(1.1))
    assert astuple(statistics.estimate_speedup(samples, samples)) == (1, 1, 1)
