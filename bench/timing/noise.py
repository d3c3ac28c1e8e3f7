"""Detects other load on the machine. docs/method.md gives the reasons for each limit."""

import contextlib
import os
import re
import time
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import psutil

from bench.system import hardware

MIN_WINDOW_S = 0.25  # the kernel counts CPU time in ticks of 10 ms, so a shorter window cannot be evaluated
# The load of other programs that is tolerated: the first, plus the second for each worker thread.
MAX_FOREIGN_CORES = 0.25
MAX_FOREIGN_CORES_PER_THREAD = 0.01
MAX_DRIFT_RATIO = 1.6


class LoadMonitor:
    """Measures, from its creation, the time that the workers' CPUs give to other programs or guests."""

    def __init__(self, worker_pids: Iterable[int], thread_count: int) -> None:
        self._workers = [psutil.Process(pid) for pid in worker_pids]
        self._cpus = hardware.list_cpus()[:thread_count]
        self._start_time = time.monotonic()
        self._initial_foreign_s = self._read_foreign_seconds()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._start_time

    def has_foreign_load(self) -> bool:
        max_cores = MAX_FOREIGN_CORES + MAX_FOREIGN_CORES_PER_THREAD * len(self._cpus)
        foreign_s = self._read_foreign_seconds() - self._initial_foreign_s
        return foreign_s > max_cores * self.elapsed_s

    def _read_foreign_seconds(self) -> float:
        busy_s = _read_busy_seconds(self._cpus)
        for worker in self._workers:
            with contextlib.suppress(psutil.NoSuchProcess):
                times = worker.cpu_times()
                busy_s -= times.user + times.system + times.children_user + times.children_system
        return busy_s - time.process_time()


def _read_busy_seconds(cpus: Collection[int]) -> float:
    """Parse /proc/stat: psutil.cpu_times drops the CPU numbers, and its indexes skip an offline CPU."""
    stat = Path(psutil.PROCFS_PATH, "stat").read_text()
    busy_ticks = 0
    for cpu, counters in re.findall(r"^cpu(\d+) (.+)", stat, re.MULTILINE):
        if int(cpu) in cpus:
            user, nice, system, _idle, _iowait, irq, softirq, steal, *_ = map(int, counters.split())
            busy_ticks += user + nice + system + irq + softirq + steal
    return busy_ticks / os.sysconf("SC_CLK_TCK")


def detect_drift(windows_ms: Sequence[Sequence[float]], previous_ms: Sequence[float]) -> list[bool]:
    """Return, for each window of the baseline's step times, whether it is well above their lower quartile.

    The quartile includes `previous_ms`, the baseline's step times before the first window. Drift reveals load
    that takes no time on the workers' CPUs: another user of the GPU or of the memory bus, or throttling.
    """
    all_ms = [*previous_ms, *(step_ms for window in windows_ms for step_ms in window)]
    limit_ms = MAX_DRIFT_RATIO * np.quantile(all_ms, 0.25) if all_ms else np.inf
    return [bool(window and np.median(window) > limit_ms) for window in windows_ms]
