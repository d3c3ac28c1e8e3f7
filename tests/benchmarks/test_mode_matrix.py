"""Inference on every backend, every file on the inference runtimes, and bfloat16 on every framework."""

import pandas as pd
import pytest
from benchmarks.test_matrix import FILES, builder  # noqa: F401

from bench.registry import BACKENDS, WORKLOADS
from support.backends import INFERENCE_BACKENDS, ONE_PER_FRAMEWORK, assert_conformance, create_planted_backend
from support.paths import EXAMPLES
from support.untimed import open_runner, verify_cell

RUNTIMES = [name for name in INFERENCE_BACKENDS if BACKENDS[name].modes == ["infer"]]
# By file: its runtimes that are not `verified`, each with the status and a part of the reason.
EXCEPTIONS = {
    "blockers": dict.fromkeys(RUNTIMES, ("unsupported", "at blockers.py, line 14")),
    "data_dependent_branch": dict.fromkeys(RUNTIMES, ("unsupported", "data_dependent_branch.py, line 13")),
}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(file, id=file.stem, marks=pytest.mark.xdist_group(file.stem))
        for file in [*WORKLOADS.values(), *FILES, EXAMPLES / "distilbert.py"]
        if file.stem != "custom_random_samples"  # it samples in eval mode, which no backend accepts
    ],
)
def runner(request, builder, tmp_path_factory):  # noqa: F811
    directory = tmp_path_factory.mktemp(request.param.stem)
    with open_runner(builder, request.param, directory, RUNTIMES, mode="infer") as runner:
        yield runner


@pytest.mark.parametrize("backend", RUNTIMES)
def test_runtime_has_expected_status(runner, backend):
    cell = verify_cell(runner, backend)
    status, reason = EXCEPTIONS.get(runner.benchmark.workload.name, {}).get(backend, ("verified", ""))
    assert cell.status == status, cell.reason
    assert reason in cell.reason


def test_every_backend_infers_xor(run_benchmark):
    cells = run_benchmark("xor", *INFERENCE_BACKENDS[1:], mode="infer")
    assert cells.status.to_dict() == dict.fromkeys(INFERENCE_BACKENDS, "verified"), cells.reason.to_dict()
    for cell in cells.itertuples():
        assert_conformance(cell, BACKENDS[cell.Index], run_benchmark.directory, "forward")
    assert set(pd.read_parquet(run_benchmark.directory / "checks.parquet").kind) == {"output"}


def test_bfloat16_is_used_and_verified_on_each_framework(run_benchmark):
    wrong_backend = create_planted_backend("torch-eager", "torch_precisions:LargeLearningRate")
    cells = run_benchmark("vit", *ONE_PER_FRAMEWORK, "tensorflow-xla", wrong_backend, precision="bf16")
    assert (cells.status["megengine-dump"], cells.status["LargeLearningRate"]) == ("unsupported", "mismatch")
    others = cells.drop(["megengine-dump", "LargeLearningRate"])
    assert set(others.status) == {"verified"}, others.reason.to_dict()
    assert others.update_error.between(1e-3, 3e-2).all()
