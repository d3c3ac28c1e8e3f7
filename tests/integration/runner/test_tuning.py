"""`--tune`, the passes that are applied for speed, and forked processes."""

import dataclasses
import json

import pandas as pd

from support.backends import create_planted_backend
from support.paths import find_workload


def test_tuning_selects_fastest_verified_variant(run_benchmark):
    variants = {"cpu": ["slower", "wrong", "broken", "faster"]}
    varied = dataclasses.replace(
        create_planted_backend("torch-eager", "torch_variants:Varied"), variants=variants
    )
    cells = run_benchmark("xor", varied, tune=True)
    assert (cells.status["Varied"], cells.tuned["Varied"]) == ("verified", "faster")
    assert cells.compile_s["Varied"] > 10 * 0.04  # the slow variant's verified steps alone
    assert cells.tuned.isna()["torch-eager"]
    assert "[tuned] faster" in run_benchmark.output
    samples = pd.read_parquet(run_benchmark.directory / "samples.parquet")
    assert samples.backend.value_counts().nunique() == 1  # none is from the trials


def test_default_passes_for_speed_are_verified(run_benchmark):
    cell = run_benchmark(find_workload("large_images"), backends=["torch-wholestep"]).loc["torch-wholestep"]
    assert (cell.status, cell.reason) == ("verified", "")
    assert all(text in cell.workarounds for text in ("channels-last", "in blocks"))
    graph = (run_benchmark.directory / cell.folder / "graphs/captured.py").read_text()
    assert graph.count("aten.copy_.") == 3  # the head's weight, and its two moments


def test_later_processes_have_distinct_fork_servers_and_cell_environment(run_benchmark, tmp_path):
    (tmp_path / "logging_workload.py").write_text(f"""import json, os, torch
def model():
    with open({str(tmp_path / "calls")!r}, "a") as calls:
        print(json.dumps([hash("seed"), os.environ["TORCHINDUCTOR_CACHE_DIR"]]), file=calls)
    return torch.nn.Linear(2, 2)
def data(): return torch.randn(64, 2), torch.randint(2, (64,))
""")
    cells = run_benchmark(tmp_path / "logging_workload.py", "torch-aot", processes=3, forks=False)
    assert set(zip(cells.status, cells.processes, strict=True)) == {("verified", 3)}
    calls = list(map(json.loads, (tmp_path / "calls").read_text().splitlines()))
    eager_seeds, aot_seeds = (
        {seed for seed, cache in calls if cache.endswith(name)} for name in ("torch-eager", "torch-aot")
    )
    assert (len(eager_seeds), len(aot_seeds), len(eager_seeds & aot_seeds)) == (3, 3, 3)
