"""The operators and rewrites for Inductor on a CPU, each by itself. test_tuning.py has whole steps."""

import json
import os
import subprocess

import pytest

from support.backends import get_environment_pythons
from support.paths import REPOSITORY, SCRIPTS

pytestmark = pytest.mark.xdist_group("cpu_passes")
MAX_RELATIVE_ERROR = 5e-6
MAX_STANDARD_ERRORS = 4.5


def run_script(name, directory):
    caches = {
        "STEPBENCH_KERNEL_CACHE": str(directory),
        "TORCHINDUCTOR_CACHE_DIR": str(directory / "inductor"),
    }
    command = [get_environment_pythons()["torch"], SCRIPTS / "passes" / name]
    return json.loads(
        subprocess.check_output(command, env=os.environ | caches | {"PYTHONPATH": str(REPOSITORY)})
    )


@pytest.fixture(scope="module")
def outcomes(environments_built, tmp_path_factory):
    return run_script("cpu_cases.py", tmp_path_factory.mktemp("cases"))


@pytest.fixture(scope="module")
def observations(environments_built, tmp_path_factory):
    return run_script("sampling_and_selection.py", tmp_path_factory.mktemp("observations"))


def test_outputs_and_gradients_match_float64(outcomes):
    assert {
        name: each["error"] for name, each in outcomes.items() if each["error"] > MAX_RELATIVE_ERROR
    } == {}


def test_passes_decline_exactly_the_unsupported_cases(outcomes):
    declined_names = {name for name, each in outcomes.items() if not each["is_applied"]}
    assert declined_names == {name for name in outcomes if name.startswith("declined_")}


def test_dropout_samples_are_uniform_independent_and_seeded(observations):
    samples = observations["samples"]
    assert samples["max_correlation"] < MAX_STANDARD_ERRORS
    assert samples["max_bin_deviation"] < MAX_STANDARD_ERRORS
    assert samples["is_in_unit_interval"]
    assert samples["follows_seed"]


def test_selection_is_stored_by_shape_and_thread_count(observations):
    assert observations["selections"] == {
        "first": "other",
        "repeated": "other",
        "other_shape": "default",
        "other_thread_count": "default",
        "unwritable_first": "other",
        "unwritable_repeated": "other",
    }
