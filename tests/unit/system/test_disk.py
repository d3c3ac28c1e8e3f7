"""Errors for a full disk and for full shared memory."""

import errno
import os

import pytest

from adapters.errors import CellError, Unsupported
from bench.system import disk, shared_memory


def test_no_space_message_in_log_is_reported_as_full_disk(tmp_path):
    with (
        pytest.raises(OSError, match=r"the disk is full: .* MB are free in .*\(--results\)"),
        disk.explain_full_disk(tmp_path, tmp_path),
    ):
        disk.raise_if_full(f"g++: {os.strerror(errno.EDQUOT)}", tmp_path)


def test_other_errors_propagate_unchanged(tmp_path):
    with pytest.raises(FileNotFoundError), disk.explain_full_disk(tmp_path, tmp_path):
        disk.raise_if_full("the worker was ended by SIGABRT", tmp_path)
        (tmp_path / "absent").read_text()


def test_failure_without_evidence_keeps_its_reason_when_shared_memory_is_full(monkeypatch):
    monkeypatch.setattr(shared_memory, "_get_usage", lambda: (0, 2**26))
    crash = CellError("the worker was ended by SIGABRT")
    unsupported = Unsupported("no such operator")
    for error in (crash, unsupported):
        shared_memory.raise_if_exhausted(str(error))
        shared_memory.add_possible_cause(error)
    assert str(crash).startswith("the worker was ended by SIGABRT (too little shared memory may be the cause")
    assert str(unsupported) == "no such operator"
