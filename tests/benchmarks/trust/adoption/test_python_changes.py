"""Each change of a Python value between steps, and each model that is hard to copy, trains as in eager."""

import pytest

from support.adoption.live import run_loops

ALWAYS_REFUSED = {"cached_view", "float64_model", "half_model"}
# These run only where the step's Python does, on the user's objects.
UNTRACEABLE = {
    "optimizer_hook",
    "replaced_optimizer_step",
    "untrained_gradient",
    "failed_build",
    "outside_batch_norm",
    "counter_in_loss_module",
}


@pytest.mark.parametrize("backend", ["torch-export", "jax-jit", "torch-compile"])
def test_loops_match_plain_step(environments_built, tmp_path, backend):
    outcomes = run_loops(tmp_path, backend, "python_loops")
    errors = {name: outcome["error"] for name, outcome in outcomes.items() if outcome["error"]}
    assert errors.keys() == ALWAYS_REFUSED | (set() if backend == "torch-compile" else UNTRACEABLE), errors
    assert all(error.startswith(("BadWorkload", "Unsupported")) for error in errors.values()), errors
    assert all(outcome["compiled_steps"] for name, outcome in outcomes.items() if name not in errors)
