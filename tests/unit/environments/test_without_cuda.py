"""Which packages an environment without CUDA libraries has, and which commands select one."""

import dataclasses
import os
import platform
import time
from types import SimpleNamespace

import pytest
import typer
from typer.testing import CliRunner

from bench.cli import env
from bench.config import SlurmConfig
from bench.environments import cache, installation, overlays
from bench.environments.announcement import compute_added_gb, format_announcement
from bench.environments.installer import get_distribution_name, get_package_name, read_requirements
from bench.environments.spec import PINNED_WHEELS, EnvironmentSpec, WheelSelection
from bench.launchers import slurm
from bench.registry import FRAMEWORKS, PREPARER
from bench.runner import fingerprints
from bench.runner.plan import PlanOptions, create_plan
from bench.runner.run_context import resolve_interpreters
from bench.system import hardware
from support.commands import create_silent_progress
from support.paths import EXAMPLES

JAX = FRAMEWORKS["jax"]
GPU_CLUSTER = SlurmConfig({}, threads=None, gpu_options={"gpus": "1"})


@pytest.fixture(autouse=True)
def empty_environments(tmp_path, monkeypatch):
    """An environment is an empty `bin/python`, on an x86 machine without a GPU."""

    def build_environment(spec, progress, prefix):
        (prefix / "bin").mkdir()
        (prefix / installation.PYTHON_PATH).touch()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(os, "sync", lambda: None)
    monkeypatch.setattr(installation, "_build_environment", build_environment)
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    set_devices(monkeypatch, "cpu")


def set_devices(monkeypatch, *devices):
    monkeypatch.setattr(hardware, "detect_devices", lambda: dict.fromkeys(devices, "model"))


def resolve_plan(*backends, **options):
    plan = create_plan(PlanOptions(workloads=["xor"], backends=backends, **options))
    return plan, resolve_interpreters(plan, create_silent_progress())


def list_entry_names():
    return {entry.name for entry in cache.list_entries()}


def read_cpu_pins(framework):
    return installation.read_pins(EnvironmentSpec(framework))


@pytest.mark.parametrize("framework", FRAMEWORKS.values(), ids=FRAMEWORKS)
def test_only_torch_retains_cuda_libraries(framework):
    pins = read_cpu_pins(framework)
    assert set(framework.packages) <= pins.keys()
    assert "triton" not in pins
    assert "torch" in pins or not [pin for pin in pins.values() if "nvidia" in pin or "cuda" in pin]
    cuda_pins = installation.read_pins(EnvironmentSpec(framework, has_cuda=True))
    assert cuda_pins == read_requirements(framework.requirements_file)


@pytest.mark.parametrize("framework", FRAMEWORKS.values(), ids=FRAMEWORKS)
def test_substitutes_match_current_pins(framework):
    """A substituted pin saves disk only while the preparer's environment has that pin."""
    pins = read_requirements(framework.requirements_file).values()
    for table in framework.without_cuda.substitutes.values():
        for original, substitute in table.items():
            assert original in {*pins, *map(get_distribution_name, pins)}
            assert "==" not in substitute or substitute in read_cpu_pins(PREPARER).values()


@pytest.mark.parametrize(
    ("backends", "options", "expected_names"),
    [
        (["jax-jit"], {}, {"torch nocuda", "jax nocuda"}),
        (["iree-torch"], {}, {"torch nocuda", "iree nocuda"}),
        (["iree-stablehlo"], {"slurm": GPU_CLUSTER}, {"torch", "iree", "jax nocuda"}),
        (["*runtime-session"], {"modes": ["infer"]}, {"torch nocuda", "onnx nocuda", "onnxruntime nocuda"}),
        (["megengine"], {"precisions": ["bf16"]}, {"torch nocuda"}),
        (["jax-jit", "xla"], {"slurm": GPU_CLUSTER}, {"torch", "jax", "xla nocuda"}),
        (["jax-jit", "xla"], {"slurm": GPU_CLUSTER, "devices": ["cuda"]}, {"torch", "jax"}),
        (["jax-jit"], {"slurm": GPU_CLUSTER, "devices": ["cpu"]}, {"torch nocuda", "jax nocuda"}),
        (["jax-jit"], {"wheels": WheelSelection(is_for_cpu=True)}, {"torch cpu", "jax nocuda"}),
    ],
)
def test_run_builds_only_what_its_cells_need(backends, options, expected_names):
    resolve_plan(*backends, **options)
    assert list_entry_names() == expected_names


def test_training_run_builds_no_inference_runtime():
    resolve_plan()
    assert {"onnx nocuda", "onnxruntime nocuda", "openvino nocuda"}.isdisjoint(list_entry_names())


def test_cuda_cell_never_gets_environment_without_cuda(monkeypatch):
    resolve_plan("jax-jit")
    set_devices(monkeypatch, "cpu", "cuda")
    _, interpreters = resolve_plan("jax-jit")
    assert [interpreter.spec.has_cuda for interpreter in interpreters.values()] == [True, True]
    assert list_entry_names() == {"torch", "torch nocuda", "jax", "jax nocuda"}


def test_cuda_environment_serves_cpu_run():
    _, cuda_interpreters = resolve_plan("jax-jit", slurm=GPU_CLUSTER)
    assert resolve_plan("jax-jit")[1] == cuda_interpreters
    assert list_entry_names() == {"torch", "jax"}


@pytest.mark.parametrize("devices", [["cpu"], ["cpu", "cuda"]])
def test_cpu_job_uses_environments_of_login_node(devices, tmp_path, monkeypatch):
    """Both kinds exist by the time that the job starts, on a node with a GPU."""
    resolve_plan("jax-jit")
    plan, interpreters = resolve_plan("jax-jit", slurm=GPU_CLUSTER, devices=devices)
    builder = SimpleNamespace(interpreters=interpreters)
    benchmark = plan.benchmarks[0]
    runner = SimpleNamespace(plan=plan, benchmark=benchmark, builder=builder, key=None, cells=[], sources={})
    request = slurm._create_request(runner, tmp_path)
    set_devices(monkeypatch, "cpu", "cuda")
    resolve_plan("jax-jit")
    assert resolve_interpreters(request.plan, create_silent_progress()) == interpreters


@pytest.mark.parametrize("framework", FRAMEWORKS.values(), ids=FRAMEWORKS)
def test_fingerprint_is_equal_with_and_without_cuda(framework, tmp_path):
    def describe_framework(spec):
        interpreters = {framework.name: installation.Environment(tmp_path, spec=spec)}
        return fingerprints._describe_framework(framework, interpreters)

    spec = EnvironmentSpec(framework)
    other_python_spec = EnvironmentSpec(dataclasses.replace(framework, python="3.9.1"))
    assert describe_framework(spec) == describe_framework(spec.cuda_spec)
    assert describe_framework(spec) != describe_framework(other_python_spec)


def test_environment_without_cuda_expires_only_beside_cuda_environment():
    _, interpreters = resolve_plan("jax-jit")
    for interpreter in interpreters.values():
        last_use = time.time() - 40 * cache.SECONDS_PER_DAY
        os.utime(interpreter.python.parents[1], (0, last_use), follow_symlinks=False)
    resolve_plan("torch-eager", slurm=GPU_CLUSTER)
    assert cache.prune_environments(print)
    assert list_entry_names() == {"torch", "jax nocuda"}


def test_build_gives_no_cuda_to_lowering_framework():
    with pytest.raises(typer.Exit):
        env.build_environments(["iree"], ["cuda"])
    assert list_entry_names() == {"iree", "jax nocuda", "tensorflow nocuda"}


def test_build_adds_overlays_to_both_kinds(monkeypatch):
    resolve_plan("torch-eager")
    has_cuda_flags = []

    def record_overlay(framework, dependencies, interpreters, progress):
        has_cuda_flags.append(interpreters[framework.name].spec.has_cuda)

    monkeypatch.setattr(overlays, "ensure_overlay", record_overlay)
    with pytest.raises(typer.Exit):
        env.build_environments(["torch", str(EXAMPLES / "timm_resnet.py")], ["cuda"])
    assert set(has_cuda_flags) == {True, False}


def test_changed_omissions_change_only_name_without_cuda():
    table = dataclasses.replace(JAX.without_cuda, omitted=["nvidia-*"])
    old_spec, new_spec = EnvironmentSpec(JAX), EnvironmentSpec(dataclasses.replace(JAX, without_cuda=table))
    assert old_spec.digest != new_spec.digest
    assert old_spec.cuda_spec.digest == new_spec.cuda_spec.digest


def test_cuda_device_selects_frameworks_that_run_on_it():
    assert PINNED_WHEELS.with_devices(["cpu", "tpu"]) == PINNED_WHEELS
    assert not WheelSelection(is_for_cpu=True).with_devices(["cpu", "cuda"]).cuda_frameworks
    names = PINNED_WHEELS.with_devices(["cuda"]).cuda_frameworks
    assert names >= {"torch", "jax", "iree"}
    assert names.isdisjoint({"xla", "megengine"})


def test_announcement_has_sizes_of_selected_kind():
    specs = [EnvironmentSpec(PREPARER), EnvironmentSpec(JAX, has_cuda=True)]
    _, torch_line, jax_line = format_announcement(specs, built_names=[]).splitlines()
    assert torch_line.startswith(f"  torch, about {PREPARER.without_cuda.size_gb} GB: Python")
    assert jax_line.startswith(f"  jax, about {JAX.size_gb} GB: Python")
    assert "GB" not in format_announcement([EnvironmentSpec(PREPARER, is_for_cpu=True)], built_names=[])


def test_total_counts_shared_files_once():
    iree = FRAMEWORKS["iree"]
    torch_spec, iree_spec = EnvironmentSpec(PREPARER), EnvironmentSpec(iree)
    added_gb = iree.without_cuda.size_gb - iree.without_cuda.shared_gb["torch"]
    assert compute_added_gb([iree_spec], ["torch"]) == pytest.approx(added_gb)
    for specs in ([torch_spec, iree_spec], [iree_spec, torch_spec]):
        assert compute_added_gb(specs, []) == pytest.approx(PREPARER.without_cuda.size_gb + added_gb)
    assert compute_added_gb([EnvironmentSpec(iree, "3.0")], ["torch"]) == iree.without_cuda.size_gb


def test_only_framework_builds_share_package_name():
    names = list(map(get_package_name, ["tensorflow-cpu==1", "ONNXRuntime_gpu[cuda]==1", "faiss-cpu==1"]))
    assert names == ["tensorflow", "onnxruntime", "faiss-cpu"]


@pytest.mark.parametrize(
    ("name", "has_cuda", "machine", "expected_requirement"),
    [
        ("tensorflow", True, "x86_64", "tensorflow[and-cuda]==9"),
        ("tensorflow", False, "x86_64", "tensorflow-cpu==9"),
        ("tensorflow", False, "aarch64", "tensorflow==9"),
        ("onnxruntime", True, "x86_64", "onnxruntime-gpu[cuda,cudnn]==9"),
        ("onnxruntime", False, "aarch64", "onnxruntime==9"),
    ],
)
def test_pin_selects_distribution_for_kind(name, has_cuda, machine, expected_requirement, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert (
        EnvironmentSpec(FRAMEWORKS[name], "9", has_cuda=has_cuda).list_requirements()[0]
        == expected_requirement
    )


@pytest.mark.parametrize(
    ("arguments", "expected_names"),
    [
        (["onnxruntime"], {"onnxruntime nocuda", "onnx nocuda"}),
        (["onnxruntime", "xla", "--device=cuda"], {"onnxruntime", "onnx nocuda", "xla nocuda"}),
    ],
)
def test_env_build_selects_kind_by_device(arguments, expected_names):
    result = CliRunner().invoke(env.app, ["build", *arguments])
    assert result.exit_code == 0, result.output
    assert list_entry_names() == expected_names
