"""Runs the commands of the CI job in docs/automation.md, with the default wheels. Needs an idle machine."""

import os
import re
import subprocess
import sys
import textwrap

import pytest

from support.paths import REPOSITORY

PAGE = (REPOSITORY / "docs" / "automation.md").read_text()
INSTALL_SCRIPT, *JOB_SCRIPTS = map(textwrap.dedent, re.findall(r"run: \|\n((?: {10}.*\n)+)", PAGE))
WORKLOAD = """import torch
from torch import nn
def model(): return nn.Sequential(nn.Linear(64, {width}), nn.ReLU(), nn.Linear({width}, 2))
def data(): return torch.randn(1024, 64), torch.randint(2, (1024,))
"""


def run_script(script, directory, environ):
    """Use GitHub's default shell."""
    return subprocess.run(["bash", "-ec", script], cwd=directory, env=environ).returncode


@pytest.fixture(scope="module")
def runner_environ(environments_built, tmp_path_factory):
    venv = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    environ = os.environ | {
        "PATH": f"{venv}/bin:{os.environ['PATH']}",
        "STEPBENCH_SOURCE": f"git+file://{REPOSITORY}",
    }
    assert run_script(INSTALL_SCRIPT, venv, environ) == 0
    return environ


@pytest.mark.parametrize(
    ("head_source", "exit_status", "verdict"),
    [
        (WORKLOAD.format(width=32) + "# A comment.\n", 0, "No regression found."),
        (WORKLOAD.format(width=8192), 1, "Regression."),
    ],
    ids=["harmless", "slow"],
)
def test_job_fails_only_for_regression(runner_environ, tmp_path, head_source, exit_status, verdict):
    def run_git(*arguments):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    run_git("init", "--initial-branch=main")
    for branch, source in {"base": WORKLOAD.format(width=32), "change": head_source}.items():
        run_git("checkout", "-b", branch)
        (tmp_path / "model.py").write_text(source)
        run_git("add", "model.py")
        run_git("commit", "-m", branch)
    run_git("checkout", "--detach", "base")
    run_git("merge", "--no-ff", "--no-edit", "change")

    summary_file = tmp_path / "summary.md"
    environ = runner_environ | {
        "GITHUB_SHA": run_git("rev-parse", "HEAD"),
        "GITHUB_STEP_SUMMARY": str(summary_file),
        "RUNNER_TEMP": str(tmp_path / "temp"),
    }
    exit_statuses = [run_script(script, tmp_path, environ) for script in JOB_SCRIPTS]
    summary = summary_file.read_text()
    print(summary)
    assert exit_statuses == [0, 0, exit_status]
    assert summary.startswith(f"**{verdict}")
