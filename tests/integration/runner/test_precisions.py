"""`--precision`, and sweeps."""

import pandas as pd

from support.backends import create_planted_backend
from support.commands import run_bench


def test_sweep_stores_benchmark_per_precision(environments_built, tmp_path):
    sweep = ["--batch-size", 16, "--precision", "fp32", "--precision", "bf16", "--budget", 0]
    result = run_bench(
        "run", "xor", "-b", "torch-eager", "--device", "cpu", *sweep, cwd=tmp_path, is_single_process=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "\nxor on cpu in bf16, batch 16 (" in result.stdout
    cells = pd.read_parquet(next(tmp_path.glob("results/*/cells.parquet")))
    errors = cells.set_index(["precision", "batch_size"]).update_error
    assert set(errors.index) == {("fp32", 16), ("bf16", 16)}
    assert errors["fp32"].max() < 1e-4 < 1e-3 < errors["bf16"].min()
    assert cells.folder.is_unique


def test_tf32_tolerance_rejects_coarser_rounding(run_benchmark):
    """The rounding is emulated on the CPU."""
    names = ["TensorCores", "LargeLearningRate", "Bfloat16"]
    cells = run_benchmark(
        "vit",
        *(create_planted_backend("torch-eager", f"torch_precisions:{name}") for name in names),
        precision="tf32",
    )
    assert list(cells.status[names]) == ["verified", "mismatch", "mismatch"], cells.reason.to_dict()
    assert cells.update_error["TensorCores"] > 1e-4  # which would be a mismatch in fp32
