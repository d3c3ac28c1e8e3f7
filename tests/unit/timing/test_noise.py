"""Detection of drift and of foreign load."""

import os

import psutil
import pytest

from bench.system import hardware
from bench.timing import noise


def test_drift_is_detected_per_window():
    windows_ms = [[1.0, 1.1], [1.2, 5.0, 0.9], [2.0, 2.1], []]
    assert noise.detect_drift(windows_ms, previous_ms=[]) == [False, False, True, False]
    assert noise.detect_drift([[2.0, 2.1]], previous_ms=[1.0] * 25) == [True]


@pytest.mark.parametrize(("busy_cpu", "expected"), [(2, True), (3, False)])
def test_monitor_reads_cpu_by_number_when_another_is_offline(tmp_path, monkeypatch, busy_cpu, expected):
    def write_stat(busy_seconds):
        ticks = {f"cpu{cpu}": 0 for cpu in ("", 0, 2, 3)}  # the kernel omits offline CPUs
        ticks[f"cpu{busy_cpu}"] = busy_seconds * os.sysconf("SC_CLK_TCK")
        (tmp_path / "stat").write_text("".join(f"{name} {user}{' 0' * 9}\n" for name, user in ticks.items()))

    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))
    monkeypatch.setattr(hardware, "list_cpus", lambda: [2, 3])
    write_stat(0)
    monitor = noise.LoadMonitor([], thread_count=1)
    write_stat(100)
    assert monitor.has_foreign_load() == expected
