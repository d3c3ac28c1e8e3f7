"""Builds real environments from a one-line requirements file, in a temporary cache."""

import dataclasses
import io
import multiprocessing
import os
import platform
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from rich.console import Console

from adapters.errors import Unavailable
from bench.environments import cache, installation
from bench.environments.spec import PINNED_WHEELS, EnvironmentSpec, WheelSelection
from bench.registry import FRAMEWORKS, Framework, WithoutCuda
from bench.reporting.progress import TerminalProgress
from support.backends import get_environment_pythons
from support.commands import run_bench
from support.factories.wheels import write_wheel


@dataclasses.dataclass(frozen=True)
class SmallFramework(Framework):
    requirements_file: Path = Path()


@pytest.fixture
def small_framework(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "pins.txt").write_text("six==1.17.0\n")
    (tmp_path / "pins.in").write_text("six  # any\n")
    framework = SmallFramework(
        name="small",
        python=FRAMEWORKS["torch"].python,
        size_gb=0.2,
        packages=["six"],
        devices={},
        versioned=["six"],
        cpu_builds=["six"],
        without_cuda=WithoutCuda(size_gb=0.1, omitted=["a-gpu-*"]),
        requirements_file=tmp_path / "pins.txt",
    )
    monkeypatch.setitem(FRAMEWORKS, "small", framework)
    return framework


def ensure_environment(framework, progress_class=TerminalProgress, wheels=PINNED_WHEELS):
    output = io.StringIO()
    with progress_class(Console(file=output)) as progress:
        interpreters = installation.ensure_environments([wheels.get_spec(framework)], progress)
    return interpreters["small"], output.getvalue()


def read_six_version(interpreter):
    script = "import importlib.metadata, six; print(importlib.metadata.version('six'), end='')"
    return subprocess.check_output([interpreter.python, "-I", "-c", script], text=True)


def test_only_first_use_reports_installation(small_framework):
    small_framework.requirements_file.write_text("six==1.17.0\na-gpu-library==1\n")  # no index has it
    interpreter, output = ensure_environment(small_framework)
    assert read_six_version(interpreter) == "1.17.0"
    assert output.index("small, about 0.1 GB: Python 3.15") < output.index("fetching Python")
    assert "six 1.17.0" in output
    assert ensure_environment(small_framework) == (interpreter, "")
    assert cache.remove_environments("small", print)
    assert not list(installation.get_cache_directory().glob("small-*"))


class SelfKillingProgress(TerminalProgress):
    def start_activity(self, activity, process_index=None):
        if "bytecode" in activity:
            os.kill(os.getpid(), signal.SIGKILL)


def test_half_built_environment_is_rebuilt(small_framework):
    builder = multiprocessing.get_context("spawn").Process(
        target=ensure_environment, args=(small_framework, SelfKillingProgress)
    )
    builder.start()
    builder.join()
    assert builder.exitcode == -signal.SIGKILL
    assert list(installation.get_cache_directory().glob("small-*/bin/python"))
    assert not installation.is_built(EnvironmentSpec(small_framework))
    assert [entry.stale_reason for entry in cache.list_entries()] == ["half built"]
    assert read_six_version(ensure_environment(small_framework)[0]) == "1.17.0"


def test_concurrent_commands_build_once(small_framework):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        outcomes = list(pool.map(ensure_environment, [small_framework, small_framework]))
    assert all(read_six_version(interpreter) == "1.17.0" for interpreter, _ in outcomes)
    assert sum("fetching Python" in output for _, output in outcomes) == 1


def test_missing_wheel_is_unavailable_and_leaves_no_files(small_framework):
    small_framework.requirements_file.write_text(
        "six==1.17.0\nmegengine==1.13.0\n"
    )  # it has none for Python 3.15
    outcome, _ = ensure_environment(small_framework)
    assert isinstance(outcome, Unavailable)
    assert "megengine==1.13.0 has no wheels" in str(outcome)
    assert not list(installation.get_cache_directory().glob("small-*"))


def test_prune_removes_only_stale_versions(small_framework):
    pinned, _ = ensure_environment(small_framework)
    older, _ = ensure_environment(small_framework, wheels=WheelSelection({"small": "1.16.0"}))
    assert ensure_environment(small_framework, wheels=WheelSelection({"small": "1.17.0"})) == (pinned, "")
    assert (read_six_version(pinned), read_six_version(older)) == ("1.17.0", "1.16.0")
    assert not cache.prune_environments(print)

    for link in (pinned.python.parents[1], older.python.parents[1]):
        os.utime(link, (0, time.time() - 40 * 86400), follow_symlinks=False)
    assert {entry.name: entry.stale_reason for entry in cache.list_entries()} == {
        "small nocuda": "",
        "small 1.16.0 nocuda": "unused for 40 days",
    }
    assert cache.prune_environments(print)
    assert (pinned.python.exists(), older.python.exists()) == (True, False)

    # The command has no such framework, so it attributes the environment to another release.
    assert re.search(r"small nocuda +stale: of another release +\d+ MB", run_bench("env").stdout)
    assert "small nocuda: removed" in run_bench("env", "prune").stdout
    assert not list(installation.get_cache_directory().glob("small-*"))


def test_pin_uses_newest_python_with_a_wheel(small_framework, tmp_path, monkeypatch):
    write_wheel(tmp_path, "six", "1.17.0.1", tag="cp313-cp313-linux_" + platform.machine())
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    interpreter, output = ensure_environment(small_framework, wheels=WheelSelection({"small": "1.17.0.1"}))
    assert read_six_version(interpreter) == "1.17.0.1"
    assert "fetching Python 3.13" in output
    assert subprocess.check_output([interpreter.python, "-V"], text=True).startswith("Python 3.13.")


def test_cpu_wheels_exclude_gpu_libraries(small_framework, tmp_path, monkeypatch):
    small_framework.requirements_file.write_text("six==1.17.0\nanother-gpu-library==1\n")
    write_wheel(tmp_path, "six", "1.17.0+cpu")
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    interpreter, _ = ensure_environment(small_framework, wheels=WheelSelection(is_for_cpu=True))
    assert read_six_version(interpreter) == "1.17.0+cpu"
    assert list(installation.read_pins(interpreter.spec)) == ["six"]


def test_unavailable_frameworks_do_not_stop_run(environments_built, tmp_path):
    torch = get_environment_pythons()["torch"]
    (tmp_path / "cache").write_text("a file, where the cache directory should be")
    arguments = ["-b", "xla-lazy", "-b", "iree-*", "--python", f"torch={torch}", "--python", f"xla={torch}"]
    environ = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    result = run_bench(
        "run",
        "xor",
        "--device=cpu",
        "--budget=0",
        *arguments,
        cwd=tmp_path,
        env=environ,
        is_single_process=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    cells = pd.read_parquet(next(tmp_path.glob("results/*/cells.parquet"))).set_index("backend")
    assert cells.status.to_dict() == {
        "torch-eager": "verified",
        "iree-torch": "unavailable",
        "iree-stablehlo": "unavailable",
        "iree-tensorflow": "unavailable",
        "xla-lazy": "unavailable",
    }
    assert "Not a directory" in cells.reason["iree-torch"]
    assert "No module named 'torch_xla'" in cells.reason["xla-lazy"]


def test_nonexistent_version_is_refused_before_backends_start(environments_built, tmp_path):
    result = run_bench("run", "xor", "-b", "jax-jit", "--pin", "jax=0.0.404", cwd=tmp_path)
    assert (result.returncode, "reading the workload" in result.stdout) == (2, False)
    assert "no version of jax==0.0.404" in result.stdout
    assert not list(tmp_path.glob("results/*"))


def test_run_without_measurements_exits_with_1(tmp_path):
    result = run_bench("run", "xor", "-b", "torch-eager", "--python", f"torch={sys.executable}", cwd=tmp_path)
    assert result.returncode == 1
    assert "No module named 'torch'" in result.stdout
