"""TensorFlow's channels-last kernels, and the operations that differ silently from PyTorch's."""

import re

import pytest

from support.paths import find_workload
from support.untimed import open_runner, verify_cell

# Each parameter has a gradient that one native operation gets wrong.
DIFFERENCES_SOURCE = """import torch
from torch import nn
BATCH_SIZE = 4
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.maximum, self.pool = nn.Parameter(torch.zeros(3)), nn.Parameter(torch.zeros(1, 1, 2, 2, 2))
        self.norm = nn.BatchNorm1d(2)
    def forward(self, x):
        signal = torch.cat([x, torch.full((4, 2, 50_000), 0.3)], 2)
        maximum = torch.maximum(self.maximum - self.maximum.detach(), torch.zeros(3))
        pooled = nn.functional.max_pool3d(self.pool - self.pool.detach(), 2).flatten()
        return self.norm(signal)[:, :, 0].sum(1, keepdim=True) / 500 + maximum + pooled * torch.arange(3)
def model(): return Net()
def data(): return torch.randn(64, 2, 8), torch.randint(3, (64,))
"""
NATIVE_MISMATCHES = {"NativeMaximum": "maximum", "NativeMaxPool": "pool", "NativeBatchNorm": ""}


def test_native_operations_are_mismatches(planted_backends, forking_builder, tmp_path):
    file = tmp_path / "differences.py"
    file.write_text(DIFFERENCES_SOURCE)
    with open_runner(forking_builder, file, tmp_path, ["tensorflow-eager"]) as runner:
        verify_cell(runner, "torch-eager")
        for class_name, tensor_name in NATIVE_MISMATCHES.items():
            cell = verify_cell(runner, "tensorflow-eager", run=f"tensorflow_native:{class_name}")
            assert cell.status == "mismatch", class_name
            assert cell.reason.startswith("step 1: ")
            assert tensor_name in cell.reason
        cell = verify_cell(runner, "tensorflow-eager")
    assert cell.status == "verified", cell.reason
    assert [text.partition(":")[0] for text in cell.workarounds] == ["BatchNorm", "Max-pool", "Maximum"]


def test_operator_corners_are_verified_without_local_paths(run_benchmark):
    cells = run_benchmark(find_workload("operator_corners"), "tensorflow-eager", "iree-tensorflow")
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()
    cell = cells.loc["iree-tensorflow"]
    assert b"site-packages" not in (run_benchmark.directory / cell.folder / cell.program).read_bytes()


@pytest.mark.parametrize("uses_onednn", ["0", "1"])  # the default depends on the processor
def test_images_stay_channels_last_between_layers(run_benchmark, monkeypatch, uses_onednn):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", uses_onednn)
    cell = run_benchmark(find_workload("image_layers"), "tensorflow-graph").loc["tensorflow-graph"]
    assert cell.status == "verified", cell.reason
    graph = (run_benchmark.directory / cell.folder / "graphs" / "graph.pbtxt").read_text()
    operations = re.findall(r'^  op: "(\w+)"', graph, re.MULTILINE)
    assert "Transpose" not in operations[operations.index("Conv2D") : operations.index("Conv2DBackpropInput")]
    assert {"DepthwiseConv2dNative", "FusedBatchNormV3", "BiasAdd", "Conv3D"} <= set(operations)
