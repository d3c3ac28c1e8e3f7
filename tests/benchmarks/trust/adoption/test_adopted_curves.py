"""On each framework, an adopted GPT example follows a plain PyTorch loop's losses past its warm-up."""

import json
import subprocess

import numpy as np
import pytest

from support.adoption.directories import adopt_workload, read_losses, run_train
from support.backends import ONE_PER_FRAMEWORK, get_environment_pythons
from support.paths import REPOSITORY, SCRIPTS

EXAMPLE_FILE = REPOSITORY / "docs" / "examples" / "gpt.py"
STEP_COUNT = 200  # twice its warm-up
# A float32 loss of 2 to 4 has a spacing of 2.4e-7. This allows 40 of those, for another order of summation
# and approximate transcendental functions. A schedule that is off by one step deviates by 0.02.
MAX_DEVIATION = 1e-5


@pytest.fixture(scope="module")
def plain_curves(environments_built):
    script = SCRIPTS / "plain_gpt_loop.py"
    output = subprocess.check_output(
        [get_environment_pythons()["torch"], "-IB", script, EXAMPLE_FILE, str(STEP_COUNT)]
    )
    return {name: np.array(losses) for name, losses in json.loads(output).items()}


@pytest.mark.parametrize("backend", ["torch-wholestep", *ONE_PER_FRAMEWORK, "xla-loop"])
def test_adopted_losses_match_plain_loop(plain_curves, tmp_path, backend):
    adopt_workload(tmp_path, EXAMPLE_FILE, backend)
    run_train(tmp_path, backend, f"--steps={STEP_COUNT}", "--losses=losses.csv")
    losses = read_losses(tmp_path / "losses.csv")
    deviation = np.abs(losses - plain_curves["expected"]).max()
    print(f"\n{backend}: loss from {losses[0]:.4f} to {losses[-1]:.4f}, largest deviation {deviation:.2g}")
    assert deviation <= MAX_DEVIATION


@pytest.mark.parametrize("fault", ["schedule_one_step_early", "schedule_one_step_late", "schedule_frozen"])
def test_bound_detects_wrong_schedule(plain_curves, fault):
    deviation = np.abs(plain_curves[fault] - plain_curves["expected"]).max()
    print(f"\n{fault}: largest deviation {deviation:.2g}")
    assert deviation > 100 * MAX_DEVIATION
