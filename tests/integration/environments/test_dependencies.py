"""A workload file's PEP 723 dependencies."""

import json
import subprocess

import pytest

from adapters.errors import Unavailable
from bench.environments import installation
from bench.environments.overlays import ensure_overlay
from bench.environments.script_metadata import parse_dependencies
from bench.environments.spec import EnvironmentSpec
from bench.registry import FRAMEWORKS
from support.backends import get_environment_pythons
from support.commands import create_silent_progress, run_bench
from support.factories.script_blocks import SMALL_WORKLOAD, format_block


def test_overlay_applies_pins_without_changing_environment(run_benchmark, tmp_path):
    source = format_block("six==1.16.0", "filelock<3.17", "torch>=2.10") + SMALL_WORKLOAD
    source += "import filelock, six\nassert six.__version__ == '1.16.0' and filelock.__version__ < '3.17'\n"
    (tmp_path / "custom.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
    cells = run_benchmark(tmp_path / "custom.py", "iree-torch", "xla-lazy", pythons={})
    assert list(cells.status) == ["verified", "verified", "unavailable"], cells.reason.to_dict()
    assert "cannot be installed beside Python 3.13.16, torch 2.9.0" in cells.reason["xla-lazy"]
    assert json.loads(cells.versions["iree-torch"])["six"] == "1.16.0"
    probe = (
        "import filelock, importlib.util as u; assert filelock.__version__ > '4' and not u.find_spec('six')"
    )
    subprocess.run([get_environment_pythons()["torch"], "-I", "-c", probe], check=True)


def test_dependency_cannot_replace_pinned_framework(environments_built, tmp_path):
    (tmp_path / "custom.py").write_text(format_block("torch==2.9.0") + SMALL_WORKLOAD)
    result = run_bench("run", "custom.py", "-b", "torch-eager", cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n"), "building" in result.stdout) == (2, 1, False)
    assert "custom.py: the dependencies cannot be installed beside" in result.stderr


def test_requires_python_is_checked_for_each_environment(environments_built):
    frameworks = [FRAMEWORKS["torch"], FRAMEWORKS["xla"]]
    interpreters = installation.ensure_environments(
        map(EnvironmentSpec, frameworks), create_silent_progress()
    )
    requirements = parse_dependencies("custom.py", format_block(toml='requires-python = ">=3.15"'))
    progress = create_silent_progress()
    assert ensure_overlay(FRAMEWORKS["torch"], requirements, interpreters, progress) is None
    with pytest.raises(Unavailable, match=r'requires-python = ">=3.15", but xla runs on Python 3\.13'):
        ensure_overlay(FRAMEWORKS["xla"], requirements, interpreters, progress)
