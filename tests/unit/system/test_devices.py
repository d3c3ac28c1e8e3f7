"""The benchmarks that are planned for the detected devices."""

import pytest

from bench.environments.availability import find_unavailable_reason
from bench.registry import BACKENDS
from bench.runner.plan import PlanOptions, create_plan
from bench.system import hardware
from support.devices import mock_accelerators


@pytest.fixture(autouse=True)
def accelerators(tmp_path):
    with mock_accelerators(tmp_path):
        yield


def list_available_families(benchmark):
    backends = [
        backend for backend in benchmark.backends if not find_unavailable_reason(backend, benchmark.device)
    ]
    return {backend.framework.family for backend in backends}


def test_each_device_gets_benchmark_and_baseline():
    assert hardware.detect_devices()["tpu"] == "TPU v5e"
    benchmarks = {benchmark.device: benchmark for benchmark in create_plan(PlanOptions(["xor"])).benchmarks}
    baselines = {device: benchmark.baseline.name for device, benchmark in benchmarks.items()}
    assert baselines == {"cpu": "torch-eager", "cuda": "torch-eager", "tpu": "xla-lazy"}
    assert list_available_families(benchmarks["cuda"]) == {"torch", "jax", "iree", "tensorflow"}
    assert list_available_families(benchmarks["tpu"]) == {"xla"}
    assert not find_unavailable_reason(BACKENDS["torch-cudagraphs"], "cuda")


def test_tf32_is_planned_only_on_gpu():
    benchmarks = create_plan(PlanOptions(["xor"], precisions=["tf32", "bf16"])).benchmarks
    assert [benchmark.device for benchmark in benchmarks if benchmark.precision == "tf32"] == ["cuda"]
    assert len(benchmarks) == 4
