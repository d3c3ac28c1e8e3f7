"""A signal, a full disk or a concurrent run removes no stored result, and leaves no process or file."""

import filecmp
import os
import signal
import subprocess

import pandas as pd
import psutil
import pytest

from bench.storage.parquet import read_cell_frame
from bench.storage.runs import list_runs
from support.commands import run_bench
from support.paths import BENCH, SINGLE_PROCESS_BENCH, STORED

# Each process that imports it starts a long-running program, such as a compiler, with `setsid`.
WORKLOAD_WITH_SUBPROCESS = """import subprocess, torch
subprocess.Popen(["sleep", "3600"], start_new_session=True)
def model(): return torch.nn.Linear(4, 2)
def data(): return torch.randn(384, 4), torch.randint(2, (384,))
"""
WORKLOAD_WITH_EVENT_LOG = """import time
for event in "begin", "end":
    print(event, file=open("events", "a"))
    time.sleep(1.5)
"""
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


# SIGINT has the same handler as SIGTERM.
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_signal_preserves_results_and_leaves_no_process(
    environments_built, tmp_path, monkeypatch, signal_number
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "workload.py").write_text(WORKLOAD_WITH_SUBPROCESS)
    command = ["run", "workload.py", "-b", "megengine-eager", "--device", "cpu", "--budget", "0"]
    with subprocess.Popen([BENCH, *command], cwd=tmp_path, **PIPES) as host:
        next(line for line in host.stdout if "megengine-eager (process 2" in line)
        children = psutil.Process(host.pid).children(recursive=True)
        assert psutil.STATUS_STOPPED in {process.status() for process in children}
        assert "sleep" in {process.name() for process in children}
        host.send_signal(signal_number)
        _, errors = host.communicate()
    assert host.returncode != 0
    assert "Traceback" not in errors
    _, remaining = psutil.wait_procs(children, timeout=5)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in remaining)
    assert not list(tmp_path.glob("stepbench-*"))
    (file,) = tmp_path.glob("results/*/cells.parquet")
    assert list(pd.read_parquet(file).status) == ["verified", "verified"]
    assert "[unfinished] timed in 1 of 3 processes" in run_bench("show", cwd=tmp_path).stdout

    if signal_number == signal.SIGKILL:
        assert run_bench(*command, "--resume", cwd=tmp_path).returncode == 0
        assert list(tmp_path.glob("results/*/cells.parquet")) == [file]
        assert list(pd.read_parquet(file).processes) == [3, 3]


@pytest.mark.parametrize("small_disk", ["results", "temporary"])
def test_full_disk_is_reported_and_preserves_earlier_results(environments_built, tmp_path, small_disk):
    for name in ("results", "temporary"):
        (tmp_path / name).mkdir()
    # The earlier run and this one's logs fit on the small disk, and little else.
    script = f"""mount -t tmpfs -o size={"64k" if small_disk == "results" else "128k"} none {small_disk}
        cp -r "$1" results/earlier
        shift
        TMPDIR=$PWD/temporary "$@" run xor -b torch-eager --device cpu --budget 0
        echo "status $?"
        cp -r results afterwards"""
    earlier_run = STORED / "format-1"
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", earlier_run]
    result = subprocess.run([*command, *SINGLE_PROCESS_BENCH], cwd=tmp_path, **PIPES)
    assert result.stderr.startswith("bench: the disk is full"), result.stdout + result.stderr
    assert (result.stderr.count("\n"), result.stdout.splitlines()[-1]) == (1, "status 1")
    assert not filecmp.dircmp(earlier_run, tmp_path / "afterwards" / "earlier").diff_files
    assert all(len(read_cell_frame(run_directory)) for run_directory in list_runs(tmp_path / "afterwards"))
    assert not list(tmp_path.glob("afterwards/*/.*"))


def test_concurrent_runs_are_serialized_in_separate_directories(environments_built, tmp_path):
    (tmp_path / "workload.py").write_text(WORKLOAD_WITH_EVENT_LOG)
    command = [*SINGLE_PROCESS_BENCH, "run", "workload.py"]
    runs = []
    for name in ("one", "other"):
        (tmp_path / name).mkdir()
        environ = os.environ | {"TMPDIR": str(tmp_path / name)}
        runs.append(subprocess.Popen(command, cwd=tmp_path, env=environ, **PIPES))
    assert sum("Waiting for another bench command" in run.communicate()[0] for run in runs) == 1
    assert (tmp_path / "events").read_text().split() == ["begin", "end", "begin", "end"]
    assert len(list((tmp_path / "results").iterdir())) == 2
