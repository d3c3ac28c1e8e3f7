"""From the options of `bench run` to benchmarks."""

import dataclasses
import sys

import pytest

from bench.config import DEFAULT_BUDGET_S, SlurmConfig
from bench.environments.spec import WheelSelection
from bench.errors import UsageError
from bench.registry import BACKENDS
from bench.runner.plan import PlanOptions, create_plan
from bench.system import hardware


@pytest.fixture(autouse=True)
def cpu_only_machine(monkeypatch):
    monkeypatch.setattr(hardware, "detect_devices", lambda: {"cpu": "Test CPU"})


def plan_xor(**options):
    return create_plan(PlanOptions(**({"workloads": ["xor"]} | options)))


def test_sweep_has_benchmark_per_distinct_combination():
    plan = plan_xor(batch_sizes=[8, 16, 8], precisions=["fp32", "bf16"])
    names = [benchmark.name for benchmark in plan.benchmarks]
    assert names == ["xor-cpu-8", "xor-cpu-16", "xor-cpu-8-bf16", "xor-cpu-16-bf16"]


def test_title_and_directory_omit_defaults():
    (default,) = plan_xor().benchmarks
    assert (default.key.title, default.directory) == ("xor on cpu", "cells/xor-cpu")
    (custom,) = plan_xor(batch_sizes=[8], precisions=["bf16"], modes=["infer"]).benchmarks
    assert custom.key.title == "xor inference on cpu in bf16, batch 8"
    assert (default.has_unvalidated_input, custom.has_unvalidated_input) == (False, True)


def test_baseline_precedes_selected_backends():
    (benchmark,) = plan_xor(backends=["jax-ji?", "torch-eager"]).benchmarks
    assert [backend.name for backend in benchmark.backends] == ["torch-eager", "jax-jit"]
    (benchmark,) = plan_xor(modes=["infer"], tune=True).benchmarks
    assert benchmark.backends == list(BACKENDS.values())


@pytest.mark.parametrize(
    ("options", "is_selected"),
    [
        ({}, False),
        ({"backends": ["torch"]}, False),
        ({"backends": ["torch-a*"]}, False),
        ({"backends": ["torch-autotune"]}, True),
        ({"backends": ["jax", "*-autotune"]}, True),
        ({"tune": True}, True),
        ({"backends": ["jax"], "tune": True}, False),
    ],
)
def test_autotune_runs_only_when_named_or_tuned(options, is_selected):
    (benchmark,) = plan_xor(**options).benchmarks
    assert (BACKENDS["torch-autotune"] in benchmark.backends) == is_selected


@pytest.fixture
def inference_backend(monkeypatch):
    backend = dataclasses.replace(BACKENDS["jax-jit"], modes=["infer"])
    monkeypatch.setitem(BACKENDS, backend.name, backend)
    return backend


@pytest.mark.parametrize("patterns", [[], ["jax"]])
def test_inference_backend_has_no_training_cell(inference_backend, patterns):
    training, inference = plan_xor(backends=patterns, modes=["train", "infer"]).benchmarks
    assert inference_backend not in training.backends
    assert inference_backend in inference.backends


@pytest.mark.parametrize("patterns", [["jax-jit"], ["jax"], ["torch-aot", "jax-*"]])
def test_inference_backend_named_for_training_is_rejected(inference_backend, patterns):
    with pytest.raises(UsageError, match=r"jax-jit cannot train\. Add --mode infer\."):
        plan_xor(backends=patterns)


def test_explicit_budget_makes_plan_thorough():
    assert (plan_xor().budget, plan_xor().is_thorough) == (DEFAULT_BUDGET_S, False)
    assert plan_xor(budget=0).is_thorough


def test_slurm_plan_takes_devices_from_cluster():
    slurm = SlurmConfig({}, threads=512, gpu_options={"gres": "gpu:1"})
    plan = plan_xor(slurm=slurm, threads=512, precisions=["fp32", "tf32"])
    assert [benchmark.name for benchmark in plan.benchmarks] == ["xor-cpu", "xor-cuda", "xor-cuda-tf32"]
    assert plan.threads == 1


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"modes": ["inference"]}, "infer"),
        ({"batch_sizes": [0]}, "--batch-size must be at least 1"),
        ({"threads": 0}, "--threads must be from 1"),
        ({"seed": 2**32}, "--seed must be from 0 to 4294967295"),
        ({"timeout": float("nan")}, "--timeout must be above 0"),
        ({"budget": -1}, "--budget must be from 0 to 1000000"),
        ({"workloads": [], "resume": True}, "--resume goes with"),
        ({"backends": ["absent"]}, "backend"),
        ({"devices": ["cuda"]}, "cannot run on cuda"),
        ({"precisions": ["tf32"]}, "only on a CUDA GPU"),
        ({"pythons": ["torch"]}, "FRAMEWORK=PATH"),
        ({"pythons": ["torch=/absent"]}, "not an executable file"),
        ({"devices": ["cuda"], "wheels": WheelSelection(is_for_cpu=True)}, "--cpu-wheels"),
        ({"pythons": [f"jax={sys.executable}"], "wheels": WheelSelection({"jax": "1"})}, "Give one of them"),
    ],
)
def test_invalid_option_is_rejected(options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        plan_xor(**options)
