"""The winner against stock PyTorch, on the models in suite/. Each half and mode takes about 15 minutes.

A pass may be tuned on the first half only. `-k "untuned and train"` selects a half and a mode.
"""

import statistics
import subprocess
from pathlib import Path

import pytest

from bench.analysis.results import load_run
from bench.registry import BACKENDS
from bench.reporting.formatting import format_interval_bounds
from bench.storage.runs import list_runs
from support.paths import BENCH

SUITE = Path(__file__).with_name("suite")
HALVES = {
    "tuning": ["residual", "depthwise", "language_model", "embeddings", "recurrent"],
    "untuned": ["encoder_decoder", "vision_transformer", "sequence_tagger", "wide_perceptron"],
}
STOCK_BACKENDS = ["torch-eager", "torch-compile"]
EXPERT_BACKEND = "torch-autotune"
OTHER_BACKENDS = {
    "train": [EXPERT_BACKEND, "torch-wholestep"],
    "infer": ["torch-wholestep", "onnxruntime-session", "openvino-runtime"],
}


def measure_speedup(workload, mode, backends, results_directory):
    """Print a workload's results, and return the winner's speedup over stock PyTorch."""
    command = [BENCH, "run", workload, f"--mode={mode}", "--device=cpu", f"--results={results_directory}"]
    subprocess.run([*command, *(f"--backend={name}" for name in (*STOCK_BACKENDS, *backends))], check=False)
    (benchmark,) = load_run(*list_runs(results_directory))
    stock = next(cell for cell in benchmark.cells if cell.backend in STOCK_BACKENDS)
    winner = next(cell for cell in benchmark.cells if not BACKENDS[cell.backend].stock)
    assert stock.status == winner.status == "verified"
    for rival in (stock.backend, EXPERT_BACKEND):
        if ratio := benchmark.pairs.get((winner.backend, rival)):
            interval = format_interval_bounds(ratio.speedup_low, ratio.speedup_high)
            print(f"{benchmark.key.workload}: {winner.backend} is {ratio.speedup:.2f}× ({interval}) {rival}")
    return benchmark.pairs[winner.backend, stock.backend].speedup


@pytest.mark.parametrize("mode", OTHER_BACKENDS)
@pytest.mark.parametrize("half", HALVES)
def test_winner_is_twice_as_fast_as_stock(environments_built, tmp_path, half, mode):
    speedups = [
        measure_speedup(SUITE / f"{name}.py", mode, OTHER_BACKENDS[mode], tmp_path / name)
        for name in HALVES[half]
    ]
    mean_speedup = statistics.geometric_mean(speedups)
    print(f"Geometric mean: {mean_speedup:.2f}×")
    assert mean_speedup >= 2
    assert mode == "infer" or min(speedups) >= 1.3


@pytest.mark.parametrize("name", ["mnist", "vit", "vit-patch"])
def test_built_in_workload_trains_twice_as_fast(environments_built, tmp_path, name):
    assert measure_speedup(name, "train", ["torch-wholestep", "torch-aoti", "jax-jit"], tmp_path) >= 2
