"""The fixtures that start real frameworks, for tests/integration and tests/benchmarks."""

import contextlib
import dataclasses
import math
from types import SimpleNamespace

import pandas as pd
import pytest
from typer.testing import CliRunner

from bench.cli.app import app
from bench.config import DEFAULT_TIMEOUT_S, Interpreter
from bench.launchers.local import run_plan
from bench.registry import BACKENDS, BASELINES
from bench.runner import run_context
from bench.runner.builder import Builder
from bench.runner.plan import PlanOptions, create_plan
from bench.runner.toolchains import Toolchains
from bench.timing import noise, rounds
from bench.verification import learning
from support.backends import get_environment_pythons
from support.commands import create_silent_progress, run_bench
from support.forking import ForkingBuilder, SharedForkServers
from support.paths import BENCH, PLANTED, TESTS

ROUND_COUNT = 3
SPAWNING_PLAN_FIELDS = {"pythons", "threads"}  # a fork has its server's interpreter and CPU affinity


def ignore_noise(monkeypatch):
    monkeypatch.setattr(noise, "MAX_FOREIGN_CORES", math.inf)
    monkeypatch.setattr(noise, "MAX_DRIFT_RATIO", math.inf)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(TESTS / "unit") and "environments_built" in item.fixturenames:
            raise pytest.UsageError(f"{item.nodeid} needs a framework, so it belongs in tests/integration.")
        if "xor_run" in item.fixturenames:
            item.add_marker(pytest.mark.xor_run)
        # Tests that share one of these fixtures run in one process, so that it is set up once.
        for fixture_name in {"xor_run", "slurm"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(fixture_name))


@pytest.fixture(scope="session")
def environments_built():
    """The real environments, in the user's cache. One that cannot be built fails the tests."""
    result = run_bench("env", "build")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="session")
def shared_fork_servers(environments_built, isolated_session, tmp_path_factory):
    with contextlib.closing(SharedForkServers(tmp_path_factory.mktemp("fork_servers"))) as fork_servers:
        yield fork_servers


@pytest.fixture(scope="session")
def forking_builder(shared_fork_servers, tmp_path_factory):
    interpreters = {name: Interpreter(python) for name, python in get_environment_pythons().items()}
    toolchains = Toolchains(tmp_path_factory.mktemp("toolchains"))
    return ForkingBuilder(interpreters, toolchains, DEFAULT_TIMEOUT_S, shared_fork_servers)


@pytest.fixture(scope="session")
def xor_run(forking_builder, tmp_path_factory):
    """`bench run xor` on every backend, with forked workers, a cold and a warm process, and few rounds."""
    home = tmp_path_factory.mktemp("xor")
    arguments = ["run", "xor", "--device=cpu", "--budget=0", f"--results={home / 'results'}"]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("sys.argv", [BENCH])  # the commands that it prints start with this
        monkeypatch.setattr(run_context, "Builder", lambda *_: forking_builder)
        monkeypatch.setattr(
            "bench.runner.plan.create_plan",
            lambda options: dataclasses.replace(create_plan(options), processes=2),
        )
        monkeypatch.setattr(rounds, "TARGET_ROUNDS", ROUND_COUNT)
        ignore_noise(monkeypatch)
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert not result.stderr, result.stderr
    (directory,) = (home / "results").iterdir()
    cells = pd.read_parquet(directory / "cells.parquet")
    return SimpleNamespace(result=result, home=home, directory=directory, cells=cells)


@pytest.fixture
def planted_backends(environments_built, monkeypatch):
    """Let workers import tests/planted, and shorten the learning phase."""
    monkeypatch.setenv("PYTHONPATH", str(PLANTED))
    monkeypatch.setattr(learning, "LEARNING_STEPS", 20)


@pytest.fixture
def run_benchmark(planted_backends, forking_builder, tmp_path, monkeypatch):
    """A function that runs one short benchmark, with one process per cell, and returns its cells by backend.

    Unless `detects_noise` is set, it ignores the load of parallel tests. If `forks` is true, it forks its
    workers and reuses the toolchains. That is the default, unless the test changes an environment variable or
    one of `SPAWNING_PLAN_FIELDS`.
    """
    monkeypatch.setattr(rounds, "TARGET_ROUNDS", ROUND_COUNT)

    def create_forking_builder(interpreters, _toolchains, timeout, _fork_servers):
        return dataclasses.replace(forking_builder, interpreters=interpreters, timeout=timeout)

    def run(
        workload,
        *other_backends,
        mode="train",
        precision="fp32",
        backends=None,
        detects_noise=False,
        forks=None,
        **plan_fields,
    ):
        if forks is None:
            has_current_environ = forking_builder.fork_servers.has_current_environ()
            forks = has_current_environ and SPAWNING_PLAN_FIELDS.isdisjoint(plan_fields)
        monkeypatch.setattr(run_context, "Builder", create_forking_builder if forks else Builder)
        if not detects_noise:
            ignore_noise(monkeypatch)

        backends = backends or [BASELINES["cpu"], *other_backends]
        backends = [BACKENDS[backend] if isinstance(backend, str) else backend for backend in backends]
        plan = create_plan(PlanOptions([str(workload)], devices=["cpu"], modes=[mode], budget=0))
        benchmark = dataclasses.replace(plan.benchmarks[0], backends=backends, precision=precision)
        defaults = {"benchmarks": [benchmark], "pythons": get_environment_pythons(), "processes": 1}
        plan = dataclasses.replace(plan, **defaults | plan_fields)

        with create_silent_progress() as progress:
            run.directory = run_plan(plan, tmp_path / "results", progress)
        run.output = progress.console.file.getvalue()
        return pd.read_parquet(run.directory / "cells.parquet").set_index("backend")

    return run
