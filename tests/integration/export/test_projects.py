"""A workload inside a package, with `--set`, on the real PyTorch."""

import shutil
import subprocess

import numpy as np

from support import untimed
from support.backends import get_training_runtime
from support.commands import run_bench
from support.paths import write_files

PROJECT = {
    "src/app/__init__.py": "",
    "src/app/scale.txt": "2",
    "src/app/activations.py": "from torch import tanh",
    "src/app/models.py": """from pathlib import Path
from torch import nn
SCALE = int(Path(__file__).with_name("scale.txt").read_text())
class Net(nn.Linear):
    def forward(self, x):
        from app.activations import tanh
        return tanh(super().forward(x)) * SCALE
""",
    "src/app/bench/logging.py": "raise ImportError('this shadows the standard library')",
    "src/app/bench/net.py": """import logging, torch
from ..models import Net
WIDTH = 3
FEATURES = 2 * WIDTH
def model(features=FEATURES): return Net(features, 2)
def data(): return torch.rand(64, FEATURES), torch.arange(64) % 2
""",
}


def test_adopted_variant_trains_without_its_project(environments_built, tmp_path):
    write_files(tmp_path / "project", PROJECT)
    arguments = ["project/src/app/bench/net.py", "torch-eager", "--set=WIDTH=5", "--device=cpu"]
    result = run_bench("adopt", *arguments, "-o", "out", cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    shutil.rmtree(tmp_path / "project")
    runtime = get_training_runtime("torch-eager")
    command = [*runtime.command, "out/train.py", "--steps=2"]
    subprocess.run(command, cwd=tmp_path, env=runtime.environ, check=True)
    assert np.load(tmp_path / "weights.npz")["weight"].shape == (2, 10)


def test_project_module_is_analyzed_and_hashed(forking_builder, tmp_path):
    stateful_model = """from torch import nn
class Net(nn.Linear):
    calls = 0
    def forward(self, x):
        Net.calls += 1
        return super().forward(x) * min(Net.calls / 1000, 1)
"""
    file = tmp_path / "src/app/bench/net.py"
    write_files(tmp_path, PROJECT)
    with untimed.open_runner(forking_builder, file, tmp_path / "run") as runner:
        original_hash = runner.workload_hash
    write_files(tmp_path, {"src/app/models.py": stateful_model})
    with untimed.open_runner(forking_builder, file, tmp_path / "run", ["torch-export"]) as runner:
        assert runner.workload_hash != original_hash
        cell = untimed.verify_cell(runner, "torch-export")
    assert cell.status == "unsupported"
    assert "src/app/models.py, line 5" in cell.reason
