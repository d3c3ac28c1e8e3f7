"""The printed `bench adopt` command selects what was measured. The build is stubbed."""

import dataclasses
import json
import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from rich.console import Console
from typer.testing import CliRunner

from bench.analysis.recommendations import Start, recommend_backend
from bench.analysis.results import load_run
from bench.cli.app import app
from bench.config import DEFAULT_STEPS
from bench.environments.overrides import format_settings
from bench.environments.workload_file import read_workload, read_workloads
from bench.errors import UsageError
from bench.export import adopt, settings
from bench.reporting import terminal
from bench.reporting.recommendations import format_recommended_command
from bench.storage import run_paths
from bench.storage.parquet import read_cell_frame
from bench.system.hardware import describe_hardware
from support.paths import REFERENCE_RUN
from support.redaction import find_local_names

VARIANT = "decomposed_max_pool"


@pytest.fixture
def measured(tmp_path, monkeypatch):
    """A tuned run of a user's file with `--python`, in which jax-jit is the best backend."""
    file = tmp_path / "project" / "my models" / "net.py"
    run_directory = tmp_path / "runs" / "1"
    file.parent.mkdir(parents=True)
    file.touch()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    state = SimpleNamespace(file=file, run_directory=run_directory)
    state.workload_hash = read_workload(str(file)).hash_with_imports({"layers.py": "1"})
    columns = dataclasses.asdict(describe_hardware("cpu"))
    columns |= {"workload": "net", "workload_hash": state.workload_hash}
    columns |= {"threads": 1, "seed": 7, "tuned": VARIANT, "workload_file": run_paths.format_relative(file)}
    columns["flags"] = json.dumps({"timeout": 900.0, "python": ["jax"]})

    def store_run(directory, **changes):
        query = "workload == 'xor' and backend in ('torch-eager', 'jax-jit')"
        directory.mkdir(parents=True)
        cells = pd.read_parquet(REFERENCE_RUN / "cells.parquet").query(query)
        cells.assign(**columns | changes).to_parquet(directory / "cells.parquet")

    def record_settings(adopt_settings, *_):
        state.settings = adopt_settings
        return True

    store_run(run_directory)
    store_run(run_directory.with_name("2"), tuned="convolution_as_matmul")
    run_paths.save_paths(run_directory, workloads={"net": file}, pythons={"jax": Path(sys.executable)})
    monkeypatch.setattr(settings, "_compute_workload_hash", lambda *_: state.workload_hash)
    monkeypatch.setattr(adopt, "adopt_backend", record_settings)
    state.store_run = store_run
    return state


def invoke_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def paste_command(text):
    return invoke_cli(*shlex.split(re.search(r"adopt .* -o adopted", text)[0]))


def format_dashboard_command(run_directory):
    (result,) = load_run(run_directory)
    return format_recommended_command(result, recommend_backend(result, DEFAULT_STEPS, Start.COLD))


def assert_built_as_measured(measured):
    plan = measured.settings.plan
    assert plan.benchmarks[0].workload.file == measured.file
    assert (plan.threads, plan.seed, plan.timeout) == (1, 7, 900)
    assert plan.pythons == {"jax": Path(sys.executable)}
    assert measured.settings.variant == VARIANT
    stored_cells = read_cell_frame(measured.run_directory).set_index("backend")
    assert measured.settings.step_ms == stored_cells.step_ms["jax-jit"]


def test_terminal_command_is_one_line_and_works_from_any_directory(measured, monkeypatch, tmp_path):
    monkeypatch.setattr(terminal, "create_console", lambda **_: Console(width=80, markup=False))
    output = invoke_cli("show", measured.run_directory)
    assert f"--results={measured.run_directory.parent} " in output
    monkeypatch.chdir(tmp_path)
    paste_command(output)
    assert_built_as_measured(measured)


@pytest.mark.parametrize("working_directory", ["project", "runs"])
def test_dashboard_command_has_no_absolute_path(measured, monkeypatch, tmp_path, working_directory):
    monkeypatch.chdir(tmp_path / working_directory)
    command = format_dashboard_command(measured.run_directory)
    assert not re.search(r"(^|[ =']|\.\.)/", command)
    paste_command(command)
    assert_built_as_measured(measured)
    assert not find_local_names(measured.run_directory)


def test_markdown_has_no_absolute_path(measured, tmp_path):
    output = invoke_cli("show", measured.run_directory, "--format=markdown")
    assert "adopt './my models/net.py' jax-jit" in output
    assert tmp_path.parent.name not in output


def test_run_from_another_machine_names_the_relative_file(measured, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other"))
    command = format_dashboard_command(measured.run_directory)
    assert "adopt './my models/net.py' jax-jit" in command
    assert "--python=jax=PATH" in command


def test_edited_import_is_not_taken_as_measured(measured):
    measured.workload_hash = read_workload(str(measured.file)).hash_with_imports({"layers.py": "2"})
    assert "Found no run 1 that verified" in paste_command(format_dashboard_command(measured.run_directory))
    assert measured.settings.step_ms is None


@pytest.mark.parametrize("cpu_id", [None, "another generation"])
def test_other_or_unknown_processor_is_not_taken_as_measured(measured, cpu_id):
    measured.store_run(measured.run_directory.with_name("3"), cpu_id=cpu_id, seed=9)
    invoke_cli("adopt", measured.file, "jax-jit", "-o", "adopted", "--results", measured.run_directory.parent)
    assert measured.settings.plan.seed == 7


def test_unknown_variant_is_rejected(measured):
    with pytest.raises(UsageError, match="Did you mean 'decomposed_max_pool'"):
        invoke_cli("adopt", "xor", "jax-jit", "-o", "adopted", "--variant", "decomposed_maxpool")


def store_overridden_run(measured, file, settings):
    (workload,) = read_workloads([str(file)], settings)
    measured.workload_hash = workload.hash_with_imports({})
    directory = measured.run_directory.with_name("3")
    measured.store_run(
        directory,
        workload=workload.name,
        workload_hash=measured.workload_hash,
        workload_file=None,
        flags=json.dumps({"set": format_settings(workload.overrides)}),
    )
    files = {} if workload.is_built_in else {workload.name: workload.file}
    run_paths.save_paths(
        directory, workloads=files, pythons={}, overrides={workload.name: workload.overrides}
    )
    return workload, directory


@pytest.mark.parametrize("is_built_in", [False, True])
def test_command_reproduces_overrides(measured, monkeypatch, tmp_path, is_built_in):
    measured.file.write_text("BATCH_SIZE = 1\nNAME = ''")
    file, settings = ("xor", []) if is_built_in else (measured.file, ["NAME=[b] it's $(x)"])
    workload, directory = store_overridden_run(measured, file, ["BATCH_SIZE=64", *settings])
    monkeypatch.chdir(tmp_path / "runs")
    for command in (format_dashboard_command(directory), invoke_cli("show", directory)):
        paste_command(command)
        assert measured.settings.plan.benchmarks[0].workload == workload
        assert measured.settings.step_ms


def test_only_terminal_command_has_overridden_path(measured):
    measured.file.write_text("DATA = ''")
    workload, directory = store_overridden_run(measured, measured.file, ["DATA=/home/alice/text"])
    assert "--set=DATA=PATH " in format_dashboard_command(directory)
    paste_command(invoke_cli("show", directory))
    assert measured.settings.plan.benchmarks[0].workload == workload


def test_several_values_of_one_constant_are_rejected():
    with pytest.raises(UsageError, match="one value for each constant"):
        invoke_cli("adopt", "xor", "jax-jit", "-o", "adopted", "--set=HELD_OUT=64", "--set=HELD_OUT=128")
