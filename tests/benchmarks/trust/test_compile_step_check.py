"""The check of `compile_step`, which has one batch and two or three steps: its misses and false alarms."""

import os
import statistics
from pathlib import Path

import pytest

from support.adoption.live_check import (
    EAGER,
    REORDERED,
    STATES,
    Trial,
    list_gradient_bug,
    list_planted,
    run_trials,
)
from support.paths import REPOSITORY, find_workload
from support.planted_bugs import BUGS, STEP_OPTION_BUGS

SEEDS = tuple(range(int(os.environ.get("SEED_COUNT", "10"))))
# These need a second batch, random layers, or more steps than the check takes.
UNDETECTABLE_BUGS = {
    "first batch frozen",
    "frozen dropout mask",
    "step 3 skips its update",
    "NaN at step 3",
    "1% off from step 5",
}
COMPILERS = {
    "torch": {"torch-wholestep": ["stepbench_adapters.torch.wholestep:WholeStep"]},
    "xla": {"xla-loop": ["stepbench_adapters.xla.loop:Loop"]},
    "iree": {
        "iree-torch": [
            "stepbench_adapters.iree.from_torch:save_program",
            "stepbench_adapters.iree.runtime:Module",
        ]
    },
}
MANY_RELUS = str(find_workload("many_relus"))


def get_workload_file(name):
    return name if name.endswith(".py") else str(REPOSITORY / "bench" / "workloads" / f"{name}.py")


def list_reasons(trials, directory, framework="torch"):
    """Print the counts, and return the reason of every check, which is None if it passed."""
    reasons = []
    for name, backends in run_trials(trials, directory, framework).items():
        for backend, outcomes in backends.items():
            reasons += [outcome["reason"] for outcome in outcomes]
            refused_count = sum(outcome["reason"] is not None for outcome in outcomes)
            step_count = statistics.fmean(outcome["float64_step_count"] for outcome in outcomes)
            print(f"\n{name}, {backend}: refused {refused_count} of {len(outcomes)},", end=" ")
            print(f"in a mean of {step_count:.1f} float64 steps", end="")
    return reasons


def test_planted_bugs_are_detected(tmp_path):
    bugs = [bug for name, bug in BUGS.items() if name not in UNDETECTABLE_BUGS]
    trials = {
        Path(workload).name: Trial(
            list_planted(*(bug.entry for bug in bugs if workload in bug.workloads)),
            get_workload_file(workload),
            seeds=SEEDS,
        )
        for workload in dict.fromkeys(workload for bug in bugs for workload in bug.workloads)
    }
    backends = list_planted(*(f"torch_step_option_bugs:{name}" for name in STEP_OPTION_BUGS))
    trials["every_step_option.py"] = Trial(backends, str(find_workload("every_step_option")), seeds=SEEDS)
    assert None not in list_reasons(trials, tmp_path)


def test_wrong_gradient_is_detected_in_every_state(tmp_path):
    trials = {name: Trial(list_gradient_bug(name), seeds=SEEDS, **state) for name, state in STATES.items()}
    trials["many_relus"] = Trial(list_planted("torch_bugs:LargeGradient"), MANY_RELUS, seeds=SEEDS)
    assert None not in list_reasons(trials, tmp_path)


@pytest.mark.parametrize("framework", COMPILERS)
def test_correct_backend_passes_in_every_state(tmp_path, framework):
    backends = COMPILERS[framework] | (EAGER | REORDERED if framework == "torch" else {})
    trials = {name: Trial(backends, seeds=SEEDS, **state) for name, state in STATES.items()}
    assert set(list_reasons(trials, tmp_path, framework)) == {None}


def test_frequent_flips_pass(tmp_path):
    trials = {
        "mnist": Trial(EAGER | REORDERED, get_workload_file("mnist"), seeds=SEEDS),
        "many_relus": Trial(EAGER | REORDERED, MANY_RELUS, seeds=SEEDS),
    }
    assert set(list_reasons(trials, tmp_path)) == {None}
