"""The built wheel contains the whole product, and a checkout runs without installation."""

import asyncio
import os
import shutil
import subprocess
import sys
import zipfile

import pandas as pd

from bench.environments import installation, installer
from support.backends import get_environment_pythons
from support.browser import read_page_texts
from support.paths import REPOSITORY

PACKAGES = ("adapters", "bench", "dashboard")
OFFLINE_PACKAGES = ("numpy", "pandas", "psutil", "pyarrow", "rich", "scipy", "typer")
OFFLINE_TEST_PACKAGES = ("hypothesis", "pytest", "pytest-xdist")


def test_wheel_runs_xor_and_dashboard_outside_checkout(environments_built, tmp_path):
    def run_command(*command, cwd=tmp_path):
        result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    source = tmp_path / "source"
    home = tmp_path / "home"
    uv = installer.find_uv()
    for name in PACKAGES:
        shutil.copytree(REPOSITORY / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    files = {str(file.relative_to(source)) for file in source.rglob("*") if file.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, source)
    run_command(uv, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, source)
    shutil.rmtree(source)
    (wheel,) = tmp_path.glob("*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name} == files

    run_command(uv, "venv", "--python", sys.executable, "installed")
    run_command(uv, "pip", "install", "--python", "installed", wheel)
    bench = tmp_path / "installed" / "bin" / "bench"
    home.mkdir()
    run_command(bench, "run", "xor", "-b", "megengine-eager", "--device=cpu", "--budget=0", cwd=home)
    (cells,) = home.glob("results/*/cells.parquet")
    assert list(pd.read_parquet(cells).status) == ["verified", "verified"]
    assert "megengine-eager" in read_page_texts("results", bench=bench, cwd=home)["Overview"]

    refused = subprocess.run([bench, "run", "xor", "--slurm", "time=1"], capture_output=True, text=True)
    assert "--slurm needs submitit" in refused.stderr


def test_checkout_runs_on_python_312_without_installer_packages(environments_built, tmp_path):
    """As on an offline GPU image. That version ignores `__lazy_modules__`, and imports everything at once."""
    asyncio.run(installation.install_python("3.12", tmp_path / "host"))
    python = tmp_path / "host" / "bin" / "python"
    install_command = [installer.find_uv(), "pip", "install", "--quiet", "--python", python]
    subprocess.run([*install_command, *OFFLINE_PACKAGES], check=True)
    arguments = ["run", "xor", "-b", "torch-eager", "--device=cpu", "--budget=0"]
    arguments += [f"--python=torch={get_environment_pythons()['torch']}", f"--results={tmp_path / 'results'}"]
    command = [python, "-B", "-m", "bench", *arguments]
    result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "1 cell: 1 verified" in result.stdout

    subprocess.run([*install_command, *OFFLINE_TEST_PACKAGES], check=True)
    arguments = ["-n0", "-p", "no:cacheprovider", "tests/benchmarks/test_cuda.py", "-k", "vit_tiny"]
    environ = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [python, "-B", "-m", "pytest", f"--basetemp={tmp_path / 'pytest'}", *arguments]
    result = subprocess.run(command, cwd=REPOSITORY, env=environ, capture_output=True, text=True)
    assert result.returncode == 1
    assert "These tests need a cuda device" in result.stdout
