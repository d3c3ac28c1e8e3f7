"""tests/integration/dashboard/test_investigating.py diagnoses real bugs of the other kinds."""

import pytest

from bench.analysis.chart_data import compute_check_errors
from bench.analysis.mismatches import MismatchCause, diagnose_mismatch
from bench.storage.records import CheckRecord
from support.factories.records import make_cell, make_result


def diagnose(*rows):
    """Each of `rows` is a process, a kind, and an error in tolerances."""
    cell = make_cell()
    checks = [
        CheckRecord(
            cell.key,
            process=process,
            step=1,
            tensor=kind,
            kind=kind,
            relative_error=error,
            tolerance=1,
            passed=error <= 1,
            waived=False,
        )
        for process, kind, error in rows
    ]
    return diagnose_mismatch(compute_check_errors(make_result(cell, checks=checks)))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(0, "loss", 0), (0, "parameter", 2)], MismatchCause.MARGINAL),
        ([(0, "loss", 0), (0, "parameter", 99)], MismatchCause.ALL_UPDATES),
        ([(0, "output", 99)], MismatchCause.FORWARD_PASS),
        ([(0, "loss", 0), (0, "draws", 2)], MismatchCause.RANDOM_LAYERS),
    ],
)
def test_cause_follows_from_failed_checks(rows, expected):
    assert diagnose(*rows).cause == expected


def test_later_process_is_noted():
    assert diagnose((0, "loss", 0)) is None
    assert diagnose((0, "loss", 0), (1, "loss", 9)).is_in_later_process
    assert not diagnose((3, "loss", 9)).is_in_later_process
