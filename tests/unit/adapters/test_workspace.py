"""The paths of a workspace, and what a job reads from them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from adapters.arrays import save_state
from adapters.job import Job
from adapters.job_config import JobConfig
from adapters.spec import RANDOM_KEY, Blockers, ModelProperties, Spec
from adapters.step.batch_signature import BatchSignature
from adapters.step.options import Hyperparameter, StepOptions
from adapters.user_code import is_library_file, is_user_file
from adapters.workspace import Workspace
from support.paths import REPOSITORY

CONFIG = JobConfig(device="cpu", precision="fp32", mode="train", threads=2, seed=7)
DETERMINISTIC_CONFIG = replace(CONFIG, is_deterministic=True)
WORKSPACE = Workspace(
    workload_file=Path("/project/net.py"),
    prepared_directory=Path("/prepared"),
    output_directory=Path("/run/jax-jit"),
    toolchain_directory=Path("/toolchain"),
)
SPEC = Spec(
    batch_size=4,
    batch_count=1,
    learning_batch_count=0,
    signature=BatchSignature(input_count=1, input_keywords=[], target_keys=None),
    properties=ModelProperties(is_random=True),
    blockers=Blockers(["net.py, line 3"], [], [], [], []),
    has_python_state=False,
    has_gradient_state=False,
    logging_reads=[],
    logging_tensors=[],
    logging_variables=[],
    written_parameters=[],
    options=StepOptions(2, 1.0, [Hyperparameter(0, "betas", 0, low=0.85, high=0.95)]),
    probes=[[0.9, 1.0]],
    trained={"weight": ["step"]},
    python_slots={"weight:step": 1},
    changing_names=["weight"],
    fixed_names=[],
    flops=0,
    clamp_gradients=[1.0, 0.5],
)


@pytest.fixture
def workspace(tmp_path):
    workspace = replace(WORKSPACE, prepared_directory=tmp_path)
    SPEC.write(workspace.spec_file)
    save_state(workspace.initial_state_file, [("weight", np.ones(2))])
    return workspace


def test_spec_round_trip(workspace):
    assert workspace.read_spec() == SPEC


@pytest.mark.parametrize(
    ("mode", "is_deterministic", "program_file", "graph_name"),
    [
        ("train", False, "/run/jax-jit/step.pt2", "graph.json"),
        ("infer", False, "/run/jax-jit/forward.pt2", "graph.json"),
        ("train", True, "/prepared/deterministic/jax-jit/step.pt2", "deterministic.json"),
        ("infer", True, "/prepared/deterministic/jax-jit/forward.pt2", "graph.json"),
    ],
)
def test_program_and_graph_paths(mode, is_deterministic, program_file, graph_name):
    config = replace(CONFIG, mode=mode, is_deterministic=is_deterministic)
    assert WORKSPACE.get_program_file(config, ".pt2") == Path(program_file)
    assert WORKSPACE.get_graph_file(config) == Path("/prepared", graph_name)


def test_environ_names_thread_count_and_cell_cache():
    environ = WORKSPACE.format_environ(CONFIG, {"THREADS": "{threads}", "CACHE": "{cache}/kernels"})
    assert environ == {"THREADS": "2", "CACHE": "/prepared/cache/jax-jit/kernels"}


def test_only_deterministic_job_starts_from_perturbed_state(workspace):
    assert workspace.get_state_file(DETERMINISTIC_CONFIG) == workspace.initial_state_file
    replace(SPEC, has_perturbed_state=True).write(workspace.spec_file)
    assert workspace.get_state_file(DETERMINISTIC_CONFIG) == workspace.perturbed_state_file
    assert workspace.get_state_file(CONFIG) == workspace.initial_state_file


def test_only_keyed_random_job_has_random_key(workspace):
    job = Job(replace(CONFIG, keyed=True), workspace)
    assert job.spec.changing_names == ["weight", RANDOM_KEY]
    assert job.initial_state[RANDOM_KEY] == CONFIG.seed
    for other_job in (job.replace_config(keyed=False), job.replace_config(is_deterministic=True)):
        assert list(other_job.initial_state) == other_job.spec.changing_names == ["weight"]


def test_replace_config_starts_an_empty_report():
    job = Job(CONFIG, WORKSPACE)
    job.workarounds.add("workaround")
    assert job.report.workarounds == {"workaround"}
    assert job.replace_config(precision="bf16").report.workarounds == set()


def test_directory_with_distributions_is_library_unless_it_has_workload(tmp_path):
    (tmp_path / "layers-1.0.dist-info").mkdir()
    filename = str(tmp_path / "layers" / "attention.py")
    assert is_library_file(WORKSPACE, filename)
    assert not is_library_file(replace(WORKSPACE, workload_file=tmp_path / "net.py"), filename)


def test_adapters_and_environments_are_not_user_code():
    assert is_user_file(WORKSPACE, "/project/models/layers.py")
    assert not is_user_file(WORKSPACE, "/project/.venv/lib/site-packages/torch/nn.py")
    assert is_library_file(WORKSPACE, str(REPOSITORY / "adapters" / "torch" / "eager.py"))
    assert not is_library_file(WORKSPACE, str(REPOSITORY / "net.py"))
