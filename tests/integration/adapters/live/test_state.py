"""`CompiledStep` matches a plain step in loops that use and change the state between steps."""

import pytest

from support.adoption.live import run_loops

# By loop: how many of its steps are compiled, and how many programs are built.
EXPECTED_COUNTS = {
    "reads_and_writes": (38, 1),
    "changing_hyperparameters": (6, 2),
    "new_shapes": (28, 2),
    "frozen_layer_and_unequal_step_counts": (2, 1),
    "accumulation_with_two_optimizers": (3, 1),
    "invalid_target": (3, 1),
    "index_from_buffer": (8, 1),
}


@pytest.mark.parametrize(
    ("backend", "loop_names"),
    [
        ("torch-export", list(EXPECTED_COUNTS)),  # it shares memory with the model
        ("jax-jit", ["reads_and_writes", "invalid_target", "index_from_buffer"]),
    ],
)
def test_loops_match_plain_step(environments_built, tmp_path, backend, loop_names):
    outcomes = run_loops(tmp_path, backend, "state_loops", *loop_names)
    for name in loop_names:
        compiled_step_count, build_count = EXPECTED_COUNTS[name]
        expected = {
            "error": None,
            "warnings": [],
            "compiled_steps": compiled_step_count,
            "builds": build_count,
        }
        assert outcomes[name] == expected, name


def test_one_dynamic_program_takes_new_lengths(environments_built, tmp_path):
    outcomes = run_loops(tmp_path, "torch-export", "shape_loops", has_variable_shapes=True)
    assert outcomes["variable_lengths"] == {"error": None, "warnings": [], "compiled_steps": 20, "builds": 2}


def test_interruption_keeps_state_and_changing_number_warns(environments_built, tmp_path):
    outcomes = run_loops(tmp_path, "jax-jit", "state_loops", "interruptions", "number_in_batch")
    assert [outcome["error"] for outcome in outcomes.values()] == [None, None]
    (warning,) = outcomes["number_in_batch"]["warnings"]
    assert warning.startswith("a value in the batch that is not a tensor")
