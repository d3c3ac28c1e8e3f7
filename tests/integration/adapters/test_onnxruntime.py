"""`onnxruntime-session`: its faithful compositions, its refusals, and the files that it stores."""

import json
import os
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from adapters.arrays import load_array_list, load_arrays
from bench.registry import FRAMEWORKS
from support.backends import get_environment_pythons
from support.paths import REPOSITORY, SCRIPTS
from support.redaction import find_local_names
from support.stateful_models import WORKLOADS
from support.untimed import open_runner, verify_cell

pytestmark = pytest.mark.xdist_group("onnxruntime")

BACKEND = "onnxruntime-session"
# Without `output_buffers`, a step runs as with dynamic shapes. It must not overwrite a fetched result.
RUN_PROGRAMS = """
from pathlib import Path
from adapters.arrays import load_array_list, save_array_list
from adapters.job import Job, JobConfig, Workspace
from adapters.onnxruntime.session import Session

config = JobConfig("cpu", "fp32", "infer", threads=1, seed=0)
for name, directory in {"adapted": "adapted", "dynamic": "adapted", "stock": "stock"}.items():
    session = Session(Job(config, Workspace(*[Path(directory)] * 4)))
    if name == "dynamic":
        session.output_buffers = []
    inputs = load_array_list("inputs.npz")[: len(session.input_names)]
    first_batch, second_batch = map(session.put_inputs, (inputs, [array[::-1] for array in inputs]))
    results = list(map(session.fetch, session.step(first_batch)))
    session.step(second_batch)
    save_array_list(f"{name}.npz", results)
"""
WORKLOAD = """import torch
BATCH_SIZE = 4
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(3, 2))
    def forward(self, x):
        y = {expression} @ self.weight.data
        return y, y, x, self.weight
def model(): return Net()
def data(): return ((torch.randn(4, length, 3), torch.zeros(4).long()) for length in {lengths} * 6)
"""


def write_workload(directory, expression, lengths=(5,)):
    file = directory / "workload.py"
    file.write_text(WORKLOAD.format(expression=expression, lengths=lengths))
    return file


def get_refusal(builder, file):
    with open_runner(builder, file, file.parent, [BACKEND], mode="infer") as runner:
        cell = verify_cell(runner, BACKEND)
    assert cell.status == "unsupported", cell.reason
    return cell.reason


@pytest.fixture(scope="module")
def cases(environments_built, tmp_path_factory):
    """The results of tests/scripts/onnx_cases.py, each by the name of its case."""
    directory = tmp_path_factory.mktemp("onnx_cases")
    variables = FRAMEWORKS["onnxruntime"].get_environment_variables("cpu", "fp32")
    environ = os.environ | variables | {"PYTHONPATH": str(REPOSITORY)}
    pythons = get_environment_pythons()
    subprocess.run([pythons["onnx"], SCRIPTS / "onnx_cases.py"], cwd=directory, env=environ, check=True)
    subprocess.run([pythons["onnxruntime"], "-c", RUN_PROGRAMS], cwd=directory, env=environ, check=True)
    expected = load_arrays(directory / "expected.npz")
    results = {
        name: dict(zip(expected, load_array_list(directory / f"{name}.npz"), strict=False))
        for name in ("adapted", "dynamic", "stock")
    }
    workarounds = json.loads((directory / "workarounds.json").read_text())
    return SimpleNamespace(expected=expected, workarounds=workarounds, **results)


def list_mismatches(results, expected):
    def is_close(actual, reference):
        if reference.dtype.kind != "f":
            return np.array_equal(actual, reference)
        return actual.shape == reference.shape and np.allclose(actual, reference, 2e-5, 0, equal_nan=True)

    return [name for name, actual in results.items() if not is_close(actual, expected[name])]


@pytest.mark.parametrize("call_path", ["adapted", "dynamic"])
def test_compositions_match_eager(cases, call_path):
    results = getattr(cases, call_path)
    assert results.keys() == cases.expected.keys()
    assert list_mismatches(results, cases.expected) == []


def test_stock_exporter_has_each_fault(cases):
    assert list_mismatches(cases.stock, cases.expected) == list(cases.stock) != []


def test_each_workaround_is_recorded(cases):
    assert cases.workarounds["recorded"] == cases.workarounds["declared"]


def test_dynamic_program_is_stored_and_profiled_without_local_paths(run_benchmark, tmp_path):
    file = write_workload(tmp_path, "x.tanh().mean(1)", lengths=(3, 8))
    cell = run_benchmark(file, BACKEND, mode="infer", profile=True).loc[BACKEND]
    assert (cell.status, cell.program, cell.graphs) == ("verified", "forward.onnx", 1), cell.reason
    assert "run with dynamic shapes" in cell.workarounds
    directory = run_benchmark.directory / cell.folder
    assert "shapes[0][1] >= 2" in (directory / "forward.onnx").read_text(errors="ignore")
    assert "::Tanh" in (directory / "graphs" / "onnx.txt").read_text()
    events = json.loads((directory / "profile" / "trace.json").read_text())
    assert any("tanh at workload.py, line 8" in event["name"] for event in events)
    assert not find_local_names(run_benchmark.directory)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x.cummax(1)[0]", "exporter cannot convert aten.cummax.default at workload.py, line 8"),
        ("x.double().erf().float()", "Erf(13) node with name 'n0 at workload.py, line 8'"),
    ],
    ids=["exporter", "runtime"],
)
def test_missing_operator_is_unsupported_with_its_line(forking_builder, tmp_path, expression, expected):
    assert expected in get_refusal(forking_builder, write_workload(tmp_path, expression))


def test_python_state_is_unsupported(forking_builder, tmp_path):
    workload = WORKLOADS["class_attribute"]
    assert workload.blocker in get_refusal(forking_builder, workload.write(tmp_path, "decay"))
