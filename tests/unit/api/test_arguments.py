"""The arguments of `bench.run`, as `bench run` receives and rejects them."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import bench
from bench.api import arguments, child_process
from bench.launchers import local
from bench.runner.plan import PlanOptions, create_plan
from support.paths import REFERENCE_RUN


@pytest.fixture
def launches(monkeypatch, tmp_path):
    """Execute the command in this process, and record each plan and results directory without running it."""
    calls = []

    def record_launch(plan, results_directory, _progress):
        calls.append((plan, results_directory))
        return REFERENCE_RUN

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(local, "run_plan", record_launch)
    monkeypatch.setattr("bench.api.run_in_child_process", child_process.execute_command)
    return calls


def test_signature_has_every_option():
    assert inspect.signature(bench.run).parameters.keys() == arguments.PARAMETERS.keys()


def test_defaults_are_those_of_command(launches):
    cells = bench.run("xor")
    assert launches == [(create_plan(PlanOptions(["xor"])), Path("results"))]
    assert cells.equals(bench.load_results(REFERENCE_RUN))


def test_values_reach_plan(launches):
    bench.run(
        ["xor", "mnist"],
        backend="jax-jit",
        device="cpu",
        batch_size=np.array([8, 16]),
        mode=("train", "infer"),
        seed=7,
        budget=0,
        tune=True,
        quick=True,
        pin={"jax": "0.10.1"},
        results=Path("~/my runs"),
    )
    ((plan, results_directory),) = launches
    assert len(plan.benchmarks) == 8
    assert {benchmark.batch_size for benchmark in plan.benchmarks} == {8, 16}
    assert [backend.name for backend in plan.benchmarks[0].backends] == ["torch-eager", "jax-jit"]
    assert (plan.seed, plan.budget, plan.tune, plan.is_quick, plan.profile) == (7, 0, True, True, False)
    assert plan.wheels.versions == {"jax": "0.10.1"}
    assert results_directory == Path.home() / "my runs"


@pytest.mark.parametrize(
    ("settings", "expected_literals"),
    [
        ("VALUE=4", ["4"]),
        (["VALUE=4", "VALUE=8"], ["4", "8"]),
        ({"VALUE": [np.int64(4), 0.5, None, True]}, ["4", "0.5", "None", "True"]),
        ({"VALUE": (1, 2)}, ["(1, 2)"]),
        ({"VALUE": [[1, 2]]}, ["[1, 2]"]),
        ({"VALUE": ["4", np.str_("a b"), Path("data/x")]}, ['"4"', '"a b"', '"data/x"']),
        ({}, [None]),
    ],
)
def test_set_preserves_types(launches, settings, expected_literals):
    file = Path("-net.py")
    file.write_text("VALUE = None\n")
    bench.run(file, set=settings, device="cpu")
    ((plan, _),) = launches
    assert [benchmark.workload.overrides.get("VALUE") for benchmark in plan.benchmarks] == expected_literals


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"batch_size": [8, 0]}, "`batch_size` must be at least 1, not 0."),
        ({"batch_size": 1.5}, "Invalid value for `batch_size`"),
        ({"seed": True}, "Invalid value for `seed`"),
        ({"seed": [1, 2]}, "`seed` cannot be [1, 2]"),
        ({"timeout": float("nan")}, "`timeout` must be above 0"),
        ({"tune": "no"}, "`tune` must be True or False, not 'no'."),
        ({"backend": []}, "`backend` is empty."),
        ({"backend": {"jax": 1}}, "`backend` cannot be {'jax': 1}"),
        ({"backend": "jax-jt"}, "unknown backend 'jax-jt'. Did you mean 'jax-jit'?"),
        ({"set": {"BATCH_SIZE": "8"}}, "`set` BATCH_SIZE: \"'8'\" is not of type int"),
        ({"pin": "jax"}, "`pin` takes FRAMEWORK=VERSION"),
        ({"cpu_wheels": True, "device": "cuda"}, "`cpu_wheels` can run only on `device` cpu."),
        ({"workloads": None}, "or pass `all`."),
        ({"workloads": "--all"}, "unknown workload '--all'"),
        ({"workloads": print}, "`workloads` cannot be <built-in function print>"),
    ],
)
def test_error_names_argument(launches, keywords, message):
    with pytest.raises(bench.UsageError, match=re.escape(message)):
        bench.run(**{"workloads": "xor"} | keywords)
    assert not launches
