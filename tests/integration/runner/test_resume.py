"""`--resume` runs what is missing or failed, and reuses nothing that has changed."""

import pandas as pd

from bench.environments.workload_file import read_workload
from bench.storage.parquet import read_cell_frame
from bench.storage.runs import list_runs
from support.backends import create_planted_backend

WORKLOAD = """import torch
from layers import activation
def model(): return torch.nn.Sequential(torch.nn.Linear(4, 2), activation())
def data(): return torch.randn(384, 4), torch.randint(2, (384,))
"""
RESULT_COLUMNS = ["status", "step_ms", "speedup", "compile_s", "processes"]


def read_files(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def test_resume_runs_only_missing_and_failed_cells(run_benchmark, monkeypatch):
    flaky = create_planted_backend("megengine-eager", "faults:FailsOnDemand")
    monkeypatch.setenv("PLANTED_FAILURE", "1")
    first = run_benchmark("xor", "megengine-trace", flaky)
    run_directory = run_benchmark.directory
    assert list(first.status) == ["verified", "verified", "failed"]
    expected_files = read_files(run_directory / first.folder["megengine-trace"])

    monkeypatch.delenv("PLANTED_FAILURE")
    second = run_benchmark("xor", "megengine-trace", flaky, "megengine-eager", resume=True, timeout=500)
    assert list(run_directory.parent.iterdir()) == [run_benchmark.directory] == [run_directory]
    assert list(second.status) == ["verified"] * 4
    assert second.speedup.notna().all()
    pd.testing.assert_series_equal(
        second.loc["megengine-trace", RESULT_COLUMNS], first.loc["megengine-trace", RESULT_COLUMNS]
    )
    assert read_files(run_directory / first.folder["megengine-trace"]) == expected_files
    processes = (
        pd.read_parquet(run_directory / "samples.parquet").groupby("backend").process.agg(set).to_dict()
    )
    assert processes == {
        "torch-eager": {0, 1},
        "megengine-trace": {0},
        flaky.name: {1},
        "megengine-eager": {1},
    }
    assert not pd.read_parquet(run_directory / "curves.parquet").duplicated(["backend", "step"]).any()

    pd.testing.assert_frame_equal(run_benchmark("xor", resume=True), second)
    assert "building" not in run_benchmark.output


def test_resume_after_change_preserves_old_run(run_benchmark, tmp_path, monkeypatch):
    workload_file = tmp_path / "workload.py"
    imported_file = tmp_path / "layers.py"
    workload_file.write_text(WORKLOAD)
    imported_file.write_text("from torch.nn import Tanh as activation")
    first = run_benchmark(workload_file, "megengine-eager")
    run_directory = run_benchmark.directory
    expected_files = read_files(run_directory)

    monkeypatch.setenv("MGB_A_SETTING", "1")  # only the host reads it
    second = run_benchmark(workload_file, "megengine-eager", resume=True, forks=True)
    assert "1 of its results would be replaced" in run_benchmark.output
    assert (second.compile_s == first.compile_s).to_dict() == {"torch-eager": True, "megengine-eager": False}
    assert set(second.run_id) == {run_benchmark.directory.name} != {run_directory.name}

    # The arithmetic is the same, so only the source code shows the change.
    imported_file.write_text(
        "from torch import nn\nactivation = lambda: nn.Sequential(nn.Identity(), nn.Tanh())"
    )
    third = run_benchmark(workload_file, resume=True, forks=True)
    assert third.compile_s["torch-eager"] != first.compile_s["torch-eager"]
    assert "nothing is reused" in run_benchmark.output
    assert len(list_runs(run_directory.parent)) == 3
    assert read_cell_frame(run_benchmark.directory).workload_hash[0] != first.workload_hash["torch-eager"]
    assert read_files(run_directory) == expected_files


def test_export_crash_ends_only_backends_that_read_graph(run_benchmark, tmp_path):
    (tmp_path / "crashing.py").write_text("""import os, torch
class Net(torch.nn.Linear):
    def forward(self, x):
        if torch.compiler.is_exporting():
            os._exit(3)
        return super().forward(x)
def model(): return Net(2, 2)
def data(): return torch.randn(64, 2), torch.randint(2, (64,))
""")
    cells = run_benchmark(tmp_path / "crashing.py", "megengine-eager")
    assert cells.status.to_dict() == {"torch-eager": "verified", "megengine-eager": "failed"}
    assert cells.reason["megengine-eager"].startswith("the export of the model's graph did not finish")
    assert set(cells.workload_hash) == {read_workload(str(tmp_path / "crashing.py")).hash}
