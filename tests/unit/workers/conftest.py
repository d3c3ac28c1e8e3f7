import pytest

from adapters.job_config import JobConfig
from adapters.workspace import Workspace
from bench.workers.context import WorkerContext


@pytest.fixture
def context(tmp_path):
    workspace = Workspace(
        workload_file=tmp_path / "model.py",
        prepared_directory=tmp_path,
        output_directory=tmp_path / "cell",
        toolchain_directory=tmp_path,
    )
    return WorkerContext(JobConfig("cpu", "fp32", "train", threads=1, seed=0), workspace)
