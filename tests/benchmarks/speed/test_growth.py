"""Memory, temporary disk space and time of `bench run` on models of real size."""

import contextlib
import os
import subprocess
import time
from dataclasses import dataclass

import psutil
import pytest

from bench.storage.parquet import read_cell_frame
from support.paths import BENCH, EXAMPLES

PERCEPTRON = """import torch
from torch import nn
BATCH_SIZE = 8
WIDTH = 5000
def model():
    hidden = [layer for _ in range(4) for layer in (nn.Linear(WIDTH, WIDTH), nn.Tanh())]
    return nn.Sequential(*hidden, nn.Linear(WIDTH, 10))
def data(): return torch.randn(96, WIDTH), torch.randint(10, (96,))
def optimizer(parameters): return torch.optim.Adam(parameters, lr=1e-4)
"""
STATE_BYTES = 12 * 10**8  # 100 million weights, and Adam's two moments
SAMPLING_INTERVAL_S = 0.25


@dataclass
class Usage:
    seconds: float = 0
    memory_bytes: int = 0  # the sum of all resident sets, in which a shared page counts for each process
    disk_bytes: int = 0


def measure_run(directory, *arguments):
    temporary_directory = directory / "temporary"
    temporary_directory.mkdir(parents=True)
    command = [BENCH, "run", *arguments, "--device=cpu", f"--results={directory}/results"]
    usage = Usage()
    start_time = time.monotonic()
    host = psutil.Popen(command, env=os.environ | {"TMPDIR": str(temporary_directory)})
    while host.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError):
            processes = [host, *host.children(recursive=True)]
            usage.memory_bytes = max(usage.memory_bytes, sum(each.memory_info().rss for each in processes))
            disk_bytes = sum(file.stat().st_size for file in temporary_directory.rglob("*"))
            usage.disk_bytes = max(usage.disk_bytes, disk_bytes)
        time.sleep(SAMPLING_INTERVAL_S)
    usage.seconds = time.monotonic() - start_time
    print(f"{usage.seconds:.0f} s, {usage.memory_bytes / 1e9:.1f} GB of memory", end="")
    print(f", {usage.disk_bytes / 1e9:.2f} GB of disk")
    if host.returncode:
        raise subprocess.CalledProcessError(host.returncode, command)
    (run_directory,) = (directory / "results").glob("2*")
    assert set(read_cell_frame(run_directory).status) == {"verified"}
    return usage


def test_cost_grows_no_faster_than_state(environments_built, tmp_path):
    file = tmp_path / "perceptron.py"
    file.write_text(PERCEPTRON)
    backends = ["--backend=torch-compile", "--backend=jax-jit"]
    small = measure_run(tmp_path / "small", file, "--set=WIDTH=1580", *backends)
    large = measure_run(tmp_path / "large", file, *backends)
    assert large.memory_bytes <= 12e9
    assert large.disk_bytes <= 3 * STATE_BYTES
    assert large.seconds <= 10 * small.seconds


@pytest.mark.parametrize("name", ["resnet50", "gpt2"])
def test_real_model_is_verified(environments_built, tmp_path, name):
    measure_run(tmp_path, EXAMPLES / f"{name}.py", "--backend=torch-export", "--budget=0")
