"""What the check of `compile_step` refuses and passes. tests/benchmarks/trust has the real compilers."""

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
from support.paths import find_workload

WORKLOAD = """
import torch
from torch import nn

STEP = 0

def model():
    layer = nn.Linear(4, 4)
    nn.init.constant_(layer.bias, 13)
    return layer

def data():
    return torch.randn(64, 4), torch.randn(64, 4)

def loss(output, target):
"""
LOSSES = {
    "global_counter": "global STEP; STEP += 1; return (STEP * output - target).square().mean()",
    # A loss of 0 counts as converged, and a scaled bias is outside the domain of these two.
    "logarithm": "return 0 * (output - 9).log().mean()",
    "cholesky": "return 0 * torch.linalg.cholesky((output - 9).flatten().diag()).sum()",
}
STATE_NAMES = ["adam", "tiny_rate", "converged", "bf16"]
PREFIX = "the compiled step differs from eager PyTorch in verification "

pytestmark = pytest.mark.xdist_group("compile_step_check")


@pytest.fixture(scope="module")
def outcomes(environments_built, tmp_path_factory):
    directory = tmp_path_factory.mktemp("check")
    trials = {name: Trial(REORDERED | list_gradient_bug(name), **STATES[name]) for name in STATE_NAMES}
    trials["momentum"] = Trial(list_planted("torch_bugs:ForgetsMomentum"), **STATES["sgd"])
    backends = EAGER | list_planted("torch_step_option_bugs:FrozenRate")
    trials["probes"] = Trial(backends, str(find_workload("every_step_option")))
    for name, body in LOSSES.items():
        (directory / f"{name}.py").write_text(f"{WORKLOAD}    {body}\n")
        trials[name] = Trial(EAGER, str(directory / f"{name}.py"))
    return {
        (name, backend): outcome
        for name, backends in run_trials(trials, directory).items()
        for backend, (outcome,) in backends.items()
    }


@pytest.mark.parametrize("state", STATE_NAMES)
def test_other_rounding_passes_and_wrong_gradient_is_refused(outcomes, state):
    assert outcomes[state, "ReorderedSums"]["reason"] is None
    assert "the update of 0.weight" in outcomes[state, "wrong_gradient"]["reason"]


def test_correct_backend_takes_one_float64_step_for_each_probe(outcomes):
    assert outcomes["adam", "ReorderedSums"] == {"reason": None, "float64_step_count": 2}
    assert outcomes["probes", "torch-eager"] == {"reason": None, "float64_step_count": 3}


@pytest.mark.parametrize("key", [("momentum", "ForgetsMomentum"), ("probes", "FrozenRate")])
def test_second_step_has_carried_state_and_next_probe(outcomes, key):
    assert outcomes[key]["reason"].startswith(f"{PREFIX}step 2: the update of 0.weight is off")


def test_reference_does_not_advance_globals_of_backend(outcomes):
    assert outcomes["global_counter", "torch-eager"]["reason"] is None


@pytest.mark.parametrize("name", ["logarithm", "cholesky"])
def test_invalid_perturbed_state_is_not_used(outcomes, name):
    assert outcomes[name, "torch-eager"] == {"reason": None, "float64_step_count": 4}
