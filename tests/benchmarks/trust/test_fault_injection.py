"""Faults that take too long for CI, or too much of the machine."""

import contextlib
import random
import signal
import subprocess

import psutil

from bench.storage import schema
from bench.storage.parquet import read_table
from bench.storage.runs import list_runs
from bench.workers.cleanup import SCRATCH_VARIABLE
from support.backends import create_planted_backend
from support.paths import BENCH


def test_oom_kill_ends_only_the_allocating_worker(run_benchmark):
    cells = run_benchmark(
        "xor", "jax-jit", create_planted_backend("megengine-eager", "faults:EatsAllMemory"), "megengine-eager"
    )
    assert list(cells.status) == ["verified", "verified", "failed", "verified"]
    assert "ran out of memory" in cells.reason["EatsAllMemory"]


def test_signal_at_random_time_leaves_no_process_or_file(environments_built, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    rng = random.Random(0)
    names = set()
    command = [
        BENCH,
        "run",
        "xor",
        "-b",
        "torch-compile",
        "-b",
        "iree-torch",
        "--device",
        "cpu",
        "--budget",
        "0",
    ]
    for signal_number in [signal.SIGKILL, signal.SIGINT, signal.SIGTERM] * 4:
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as host:
            with contextlib.suppress(subprocess.TimeoutExpired):
                assert host.wait(rng.uniform(1, 35)) == 0
                continue  # on a quick machine it had finished
            started = psutil.Process(host.pid).children(recursive=True)
            names |= {process.name() for process in started}
            host.send_signal(signal_number)
        _, remaining = psutil.wait_procs(started, timeout=3)
        assert all(process.status() == psutil.STATUS_ZOMBIE for process in remaining)
        assert not [
            p for p in psutil.process_iter(["environ"]) if SCRATCH_VARIABLE in (p.info["environ"] or {})
        ]
        assert not list(tmp_path.glob("stepbench-*"))
    runs = list_runs(tmp_path / "results")
    print(f"\nRunning when it was stopped: {sorted(names)}. {len(runs)} of the 12 runs had results.")
    assert all(len(read_table(run, name)) for run in runs for name in schema.TABLES)
