"""Runs `compile_step` without `bench adopt`, whose verification and trial take most of a test's time."""

import dataclasses
import json
import shutil
import subprocess

from adapters.codec import encode_json
from adapters.job_config import JobConfig
from adapters.standalone.settings import MANIFEST_PACKAGE, SETTINGS_FILE
from bench.export import package
from bench.registry import BACKENDS, PREPARER
from support.backends import get_training_runtime
from support.paths import REPOSITORY, SCRIPTS

LIVE_SCRIPTS = SCRIPTS / "live"


def write_package(directory, backend_name, threads=1, precision="fp32", **changes):
    """Write the files of an adopted directory that `compile_step` reads. `changes` apply to its settings."""
    backend = BACKENDS[backend_name]
    config = JobConfig("cpu", precision, "train", threads, seed=0, keyed=backend.keyed)
    settings = dataclasses.replace(package.create_settings(backend, config), **changes)
    package.copy_adapters([PREPARER, *backend.frameworks], directory / MANIFEST_PACKAGE)
    shutil.copy(package.TEMPLATE_DIRECTORY / "training" / "__init__.py", directory)
    (directory / SETTINGS_FILE).write_text(encode_json(settings))
    return directory


def run_script(backend_name, script, *arguments, cwd=None):
    """Run `script` beside the backend's framework, and return the JSON on the last line of its output."""
    runtime = get_training_runtime(backend_name)
    environ = runtime.environ | {"PYTHONPATH": f"{REPOSITORY}:{runtime.environ.get('PYTHONPATH', '')}"}
    command = [*runtime.command, script, *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, env=environ, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1]), result.stderr


def run_loops(directory, backend_name, module_name, *loop_names, **changes):
    """Return the outcome of each loop of tests/scripts/live/MODULE_NAME.py, by name."""
    write_package(directory, backend_name, **changes)
    outcomes, _ = run_script(backend_name, LIVE_SCRIPTS / "run_loops.py", directory, module_name, *loop_names)
    return outcomes
