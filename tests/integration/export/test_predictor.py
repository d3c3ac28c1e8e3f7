"""`bench adopt --mode infer`: the package is installed by its README, and predicts without torch."""

import json
import os
import re
import subprocess

import pytest

from adapters.arrays import map_state
from adapters.instruction_sets import read_instruction_sets
from support.backends import get_environment_pythons
from support.factories.predictors import adopt_predictor, check_predictor

READ_ONLY_SHELL = ["unshare", "-rm", "sh", "-ec", 'mount --bind -o ro "$0" "$0"; exec "$@"']


def test_readme_installs_a_predictor_that_needs_only_the_runtime(environments_built, tmp_path):
    output = adopt_predictor(tmp_path, "iree-torch")
    assert "matches eager PyTorch at batch sizes 1, 4 and 9" in output
    assert "checkpoint.pt" in output
    directory = (tmp_path / "adopted").rename(tmp_path / "moved")
    assert map_state(directory / "prepared/initial.state") == {}  # the program has the weights

    (commands,) = re.findall(r"```sh\n(.*?)```", (directory / "README.md").read_text(), re.DOTALL)
    # The user has that version of Python. A virtual environment of it sees none of its packages.
    python_directory = get_environment_pythons()["iree"].parent
    environ = os.environ | {"PATH": f"{python_directory}:{os.environ['PATH']}", "PYTHONPATH": ""}
    subprocess.run(["bash", "-ec", commands], cwd=directory, env=environ, check=True)
    venv = directory / ".venv"
    installed = {path.name.partition("-")[0] for path in venv.glob("lib/*/site-packages/*.dist-info")}
    assert installed == {"pip", "stepbench_adopted", "iree_base_runtime", "ml_dtypes", "numpy"}
    command = [*READ_ONLY_SHELL, venv, venv / "bin/python"]
    check_predictor(command, tmp_path, env=environ)

    interface_file = next(venv.glob("lib/*/site-packages/adopted/prepared/interface.json"))
    interface = json.loads(interface_file.read_text())
    assert interface["instruction_sets"] == read_instruction_sets()
    interface_file.write_text(json.dumps(interface | {"instruction_sets": ["avx1024"]}))
    with pytest.raises(AssertionError, match="instruction sets that this processor lacks: avx1024"):
        check_predictor(command, tmp_path, env=environ)
