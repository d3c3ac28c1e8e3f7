"""The disk that a first run takes without a GPU. It installs every environment in an empty cache."""

import os
import shutil
import subprocess

import pytest

from bench.environments import installation
from bench.environments.announcement import compute_added_gb
from bench.environments.spec import EnvironmentSpec
from bench.registry import FRAMEWORKS
from support.commands import run_bench

MAX_TOTAL_GB = 18
ANNOUNCEMENT_TOLERANCE_GB = 0.3


@pytest.fixture(scope="module")
def cache_home(tmp_path_factory):
    """It also holds the caches of uv and rattler, whose files the environments hard-link."""
    directory = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_CACHE_HOME", str(directory))
        monkeypatch.delenv("UV_CACHE_DIR", raising=False)
        result = run_bench("env", "build", "--device=cpu")
        assert result.returncode == 0, result.stdout + result.stderr
        yield directory
    shutil.rmtree(directory)


def measure_gb(path):
    """Count a file with several hard links once."""
    return int(subprocess.check_output(["du", "-sB1", os.path.realpath(path)]).split()[0]) / 1e9


def test_all_environments_fit_limit(cache_home):
    environments_gb, total_gb = measure_gb(installation.get_cache_directory()), measure_gb(cache_home)
    print(f"environments: {environments_gb:.1f} GB; with the package caches: {total_gb:.1f} GB")
    assert total_gb <= MAX_TOTAL_GB
    announced_gb = compute_added_gb([EnvironmentSpec(each) for each in FRAMEWORKS.values()], built_names=[])
    assert announced_gb == pytest.approx(environments_gb, abs=ANNOUNCEMENT_TOLERANCE_GB)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_announced_size_matches_disk(cache_home, name):
    spec = EnvironmentSpec(FRAMEWORKS[name])
    size_gb = measure_gb(installation.get_environment_path(spec))
    print(f"{name}: {size_gb:.1f} GB")
    assert compute_added_gb([spec], built_names=[]) == pytest.approx(size_gb, abs=ANNOUNCEMENT_TOLERANCE_GB)
