"""Step times and ties of a benchmark."""

import numpy as np
import pytest

from bench.timing.summary import estimate_step_times, summarize_timings
from support.factories.timing_samples import create_samples, simulate_step_times


def simulate_precise_samples(rng, median_ms):
    return create_samples(simulate_step_times(rng, median_ms, 3, process_sigma=0.002, round_sigma=0.02))


def find_ties(**samples):
    """Return the backends that each is tied with, for those that have any."""
    backends = summarize_timings(samples, "base").backends
    return {name: timing.tied_with for name, timing in backends.items() if timing.tied_with}


def test_indistinguishable_backends_are_tied():
    rng = np.random.default_rng(0)
    step_times = {"base": 4, "same": 4, "fast": 1, "similar": 1.001, "slow": 9}
    samples = {name: simulate_precise_samples(rng, median_ms) for name, median_ms in step_times.items()}
    expected = {"base": ("same",), "same": ("base",), "fast": ("similar",), "similar": ("fast",)}
    assert find_ties(**samples) == expected
    assert find_ties(base=samples["base"], fast=samples["fast"]) == {}


def test_tie_uses_direct_ratio_despite_unsteady_baseline():
    rng = np.random.default_rng(0)
    samples = {
        "base": create_samples(simulate_step_times(rng, 9, 3, process_sigma=0.2, round_sigma=0)),
        "first": create_samples(np.ones((3, 25))),
        "second": create_samples(np.full((3, 25), 1.05)),
    }
    backends = summarize_timings(samples, "base").backends
    assert [timing.speedup.is_precise for timing in backends.values()] == [True, False, False]
    assert backends["first"].speedup.overlaps(backends["second"].speedup)
    assert backends["first"].step_ms < backends["second"].step_ms
    assert not any(timing.tied_with for timing in backends.values())


def test_worker_groups_are_compared_through_baseline():
    base = create_samples(np.full((3, 50), 4.0))
    first = simulate_precise_samples(np.random.default_rng(0), 1)
    second = first.assign(round=first["round"] + 25)
    assert find_ties(base=base, first=first, second=second) == {"first": ("second",), "second": ("first",)}
    assert find_ties(base=base, first=first, second=second.assign(step_ms=2.0)) == {}


def test_noisy_backend_is_tied_with_every_other():
    base = create_samples(np.full((3, 15), 4.0))
    noisy = create_samples(np.ones((3, 15)), disturbed=True)
    assert find_ties(base=base, noisy=noisy) == {"base": ("noisy",), "noisy": ("base",)}


def test_step_time_and_speedup_agree_under_drift():
    """The medians of the two backends come from different processes: 8.4 and 7.1 ms, at a ratio of 0.92."""
    samples = {
        "base": create_samples(np.ones((3, 15)) * [[6.5], [8.4], [8.5]]),
        "other": create_samples(np.ones((3, 15)) * [[7.1], [7.0], [9.2]]),
    }
    summary = summarize_timings(samples, "base")
    other = summary.backends["other"]
    assert summary.backends["base"].step_ms == 8.4
    assert other.speedup.estimate == pytest.approx(8.5 / 9.2)
    assert other.step_ms == pytest.approx(8.4 / other.speedup.estimate)
    pairs = {(pair.backend, pair.other): pair.speedup.estimate for pair in summary.pairs}
    assert pairs == pytest.approx({("base", "other"): 9.2 / 8.5, ("other", "base"): 8.5 / 9.2})


def test_drift_in_further_processes_does_not_change_step_times():
    drift = np.ones((7, 15)) * [[1], [1], [1], [2], [2], [2], [2]]
    samples = {
        "base": create_samples(4 * drift),
        "contender": create_samples(3 * drift),
        "slow": create_samples(9 * drift[:3]),
        "resumed": create_samples(5 * drift).query("process >= 4"),
    }
    expected = {"base": 4, "contender": 3, "slow": 9, "resumed": 5}
    assert estimate_step_times(samples, "base") == pytest.approx(expected)


def test_stopped_loser_does_not_change_step_times():
    drift = np.ones((3, 15)) * [[1], [1.4], [1]]
    samples = {"base": create_samples(10 * drift), "fast": create_samples(5 * drift)}
    samples["stopped"] = create_samples(30 * drift[:2])
    assert estimate_step_times(samples, "base") == pytest.approx({"base": 10, "fast": 5, "stopped": 30})


def test_step_time_without_baseline_is_median_of_samples():
    assert estimate_step_times({"other": create_samples(np.full((3, 15), 2.0))}, "base") == {"other": 2}


def test_pair_is_tied_if_direct_ratio_contradicts_rank():
    """`fast` is faster in every shared round, and ranks second because the baseline then speeds up."""
    samples = {
        "base": create_samples(np.ones((7, 15)) * [[4], [4], [4], [3], [3], [3], [3]]),
        "fast": create_samples(np.full((7, 15), 1.0)),
        "slow": create_samples(np.full((3, 15), 1.1)),
    }
    backends = summarize_timings(samples, "base").backends
    assert backends["slow"].step_ms < backends["fast"].step_ms
    assert backends["slow"].tied_with == ("fast",)


def test_single_shared_process_does_not_tie_worker_groups():
    base = create_samples(np.full((3, 50), 4.0))
    fast = create_samples(np.ones((3, 25)))
    slow = fast.assign(step_ms=2.0, round=fast["round"] + 25 * (fast.process < 2))
    assert find_ties(base=base, fast=fast, slow=slow) == {}
