"""`bench.run` as a notebook calls it, and the processes that it starts."""

import asyncio
import contextlib
import io
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import bench
from bench.system.locks import lock_machine
from support.slurm_cluster import wait_until

WORKLOAD = """import torch
def model(): return torch.nn.Linear(4, 2)
def data(): return torch.randn(384, 4), torch.randint(2, (384,))
"""
# In place of a worker: starts a long-running program, such as a compiler, and interrupts the caller once.
INTERRUPTING_PYTHON = """#!/bin/sh
if mkdir {directory}/interrupted; then
    setsid sleep 600 > /dev/null 2>&1 &
    echo $! > {directory}/pid
    kill -INT {pid}
fi
sleep 1
"""


@pytest.fixture(autouse=True)
def isolated_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def read_process_state():
    handlers = {number: signal.getsignal(number) for number in signal.Signals}
    return dict(os.environ), handlers, set(psutil.Process().children(recursive=True))


def test_run_in_event_loop_returns_cells(environments_built, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")  # as ipykernel does
    (tmp_path / "net.py").write_text(WORKLOAD)

    async def run_cell():
        return bench.run(tmp_path / "net.py", backend="torch-eager", device="cpu", batch_size=8, budget=0)

    state = read_process_state()
    cells = asyncio.run(run_cell())
    assert read_process_state() == state
    assert cells[["workload", "batch_size", "status"]].to_numpy().tolist() == [["net", 8, "verified"]]
    assert cells.step_ms[0] > 0
    assert cells.equals(bench.load_results())
    output = capsys.readouterr().out
    assert "bench dashboard" in output
    assert "\x1b" not in output


def test_usage_error_reaches_calling_thread():
    with ThreadPoolExecutor() as pool, pytest.raises(bench.UsageError, match="`threads` must be from 1"):
        pool.submit(bench.run, "xor", threads=0).result()


def test_keyboard_interrupt_cleans_up_before_it_propagates(tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    python = tmp_path / "python"
    python.write_text(INTERRUPTING_PYTHON.format(directory=tmp_path, pid=os.getpid()))
    python.chmod(0o755)
    state = read_process_state()
    with pytest.raises(KeyboardInterrupt), contextlib.redirect_stdout(io.StringIO()) as output:
        bench.run("xor", backend="torch-eager", device="cpu", python={"torch": python})
    assert has_exited(int((tmp_path / "pid").read_text()))
    assert read_process_state() == state
    assert not list(tmp_path.glob("stepbench-*"))
    assert "Traceback" not in output.getvalue()


def test_killed_caller_ends_run(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPBENCH_LOCK", str(tmp_path))
    command = [sys.executable, "-c", "import bench; bench.run('xor')"]
    with lock_machine(print), subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as caller:
        assert caller.stdout.readline().startswith("Waiting for another bench command")
        (child,) = psutil.Process(caller.pid).children()
        caller.kill()
        wait_until(lambda: has_exited(child.pid))
    assert not list((tmp_path / "results").iterdir())
