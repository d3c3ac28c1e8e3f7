"""The fastest backend against the fastest stock mode, on larger models and with tuning. 20 minutes.

test_suite.py has the built-in workloads without tuning.
"""

import pytest

from bench.analysis.results import load_run
from bench.registry import BACKENDS
from bench.reporting.formatting import format_interval_bounds
from bench.storage.runs import list_runs
from support.commands import run_bench
from support.paths import EXAMPLES

STOCK = [name for name, backend in BACKENDS.items() if backend.stock and not backend.on_request]


@pytest.mark.parametrize(
    ("workload", "options", "target"),
    [
        (EXAMPLES / "vit_tiny.py", [], 1.5),
        (EXAMPLES / "timm_resnet.py", [], 1),
        (EXAMPLES / "timm_resnet.py", ["--tune"], 1),
        ("mnist", ["-b", "torch-aoti", "-b", "jax-jit", "--tune"], 2),
        ("xor", ["-b", "xla-loop", "--tune"], 2),
    ],
    ids=["vit_tiny", "resnet", "tuned_resnet", "mnist", "xor"],
)
def test_winner_reaches_target_speedup(environments_built, tmp_path, workload, options, target):
    backends = ["-b", "torch-compile", "-b", "torch-wholestep"]
    result = run_bench("run", workload, *backends, *options, "--device", "cpu", "--results", tmp_path)
    (benchmark,) = load_run(*list_runs(tmp_path))
    assert result.returncode == 0, result.stdout
    stock = next(cell.backend for cell in benchmark.cells if cell.backend in STOCK)
    best = next(cell.backend for cell in benchmark.cells if cell.backend not in STOCK)
    ratio = benchmark.pairs[best, stock]
    interval = format_interval_bounds(ratio.speedup_low, ratio.speedup_high)
    print(f"\n{benchmark.key.workload}: {best} is {ratio.speedup:.2f}× ({interval}) {stock}")
    print(
        benchmark.ranked_frame[["backend", "step_ms", "speedup", "compile_s", "noisy", "tuned"]].to_string()
    )
    assert ratio.speedup >= target
