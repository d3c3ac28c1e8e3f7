"""An adopted directory is moved, installed by the commands of its README, and run in that environment."""

import os
import re
import shutil
import subprocess

import pytest

from bench.registry import BACKENDS
from support.backends import get_environment_pythons
from support.factories.adopted_project import PLAIN_TRAINING, USER_LOOP, adopt_and_move
from support.paths import write_files


@pytest.mark.parametrize(
    "backend", ["torch-script", "xla-loop", "jax-jit", "iree-stablehlo", "megengine-dump"]
)
def test_readme_installs_a_working_package(environments_built, tmp_path, backend):
    project, directory = adopt_and_move(tmp_path, backend)
    commands = re.findall(r"```sh\n(.*?)```", (directory / "README.md").read_text(), re.DOTALL)
    # The user has that version of Python. A virtual environment of it sees none of its packages.
    python_directory = get_environment_pythons()[BACKENDS[backend].framework.name].parent
    environ = os.environ | {"PATH": f"{python_directory}:{os.environ['PATH']}", "PYTHONPATH": ""}

    def run_python(*arguments, cwd):
        command = [directory / ".venv/bin/python", *arguments]
        return subprocess.check_output(command, cwd=cwd, env=environ, text=True)

    try:
        subprocess.run(["bash", "-ec", "\n".join(commands)], cwd=directory, env=environ, check=True)
        assert (directory / "weights.npz").is_file()
        output = run_python(directory / "train.py", "--steps=30", "--losses=losses.csv", cwd=tmp_path)
        assert "24 steps (23 compiled" in output
        run_python("-c", PLAIN_TRAINING, cwd=project)
        write_files(tmp_path, {"loop.py": USER_LOOP})
        assert run_python("loop.py", cwd=tmp_path).startswith(f"{directory}/.venv/")
    finally:
        shutil.rmtree(directory / ".venv", ignore_errors=True)  # it takes up to 8 GB
