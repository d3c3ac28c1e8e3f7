"""A real run stores the measurements that recommendations are computed from."""

import pytest

from bench.analysis.results import load_run

SLOW_EXPORT_WORKLOAD = """import time, torch
class Net(torch.nn.Linear):
    def forward(self, x):
        time.sleep(3 if torch.compiler.is_exporting() else 0)
        return super().forward(x)
def model(): return Net(2, 2)
def data(): return torch.randn(64, 2), torch.randint(2, (64,))
"""


def test_run_stores_speedup_of_each_backend_pair(xor_run):
    (result,) = load_run(xor_run.directory)
    pairs = result.pairs
    assert pairs["jax-jit", "torch-eager"].speedup == pytest.approx(
        result.cells_by_backend["jax-jit"].speedup
    )
    forward, inverse = pairs["jax-jit", "xla-loop"], pairs["xla-loop", "jax-jit"]
    assert forward.speedup_low * inverse.speedup_high == pytest.approx(1)
    assert all(
        (backend, other) in pairs
        for backend in ("jax-jit", "xla-loop")
        for other in ("torch-aot", "iree-torch")
    )


def test_compile_time_includes_graph_export(run_benchmark, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_EXPORT_WORKLOAD)
    assert run_benchmark(tmp_path / "slow.py", "megengine-eager").compile_s["megengine-eager"] > 3
