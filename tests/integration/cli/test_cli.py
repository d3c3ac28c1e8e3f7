"""The output and the exit statuses of the commands, each run as a subprocess."""

import os
import pty
import re
import subprocess

import pandas as pd
import pytest

from bench.registry import BACKENDS, FRAMEWORKS, WORKLOADS
from bench.storage import schema
from bench.storage.parquet import read_table
from support.backends import DEFAULT_BACKENDS
from support.commands import run_bench
from support.paths import SINGLE_PROCESS_BENCH, STORED

DOCUMENTED_COLUMNS = (
    "schema_version run_id workload backend device batch_size precision mode threads status reason "
    "workarounds step_ms speedup speedup_low speedup_high baseline compile_s toolchain_s warm_start_s "
    "peak_memory_mb update_error accuracy cpu device_name versions flags seed workload_hash"
)


def test_run_prints_plain_progress_table_and_results_path(xor_run):
    output = xor_run.result.stdout
    assert xor_run.result.exit_code == 0
    assert not re.search(r"[\x1b\r]| \n", output)
    assert re.search(r"building iree-torch .*about \d+ (s|min) left", output)
    assert re.search(
        r"backend +status +ms/step +speedup +95% interval +toolchain +compile +cold start +error", output
    )
    assert re.search(
        r"iree-torch\*? +verified +[\d.]+ +[\d.]+×\?? +\S+–\S+ +(?:[\d.]+ s +){3}\de-0\d +0\.\d+ +9\d.\d%",
        output,
    )
    results_line, dashboard_line = output.splitlines()[-2:]
    assert results_line == f"Results:   {xor_run.directory}"
    assert re.fullmatch(rf"Dashboard: .* dashboard --results {xor_run.directory.parent}", dashboard_line)


def test_run_shows_live_progress_on_terminal(environments_built, tmp_path):
    controller_fd, terminal_fd = pty.openpty()
    command = [*SINGLE_PROCESS_BENCH, "run", "xor", "-b", "torch-eager", "--device", "cpu", "--budget", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=terminal_fd, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal_fd)
        screen = b""
        while b"Dashboard" not in screen:
            screen += os.read(controller_fd, 65536)
    assert b"\x1b[2K" in screen  # erases the line, to redraw it
    assert b" s left" in screen
    assert b"verified" in screen


def test_results_open_with_plain_pandas(xor_run):
    cells = xor_run.cells
    assert set(DOCUMENTED_COLUMNS.split()) <= set(cells.columns)
    assert list(cells.backend) == DEFAULT_BACKENDS
    assert set(zip(cells.run_id, cells.batch_size, cells.schema_version, strict=True)) == {
        (xor_run.directory.name, 64, 1)
    }
    checks = pd.read_parquet(xor_run.directory / "checks.parquet")
    assert set(checks.kind) == {"loss", "parameter", "buffer", "optimizer"}
    assert set(checks.step) == set(range(1, 21))


def test_show_prints_same_table_as_run(xor_run):
    table = run_bench("show", cwd=xor_run.home).stdout.partition("Overview of training")[0]
    assert "megengine-dump" in table
    assert table in xor_run.result.stdout
    assert run_bench("show", xor_run.directory.name, "--results", xor_run.directory.parent).stdout.startswith(
        table
    )


def test_show_ignores_markup_and_escape_codes(xor_run, tmp_path):
    (tmp_path / "copied").mkdir()
    cells = xor_run.cells.assign(workload="[red]:x:", status="mismatch", reason="[/bold] \x1b[2J")
    cells.to_parquet(tmp_path / "copied" / "cells.parquet")
    output = run_bench("show", "--results", tmp_path).stdout
    assert "[red]:x: on cpu" in output
    assert "[/bold]" in output
    assert "\x1b" not in output


def test_show_skips_unreadable_runs(damaged_runs):
    assert "the run x-cut is damaged" in run_bench("show", "x-cut", "--results", damaged_runs).stderr
    result = run_bench("show", "--results", damaged_runs)
    assert re.findall(r"Skipped: the run (\S+) (is damaged|has a newer format)", result.stdout) == [
        ("x-rowless", "is damaged"),
        ("x-newer", "has a newer format"),
        ("x-foreign", "is damaged"),
        ("x-cut", "is damaged"),
        ("x-mistyped", "is damaged"),  # it has a recorded time, unlike those above
        ("x-blank", "is damaged"),
    ]
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, f"Results: {damaged_runs / 'whole'}")


@pytest.mark.parametrize(
    "run_directory", sorted(STORED.iterdir()), ids=lambda run_directory: run_directory.name
)
def test_run_of_earlier_release_opens(run_directory):
    for file in run_directory.glob("*.parquet"):
        stored = pd.read_parquet(file)
        pd.testing.assert_frame_equal(
            read_table(run_directory, file.stem).to_pandas()[stored.columns], stored
        )
    assert all(read_table(run_directory, name).schema == columns for name, columns in schema.TABLES.items())
    assert re.search(r"megengine-dump\* +verified +0\.\d+ +[\d.]+×", run_bench("show", run_directory).stdout)


def test_list_and_env_build_no_environment(tmp_path):
    environ = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    listing = run_bench("list", env=environ).stdout
    assert all(name in listing for name in [*WORKLOADS, *BACKENDS, "cpu", "installs on first use"])
    assert run_bench("env", env=environ).stdout.count("not built") == len(FRAMEWORKS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run", "name a workload"),
        ("run minst", "unknown workload 'minst'. Did you mean 'mnist'?"),
        ("run absent.py", "cannot read the workload file absent.py"),
        ("run broken.py", "broken.py, line 2"),
        ("run xor xor.py", "share the name 'xor'"),
        ("run xor -b torch-eagre", "Did you mean 'torch-eager'?"),
        ("run xor -b zzz*", "Choose from: torch-eager, "),
        ("run xor --device cuda", "cannot run on cuda: no NVIDIA driver reports a GPU"),
        ("run xor --device tpu", "cannot run on tpu"),
        ("run xor --device cdua", "Did you mean 'cuda'?"),
        ("run xor --device gpu", "Did you mean 'cuda'?"),
        ("run xor --batch-size 0", "--batch-size must be at least 1, not 0"),
        ("run xor --mode inference", "Did you mean 'infer'?"),
        ("run xor --precision bfloat16", "Did you mean 'bf16'?"),
        ("run xor --precision tf32", "tf32 exists only on a CUDA GPU"),
        ("new model.txt", "ends in .py"),
        ("new absent/model.py", "cannot write absent/model.py"),
        ("run xor --threads 0", "--threads must be from 1"),
        ("run xor --budget -1", "--budget must be from 0"),
        ("run --resume", "Repeat that, and add --resume"),
        ("run xor --seed -1", "--seed must be from 0"),
        ("run xor --timeout nan", "--timeout must be above 0"),
        ("run xor --results broken.py/results", "cannot write to the results directory broken.py/results"),
        ("run xor --python torch", "FRAMEWORK=PATH"),
        ("run xor --python pytorch=python", "Did you mean 'torch'?"),
        ("run xor --python torch=absent/python", "not an executable file"),
        ("run xor --pin torch", "--pin takes FRAMEWORK=VERSION"),
        ("run xor --pin torch=2/../x", "--pin takes FRAMEWORK=VERSION"),
        ("run xor --pin jaxx=0.9", "Did you mean 'jax'?"),
        ("run xor --pin jax=0.9 --pin jax=0.8", "two versions of jax"),
        ("run xor --pin jax=0.9 --python jax=sh", "Give one of them"),
        ("run xor --cpu-wheels --device cuda", "only on --device cpu"),
        ("run xor --slurm gpu", "--slurm takes KEY=VALUE"),
        ("run xor --slurm nodes=2", "--slurm nodes cannot be set"),
        ("run xor --slurm partition=a --slurm partition=b", "Make a run for each kind of node"),
        ("env build absent.py", "cannot read the workload file absent.py"),
        ("env build megengin", "Did you mean 'megengine'?"),
        ("show", "there are no runs in results"),
        ("show --steps 0", "--steps must be from 1"),
        ("show --format md", "Did you mean 'markdown'?"),
        ("report", "there are no runs in results"),
        ("compare a b --threshold -1", "--threshold is a percentage"),
        ("adopt xor jax-jt -o new", "Did you mean 'jax-jit'?"),
        ("adopt xor torch-cudagraphs -o new", "CUDA graphs need a CUDA GPU"),
        ("adopt xor jax-jit -o .", "exists, and was left as it is"),
        ("adopt xor jax-jit -o broken.py/new", "cannot make broken.py/new"),
    ],
)
def test_invalid_input_exits_with_one_message(tmp_path, arguments, message):
    (tmp_path / "broken.py").write_text("import torch\ndef model(:\n")
    (tmp_path / "xor.py").touch()
    environ = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "CUDA_VISIBLE_DEVICES": ""}
    result = run_bench(*arguments.split(), cwd=tmp_path, env=environ)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"broken.py", "xor.py"}
