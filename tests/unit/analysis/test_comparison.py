from dataclasses import replace

import numpy as np
import pytest

from bench.analysis.changes import (
    ChangeKind,
    DifferentMachines,
    IncomparableTimes,
    NoChange,
    NoisyRun,
    SameStatus,
    Side,
    TooFewProcesses,
    Unjudged,
    UnmatchedBackends,
    UnmatchedBenchmark,
    Verdict,
    WorkloadChanged,
)
from bench.analysis.comparison import compare_runs
from bench.analysis.results import load_run
from bench.analysis.versions import VersionChange
from bench.errors import UsageError
from support.factories.records import (
    BASELINE,
    BENCHMARK,
    make_cell,
    make_result,
    make_samples,
    make_untimed_cell,
)
from support.paths import STORED

BACKEND = "iree-torch"
OTHER_BENCHMARK = replace(BENCHMARK, workload="vit")


def make_run(step_ms=1, baseline_ms=10, **fields):
    """Return a run of BASELINE and BACKEND. `fields` apply to both cells."""
    samples = make_samples(BASELINE, baseline_ms) + make_samples(BACKEND, step_ms)
    return [make_result(make_cell(**fields), make_cell(BACKEND, speedup=10, **fields), samples=samples)]


def make_baseline_run(*other_cells):
    return [make_result(make_cell(), *other_cells, samples=make_samples(BASELINE, 10))]


def list_changes(comparison):
    return [(change.kind, change.cell.backend) for change in comparison.changes]


OLD = make_run()


@pytest.mark.parametrize(
    ("step_ms", "threshold", "outcome", "verdict"),
    [
        (2, 5, ChangeKind.SLOWER, Verdict.REGRESSION),
        (0.5, 5, ChangeKind.FASTER, Verdict.NO_REGRESSION),
        (2, 150, NoChange.WITHIN_THRESHOLD, Verdict.NO_REGRESSION),
        ([1, 1.2, 4], 5, NoChange.NOT_SIGNIFICANT, Verdict.NO_REGRESSION),
        ([1, 19, 19], 5, ChangeKind.INCONCLUSIVE, Verdict.INCONCLUSIVE),
    ],
)
def test_time_change_must_be_significant_and_above_threshold(step_ms, threshold, outcome, verdict):
    comparison = compare_runs(OLD, make_run(step_ms), threshold)
    assert list(comparison.outcome_counts.elements()) == [outcome, NoChange.WITHIN_THRESHOLD]
    assert list_changes(comparison) == ([(outcome, BACKEND)] if isinstance(outcome, ChangeKind) else [])
    assert comparison.verdict == verdict
    assert comparison.unjudged_counts[Unjudged.SLOWDOWN_NOT_SIGNIFICANT] == (verdict == Verdict.INCONCLUSIVE)


@pytest.mark.parametrize(("baseline_spread", "slower_count"), [(1.1, 0), (1, 2)])
def test_uniform_slowdown_is_drift_unless_baseline_is_stable(baseline_spread, slower_count):
    """BACKEND's processes agree closely in both runs. Only the baseline's show that the speed varies."""
    step_ms = np.array([1, 1.001, 1.002])
    baseline_ms = 10 * step_ms * baseline_spread ** np.array([-1.0, 0, 1])
    old, new = (make_run(scale * step_ms, scale * baseline_ms) for scale in (1, 1.1))
    assert [change.kind for change in compare_runs(old, new, 5).changes] == [ChangeKind.SLOWER] * slower_count


@pytest.mark.parametrize(
    ("old_status", "new_status", "kind", "has_regression"),
    [
        ("verified", "mismatch", ChangeKind.WRONG, True),
        ("verified", "failed", ChangeKind.BROKEN, True),
        ("verified", "unavailable", ChangeKind.BROKEN, True),
        ("failed", "verified", ChangeKind.FIXED, False),
        ("failed", "timeout", ChangeKind.CHANGED, False),
    ],
)
def test_status_change_is_reported_on_any_hardware(old_status, new_status, kind, has_regression):
    old = make_result(make_cell(BACKEND, status=old_status))
    new = make_result(make_cell(BACKEND, status=new_status, threads=64))
    comparison = compare_runs([old], [new], 5)
    assert list_changes(comparison) == [(kind, BACKEND)]
    assert comparison.has_regression == has_regression


def test_unreadable_workload_is_broken():
    new = make_result(make_untimed_cell(BACKEND, benchmark=BENCHMARK.without_batch_size()))
    assert list_changes(compare_runs(OLD, [new], 5)) == [(ChangeKind.BROKEN, BACKEND)]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"device_name": "Another"}, None),
        ({"threads": 64}, None),
        ({"cpu_id": None, "run_id": "later"}, None),
        ({"noisy": True}, NoisyRun(Side.NEW)),
        ({"processes": 1}, TooFewProcesses(Side.NEW)),
    ],
)
def test_incomparable_times_are_inconclusive(fields, cause):
    new = make_run(2, **fields)
    cause = cause or DifferentMachines(OLD[0].machine, new[0].machine)
    comparison = compare_runs(OLD, new, 5)
    assert not comparison.changes
    assert comparison.remarks == [IncomparableTimes(BENCHMARK, (BACKEND, BASELINE), True, cause)]
    assert comparison.unjudged_counts == {cause: 2}
    assert comparison.verdict == Verdict.INCONCLUSIVE


def test_one_noisy_cell_is_inconclusive():
    comparison = compare_runs(OLD, make_baseline_run(make_cell(BACKEND, noisy=True)), 5)
    assert comparison.remarks == [IncomparableTimes(BENCHMARK, (BACKEND,), False, NoisyRun(Side.NEW))]
    assert (comparison.judged_time_count, comparison.verdict) == (1, Verdict.INCONCLUSIVE)


def test_times_of_edited_workload_are_compared():
    comparison = compare_runs(OLD, make_run(19, workload_hash="0"), 5)
    assert list_changes(comparison) == [(ChangeKind.SLOWER, BACKEND)]
    assert comparison.changes[0].is_workload_edited
    assert comparison.changes[0].ratio == pytest.approx(19)
    assert comparison.remarks == [WorkloadChanged(BENCHMARK, OLD[0].workload_key.hash, "0")]
    assert comparison.verdict == Verdict.REGRESSION


def test_missing_verified_cells_are_inconclusive():
    old = [*OLD, make_result(make_cell(benchmark=OTHER_BENCHMARK))]
    comparison = compare_runs(old, make_baseline_run(), 5)
    assert not comparison.changes
    assert comparison.remarks == [
        UnmatchedBackends(Side.OLD, BENCHMARK, (BACKEND,)),
        UnmatchedBenchmark(Side.OLD, OTHER_BENCHMARK),
    ]
    assert comparison.unjudged_counts == {Unjudged.MISSING_FROM_NEW_RUN: 2}
    assert comparison.verdict == Verdict.INCONCLUSIVE


def test_added_cells_and_missing_unverified_cells_are_no_regression():
    old = make_baseline_run(make_untimed_cell("jax-jit"))
    new = [*OLD, make_result(make_cell(benchmark=OTHER_BENCHMARK))]
    comparison = compare_runs(old, new, 5)
    assert comparison.remarks == [
        UnmatchedBackends(Side.OLD, BENCHMARK, ("jax-jit",)),
        UnmatchedBackends(Side.NEW, BENCHMARK, (BACKEND,)),
        UnmatchedBenchmark(Side.NEW, OTHER_BENCHMARK),
    ]
    assert comparison.verdict == Verdict.NO_REGRESSION


def test_runs_without_verified_cells_are_inconclusive():
    run = [make_result(make_untimed_cell(BACKEND))]
    comparison = compare_runs(run, run, 5)
    assert comparison.outcome_counts == {SameStatus("failed"): 1}
    assert comparison.verdict == Verdict.INCONCLUSIVE


def test_runs_without_common_cells_raise_usage_error():
    with pytest.raises(UsageError, match="not comparable"):
        compare_runs(OLD, [make_result(make_cell(benchmark=OTHER_BENCHMARK))], 5)


def test_version_changes_are_listed_once_per_framework():
    def make_versioned_run(versions, jax_versions):
        cells = [make_untimed_cell(backend, versions=versions) for backend in (BASELINE, "torch-compile")]
        return [make_result(*cells, make_untimed_cell("jax-jit", versions=jax_versions))]

    old = make_versioned_run({"torch": "1"}, jax_versions={"jax": "1"})
    new = make_versioned_run({"torch": "2", "numpy": "3"}, jax_versions={})
    assert compare_runs(old, new, 5).version_changes == {
        "torch": [VersionChange("torch", "1", "2"), VersionChange("numpy", None, "3")]
    }


def test_run_of_first_release_is_comparable():
    run = load_run(STORED / "format-1")
    assert compare_runs(run, run, 5).outcome_counts[NoChange.WITHIN_THRESHOLD] == 2
