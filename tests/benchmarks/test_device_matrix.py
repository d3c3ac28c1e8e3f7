"""Devices and CPU affinity. A GPU or a TPU is mocked only where the host detects one."""

import os

import pandas as pd
import psutil

from bench.launchers.local import run_plan
from bench.registry import BACKENDS
from bench.runner import worker_groups
from bench.runner.plan import PlanOptions, create_plan
from bench.storage.parquet import read_cell_frame
from bench.system import hardware
from bench.timing.rounds import run_rounds
from support.backends import INFERENCE_BACKENDS, get_environment_pythons
from support.commands import create_silent_progress
from support.devices import mock_accelerators
from support.paths import find_workload

WORKLOAD = str(find_workload("dropout"))  # in inference, which every framework has, it is built once


def add_missing_frameworks(*names):
    """Return `names`, and the first backend of each framework family that has none among them."""
    backends = {BACKENDS[name].framework.family: name for name in reversed(INFERENCE_BACKENDS)}
    for name in names:
        backends.pop(BACKENDS[name].framework.family, None)
    return [*names, *backends.values()]


def test_backend_does_not_fall_back_to_cpu(environments_built, tmp_path):
    backends = add_missing_frameworks("torch-script", "torch-aoti", "xla-lazy", "iree-stablehlo")
    # With named interpreters, the mock GPU causes no installation of CUDA libraries.
    pythons = [f"{name}={python}" for name, python in get_environment_pythons().items()]
    options = PlanOptions(
        [WORKLOAD], backends=backends, devices=["cuda", "tpu"], modes=["infer"], pythons=pythons
    )
    with mock_accelerators(tmp_path):
        run_directory = run_plan(create_plan(options), tmp_path / "results", create_silent_progress())
    cells = read_cell_frame(run_directory).set_index(["device", "backend"])
    assert set(cells.status) == {"unavailable"}, cells.reason.to_dict()
    assert "no CUDA support" in cells.reason["cuda", "xla-lazy"]
    assert "no code for recent GPUs" in cells.reason["cuda", "megengine-eager"]
    assert "libtpu" in cells.reason["tpu", "xla-lazy"]


def test_exclusive_device_has_one_worker_at_a_time(run_benchmark, shared_fork_servers, monkeypatch):
    worker_counts = []

    def count_workers(participants, **options):
        worker_counts.append(len(shared_fork_servers.list_other_workers()))
        return run_rounds(participants, **options)

    monkeypatch.setattr(hardware, "EXCLUSIVE_DEVICES", {"cpu"})
    monkeypatch.setattr(worker_groups, "run_rounds", count_workers)
    assert run_benchmark("xor", "jax-jit", forks=False).speedup.notna().all()
    assert worker_counts == [3, 4]  # with the reference, and a fork server for each framework so far
    samples = pd.read_parquet(run_benchmark.directory / "samples.parquet")
    assert set(samples.groupby("backend")["round"].min()) == {0}


def test_all_threads_of_all_frameworks_are_pinned_to_same_cpu(run_benchmark, monkeypatch):
    affinities = {}

    def record_affinities(participants, **options):
        result = run_rounds(participants, **options)
        for participant in participants:
            threads = psutil.Process(participant.worker.pid).threads()
            backend = participant.worker.context.workspace.output_directory.name
            affinities[backend] = set().union(*(os.sched_getaffinity(thread.id) for thread in threads))
        return result

    monkeypatch.setattr(worker_groups, "run_rounds", record_affinities)
    backends = add_missing_frameworks("torch-eager", "xla-lazy", "iree-stablehlo")
    run_benchmark(WORKLOAD, backends=backends, mode="infer", threads=1)
    assert affinities == {name: {hardware.list_cpus()[0]} for name in backends}
