"""How the trial of an adopted directory reports a failure, and what it leaves in the directory."""

import sys
from pathlib import Path

import pytest

from adapters.errors import CellError
from bench.config import Interpreter
from bench.environments.runtime import Runtime
from bench.export.trial import run_trial
from support.paths import write_files


def run_script(directory, source, timeout=60):
    write_files(directory, {"train.py": source, "layers.py": ""})
    runtime = Runtime(Interpreter(Path(sys.executable), is_managed=True))
    return run_trial(
        directory, runtime, directory / "train.py", [], working_directory=directory, timeout=timeout
    )


def test_caches_and_checkpoints_are_removed(tmp_path):
    source = "import os, layers; os.makedirs('.cache/a'); open('checkpoint', 'w'); print('done')"
    assert run_script(tmp_path, source) == "done\n"
    assert {path.name for path in tmp_path.iterdir()} == {"train.py", "layers.py"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("open('../scale')", r"'\.\./scale'\. Copy what it lacks into the directory workload/\.$"),
        ("import timm", r"No module named 'timm'\. .* or list the package"),
        ("raise SystemExit('Training diverged.')", r"^train\.py ended with Training diverged\.$"),
        ("raise SystemExit(3)", "exit status 3"),
    ],
)
def test_failure_names_its_cause(tmp_path, source, message):
    with pytest.raises(CellError, match=message):
        run_script(tmp_path, source)


def test_script_that_hangs_is_ended(tmp_path):
    with pytest.raises(CellError, match=r"did not end within 0\.1 s"):
        run_script(tmp_path, "import time; time.sleep(60)", timeout=0.1)
