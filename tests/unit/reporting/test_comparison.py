"""The wording of `bench compare`, and of the changes in a cell's history."""

from collections import Counter

import pytest

from bench.analysis import changes
from bench.analysis.changes import ChangeKind, Comparison, NoChange, Side, Unjudged
from bench.analysis.history import HistoryChange
from bench.analysis.versions import VersionChange
from bench.reporting.comparison import format_change_detail, format_remarks, format_verdict
from bench.reporting.history import format_history_change
from support.factories.records import BENCHMARK, make_cell

CELL = make_cell("jit")
TITLE = "xor on cpu, batch 4"


def create_machine_change(**fields):
    return changes.DifferentMachines(CELL.machine, make_cell(**fields).machine)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (
            changes.StatusChange(ChangeKind.BROKEN, CELL.key, "verified", "failed", "x"),
            "verified → failed: x",
        ),
        (changes.StatusChange(ChangeKind.FIXED, CELL.key, "failed", "verified", ""), "failed → verified"),
        (changes.TimeChange(ChangeKind.FASTER, CELL.key, 2, 1, False), "2.00 → 1.00 ms (-50%)"),
        (
            changes.TimeChange(ChangeKind.SLOWER, CELL.key, 1, 2, True),
            "1.00 → 2.00 ms (+100%), with the workload edited",
        ),
    ],
)
def test_change_detail(change, expected):
    assert format_change_detail(change) == expected


@pytest.mark.parametrize(
    ("remark", "expected"),
    [
        (changes.UnmatchedBenchmark(Side.OLD, BENCHMARK), f"Only in the old run: {TITLE}."),
        (changes.UnmatchedBackends(Side.OLD, BENCHMARK, ("jit",)), f"Only in the old run: jit for {TITLE}."),
        (changes.WorkloadChanged(BENCHMARK, "1", "2"), f"For {TITLE}, the workload file changed"),
        (
            changes.IncomparableTimes(BENCHMARK, ("jit",), False, changes.NoisyRun(Side.OLD)),
            f"The times of jit for {TITLE} are not comparable",
        ),
    ],
)
def test_remark_sentence(remark, expected):
    sentence, versions = format_remarks(Comparison(5, remarks=[remark]))
    assert sentence.startswith(expected)
    assert versions == "No version changed."


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (create_machine_change(device_name="Another"), "and the new on Another"),
        (create_machine_change(threads=64), "64 threads"),
        (create_machine_change(cpu_id=None, run_id="later"), "unidentified processor of run later"),
        (changes.NoisyRun(Side.NEW), "the machine was busy in the new run"),
        (changes.TooFewProcesses(Side.NEW), "fewer than 2 processes"),
    ],
)
def test_incomparable_cause_is_in_remark_and_verdict(cause, expected):
    remark = changes.IncomparableTimes(BENCHMARK, ("jit",), True, cause)
    comparison = Comparison(5, remarks=[remark], unjudged_counts=Counter([cause]))
    sentence, _ = format_remarks(comparison)
    assert sentence.startswith(f"The times of {TITLE} are not comparable: ")
    assert expected in sentence
    assert format_verdict(comparison).startswith("Inconclusive. Could not judge 1 cell: ")
    assert expected in format_verdict(comparison)


@pytest.mark.parametrize(
    ("causes", "expected"),
    [
        ([Unjudged.SLOWDOWN_NOT_SIGNIFICANT], "Could not judge 1 cell: a large slowdown is not significant"),
        ([Unjudged.MISSING_FROM_NEW_RUN] * 2, "Could not judge 2 cells: missing from the new run"),
        ([], "No cell is verified in both runs"),
    ],
)
def test_inconclusive_verdict_has_cause(causes, expected):
    assert format_verdict(Comparison(5, unjudged_counts=Counter(causes))).startswith(
        f"Inconclusive. {expected}"
    )


def test_verdict_counts_outcomes():
    outcome_counts = Counter(
        {
            NoChange.NOT_SIGNIFICANT: 1,
            NoChange.WITHIN_THRESHOLD: 2,
            changes.SameStatus("failed"): 1,
            ChangeKind.FIXED: 1,
        }
    )
    assert format_verdict(Comparison(5, outcome_counts=outcome_counts, judged_time_count=3)) == (
        "No regression found. 5 cells in both runs: "
        "2 within 5%, 1 beyond 5% but not significant, 1 failed in both, 1 fixed."
    )


def test_version_changes_are_listed_by_framework():
    version_changes = {"jax": [VersionChange("jax", "1", "2"), VersionChange("optax", None, "3")]}
    assert format_remarks(Comparison(5, version_changes=version_changes)) == [
        "Versions changed for jax: jax 1 → 2, optax none → 3."
    ]


def test_history_change_lists_each_difference():
    change = HistoryChange([VersionChange("torch", "1", "2")], True, ("verified", "failed"))
    assert format_history_change(change) == "torch 1 → 2, the workload file, verified → failed"
    assert format_history_change(HistoryChange([], False, None)) == ""
