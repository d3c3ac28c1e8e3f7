"""Every CUDA backend on a real GPU, and the targets for its speed. Without a GPU, every test fails.

Each test is a part that is to end within 10 minutes. List them with `--collect-only -q`, and run one with:

    python3 -m pytest -s -n0 tests/benchmarks/test_cuda.py -k 'verified and xor and fp32'

If pytest's interpreter has torch and JAX, as on an offline server, it runs their backends.
Otherwise stepbench's environments run all of them. `STEPBENCH_TEST_DEVICE=cpu` tries these tests on the CPU.
"""

import importlib.util
import os
import statistics
import subprocess
import sys
import time

import pytest

from bench.analysis.results import load_run
from bench.environments.availability import find_unsupported_reason
from bench.registry import BACKENDS, WORKLOADS
from bench.storage.runs import list_runs
from bench.system import hardware
from support.paths import EXAMPLES, REPOSITORY, SINGLE_PROCESS_BENCH, find_workload

DEVICE = os.environ.get("STEPBENCH_TEST_DEVICE", "cuda")
PRECISIONS = ["fp32", "tf32", "bf16"] if DEVICE == "cuda" else ["fp32", "bf16"]
LOCAL_FRAMEWORKS = [name for name in ("torch", "jax") if importlib.util.find_spec(name)]
STOCK_BACKENDS = ["torch-eager", "torch-compile", "torch-cudagraphs"]
MAX_ANSWER_S = 600
COLUMNS = ["backend", "status", "update_error", "step_ms", "speedup", "compile_s", "peak_device_memory_mb"]

STEP_OPTIONS = {
    "dropout": [find_workload("dropout")],
    "schedule": [EXAMPLES / "gpt.py"],  # with clipping and accumulation
    "attention_dropout": [EXAMPLES / "gpt.py", "--set=DROPOUT=0.1"],
    "optimizer_options": [find_workload("gpu_optimizer_options")],
    "host_tensors": [find_workload("host_tensors")],
    "recurrent_layers": [find_workload("custom_random_samples")],
    "inference": ["vit", "--mode=infer"],
}
REAL_MODELS = {
    "resnet50": [EXAMPLES / "resnet50.py", "--batch-size=64"],
    "gpt2": [EXAMPLES / "gpt2.py", "--batch-size=8", "--set=CONTEXT_LENGTH=512"],
}


def list_backends(mode="train", precision="fp32"):
    return [
        name
        for name, backend in BACKENDS.items()
        if mode in backend.modes
        and not backend.on_request
        and precision not in backend.framework.unsupported_precisions
        and not (find_unsupported_reason(backend, "cuda") or find_unsupported_reason(backend, DEVICE))
        and (backend.framework.family in LOCAL_FRAMEWORKS or not LOCAL_FRAMEWORKS)
    ]


def run_workload(results_directory, arguments, backends, is_timed):
    """Print and return the benchmark, after asserting that each of `backends` is verified."""
    command = [sys.executable, "-m", "bench"] if is_timed else SINGLE_PROCESS_BENCH
    command = [*command, "run", *arguments, f"--device={DEVICE}", f"--results={results_directory}"]
    command += [f"--backend={name}" for name in backends]
    command += [f"--python={name}={sys.executable}" for name in LOCAL_FRAMEWORKS]
    if is_timed:
        assert "PYTEST_XDIST_WORKER" not in os.environ, "Parallel tests would disturb the timing: pass -n0."
    else:
        command.append("--budget=0")
    python_path = os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")]))
    # Its output is not captured, so that a part that is killed has shown its progress.
    exit_status = subprocess.call(command, env=os.environ | {"PYTHONPATH": python_path})
    assert exit_status in (0, 1)
    (benchmark,) = load_run(list_runs(results_directory)[0])
    print(f"\n{benchmark.ranked_frame[COLUMNS].to_string()}")
    outcomes = {cell.backend: (cell.status, cell.reason) for cell in benchmark.cells}
    assert outcomes == dict.fromkeys(backends, ("verified", ""))
    return benchmark


def measure_speedup(results_directory, arguments):
    """Return the speedup of `torch-wholestep` over the fastest stock mode."""
    backends = [name for name in list_backends() if name in [*STOCK_BACKENDS, "torch-wholestep"]]
    benchmark = run_workload(results_directory, arguments, backends, is_timed=True)
    assert not any(cell.noisy for cell in benchmark.cells)
    stock = next(cell.backend for cell in benchmark.cells if cell.backend in STOCK_BACKENDS)
    pair = benchmark.pairs["torch-wholestep", stock]
    interval = f"{pair.speedup_low:.2f}-{pair.speedup_high:.2f}"
    print(f"{benchmark.key.workload}: torch-wholestep is {pair.speedup:.2f}× ({interval}) {stock}")
    return pair.speedup


@pytest.fixture(autouse=True)
def require_device():
    assert DEVICE in hardware.detect_devices(), f"These tests need a {DEVICE} device, and there is none."


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("workload", WORKLOADS)
def test_built_in_workload_is_verified(tmp_path, workload, precision):
    backends = list_backends(precision=precision)
    run_workload(tmp_path, [workload, f"--precision={precision}"], backends, is_timed=False)


@pytest.mark.parametrize("name", STEP_OPTIONS)
def test_step_option_is_verified(tmp_path, name):
    backends = list_backends(mode="infer" if name == "inference" else "train")
    run_workload(tmp_path, STEP_OPTIONS[name], backends, is_timed=False)


def test_small_models_reach_mean_speedup(request):
    """If the machine's time limit ends it, repeat it: it resumes from pytest's cache."""
    speedups = [
        measure_speedup(
            request.config.cache.mkdir(f"{DEVICE}-{workload}"), [workload, "--budget=0", "--resume"]
        )
        for workload in ("xor", "mnist", "vit")
    ]
    mean_speedup = statistics.geometric_mean(speedups)
    print(f"Geometric mean: {mean_speedup:.2f}×")
    assert mean_speedup >= 12


def test_vit_tiny_reaches_speedup(tmp_path):
    assert measure_speedup(tmp_path, [EXAMPLES / "vit_tiny.py"]) >= 2


@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_model_is_answered_in_time(tmp_path, name):
    start_time = time.monotonic()
    run_workload(tmp_path, REAL_MODELS[name], ["torch-eager", "torch-wholestep", "jax-jit"], is_timed=True)
    elapsed_s = time.monotonic() - start_time
    print(f"{name}: answered in {elapsed_s:.0f} s")
    assert elapsed_s <= MAX_ANSWER_S
