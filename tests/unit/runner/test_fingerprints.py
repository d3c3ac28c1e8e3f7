"""A fingerprint changes with everything that a result depends on."""

import dataclasses
import sys
from pathlib import Path

import pytest

from bench.config import Interpreter
from bench.registry import BACKENDS
from bench.runner import fingerprints
from bench.runner.plan import PlanOptions, create_plan
from bench.system import hardware


@pytest.fixture
def plan():
    return create_plan(PlanOptions(workloads=["xor"], devices=["cpu"], budget=0))


def compute_fingerprint(plan, **interpreters):
    digest = fingerprints.compute_benchmark_digest(plan, plan.benchmarks[0], "a workload", interpreters)
    fingerprint = fingerprints.compute_cell_fingerprint(digest, BACKENDS["iree-stablehlo"], interpreters)
    assert fingerprints.get_benchmark_digest(fingerprint) == digest
    return fingerprint


@pytest.mark.parametrize("setting", ["seed", "threads", "budget", "processes"])
def test_fingerprint_depends_on_setting(plan, setting):
    changed_plan = dataclasses.replace(plan, **{setting: getattr(plan, setting) + 1})
    assert compute_fingerprint(plan) == compute_fingerprint(plan) != compute_fingerprint(changed_plan)


def test_fingerprint_depends_on_overrides(plan):
    changed_plan = create_plan(PlanOptions(["xor"], devices=["cpu"], budget=0, overrides=["HELD_OUT=64"]))
    assert compute_fingerprint(plan) != compute_fingerprint(changed_plan)


def test_fingerprint_depends_on_hardware(plan, monkeypatch):
    original = compute_fingerprint(plan)
    monkeypatch.setitem(hardware.detect_devices(), "cpu", "another processor")
    assert compute_fingerprint(plan) != original


def test_fingerprint_depends_on_environment_variable(plan, monkeypatch):
    original = compute_fingerprint(plan)
    monkeypatch.setenv("OMP_PROC_BIND", "close")
    assert compute_fingerprint(plan) != original


def test_fingerprint_depends_on_package_version(plan, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(fingerprints, "list_packages", fingerprints.list_packages.__wrapped__)
    interpreter = Interpreter(Path(sys._base_executable))  # it has few packages to list
    original = compute_fingerprint(plan, jax=interpreter)
    assert compute_fingerprint(plan, jax=interpreter) == original
    (tmp_path / "jaxlib-9.dist-info").mkdir()
    (tmp_path / "jaxlib-9.dist-info" / "METADATA").write_text("Name: jaxlib\nVersion: 9\n")
    assert compute_fingerprint(plan, jax=interpreter) != original


@pytest.mark.parametrize(
    ("relative_path", "is_hashed"),
    [
        ("bench/config.py", True),
        ("bench/verification/steps.py", True),
        ("bench/runner/nested/module.py", True),
        ("adapters/torch/passes/clamp.py", True),
        ("adapters/torch/manifest.toml", True),
        ("bench/workloads/mnist.py", False),
        ("bench/export/adopt.py", False),
    ],
)
def test_fingerprint_depends_on_source_code(plan, tmp_path, monkeypatch, relative_path, is_hashed):
    assert (fingerprints.BENCH_DIRECTORY / "config.py").is_file()
    monkeypatch.setattr(fingerprints, "BENCH_DIRECTORY", tmp_path / "bench")
    monkeypatch.setattr(fingerprints, "ADAPTERS_DIRECTORY", tmp_path / "adapters")
    monkeypatch.setattr(fingerprints, "hash_source_code", fingerprints.hash_source_code.__wrapped__)
    file = tmp_path / relative_path
    file.parent.mkdir(parents=True)
    file.write_text("VALUE = 1")
    original = compute_fingerprint(plan)
    file.write_text("VALUE = 2")
    assert (compute_fingerprint(plan) != original) == is_hashed
