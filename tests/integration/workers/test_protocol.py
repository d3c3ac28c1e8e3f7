"""The worker protocol between different Python versions, and the processes that a worker starts."""

import contextlib
import dataclasses
import os
import signal

import psutil
import pytest

from adapters.errors import CellError
from adapters.job_config import JobConfig
from adapters.worker.requests import Build, GetReport, Request
from adapters.workspace import Workspace
from bench.config import Interpreter
from bench.registry import FRAMEWORKS
from bench.workers.context import WorkerContext
from bench.workers.process import Worker
from support.backends import get_environment_pythons
from support.paths import find_workload

LOADER_WORKERS = find_workload("loader_workers")
LARGE_TEXT = "é" * 1_000_000  # more than a socket's buffer holds


@dataclasses.dataclass(frozen=True)
class UnknownRequest(Request[None], name="unknown_request"):
    text: str


@pytest.mark.parametrize(
    ("name", "python_version"), [("megengine", "3.10."), ("xla", "3.13."), ("torch", "3.15.")]
)
def test_host_drives_worker_and_its_forks(environments_built, tmp_path, name, python_version):
    config = JobConfig(device="cpu", precision="fp32", mode="train", threads=1, seed=0)
    interpreter = Interpreter(get_environment_pythons()[name])
    with contextlib.ExitStack() as stack:

        def start_worker(directory_name, parent=None):
            workspace = Workspace(tmp_path / "net.py", tmp_path, tmp_path / directory_name, tmp_path)
            worker = Worker(FRAMEWORKS[name], interpreter, WorkerContext(config, workspace), 60, parent)
            stack.enter_context(worker).start("builtins:print")
            return worker

        parent = start_worker("parent")
        forks = [start_worker(f"fork{index}", parent) for index in (0, 1)]
        for worker in (parent, *forks):
            assert psutil.Process(worker.pid).ppid() == os.getpid()
            assert worker.send(GetReport([])).versions["python"].startswith(python_version)
            with pytest.raises(CellError, match="no request named 'unknown_request'"):
                worker.send(UnknownRequest(LARGE_TEXT))
        forks[1].send(Build())
        logs = [(tmp_path / f"fork{index}" / "log.txt").read_text() for index in (0, 1)]
        assert ["Job(" in log for log in logs] == [False, True]

        os.kill(forks[0].pid, signal.SIGKILL)
        with pytest.raises(CellError, match="was ended by SIGKILL"):
            forks[0].send(Build())
        assert all(worker.send(GetReport([])).versions for worker in (parent, forks[1]))


def test_data_loader_with_two_workers_is_verified(run_benchmark):
    cells = run_benchmark(LOADER_WORKERS, "jax-jit")
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()


def test_workload_may_set_start_method_and_iterate_on_import(run_benchmark, tmp_path):
    ending = "torch.multiprocessing.set_start_method('fork')\nfirst_batch = next(iter(data()))\n"
    (tmp_path / "workload.py").write_text(LOADER_WORKERS.read_text() + ending)
    cells = run_benchmark(tmp_path / "workload.py")
    assert list(cells.status) == ["verified"], cells.reason.to_dict()
