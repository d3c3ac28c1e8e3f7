"""Every backend's predictor gives the outputs of plain PyTorch with the user's weights."""

import os
import subprocess

import pytest

from adapters.shapes.mix import MAX_SHAPE_COUNT
from bench.registry import BACKENDS
from support.backends import INFERENCE_BACKENDS, get_environment_pythons
from support.commands import run_bench
from support.factories.predictors import adopt_predictor, check_predictor

# Row `i` of the table is `i`, so each output is the sum of its ids. The norm invites a perturbed program.
VARIABLE_LENGTHS = """import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding.from_pretrained(torch.arange(50.0).repeat(512, 1).T.contiguous())
        self.norm = torch.nn.BatchNorm1d(512, eps=1e-12)
    def forward(self, ids): return self.norm(self.embedding(ids).sum(1))
def model(): return Net()
def data(): return ((torch.randint(50, (64, length)), torch.zeros(64).long()) for length in LENGTHS)
BATCH_SIZE = 64
"""
PREDICT_LENGTHS = """import numpy as np, adopted
predict = adopted.load_predictor()
for length in (3, 8, 5):
    ids = np.random.default_rng(0).integers(50, size=(70, length))
    try:
        np.testing.assert_allclose(predict(ids)[:, 0], ids.sum(1), rtol=1e-5)
        print(length)
    except ValueError as error:
        print(str(error)[:16])
try:
    predict(np.full((64, 8), 50))
except ValueError:
    print("refused")
"""
# The table has 2.1 GiB, which exceeds the limit of a protobuf.
LARGE_TABLE = """import torch
def model(): return torch.nn.Embedding.from_pretrained(torch.arange(550_000.0)[:, None].repeat(1, 1024))
def data(): return torch.randint(550_000, (64,)), torch.zeros(64).long()
"""
PREDICT_LAST_ROW = "import adopted; print(adopted.load_predictor()([549_999])[0, -1])"


@pytest.mark.parametrize("backend_name", INFERENCE_BACKENDS)
def test_predictor_matches_plain_pytorch(environments_built, tmp_path, backend_name):
    backend = BACKENDS[backend_name]
    adopt_predictor(tmp_path, backend_name)
    python = get_environment_pythons()[backend.framework.name]
    modules = check_predictor([python, "-s"], tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert ("torch" in modules) == backend_name.startswith(("torch", "xla"))

    workload_files = sorted(
        path.name for path in (tmp_path / "adopted" / "workload").rglob("*.*") if path.suffix != ".pyc"
    )
    runs_workload = not (backend.has_program or backend.needs_graph)
    assert workload_files == (["config.json", "custom.py", "layers.py"] if runs_workload else [])


def adopt_and_predict(directory, workload, backend_name, script):
    """Return the lines that `script` prints."""
    (directory / "custom.py").write_text(workload)
    options = ["--mode=infer", "--device=cpu", "-o", "adopted"]
    result = run_bench("adopt", "custom.py", backend_name, *options, cwd=directory)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "those that model() returns" in result.stdout
    python = get_environment_pythons()[BACKENDS[backend_name].framework.name]
    return subprocess.check_output([python, "-c", script], cwd=directory, text=True).splitlines()


@pytest.mark.parametrize(
    ("backend_name", "lengths", "unseen_result"),
    [
        ("torch-aoti", [3, 8] * 6, "5"),
        ("onnxruntime-session", [3, *range(8, 8 + MAX_SHAPE_COUNT)], "5"),
        ("iree-torch", [3, 8] * 6, "no program takes"),
    ],
)
def test_unseen_length_needs_dynamic_shapes(
    environments_built, tmp_path, backend_name, lengths, unseen_result
):
    output = adopt_and_predict(
        tmp_path, f"{VARIABLE_LENGTHS}LENGTHS = {lengths}", backend_name, PREDICT_LENGTHS
    )
    assert output == ["3", "8", unseen_result, "refused"]


def test_onnx_model_over_two_gigabytes_has_external_data(environments_built, tmp_path):
    assert adopt_and_predict(tmp_path, LARGE_TABLE, "onnxruntime-session", PREDICT_LAST_ROW) == ["549999.0"]
    assert (tmp_path / "adopted" / "program" / "forward.onnx.data").stat().st_size > 2**31
