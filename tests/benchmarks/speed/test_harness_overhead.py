"""A step is within a few percent of a bare loop's. `-k` selects backends, as in `-k tensorflow`."""

import contextlib
import json

import pytest

from adapters.worker.requests import Build
from bench.registry import BACKENDS
from support.planted_bugs import PreparedBenchmark
from support.timing import start_worker

# A backend, its class in tests/planted/harness/bare_loops.py, and the largest overhead.
# That is a fraction and a number of µs, and a step passes if it is within either.
CASES = [
    ("torch-eager", "Eager", 0.03, 2),
    ("torch-eager", "TorchTimer", 0.05, 2),
    ("xla-lazy", "Lazy", 0.03, 2),
    ("jax-jit", "Jit", 0.03, 2),
    ("iree-torch", "Iree", 0.03, 2),
    ("megengine-dump", "Lite", 0.03, 2),
    ("tensorflow-eager", "TensorFlowEager", 0.05, 0),
    ("tensorflow-graph", "TensorFlowGraph", 0.05, 0),
    ("tensorflow-xla", "TensorFlowXla", 0.05, 0),
    ("tensorflow-savedmodel", "TensorFlowSavedModel", 0.05, 0),
    ("iree-tensorflow", "Iree", 0.05, 0),
    ("onnxruntime-session", "OnnxBinding", 0.05, 0),
    ("openvino-runtime", "OpenVinoRequest", 0.05, 0),
]


@pytest.mark.parametrize("workload", ["xor", "vit"])
@pytest.mark.parametrize(("backend_name", "loop", "max_fraction", "max_us"), CASES)
def test_step_matches_bare_loop(
    planted_backends, shared_fork_servers, tmp_path, workload, backend_name, loop, max_fraction, max_us
):
    mode = "train" if "train" in BACKENDS[backend_name].modes else "infer"
    with PreparedBenchmark(tmp_path, workload, [backend_name], mode, shared_fork_servers) as benchmark:
        benchmark.prepare(seed=0)
        cell = benchmark.cells[-1]
        if cell.backend.has_program:
            with contextlib.ExitStack() as stack:
                start_worker(benchmark.builder, cell, 0, stack)
        with benchmark.builder.open_worker(cell.backend.framework, cell.context, cell.backend.run) as worker:
            worker.start(f"harness.bare_loops:{loop}.write_overhead")
            worker.send(Build())
    ratio, (low, high), overhead_us = json.loads((cell.directory / "overhead.json").read_text())
    interval = f"{low - 1:+.1%} to {high - 1:+.1%}"
    print(
        f"\n{workload}, {backend_name}, {loop}: {ratio - 1:+.1%} ({interval}), {overhead_us:+.1f} µs", end=""
    )
    assert ratio - 1 <= max_fraction or overhead_us <= max_us
