"""Runs the check of `compile_step` on many backends and states, in one process."""

import json
import os
import subprocess
from dataclasses import asdict, dataclass, field

from support.backends import get_environment_pythons
from support.paths import PLANTED, REPOSITORY, SCRIPTS, find_workload

EAGER = {"torch-eager": ["stepbench_adapters.torch.eager:Eager"]}
REORDERED = {"ReorderedSums": ["torch_rounding:ReorderedSums"]}


@dataclass(frozen=True)
class Trial:
    backends: dict[str, list[str]]  # by name, the entries that build it
    workload: str = str(find_workload("small_convnet"))
    constants: dict = field(default_factory=dict)
    training_step_count: int = 0  # on the checked batch, before the check
    precision: str = "fp32"
    seeds: tuple[int, ...] = (0,)


# The arguments of a `Trial` for each state of small_convnet.py in which a correct backend must pass.
STATES = {
    "adam": {},
    "sgd": {"constants": {"OPTIMIZER": "SGD"}},
    "tiny_rate": {"constants": {"LEARNING_RATE": 1e-9}},
    "converged": {"training_step_count": 200, "constants": {"LEARNING_RATE": 0.03}},
    "converged_regression": {"training_step_count": 300, "constants": {"LOSS": "squared_error"}},
    "zero_gradient": {"training_step_count": 200, "constants": {"LOSS": "hinge"}},
    "bf16": {"precision": "bf16"},
    "converged_bf16": {"precision": "bf16", "training_step_count": 200, "constants": {"LEARNING_RATE": 0.03}},
}


def list_planted(*entries):
    return {entry.partition(":")[2]: [entry] for entry in entries}


def list_gradient_bug(state_name):
    """An error of 1% is below the tolerance of bf16."""
    bug = "ReversedGradient" if "precision" in STATES[state_name] else "LargeGradient"
    return {"wrong_gradient": [f"torch_bugs:{bug}"]}


def run_trials(trials, directory, framework="torch"):
    """Return by trial and by backend each seed's `reason`, or None, and `float64_step_count`."""
    (directory / "stepbench_adapters").symlink_to(REPOSITORY / "adapters")
    output = subprocess.check_output(
        [get_environment_pythons()[framework], SCRIPTS / "check_backends.py"],
        input=json.dumps([asdict(trial) for trial in trials.values()]).encode(),
        env=os.environ
        | {"PYTHONPATH": f"{directory}:{PLANTED}", "OMP_NUM_THREADS": "1", "PJRT_DEVICE": "CPU"},
    )
    return dict(zip(trials, json.loads(output.splitlines()[-1]), strict=True))
