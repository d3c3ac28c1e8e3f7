"""Adopts a workload into `out`, and runs that directory's scripts."""

import subprocess

import numpy as np

from support.backends import get_training_runtime
from support.commands import run_bench


def adopt_workload(directory, workload, backend, *options):
    result = run_bench("adopt", workload, backend, "-o", "out", "--device=cpu", *options, cwd=directory)
    assert result.returncode == 0, result.stdout + result.stderr


def run_train(directory, backend, *options, status=0, script="train.py"):
    runtime = get_training_runtime(backend)
    command = [*runtime.command, f"out/{script}", *options]
    result = subprocess.run(command, cwd=directory, env=runtime.environ, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def read_losses(file):
    return np.loadtxt(file, delimiter=",", skiprows=1, usecols=1)
