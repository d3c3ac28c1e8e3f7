"""A worker's failure ends only its cell."""

import subprocess

import psutil
import pytest

from support.backends import create_planted_backend
from support.paths import SINGLE_PROCESS_BENCH

LOADS_IN_A_WORKER = """
def data():
    examples = torch.utils.data.TensorDataset(torch.randn(64, 4000), torch.randint(2, (64,)))
    return torch.utils.data.DataLoader(examples, batch_size=64, num_workers=1)
"""
WRITES_TO_MAPPED_MEMORY = """
def data():
    torch.from_file("/dev/shm/cache", shared=True, size=2**20).fill_(1)
"""


def create_faulty_backends(*names):
    return [create_planted_backend("megengine-eager", f"faults:{name}") for name in names]


def test_crash_ends_only_its_cell(run_benchmark, shared_fork_servers):
    causes = {
        "Segfaults": "SIGSEGV",
        "Aborts": "SIGABRT",
        "Raises": "RuntimeError: [bold]no kernel[/bold] for this",
        "ExceedsMemoryLimit": "MemoryError: Unable to allocate",
        "PrintsEndlessly": "printed more than 64 MB",
        "ExitsWhileTimed": "exited with status 7",
        "DivergesWhileTimed": "the loss became nan while it was timed",
    }
    cells = run_benchmark("xor", *create_faulty_backends(*causes, "PrintsFakeReply"))
    logs = {name: (run_benchmark.directory / cells.folder[name] / "log.txt").read_text() for name in causes}
    for name, cause in causes.items():
        assert cells.status[name] == "failed"
        assert cause in cells.reason[name]
    assert cells.loc[list(causes), ["step_ms", "speedup"]].isna().all(axis=None)
    assert all("faults.py" in logs[name] for name in ("Segfaults", "Aborts", "Raises", "ExceedsMemoryLimit"))
    assert "the first line" in logs["PrintsEndlessly"]
    assert len(logs["PrintsEndlessly"]) < 2**20
    assert set(cells.status[["torch-eager", "PrintsFakeReply"]]) == {"verified"}
    assert cells.speedup["PrintsFakeReply"] > 0
    assert not shared_fork_servers.list_other_workers()


def test_reference_crash_ends_only_the_cell_being_verified(run_benchmark):
    cells = run_benchmark("xor", *create_faulty_backends("KillsTheReference"), "megengine-eager")
    assert list(cells.status) == ["verified", "failed", "verified"]
    assert "in the reference: the worker was ended by SIGKILL" in cells.reason["KillsTheReference"]
    assert cells.fault_source["KillsTheReference"] == "reference"


def test_timeout_ends_only_its_cell_and_logs_stack(run_benchmark, shared_fork_servers):
    cells = run_benchmark(
        "xor", *create_faulty_backends("HangsInAStep", "HangsInItsCompiler"), "megengine-eager", timeout=10
    )
    assert list(cells.status) == ["verified", "timeout", "timeout", "verified"]
    assert "no answer to 'warm_up' within 10 s" in cells.reason["HangsInAStep"]
    assert "no answer to 'build'" in cells.reason["HangsInItsCompiler"]
    assert "faults.py" in (run_benchmark.directory / cells.folder["HangsInAStep"] / "log.txt").read_text()
    pid_file = run_benchmark.directory / cells.folder["HangsInItsCompiler"] / "compiler.pid"
    pid = int(pid_file.read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    assert not shared_fork_servers.list_other_workers()


def test_step_times_survive_baseline_failure(run_benchmark):
    cells = run_benchmark("xor", backends=create_faulty_backends("Segfaults", "PrintsFakeReply"))
    assert cells.status["PrintsFakeReply"] == "verified"
    assert cells.step_ms["PrintsFakeReply"] > 0
    assert cells.speedup.isna().all()


@pytest.mark.parametrize("data_source", [LOADS_IN_A_WORKER, WRITES_TO_MAPPED_MEMORY], ids=["loader", "mmap"])
def test_full_shared_memory_is_named_as_the_cause(environments_built, tmp_path, data_source):
    (tmp_path / "model.py").write_text(
        "import torch\ndef model(): return torch.nn.Linear(4000, 2)\n" + data_source
    )
    script = 'mount -t tmpfs -o size=512k none /dev/shm && "$@" run model.py -b torch-eager --device cpu'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *SINGLE_PROCESS_BENCH]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stderr.startswith("bench: shared memory ran out: /dev/shm has 0.5 MB"), result
    assert result.returncode == 1
