"""The loops of tests/scripts/live match a plain step on every backend."""

import pytest

from support.adoption.live import run_loops
from support.backends import TRAINING_BACKENDS


@pytest.mark.parametrize("module_name", ["state_loops", "shape_loops"])
@pytest.mark.parametrize("backend", TRAINING_BACKENDS)
def test_loops_match_plain_step(environments_built, tmp_path, backend, module_name):
    outcomes = run_loops(tmp_path, backend, module_name, has_variable_shapes=module_name == "shape_loops")
    for name, outcome in outcomes.items():
        assert outcome["error"] is None, name
        assert not outcome["warnings"] or name == "number_in_batch", name
        assert outcome["compiled_steps"] > 0 or module_name == "shape_loops", name
