"""Monte Carlo tests of the confidence intervals. They take several seconds, too long for tests/unit."""

import os

import numpy as np

from bench.analysis.stopping import InterimRanking, TimedCell
from bench.timing.statistics import MIN_ROUNDS, estimate_speedup
from support.factories.timing_samples import create_samples, simulate_step_times

TRIAL_COUNT = int(os.environ.get("TRIAL_COUNT", 100))  # of the default stopping rules


def sample_until_precise(rng, slowdown):
    """Add processes as a benchmark does, with a budget for 12."""
    # Stopping early biases the interval most when processes differ by about 3%.
    step_ms, other_ms = (
        simulate_step_times(rng, median_ms, 12, process_sigma=0.03, round_sigma=0.05)
        for median_ms in (slowdown, 1)
    )
    for count in range(3, 13):
        speedup = estimate_speedup(create_samples(step_ms[:count]), create_samples(other_ms[:count]))
        if speedup.is_precise:
            break
    return speedup


def test_interval_has_95_percent_coverage():
    rng = np.random.default_rng(0)

    def simulate_samples(median_ms):
        return create_samples(simulate_step_times(rng, median_ms, 3, process_sigma=0.1, round_sigma=0.2))

    speedups = [estimate_speedup(simulate_samples(1), simulate_samples(2)) for _ in range(600)]
    assert 0.93 <= np.mean([speedup.low <= 2 <= speedup.high for speedup in speedups]) <= 0.98


def test_sequential_sampling_detects_ten_percent_with_few_false_positives():
    rng = np.random.default_rng(0)
    assert np.mean([not sample_until_precise(rng, slowdown=1).is_tie for _ in range(300)]) <= 0.07
    assert np.mean([sample_until_precise(rng, slowdown=1.1).high < 1 for _ in range(60)]) >= 0.9


def sample_by_default_rules(rng, slowdown, *, is_stock, round_count=25):
    """Add processes as a benchmark without `--budget` does, with time for 12. Return count and speedup."""
    step_ms, baseline_ms = (
        simulate_step_times(rng, median_ms, 12, process_sigma=0.03, round_sigma=0.05)
        for median_ms in (slowdown, 1)
    )
    for count in range(2, 13):
        baseline = TimedCell("base", create_samples(baseline_ms[:count]), is_stock, 0, 0)
        cell = TimedCell("cell", create_samples(step_ms[:count, :round_count]), False, 0, 0)
        ranking = InterimRanking([baseline, cell], baseline.samples)
        if count == 2:
            if ranking.list_clear_losers() == ["cell"]:
                break
        elif not ranking.list_undecided_cells():
            break
    return count, estimate_speedup(cell.samples, baseline.samples)


def measure_coverage(slowdown, **options):
    rng = np.random.default_rng(0)
    trials = [sample_by_default_rules(rng, slowdown, **options) for _ in range(TRIAL_COUNT)]
    counts, speedups = zip(*trials, strict=True)
    coverage = np.mean([speedup.low <= 1 / slowdown <= speedup.high for speedup in speedups])
    print(f"\nslowdown {slowdown}: coverage {coverage:.1%}, with {np.mean(counts):.1f} processes")
    assert coverage >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / TRIAL_COUNT)
    return np.array(counts), speedups


def test_early_stop_of_loser_retains_coverage():
    """At this slowdown about half of the cells are stopped, which biases their intervals most."""
    counts, speedups = measure_coverage(1.45, is_stock=True, round_count=MIN_ROUNDS)
    assert 0.3 <= np.mean(counts == 2) <= 0.7
    assert np.mean([speedup.is_tie for speedup in speedups]) <= 0.01


def test_stop_at_five_percent_retains_coverage():
    counts, speedups = measure_coverage(1, is_stock=False)
    assert min(counts) == 3
    assert np.median([speedup.half_width for speedup in speedups]) <= np.log(1.05)
